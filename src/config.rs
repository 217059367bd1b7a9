//! `agent.yaml`: its shape, its defaults, and the checked settings that the rest of the agent reads.
//!
//! Each section has a `…File` type, which is the text as written, and a `resolve` that checks it.

pub mod check;
pub mod dubbo;
pub mod listeners;
mod pasted;
pub mod registry;
pub mod salvage;
pub mod schema;
pub mod service;
pub mod template;
pub mod tuning;
pub mod value;
mod yaml;
pub mod zookeeper;

use std::io::Read;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use schemars::JsonSchema;
use serde::Deserialize;

use self::listeners::{Dns, DnsFile, Http, HttpFile, Metrics, MetricsFile};
use self::registry::RegistryFile;
use self::service::{Placement, ServiceFile, ServiceName};
use self::template::{Template, TemplateFile};
use self::tuning::{Cache, CacheFile, LogFile, Pick, PickFile};
use self::value::{List, Problem, Reader, Value, or_empty};
use self::zookeeper::{Zookeeper, ZookeeperFile};
use crate::model::registry::Registry;
use crate::model::service::Service;
use crate::net::advertise::{self, Advertised, Network, Wanted};
use crate::telemetry::logging::Log;

const MAX_FILE_BYTES: u64 = 4 << 20;
const DEFAULT_PATHS: [&str; 2] = ["agent.yaml", "/etc/zoocar/agent.yaml"];

/// The settings in force, which a reload replaces.
pub type Live = tokio::sync::watch::Receiver<Arc<Config>>;

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub zookeeper: Zookeeper,
    pub placement: Placement,
    pub state_dir: PathBuf,
    pub http: Http,
    pub dns: Dns,
    pub metrics: Metrics,
    pub log: Log,
    pub cache: Cache,
    pub pick: Pick,
    pub watch: Vec<String>,
    pub services: Vec<Arc<Service>>,
    pub templates: Vec<Arc<Template>>,
    pub shutdown_grace: Duration,
    /// The secrets, certificates and templates that were read along with the file.
    pub included_files: Vec<PathBuf>,
}

/// zoocar's settings. Any value may hold `${VAR}` or `${VAR:-default}`, and a relative path starts at this file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "agent.yaml")]
pub struct ConfigFile {
    /// The ensemble, and how to connect to it.
    #[schemars(with = "ZookeeperFile")]
    zookeeper: Option<ZookeeperFile>,
    /// Where in ZooKeeper instances live, and in which layout. All are read. Default: `curator` at /services.
    #[serde(default)]
    registries: List<RegistryFile>,
    /// The address to publish: an IP address, a host name, an interface or a CIDR. Default: the default route's.
    advertise: Option<Value<Wanted>>,
    /// This host's zone, for its services and for `prefer_zone`.
    zone: Option<Value<String>>,
    /// Where the cache, the drains and the control socket are. Default: systemd's or the user's state directory.
    state_dir: Option<Value<PathBuf>>,
    /// The HTTP API, the Eureka protocol and the dashboard.
    http: Option<HttpFile>,
    /// The DNS server.
    dns: Option<DnsFile>,
    /// A second listener, with only /metrics, /healthz and /readyz.
    metrics: Option<MetricsFile>,
    /// The log, on standard error.
    log: Option<LogFile>,
    /// How long lists and their instances are kept.
    cache: Option<CacheFile>,
    /// Choosing one instance.
    pick: Option<PickFile>,
    /// Services to load at the start. Any other is loaded at its first lookup.
    #[serde(default, deserialize_with = "or_empty")]
    watch: Vec<Value<ServiceName>>,
    /// This host's services, to check and register.
    #[serde(default)]
    services: List<ServiceFile>,
    /// Files to render whenever the services that they read change.
    #[serde(default)]
    templates: List<TemplateFile>,
    /// How long to keep answering lookups after deregistering at a stop. Default: 0s.
    shutdown_grace: Option<Value<Duration>>,
}

