//! Finding the running agent.

use std::fmt;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use reqwest::Url;

use super::client::Client;
use super::{ConfigArg, Exit};
use crate::config::listeners::DEFAULT_HTTP;
use crate::config::salvage::Whereabouts;
use crate::config::value::Reader;
use crate::config::{self, STATE_DIR_IN_HOME, SYSTEM_STATE_DIR};
use crate::model::Secret;
use crate::state_dir::CONTROL_SOCKET;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(next_help_heading = "Finding the agent")]
pub struct AgentArgs {
    /// The agent's control socket [default: control.sock in the config's state_dir, or in the usual places]
    #[arg(long, value_name = "PATH", env = "ZOOCAR_SOCKET")]
    socket: Option<PathBuf>,
    /// The agent's HTTP listener instead, with any token in ZOOCAR_TOKEN [env: ZOOCAR_URL]
    #[arg(long, value_parser = parse_url)]
    url: Option<Url>,
    #[command(flatten)]
    config: ConfigArg,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Read,
    Change,
    /// Only the control socket takes it.
    Control,
}

#[derive(Debug, PartialEq)]
pub enum Place {
    Socket(PathBuf),
    Http { url: Url, token: Option<Secret> },
}

impl AgentArgs {
    pub fn connect(self, purpose: Purpose) -> anyhow::Result<Client> {
        let (url, token) = (variable("ZOOCAR_URL"), variable("ZOOCAR_TOKEN").map(Secret));
        let place = match (self.url, self.socket, url) {
            (Some(url), ..) => Place::Http { url, token },
            (None, Some(socket), _) => first_alive(vec![Place::Socket(socket)], purpose)?,
            (None, None, Some(url)) => {
                Place::Http { url: parse_url(&url).map_err(anyhow::Error::msg).context("ZOOCAR_URL")?, token }
            }
            (None, None, None) => {
                let is_named = self.config.config.is_some();
                let path = config::source::find(self.config.config).ok();
                if let Some(missing) = path.as_ref().filter(|path| matches!(path.try_exists(), Ok(false))) {
                    anyhow::bail!("there is no file {}", missing.display());
                }
                let file = path.map(|path| Whereabouts::of(&path)).unwrap_or_default();
                first_alive(candidates(file, is_named, usual_state_dirs(), token, purpose), purpose)?
            }
        };
        anyhow::ensure!(
            purpose != Purpose::Control || matches!(place, Place::Socket(_)),
            "this works only on the control socket; leave out --url and ZOOCAR_URL, or give --socket"
        );
        Client::new(place)
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn parse_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(&if text.contains("://") { text.into() } else { format!("http://{text}") }).ok();
    let url = url.filter(|url| url.scheme() == "http" && url.username().is_empty() && url.password().is_none());
    url.ok_or("use an address such as http://127.0.0.1:8761, and put any token in ZOOCAR_TOKEN".into())
}

fn usual_state_dirs() -> Vec<PathBuf> {
    let sudo_user = variable("SUDO_USER").and_then(|name| nix::unistd::User::from_name(&name).ok()?);
    let own = config::default_state_dir(&Reader::for_file(Path::new(""), &variable));
    [own, SYSTEM_STATE_DIR.into()].into_iter().chain(sudo_user.map(|user| user.dir.join(STATE_DIR_IN_HOME))).collect()
}

/// In the order to try. `is_named` says that the user chose the file.
fn candidates(
    file: Whereabouts,
    is_named: bool,
    usual: Vec<PathBuf>,
    token: Option<Secret>,
    purpose: Purpose,
) -> Vec<Place> {
    // A file that names its state directory settles a change: draining some other agent would be worse than failing.
    let may_use_http = purpose == Purpose::Read || purpose == Purpose::Change && file.state_dir.is_none();
    let directories = file.state_dir.map_or(usual, |directory| vec![directory]);
    let mut places = Vec::from_iter(directories.iter().map(|directory| Place::Socket(directory.join(CONTROL_SOCKET))));
    if may_use_http {
        let listen = file.listen.unwrap_or(DEFAULT_HTTP);
        places.extend(Place::listener(listen, token.clone().or(file.token)));
        // `zoocar dev` is there whatever file lies around. The file's token is not for it.
        if purpose == Purpose::Read && !is_named && listen != DEFAULT_HTTP {
            places.extend(Place::listener(DEFAULT_HTTP, token));
        }
    }
    places.dedup();
    places
}

fn first_alive(candidates: Vec<Place>, purpose: Purpose) -> anyhow::Result<Place> {
    let (mut tried, mut forbidden) = (Vec::new(), None);
    for place in candidates {
        // The agent behind a socket that is closed to us would refuse the change over TCP, or is not the one there.
        if forbidden.is_some() && purpose != Purpose::Read && matches!(place, Place::Http { .. }) {
            break;
        }
        match place.knock() {
            Ok(()) => return Ok(place),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => forbidden = Some(place),
            Err(_) => tried.push(place.to_string()),
        }
    }
    let options = if purpose == Purpose::Control { "--socket" } else { "--socket or --url" };
    Err(Exit::NoAgent.because(match forbidden {
        Some(socket) => format!("no permission to use {socket}; run this with sudo, or as the agent's user"),
        None => format!("no agent answers at {}; start one, or name it with {options}", tried.join(" or ")),
    }))
}

impl Place {
    fn listener(mut address: SocketAddr, token: Option<Secret>) -> Option<Self> {
        match address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
            _ => {}
        }
        Some(Self::Http { url: parse_url(&address.to_string()).ok().filter(|_| address.port() != 0)?, token })
    }

    fn knock(&self) -> io::Result<()> {
        match self {
            Self::Socket(path) => UnixStream::connect(path).map(drop),
            Self::Http { url, .. } => (url.socket_addrs(|| None)?.iter())
                .try_for_each(|address| TcpStream::connect_timeout(address, CONNECT_TIMEOUT).map(drop)),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Socket(path) => path.display().fmt(formatter),
            Self::Http { url, .. } => formatter.write_str(url.as_str().trim_end_matches('/')),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn places(state_dir: Option<&str>, is_named: bool, purpose: Purpose) -> Vec<String> {
        let (listen, token) = ("0.0.0.0:9000".parse().ok(), Some(Secret("t".into())));
        let file = Whereabouts { state_dir: state_dir.map(Into::into), listen, token };
        let show = |place: &Place| match place {
            Place::Http { token: Some(_), .. } => format!("{place} with token"),
            _ => place.to_string(),
        };
        candidates(file, is_named, vec!["/usual".into()], None, purpose).iter().map(show).collect()
    }

    #[test]
    fn reads_look_further_than_changes() {
        let (own, usual, listener) = ("/own/control.sock", "/usual/control.sock", "http://127.0.0.1:9000 with token");
        assert_eq!(places(Some("/own"), false, Purpose::Read), [own, listener, "http://127.0.0.1:8761"]);
        assert_eq!(places(Some("/own"), true, Purpose::Read), [own, listener]);
        assert_eq!(places(Some("/own"), false, Purpose::Change), [own]);
        assert_eq!(places(None, false, Purpose::Change), [usual, listener]);
        assert_eq!(places(None, false, Purpose::Control), [usual]);
    }
}
