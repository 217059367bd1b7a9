//! The agent from end to end: check, register, look up.

#[path = "../support/mod.rs"]
pub mod support;

mod advertise;
mod cache;
mod checks;
mod curator;
mod dev;
mod discovery;
mod dns;
mod history;
mod http;
mod lifecycle;
mod reload;
mod streams;
mod telemetry;
mod validate;
