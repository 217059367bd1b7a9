//! Following ZooKeeper, and keeping the catalog equal to it, or to its last known state.

mod cache;
mod mirror;
mod nodes;
mod persist;
mod service;
mod task;
mod walk;

pub use self::cache::CacheStatus;
pub use self::task::{Discovery, start};