impl Config {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        Self::load_with_includes(path, Pipes::Read).0
    }

    /// Gives the other files that it read or tried to, since a change to one of them can mend a refusal.
    pub fn load_with_includes(path: &Path, pipes: Pipes) -> (anyhow::Result<Self>, Vec<PathBuf>) {
        let reader = Reader::for_file(path.parent().unwrap_or(path), &|name| std::env::var(name).ok()).with(pipes);
        let placed = |problem| anyhow!("{}:{problem}", path.display());
        let parse = |text: String| Self::parse(&text, &reader, &Network::of_this_host()).map_err(placed);
        (read_text(path, pipes).and_then(parse), reader.included_files())
    }

    pub fn parse(text: &str, reader: &Reader, network: &Network) -> Result<Self, Problem> {
        let file: Option<ConfigFile> = pasted::find(text).map_or_else(|| yaml::parse(text), Err)?;
        let file = file.ok_or_else(|| Problem::at_start("the file is empty; it needs at least `zookeeper.servers`"))?;
        let zookeeper = ZookeeperFile::resolve(file.zookeeper.as_ref(), reader)?;
        let placement = Placement {
            registries: Registry::resolve_all(&file.registries, reader)?,
            advertised: advertised(file.advertise.as_ref(), reader, network)?,
            zone: reader.optional(&file.zone)?,
        };
        Ok(Self {
            zookeeper,
            state_dir: reader.path(&file.state_dir)?.unwrap_or_else(|| default_state_dir(reader)),
            http: file.http.unwrap_or_default().resolve(reader)?,
            dns: file.dns.unwrap_or_default().resolve(reader)?,
            metrics: file.metrics.unwrap_or_default().resolve(reader)?,
            log: file.log.unwrap_or_default().resolve(reader)?,
            cache: file.cache.unwrap_or_default().resolve(reader)?,
            pick: file.pick.unwrap_or_default().resolve(reader)?,
            watch: reader.all_given(&file.watch)?.into_iter().map(|name| name.0).collect(),
            services: Service::resolve_all(&file.services, &placement, reader)?,
            templates: Template::resolve_all(&file.templates, reader)?,
            shutdown_grace: reader.or(&file.shutdown_grace, Duration::ZERO)?,
            placement,
            included_files: reader.included_files(),
        })
    }

    /// Puts back the settings that cannot change while the agent runs, and names those that differed.
    pub fn keep_fixed_settings(&mut self, running: &Self) -> Vec<&'static str> {
        fn keep<T: Clone + PartialEq>(name: &'static str, new: &mut T, running: &T) -> Option<&'static str> {
            (std::mem::replace(new, running.clone()) != *running).then_some(name)
        }
        let exposed = !running.http.listen.ip().is_loopback() && self.http.token.is_none();
        [
            keep("http.listen", &mut self.http.listen, &running.http.listen),
            // The token may only go together with the listener that it guards.
            exposed.then(|| keep("http.token", &mut self.http.token, &running.http.token)).flatten(),
            keep("dns.listen", &mut self.dns.listen, &running.dns.listen),
            keep("metrics.listen", &mut self.metrics.listen, &running.metrics.listen),
            keep("state_dir", &mut self.state_dir, &running.state_dir),
        ]
        .into_iter()
        .flatten()
        .collect()
    }
}

/// The file given, else the first of the usual ones that exists.
pub fn find(given: Option<PathBuf>) -> anyhow::Result<PathBuf> {
    given.or_else(|| DEFAULT_PATHS.iter().map(PathBuf::from).find(|path| path.exists())).with_context(|| {
        format!(
            "no {} here and no {}; name a file with --config, or try `zoocar dev`",
            DEFAULT_PATHS[0], DEFAULT_PATHS[1]
        )
    })
}

pub const SYSTEM_STATE_DIR: &str = "/var/lib/zoocar";
pub const STATE_DIR_IN_HOME: &str = ".local/state/zoocar";

pub fn default_state_dir(reader: &Reader) -> PathBuf {
    let under = |variable, tail| Some(Path::new(&reader.variable(variable)?).join(tail));
    (reader.variable("STATE_DIRECTORY").map(PathBuf::from))
        .or_else(|| under("XDG_STATE_HOME", "zoocar"))
        .or_else(|| under("HOME", STATE_DIR_IN_HOME))
        .unwrap_or_else(|| SYSTEM_STATE_DIR.into())
}

/// A host with no address to offer is an error only once something is to be registered.
fn advertised(
    setting: Option<&Value<Wanted>>,
    reader: &Reader,
    network: &Network,
) -> Result<Result<Advertised, String>, Problem> {
    match (setting, setting.map(|value| reader.unless_empty(value)).transpose()?.flatten()) {
        (Some(value), Some(wanted)) => advertise::choose(&wanted, network).map(Ok).map_err(|why| value.problem(why)),
        _ => Ok(advertise::choose_default(network)),
    }
}

/// What to do with a file that is a pipe. Reading one waits for a writer, who may never come again after the start.
#[derive(Clone, Copy, PartialEq)]
pub enum Pipes {
    Read,
    Refuse,
}

fn read_text(path: &Path, pipes: Pipes) -> anyhow::Result<String> {
    if pipes == Pipes::Refuse && path.metadata().is_ok_and(|file| file.file_type().is_fifo()) {
        anyhow::bail!("cannot read {}: it is a pipe, which is read only at the start", path.display());
    }
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| anyhow!("cannot read {}: {error}", path.display()))?;
    anyhow::ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "{} is larger than the limit of 4 MiB", path.display());
    String::from_utf8(bytes).map_err(|error| {
        let valid = String::from_utf8_lossy(&error.as_bytes()[..error.utf8_error().valid_up_to()]);
        let (line, column) = (valid.split('\n').count(), valid.chars().rev().take_while(|c| *c != '\n').count() + 1);
        anyhow!("{}:{line}:{column}: this is not UTF-8; save the file in that encoding", path.display())
    })
}

#[cfg(test)]
pub(crate) mod tests;
