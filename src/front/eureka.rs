//! The Eureka protocol: writes become run-time registrations, and reads come from the catalog.
//!
//! `routes` hands a request to `read` or `write`. `info` maps Eureka's record of an instance to a native instance and
//! back, and `registry` holds what clients were last shown, from which their deltas follow.

mod address;
mod application;
mod cache;
mod clients;
mod document;
mod encoding;
mod excerpts;
mod files;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod history;
mod info;
mod local_instance;
mod lookup;
mod member;
mod parse;
mod read;
mod refusal_log;
mod registry;
mod rendering;
mod routes;
mod status;
mod visibility;
mod write;
mod xml;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use tokio::sync::Semaphore;

use self::cache::RegistryCache;
use self::excerpts::Excerpts;
use self::refusal_log::RefusalLog;
use crate::clock;
use crate::model::Timestamp;
use crate::node::Node;
use crate::state_dir::StateDir;

const RENDERS_AT_ONCE: usize = 2;

/// The Eureka front end, with all of its state.
///
/// It keeps no registrations of its own: each is a local service of the [`Node`]. It starts no task and loads nothing
/// until a client asks.
pub struct Eureka {
    node: Arc<Node>,
    registry: RegistryCache,
    excerpts: Excerpts,
    /// This bounds the threads that render excerpts.
    renders: Arc<Semaphore>,
    /// Each write depends on the registration as it stands, so writes take turns.
    write_lock: tokio::sync::Mutex<()>,
    refusals: Mutex<RefusalLog>,
    started: Timestamp,
    /// See [`clients::Fetch::heard_older_app`].
    heard_older_app: AtomicBool,
}

impl Eureka {
    pub fn new(node: Arc<Node>, directory: StateDir) -> Self {
        Self {
            node,
            registry: RegistryCache::new(directory),
            excerpts: Excerpts::default(),
            renders: Arc::new(Semaphore::new(RENDERS_AT_ONCE)),
            write_lock: tokio::sync::Mutex::default(),
            refusals: Mutex::default(),
            started: clock::steady_timestamp(),
            heard_older_app: AtomicBool::new(false),
        }
    }
}
