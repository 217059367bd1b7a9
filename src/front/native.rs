//! zoocar's own HTTP API, under `/v1`.

pub mod events;
pub mod fleet;
mod gauges;
pub mod history;
pub mod local;
pub mod lookup;
pub mod orders;
pub mod status;
