//! What the agent says about itself: its log, its metrics and what is degraded now.

pub mod faults;
pub mod logging;
pub mod metrics;
