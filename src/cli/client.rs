//! Finding the running agent's control socket, and calling it.

use std::io::ErrorKind;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;
use serde_json::Value;

use super::{ConfigArg, Exit};
use crate::config::value::Reader;
use crate::config::{self, STATE_DIR_IN_HOME, SYSTEM_STATE_DIR};
use crate::state_dir::CONTROL_SOCKET;

const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct AgentArgs {
    /// The agent's control socket [default: control.sock in the config's state_dir, or in the usual places]
    #[arg(long, value_name = "PATH", env = "ZOOCAR_SOCKET")]
    socket: Option<PathBuf>,
    #[command(flatten)]
    config: ConfigArg,
}

pub struct Client(reqwest::Client);

impl AgentArgs {
    pub fn connect(self) -> anyhow::Result<Client> {
        let candidates = self.socket.map_or_else(|| candidates(self.config.config), |socket| vec![socket]);
        let socket = first_alive(&candidates)?;
        Ok(Client(reqwest::Client::builder().unix_socket(socket).no_proxy().tls_certs_only([]).build()?))
    }
}

/// A file that names its state directory settles the matter: draining some other agent would be worse than failing.
fn candidates(config: Option<PathBuf>) -> Vec<PathBuf> {
    let variables = |name: &str| std::env::var(name).ok();
    let usual = || {
        let sudo_user = variables("SUDO_USER").and_then(|name| nix::unistd::User::from_name(&name).ok()?);
        let own = config::default_state_dir(&Reader::for_file(Path::new(""), &variables));
        [own, SYSTEM_STATE_DIR.into()]
            .into_iter()
            .chain(sudo_user.map(|user| user.dir.join(STATE_DIR_IN_HOME)))
            .collect()
    };
    let named = config::find(config).ok().and_then(|path| config::named_state_dir(&path));
    named
        .map_or_else(usual, |directory| vec![directory])
        .iter()
        .map(|directory| directory.join(CONTROL_SOCKET))
        .collect()
}

fn first_alive(candidates: &[PathBuf]) -> anyhow::Result<PathBuf> {
    let mut forbidden = None;
    for socket in candidates {
        match UnixStream::connect(socket) {
            Ok(_) => return Ok(socket.clone()),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => forbidden = Some(socket),
            Err(_) => {}
        }
    }
    if let Some(socket) = forbidden {
        bail!("no permission to use {}; run this with sudo, or as the agent's user", socket.display());
    }
    let tried: Vec<_> = candidates.iter().map(|socket| socket.display().to_string()).collect();
    Err(Exit::NoAgent
        .because(format!("no agent answers at {}; start one, or name its socket with --socket", tried.join(" or "))))
}

impl Client {
    /// `path` is given in segments, which are encoded here.
    pub async fn call(&self, method: Method, path: &[&str], body: Option<&Value>) -> anyhow::Result<Value> {
        let path: String =
            path.iter().map(|segment| format!("/{}", utf8_percent_encode(segment, NON_ALPHANUMERIC))).collect();
        let request = self.0.request(method, format!("http://localhost{path}")).timeout(TIMEOUT);
        let request = if let Some(body) = body { request.json(body) } else { request };
        let response = request.send().await.context("the agent did not answer")?;
        let (status, reply) =
            (response.status(), response.json::<Value>().await.context("the agent's reply is not JSON")?);
        match reply["error"].as_str() {
            _ if status.is_success() => Ok(reply),
            Some(error) => Err(anyhow!("{error}")),
            None => Err(anyhow!("the agent answered {status}")),
        }
    }
}
