//! Outages, restarts and secured ensembles.

#[path = "../support/mod.rs"]
pub mod support;

mod connection;
mod disk;
mod healing;
mod inspect;
mod local_sessions;
mod moving;
mod old_servers;
mod outage;
mod quota;
mod read_only;
mod restarts;
mod secured;
mod tls;
mod traps;
mod two_ensembles;
