//! What the agent says about itself: its log, its metrics, its recent history and what is degraded now.

pub mod faults;
pub mod history;
pub mod logging;
pub mod metrics;
