//! `agent.yaml`: its shape, its defaults, and the settings that the rest of the agent reads.
//!
//! Each section has a `…File` type, which is the text as written, and a `resolve` that turns it into settings.
//! Checks that need a layout, the ZooKeeper client or the template language are in `agent::validate`.

mod advertise;
pub mod check;
pub mod containers;
pub mod dubbo;
pub mod ensembles;
pub mod every_problem;
pub mod fleet;
pub mod listeners;
mod pasted;
mod problem;
pub mod registry;
pub mod salvage;
pub mod schema;
pub mod service;
pub mod source;
pub mod template;
pub mod tuning;
pub mod value;
pub mod xds;
pub mod yaml;
pub mod zookeeper;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_saphyr::Location;
use wildmatch::WildMatch;

use self::containers::{Containers, ContainersFile};
use self::ensembles::{Ensemble, EnsemblesFile, Identity};
use self::fleet::{Fleet, FleetFile};
use self::listeners::{Dns, DnsFile, Http, HttpFile, Metrics, MetricsFile};
use self::registry::RegistryFile;
use self::service::{Placement, ServiceFile, ServiceName};
use self::template::{Template, TemplateFile};
use self::tuning::{Cache, CacheFile, LogFile, Pick, PickFile};
use self::value::{List, Problem, Reader, Value, or_empty};
use self::xds::{Xds, XdsFile};
use self::zookeeper::ZookeeperFile;
use crate::model::registry::{EnsembleId, Registry};
use crate::model::service::Description;
use crate::net::advertise::{Network, Wanted};
use crate::telemetry::logging::Log;

/// The default of `services_dir`.
pub const SERVICES_DIR: &str = "services.d";

/// The settings in force, which a reload replaces.
pub type Live = tokio::sync::watch::Receiver<Arc<Config>>;

/// The agent's settings, with every default filled in and every named file read. `agent::validate` loads one.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// That of `zookeeper` comes first.
    pub ensembles: Vec<Ensemble>,
    pub placement: Placement,
    pub state_dir: PathBuf,
    pub http: Http,
    pub dns: Dns,
    pub metrics: Metrics,
    pub log: Log,
    pub cache: Cache,
    pub pick: Pick,
    pub fleet: Fleet,
    pub xds: Xds,
    /// In the settings in force, this also has the names that service files watch.
    pub watch: Vec<String>,
    /// The names in `watch` that only untrusted files ask for. No consumer's node is written for them.
    pub only_read: BTreeSet<String>,
    pub services: Vec<Arc<Description>>,
    pub services_dir: PathBuf,
    /// The names that untrusted service files may claim. With `None` they may claim any.
    pub untrusted_names: Option<Arc<[WildMatch]>>,
    pub containers: Option<Containers>,
    pub templates: Vec<Arc<Template>>,
    pub shutdown_grace: Duration,
    /// The secrets, certificates and templates that were read along with the file.
    pub included_files: Vec<PathBuf>,
}

/// Settings that are well formed, but may not work. Only a validation pass can take them out.
pub struct Unvalidated {
    config: Config,
    locations: Locations,
}

/// Where the settings that are validated after parsing stand in the file.
pub struct Locations {
    /// These are in the order of [`Config::ensembles`], and unknown for those that have no `tls`.
    pub tls: Vec<Location>,
    /// These are in the order of [`Config::services`].
    pub services: Vec<Location>,
    /// These are in the order of [`Config::templates`].
    pub templates: Vec<Location>,
}

impl Unvalidated {
    pub fn validate(self, pass: fn(&Config, &Locations) -> Result<(), Problem>) -> Result<Config, Problem> {
        pass(&self.config, &self.locations)?;
        Ok(self.config)
    }
}

