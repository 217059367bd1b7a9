//! What an operator installs, and the programs around it: systemd, Kubernetes, load balancers and Prometheus.

#[path = "../support/mod.rs"]
pub mod support;

mod balancers;
mod c_libraries;
mod forwarding;
mod kubernetes;
mod manager;
mod monitoring;
mod package;
mod resolver;
mod shipped;
mod systemd;
mod templates;
