//! The parts of the agent's replies that the command line shows. Other keys are ignored, so that it can still read
//! an agent of another version during an upgrade.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;

use crate::model::Instance;
use crate::model::registry::MAIN_ENSEMBLE;

/// The reply to `GET /v1/services`. It has an age only if it is stale.
#[derive(Deserialize)]
pub struct Names {
    pub services: Vec<String>,
    pub age_seconds: Option<u64>,
}

/// The reply to `GET /v1/services/{name}`. It has an age only if it is stale.
#[derive(Deserialize)]
pub struct List {
    pub index: u64,
    pub age_seconds: Option<u64>,
    pub instances: Vec<Instance>,
}

impl List {
    pub fn usable_count(&self) -> usize {
        self.instances.iter().filter(|instance| why_unusable(instance).is_none()).count()
    }
}

#[derive(Deserialize)]
pub struct HiddenInstance {
    pub service: String,
    pub id: String,
    pub errors: usize,
    pub seconds_left: u64,
}

/// The reply to `GET /v1/status`.
#[derive(Deserialize)]
pub struct Status {
    pub version: String,
    pub pid: u32,
    pub listeners: Listeners,
    pub advertise: Advertise,
    pub zone: Option<String>,
    pub zookeeper: Zookeeper,
    #[serde(default)]
    pub ensembles: BTreeMap<String, Zookeeper>,
    pub cache: Cache,
    #[serde(default)]
    pub hidden_instances: Vec<HiddenInstance>,
    pub config: Config,
    #[serde(default)]
    pub faults: Vec<Fault>,
    #[serde(default)]
    pub templates: Vec<Template>,
    pub services: Vec<Service>,
}

impl Status {
    /// The ensembles beside that of `zookeeper`.
    pub fn other_ensembles(&self) -> impl Iterator<Item = (&String, &Zookeeper)> {
        self.ensembles.iter().filter(|(name, _)| *name != MAIN_ENSEMBLE)
    }
}

#[derive(Deserialize)]
pub struct Listeners {
    pub http: String,
    pub dns: String,
    pub metrics: Option<String>,
}

#[derive(Deserialize)]
pub struct Advertise {
    pub address: Option<String>,
    pub reason: String,
}

#[derive(Deserialize)]
pub struct Zookeeper {
    pub state: String,
    pub session: Option<String>,
    pub server: Option<String>,
    pub chroot: Option<String>,
    pub error: Option<String>,
}

#[derive(Deserialize)]
pub struct Cache {
    pub names: usize,
    pub services: usize,
    pub instances: usize,
    pub stale: usize,
    pub stale_seconds: u64,
    pub skipped: usize,
    pub skipped_nodes: Vec<SkippedNode>,
    #[serde(default)]
    pub notices: Vec<SkippedNode>,
    pub errors: Vec<String>,
}

#[derive(Deserialize)]
pub struct SkippedNode {
    pub service: String,
    pub path: String,
    pub reason: String,
}

#[derive(Deserialize)]
pub struct Config {
    pub path: Option<String>,
    pub error: Option<String>,
    pub restart_needed: Vec<String>,
}

#[derive(Deserialize)]
pub struct Fault {
    kind: String,
    pub subject: String,
    pub error: String,
    /// This is `None` if the fault affects every service.
    services: Option<Vec<String>>,
}

impl Fault {
    /// A fault of a name also affects the names that are nested below it.
    pub fn affects(&self, name: &str) -> bool {
        let Some(services) = &self.services else { return true };
        services.iter().any(|affected| crate::telemetry::faults::covers(affected, name))
    }

    /// The fleet view is on by default, and an ensemble that refuses it must not fail every host's deploys.
    pub fn fails_check(&self) -> bool {
        self.kind != "fleet"
    }

    /// Whether it is about a service file or a container.
    pub fn is_of_source(&self) -> bool {
        self.kind == "source"
    }

    pub fn describe(&self) -> String {
        // An error that gives a line of a file has named that file already.
        if self.error.contains(&format!(": {}:", self.subject)) && self.is_of_source() {
            return self.error.clone();
        }
        format!("{}: {}", self.subject, self.error)
    }
}

#[derive(Deserialize)]
pub struct Template {
    pub destination: String,
    pub state: String,
    pub error: Option<String>,
}

/// The reply to `GET /v1/local`.
#[derive(Deserialize)]
pub struct Local {
    pub services: Vec<Service>,
}

/// One of the services that the agent checks and registers.
#[derive(Deserialize)]
pub struct Service {
    pub id: String,
    pub name: String,
    pub address: String,
    pub port: Option<u16>,
    pub source: String,
    /// An agent of version 0.1 gives none.
    pub origin: Option<String>,
    pub weight: u32,
    pub drain: Option<Drain>,
    pub weight_override: Option<WeightOverride>,
    pub problems: Vec<String>,
    #[serde(default)]
    pub warnings: Vec<String>,
    pub checks: Vec<Check>,
    pub registration: Registration,
    /// It is empty if the agent has only one ensemble.
    #[serde(default)]
    pub ensembles: BTreeMap<String, Registration>,
}

#[derive(Deserialize)]
pub struct Drain {
    pub by: Option<String>,
}

#[derive(Deserialize)]
pub struct WeightOverride {
    weight: u32,
    configured: u32,
    reason: String,
    until: Option<String>,
}

impl WeightOverride {
    pub fn describe(&self) -> String {
        let mut text = format!("set to {} in place of {}", self.weight, self.configured);
        if let Some(until) = &self.until {
            text += &format!(" until {until}");
        }
        if !self.reason.is_empty() {
            text += &format!(": {}", self.reason);
        }
        text
    }
}

#[derive(Deserialize)]
pub struct Check {
    pub kind: String,
    pub target: String,
    pub health: String,
    pub output: String,
    pub history: Vec<bool>,
}

#[derive(Deserialize)]
pub struct Registration {
    pub state: String,
    pub paths: Vec<String>,
}

impl Service {
    pub fn is_called(&self, name_or_id: &str) -> bool {
        self.id == name_or_id || self.name.eq_ignore_ascii_case(name_or_id)
    }
}

/// Says why lookups leave the instance out, if they do.
pub fn why_unusable(instance: &Instance) -> Option<&'static str> {
    if instance.is_usable() {
        instance.reserved.as_ref().map(|_| "reserved for a tag")
    } else if instance.enabled {
        Some("no port")
    } else {
        Some("disabled")
    }
}

pub fn staleness(age_seconds: u64) -> String {
    let age = humantime::format_duration(Duration::from_secs(age_seconds));
    format!("stale, last confirmed by ZooKeeper {age} ago")
}