/// zoocar's settings. Any value may hold `${VAR}` or `${VAR:-default}`, and a relative path starts at this file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "agent.yaml")]
pub struct ConfigFile {
    /// The ensemble, and how to connect to it.
    #[schemars(with = "ZookeeperFile")]
    zookeeper: Option<ZookeeperFile>,
    /// Further ensembles by name, each with the keys of `zookeeper`. A registry names the one that it is in.
    #[serde(default, deserialize_with = "or_empty")]
    #[schemars(with = "BTreeMap<String, ZookeeperFile>")]
    ensembles: EnsemblesFile,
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
    /// The fleet view: what this agent tells the others, and whether it obeys their commands.
    fleet: Option<FleetFile>,
    /// How gRPC clients and Envoy call some services.
    xds: Option<XdsFile>,
    /// Services to load at the start. Any other is loaded at its first lookup.
    #[serde(default, deserialize_with = "or_empty")]
    watch: Vec<Value<ServiceName>>,
    /// This host's services, to check and register.
    #[serde(default)]
    services: List<ServiceFile>,
    /// A directory of files with further services, which need not exist. Default: services.d.
    services_dir: Option<Value<PathBuf>>,
    /// The names that untrusted service files may claim, with `*` for any text. Default: any name.
    #[serde(default)]
    untrusted_names: List<Value<WildMatch>>,
    /// A Docker or Podman engine whose labelled containers to register.
    containers: Option<ContainersFile>,
    /// Files to render whenever the services that they read change.
    #[serde(default)]
    templates: List<TemplateFile>,
    /// How long to keep answering lookups after deregistering at a stop. Default: 0s.
    shutdown_grace: Option<Value<Duration>>,
}

impl Config {
    /// Turns YAML into settings, and stops at the first problem.
    pub fn parse(text: &str, reader: &Reader, network: &Network) -> Result<Unvalidated, Problem> {
        if let Some(problem) = pasted::find(text) {
            return Err(problem);
        }
        let Some(file) = yaml::parse::<Option<ConfigFile>>(text)? else {
            return Err(Problem::at_start("the file is empty; it needs at least `zookeeper.servers`"));
        };
        // A problem here is reported last. The section cannot be left out, so it would hide all others from `validate`.
        let ensembles = ensembles::resolve_all(file.zookeeper.as_ref(), &file.ensembles, reader);
        let placement = Placement {
            registries: Registry::resolve_all(&file.registries, &ensembles::names(&file.ensembles), reader)?,
            advertised: advertise::resolve(&file.advertise, reader, network)?,
            zone: reader.optional(&file.zone)?,
        };
        let config = Self {
            state_dir: reader.path(&file.state_dir)?.unwrap_or_else(|| default_state_dir(reader)),
            http: file.http.unwrap_or_default().resolve(reader)?,
            dns: file.dns.unwrap_or_default().resolve(reader)?,
            metrics: file.metrics.unwrap_or_default().resolve(reader)?,
            log: file.log.unwrap_or_default().resolve(reader)?,
            cache: file.cache.unwrap_or_default().resolve(reader)?,
            pick: file.pick.unwrap_or_default().resolve(reader)?,
            fleet: file.fleet.unwrap_or_default().resolve(
                &placement.registries,
                ensembles.as_deref().unwrap_or_default(),
                reader,
            )?,
            xds: file.xds.unwrap_or_default().resolve(reader)?,
            watch: reader.all_given(&file.watch)?.into_iter().map(|name| name.0).collect(),
            only_read: BTreeSet::new(),
            services: ServiceFile::describe_all(&file.services, &placement, reader)?,
            services_dir: reader.path(&file.services_dir)?.unwrap_or_else(|| reader.beside_file(SERVICES_DIR)),
            untrusted_names: name_patterns(&file.untrusted_names, "untrusted_names", reader)?,
            containers: file.containers.unwrap_or_default().resolve(reader)?,
            templates: Template::resolve_all(&file.templates, reader)?,
            shutdown_grace: reader.or(&file.shutdown_grace, Duration::ZERO)?,
            placement,
            ensembles: ensembles?,
            included_files: reader.included_files(),
        };
        let registry_locations = entry_locations(&file.registries, "registries")?;
        ensembles::check_distinct(&config.placement.registries, &registry_locations, &config.ensembles)?;
        ensembles::warn_of_unused(&file.ensembles, &config.placement.registries, reader);
        let locations = Locations {
            tls: ensembles::tls_locations(file.zookeeper.as_ref(), &file.ensembles),
            services: entry_locations(&file.services, "services")?,
            templates: entry_locations(&file.templates, "templates")?,
        };
        Ok(Unvalidated { config, locations })
    }

