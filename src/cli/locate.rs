//! Finding the running agent.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use reqwest::Url;

use super::address::AgentAddress;
use super::client::Client;
use super::{ConfigArg, Exit};
use crate::config::listeners::DEFAULT_HTTP;
use crate::config::salvage::ClientSettings;
use crate::config::value::Reader;
use crate::config::{self, STATE_DIR_IN_HOME, SYSTEM_STATE_DIR};
use crate::model::Secret;
use crate::state_dir::CONTROL_SOCKET;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(next_help_heading = "Finding the agent")]
pub struct AgentArgs {
    /// Use this control socket [default: control.sock in the agent's state directory]
    #[arg(long, value_name = "PATH", env = "ZOOCAR_SOCKET")]
    socket: Option<PathBuf>,
    /// Use this HTTP listener instead of the socket. Put any token in ZOOCAR_TOKEN [env: ZOOCAR_URL]
    #[arg(long, value_parser = parse_url)]
    url: Option<Url>,
    #[command(flatten)]
    config: ConfigArg,
}

/// What a command wants of the agent. The more harm it could do to the wrong agent, the fewer addresses are tried.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Read,
    /// The command adds or removes a registration, which ordinary users do over TCP.
    Register,
    Change,
    /// The command is one that only the control socket takes.
    Control,
}

#[derive(Debug, thiserror::Error)]
#[error("use an address such as http://127.0.0.1:8761, and put any token in ZOOCAR_TOKEN")]
struct InvalidUrl;

/// The places where the agent may be, which can be tried again and again.
pub enum Search {
    /// The user has named a listener, so the first request finds out whether it is there.
    Given(AgentAddress),
    Among(Vec<AgentAddress>, Purpose),
}

/// Why a search has found no agent.
pub struct Absence {
    message: String,
    /// Whether waiting is of no use, since this user may not ask the agent anywhere.
    pub is_final: bool,
}

impl Absence {
    pub fn into_error(self) -> anyhow::Error {
        Exit::NoAgent.because(self.message)
    }
}

impl Search {
    /// It blocks while it connects.
    pub fn first_alive(&self) -> Result<AgentAddress, Absence> {
        match self {
            Self::Given(address) => Ok(address.clone()),
            Self::Among(candidates, purpose) => first_alive(candidates, *purpose),
        }
    }
}

impl AgentArgs {
    pub fn connect(&self, purpose: Purpose) -> anyhow::Result<Client> {
        let address = self.search(purpose)?.first_alive().map_err(Absence::into_error)?;
        if purpose == Purpose::Control && !matches!(address, AgentAddress::Socket(_)) {
            bail!("this works only on the control socket; leave out --url and ZOOCAR_URL, or give --socket");
        }
        Client::new(address)
    }

    /// The address that the user named, or else the HTTP listener in the config file. No agent need be there yet.
    pub fn listener(&self) -> anyhow::Result<AgentAddress> {
        let mut places = match self.search(Purpose::Register)? {
            Search::Given(address) => return Ok(address),
            Search::Among(places, _) => places,
        };
        if self.socket.is_none() {
            places.retain(|place| matches!(place, AgentAddress::Http { .. }));
        }
        places.pop().context("`http.listen` has the port 0, so give the agent's address with --url")
    }

    /// Takes the address that the user named, or else the places to which the config file points.
    pub fn search(&self, mut purpose: Purpose) -> anyhow::Result<Search> {
        let token = variable("ZOOCAR_TOKEN").map(Secret);
        if let Some(url) = self.url.clone() {
            return Ok(Search::Given(AgentAddress::Http { url, token }));
        }
        if let Some(socket) = self.socket.clone() {
            return Ok(Search::Among(vec![AgentAddress::Socket(socket)], purpose));
        }
        if let Some(text) = variable("ZOOCAR_URL") {
            let url = parse_url(&text).context("ZOOCAR_URL")?;
            return Ok(Search::Given(AgentAddress::Http { url, token }));
        }
        let is_named = self.config.config.is_some();
        let file = client_settings(self.config.config.clone())?;
        // Where the file invites changes over TCP, a user drains a service at the address where it was registered.
        if purpose == Purpose::Change && file.has_writable && is_closed_to_us(&file) {
            purpose = Purpose::Register;
        }
        Ok(Search::Among(candidates(file, is_named, usual_state_dirs(), token, purpose), purpose))
    }
}

/// Whether the control socket of the file's agent refuses this user.
fn is_closed_to_us(file: &ClientSettings) -> bool {
    let directory = file.state_dir.as_deref().unwrap_or(Path::new(SYSTEM_STATE_DIR));
    UnixStream::connect(directory.join(CONTROL_SOCKET)).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
}

/// A command needs no config file, but one that the user names must exist.
fn client_settings(given: Option<PathBuf>) -> anyhow::Result<ClientSettings> {
    let Ok(path) = config::source::find(given) else { return Ok(ClientSettings::default()) };
    if let Ok(false) = path.try_exists() {
        bail!("there is no file {}", path.display());
    }
    Ok(ClientSettings::of(&path))
}

/// An empty variable counts as unset.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn parse_url(text: &str) -> Result<Url, InvalidUrl> {
    let with_scheme = if text.contains("://") { text.into() } else { format!("http://{text}") };
    let url = Url::parse(&with_scheme).map_err(|_| InvalidUrl)?;
    let has_credentials = !url.username().is_empty() || url.password().is_some();
    if url.scheme() != "http" || has_credentials {
        return Err(InvalidUrl);
    }
    Ok(url)
}

