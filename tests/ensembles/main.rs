//! Several ensembles at once: failover, independence and migration.

#[path = "../support/mod.rs"]
pub mod support;

mod failover;
mod independence;
mod migration;
mod settings;
mod sites;