    /// Gives `None` once a reload has removed the ensemble.
    pub fn ensemble(&self, id: EnsembleId) -> Option<&Ensemble> {
        self.ensembles.iter().find(|ensemble| ensemble.id == id)
    }

    pub fn registries_in(&self, ensemble: EnsembleId) -> impl Iterator<Item = &Registry> {
        self.placement.registries.iter().filter(move |registry| registry.ensemble == ensemble)
    }

    pub fn identities(&self) -> Vec<Identity> {
        self.ensembles.iter().map(Ensemble::identity).collect()
    }

    /// Gives the ensembles of a file that has just been read the ids of the earlier ones that they continue.
    pub fn continue_ensembles(&mut self, earlier: &[Identity]) {
        let ids = ensembles::continued_ids(&self.identities(), earlier);
        for registry in &mut self.placement.registries {
            registry.ensemble = ids[registry.ensemble.0];
        }
        for (ensemble, id) in self.ensembles.iter_mut().zip(ids) {
            ensemble.id = id;
        }
    }

    /// Puts back the settings that cannot change while the agent runs, and names those that differed.
    pub fn keep_fixed_settings(&mut self, running: &Self) -> Vec<&'static str> {
        let mut differing = Vec::new();
        keep("http.listen", &mut self.http.listen, &running.http.listen, &mut differing);
        // The token may only go together with the listener that it guards.
        if !running.http.listen.ip().is_loopback() && self.http.token.is_none() {
            keep("http.token", &mut self.http.token, &running.http.token, &mut differing);
        }
        keep("dns.listen", &mut self.dns.listen, &running.dns.listen, &mut differing);
        keep("metrics.listen", &mut self.metrics.listen, &running.metrics.listen, &mut differing);
        keep("state_dir", &mut self.state_dir, &running.state_dir, &mut differing);
        differing
    }
}

/// Puts back one running value. If the new one differed, it adds the setting's name to `differing`.
fn keep<T: Clone + PartialEq>(name: &'static str, new: &mut T, running: &T, differing: &mut Vec<&'static str>) {
    if new != running {
        new.clone_from(running);
        differing.push(name);
    }
}

/// Reads the names that a source may claim. It gives `None`, which stands for any name, if the key is absent.
fn name_patterns(
    list: &List<Value<WildMatch>>,
    key: &str,
    reader: &Reader,
) -> Result<Option<Arc<[WildMatch]>>, Problem> {
    let Some(entries) = list.entries(key)? else { return Ok(None) };
    let mut patterns = Vec::new();
    for entry in entries {
        patterns.extend(reader.unless_empty(&entry.value)?);
    }
    Ok(Some(patterns.into()))
}

fn entry_locations<T>(list: &List<T>, key: &str) -> Result<Vec<Location>, Problem> {
    let entries = list.entries(key)?.unwrap_or_default();
    Ok(entries.iter().map(|entry| entry.referenced).collect())
}

pub const SYSTEM_STATE_DIR: &str = "/var/lib/zoocar";
pub const STATE_DIR_IN_HOME: &str = ".local/state/zoocar";

/// Returns the directory that systemd gives, or else the user's, or else the system's.
pub fn default_state_dir(reader: &Reader) -> PathBuf {
    if let Some(directory) = reader.variable("STATE_DIRECTORY") {
        directory.into()
    } else if let Some(state_home) = reader.variable("XDG_STATE_HOME") {
        Path::new(&state_home).join("zoocar")
    } else if let Some(home) = reader.variable("HOME") {
        Path::new(&home).join(STATE_DIR_IN_HOME)
    } else {
        SYSTEM_STATE_DIR.into()
    }
}

#[cfg(test)]
pub(crate) mod tests;
