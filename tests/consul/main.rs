//! Consul's API for reading, with Consul's own clients and beside a real Consul.

#[path = "../support/mod.rs"]
pub mod support;

mod api;
mod clients;
mod fleet;
mod programs;
mod real_consul;
