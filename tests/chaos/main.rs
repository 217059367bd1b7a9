//! The seeded fault test. `docs/contributing/fault-test.md` describes the method.

#[path = "../support/mod.rs"]
pub mod support;

mod broken;
mod checker;
mod containment;
mod far;
mod freshness;
mod history;
mod host;
mod host_faults;
mod late_commit;
mod layouts;
mod links;
mod lookups;
mod neighbours;
mod old_servers;
mod registry;
mod resolver;
mod run;
mod schedule;
mod servers;
mod shim;
mod witness;
mod world;
