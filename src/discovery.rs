//! Following ZooKeeper, and keeping the catalog equal to it, or to its last known state.

mod absentees;
mod cache;
mod changes;
mod children;
mod directories;
mod ensemble;
mod entry;
mod evidence;
mod files;
mod follower;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod index;
mod inquiry;
mod layers;
mod listing;
mod mirror;
mod missing_root;
mod names;
mod nesting;
mod nodes;
mod persist;
mod replica;
mod scope;
mod service;
mod spellings;
mod status;
mod strangers;
mod task;
#[cfg(test)]
mod tests;
mod views;
mod walk;

pub use self::status::{CacheStatus, EnsembleCache, Troubles};
pub use self::task::{Discovery, start};
