//! A fault stays with its owner: the agent harms nobody, and keeps working when its host misbehaves.

#[path = "../support/mod.rs"]
pub mod support;

mod acls;
mod config_file;
mod disk;
mod loads;
mod log;
mod names;
mod programs;
mod refusals;
mod removals;
mod settings;
mod shortages;
mod tampering;
mod templates;
mod time;
mod upgrade;
