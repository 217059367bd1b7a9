//! The sources that declare local services, beside agent.yaml.
//!
//! A source gives each of its owners a `Declarer`, and hands `node` a `Declaration` with the sets that have changed. Its
//! first declaration goes to `local::start`. The roster enforces each set's `Privilege`, settles clashes and shows what it
//! leaves out, so a source reports only what it cannot turn into descriptions.

pub mod containers;
pub mod files;
