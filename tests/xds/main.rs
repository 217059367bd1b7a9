//! xDS with its real clients: gRPC in Go, Python, Java and Node, and Envoy.
//!
//! The callers are slow to start, so each test starts them once and shows several things.

#[path = "../support/mod.rs"]
pub mod support;

mod backend;
mod bootstrap;
mod callers;
mod deploy;
mod envoy;
mod example;
mod policies;
mod routing;
mod traffic;
