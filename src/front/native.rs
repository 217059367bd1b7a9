//! zoocar's own HTTP API, under `/v1`.

pub mod events;
pub mod local;
pub mod lookup;
pub mod openapi;
pub mod status;
