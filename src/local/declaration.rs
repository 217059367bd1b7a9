//! What a source that declares its services hands to the roster.

use std::collections::BTreeMap;
use std::sync::Arc;

use wildmatch::WildMatch;

use super::{ReopenedPort, admits};
use crate::config::Config;
use crate::model::service::{Declarer, Description};

/// The new sets of some declarers. They take effect in one step, so a service can move from one to another without a gap.
#[derive(Default)]
pub struct Declaration {
    /// Each takes the place of its declarer's last set. An empty set makes the roster forget the declarer.
    pub(super) sets: BTreeMap<Declarer, ServiceSet>,
    /// The settings that take effect in the same step, since the services may fit no others.
    pub(super) settings: Option<Arc<Config>>,
    pub(super) confirmed_ports: Vec<ReopenedPort>,
}

impl Declaration {
    /// The config file's services, with its settings.
    pub fn of_config(config: &Arc<Config>) -> Self {
        let services = config.services.iter().map(|description| Declared::new(description.clone()));
        let mut declaration = Self { settings: Some(config.clone()), ..Self::default() };
        declaration.set(Declarer::Config, ServiceSet { services: services.collect(), privilege: Privilege::Full });
        declaration
    }

    /// Replaces all that this declarer has declared.
    pub fn set(&mut self, declarer: Declarer, set: ServiceSet) {
        self.sets.insert(declarer, set);
    }

    /// Takes away all that this declarer has declared.
    pub fn remove(&mut self, declarer: Declarer) {
        self.set(declarer, ServiceSet { services: Vec::new(), privilege: Privilege::Full });
    }

    /// Says that the container has been described anew since its port opened again.
    pub fn confirm(&mut self, port: ReopenedPort) {
        self.confirmed_ports.push(port);
    }

    pub fn is_empty(&self) -> bool {
        self.sets.is_empty() && self.confirmed_ports.is_empty()
    }
}

/// All the services of one declarer.
#[derive(Clone, Debug, PartialEq)]
pub struct ServiceSet {
    pub services: Vec<Declared>,
    pub privilege: Privilege,
}

/// One service of a set.
#[derive(Clone, Debug, PartialEq)]
pub struct Declared {
    pub description: Arc<Description>,
    /// Where it starts in its file, for messages.
    pub line: Option<u64>,
}

impl Declared {
    pub fn new(description: Arc<Description>) -> Self {
        Self { description, line: None }
    }
}

/// What a declarer's services may make the agent do.
#[derive(Clone, Debug, PartialEq)]
pub enum Privilege {
    /// All that agent.yaml may.
    Full,
    /// The rules of a registration over TCP, which the roster enforces. The source must itself read no variable and no
    /// file on such a declarer's behalf.
    Restricted {
        /// The names that it may claim, in the form of `http.writable`. With `None` it may claim any.
        names: Option<Arc<[WildMatch]>>,
    },
}

impl Privilege {
    pub fn allows_name(&self, name: &str) -> bool {
        match self {
            Self::Restricted { names: Some(names) } => names.iter().any(|pattern| admits(pattern, name)),
            Self::Restricted { names: None } | Self::Full => true,
        }
    }
}
