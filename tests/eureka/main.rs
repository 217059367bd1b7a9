//! The Eureka protocol, against its real clients and its real server.

#[path = "../support/mod.rs"]
pub mod support;

mod api;
mod clients;
mod comparison;
mod deltas;
mod fleet;
mod leases;
mod protocol;
