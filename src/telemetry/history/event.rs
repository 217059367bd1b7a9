//! One entry of the history. The doc comments of its types are published in the OpenAPI document.

use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use crate::clock::{Calendar, Moment};

/// One thing that this agent saw or did.
#[derive(Clone, Serialize, JsonSchema)]
pub struct Event {
    /// It counts the events of this process, from 1.
    pub sequence: u64,
    /// RFC 3339.
    #[serde(serialize_with = "rfc3339")]
    #[schemars(with = "String")]
    pub time: Moment,
    pub kind: Kind,
    pub service: Option<Box<str>>,
    /// The instance's id.
    pub id: Option<Box<str>>,
    /// What an event of no service is about, such as an ensemble or a file.
    pub subject: Option<Box<str>>,
    /// What happened and why, for people.
    pub cause: Box<str>,
    /// Who asked for it, for people.
    pub by: Option<Box<str>>,
}

impl Event {
    pub(super) fn is_of(&self, name_or_id: &str) -> bool {
        let has_name = self.service.as_ref().is_some_and(|service| service.eq_ignore_ascii_case(name_or_id));
        has_name || self.id.as_deref() == Some(name_or_id)
    }
}

/// Gives the time by the wall clock as that is set now, so that a step of it keeps the events in order.
pub fn rfc3339<S: Serializer>(moment: &Moment, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&Calendar::now().timestamp(*moment).rfc3339())
}

/// What happened. Later versions may add kinds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "EventKind")]
pub enum Kind {
    InstanceAdded,
    InstanceRemoved,
    InstanceChanged,
    /// Too many instances of a service changed at once to name each.
    InstancesChanged,
    ServiceAdded,
    ServiceRemoved,
    ServiceChanged,
    Up,
    Down,
    Drained,
    Resumed,
    WeightSet,
    WeightReset,
    Withdrawn,
    Connected,
    Disconnected,
    Started,
    Reloaded,
    ReloadRefused,
    Fault,
    FaultOver,
}

/// A group of kinds. The events of one topic never push out those of another.
#[derive(Clone, Copy, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "EventTopic")]
pub enum Topic {
    Instances,
    LocalServices,
    Orders,
    Sessions,
    Settings,
    Faults,
}

impl Kind {
    pub(super) fn topic(self) -> Topic {
        match self {
            Self::InstanceAdded | Self::InstanceRemoved | Self::InstanceChanged | Self::InstancesChanged => {
                Topic::Instances
            }
            Self::ServiceAdded | Self::ServiceRemoved | Self::ServiceChanged | Self::Up | Self::Down => {
                Topic::LocalServices
            }
            Self::Drained | Self::Resumed | Self::WeightSet | Self::WeightReset | Self::Withdrawn => Topic::Orders,
            Self::Connected | Self::Disconnected => Topic::Sessions,
            Self::Started | Self::Reloaded | Self::ReloadRefused => Topic::Settings,
            Self::Fault | Self::FaultOver => Topic::Faults,
        }
    }
}

impl Topic {
    pub const ALL: [Self; 6] =
        [Self::Instances, Self::LocalServices, Self::Orders, Self::Sessions, Self::Settings, Self::Faults];

    /// How many events of this topic are kept in all, and how many of those may be about one service or subject.
    pub fn limits(self) -> (usize, usize) {
        match self {
            Self::Instances => (2048, 256),
            Self::LocalServices => (1024, 128),
            Self::Orders => (512, 128),
            Self::Sessions | Self::Settings | Self::Faults => (256, 64),
        }
    }
}