/// Returns this user's state directory, the system's, and that of the user who ran `sudo`.
fn usual_state_dirs() -> Vec<PathBuf> {
    let own = config::default_state_dir(&Reader::for_file(Path::new(""), &variable));
    let mut directories = vec![own, SYSTEM_STATE_DIR.into()];
    if let Some(name) = variable("SUDO_USER")
        && let Ok(Some(user)) = nix::unistd::User::from_name(&name)
    {
        directories.push(user.dir.join(STATE_DIR_IN_HOME));
    }
    directories
}

/// Returns the addresses in the order to try. `is_named` says that the user chose the file.
fn candidates(
    file: ClientSettings,
    is_named: bool,
    usual: Vec<PathBuf>,
    token: Option<Secret>,
    purpose: Purpose,
) -> Vec<AgentAddress> {
    let may_use_http = match purpose {
        Purpose::Read | Purpose::Register => true,
        // A file that names its state directory settles it: draining some other agent would be worse than failing.
        Purpose::Change => file.state_dir.is_none(),
        Purpose::Control => false,
    };
    let directories = match file.state_dir {
        Some(directory) => vec![directory],
        None => usual,
    };
    let mut addresses = Vec::new();
    for directory in directories {
        addresses.push(AgentAddress::Socket(directory.join(CONTROL_SOCKET)));
    }
    if may_use_http {
        let listen = file.listen.unwrap_or(DEFAULT_HTTP);
        addresses.extend(AgentAddress::of_listener(listen, token.clone().or(file.token)));
        // `zoocar dev` is there whatever file lies around. The file's token is not for it.
        if purpose == Purpose::Read && !is_named && listen != DEFAULT_HTTP {
            addresses.extend(AgentAddress::of_listener(DEFAULT_HTTP, token));
        }
    }
    addresses.dedup();
    addresses
}

fn first_alive(candidates: &[AgentAddress], purpose: Purpose) -> Result<AgentAddress, Absence> {
    let mut tried = Vec::new();
    let mut forbidden = None;
    let mut has_tried_listener = false;
    for address in candidates {
        if matches!(address, AgentAddress::Http { .. }) {
            // The agent behind a socket that is closed to us would refuse the change over TCP, or is not the one there.
            if forbidden.is_some() && purpose == Purpose::Change {
                break;
            }
            has_tried_listener = true;
        }
        match address.try_connect() {
            Ok(()) => return Ok(address.clone()),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => forbidden = Some(address),
            Err(_) => tried.push(address.to_string()),
        }
    }
    // A state directory refuses an ordinary user whether or not an agent runs, so only the listener can tell.
    if purpose == Purpose::Register && has_tried_listener {
        forbidden = None;
    }
    let options = if purpose == Purpose::Control { "--socket" } else { "--socket or --url" };
    let message = match forbidden {
        Some(socket) => format!("no permission to use {socket}; run this with sudo, or as the agent's user"),
        None => format!("no agent answers at {}; start one, or name it with {options}", tried.join(" or ")),
    };
    Err(Absence { message, is_final: forbidden.is_some() })
}

impl AgentAddress {
    /// Returns where to reach the listener that `http.listen` binds. With port 0 that cannot be known.
    fn of_listener(mut address: SocketAddr, token: Option<Secret>) -> Option<Self> {
        if address.port() == 0 {
            return None;
        }
        match address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
            _ => {}
        }
        let url = parse_url(&address.to_string()).ok()?;
        Some(Self::Http { url, token })
    }

    /// Opens a connection and closes it.
    fn try_connect(&self) -> io::Result<()> {
        match self {
            Self::Socket(path) => {
                UnixStream::connect(path)?;
            }
            Self::Http { url, .. } => {
                for address in url.socket_addrs(|| None)? {
                    TcpStream::connect_timeout(&address, CONNECT_TIMEOUT)?;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addresses(state_dir: Option<&str>, is_named: bool, purpose: Purpose) -> Vec<String> {
        let listen = "0.0.0.0:9000".parse().ok();
        let token = Some(Secret("t".into()));
        let file = ClientSettings { state_dir: state_dir.map(Into::into), listen, token, has_writable: false };
        let show = |address: &AgentAddress| match address {
            AgentAddress::Http { token: Some(_), .. } => format!("{address} with token"),
            _ => address.to_string(),
        };
        candidates(file, is_named, vec!["/usual".into()], None, purpose).iter().map(show).collect()
    }

    #[test]
    fn reads_look_further_than_changes() {
        let own = "/own/control.sock";
        let usual = "/usual/control.sock";
        let listener = "http://127.0.0.1:9000 with token";
        assert_eq!(addresses(Some("/own"), false, Purpose::Read), [own, listener, "http://127.0.0.1:8761"]);
        assert_eq!(addresses(Some("/own"), true, Purpose::Read), [own, listener]);
        assert_eq!(addresses(Some("/own"), false, Purpose::Change), [own]);
        assert_eq!(addresses(Some("/own"), false, Purpose::Register), [own, listener]);
        assert_eq!(addresses(None, false, Purpose::Change), [usual, listener]);
        assert_eq!(addresses(None, false, Purpose::Control), [usual]);
    }
}
