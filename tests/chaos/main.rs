//! The seeded fault test. `docs/fault-test.md` describes the method.

#[path = "../support/mod.rs"]
pub mod support;

mod broken;
mod checker;
mod history;
mod host;
mod late_commit;
mod layouts;
mod links;
mod lookups;
mod registry;
mod run;
mod schedule;
mod servers;
mod world;
