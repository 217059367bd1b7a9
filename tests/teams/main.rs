//! Many teams on one host: each declares its own services, and none can harm another or the agent.

#[path = "../support/mod.rs"]
pub mod support;

mod clashes;
mod files;
mod host;
mod trust;
mod validate;
