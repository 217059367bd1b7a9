//! What an operator can order of a local service.

use crate::clock::Moment;

/// An operator's order about one service. Its effect outlasts reloads and restarts, for as long as the service has its id.
#[derive(Clone, Debug, PartialEq)]
pub enum Order {
    Drain(Drain),
    /// It ends any drain.
    Resume,
    SetWeight(WeightOverride),
    /// It ends any override of the weight.
    ResetWeight,
}

/// An order to keep a service out of ZooKeeper, whatever its health.
#[derive(Clone, Debug, PartialEq)]
pub struct Drain {
    pub reason: String,
    /// The service resumes by itself at this moment.
    pub until: Option<Moment>,
}

/// An order to publish this weight in place of the service's own. A warm-up then rises to it.
#[derive(Clone, Debug, PartialEq)]
pub struct WeightOverride {
    pub weight: u32,
    pub reason: String,
    /// The service gets its own weight back at this moment.
    pub until: Option<Moment>,
}
