//! The Eureka protocol: writes become run-time registrations, and reads come from the catalog.

mod address;
mod audience;
mod document;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod history;
mod info;
mod member;
mod memory;
mod parse;
mod read;
mod registry;
mod rendering;
mod request;
mod status;
mod write;
mod xml;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use hyper::StatusCode;
use hyper::body::Incoming;
use hyper::header::ALLOW;
use hyper::http::request::Parts;
use tokio::sync::Semaphore;

use self::memory::Memory;
use self::read::Vip;
use self::registry::{Registry, Scope};
use self::write::{RefusalLog, Target};
use super::server::reply::{Error, Reply};
use super::server::request::decode;
use crate::clock;
use crate::model::Timestamp;
use crate::node::{Caller, Node};
use crate::state_dir::StateDir;

const RENDERS_AT_ONCE: usize = 2;

pub struct Eureka {
    node: Arc<Node>,
    memory: Memory,
    /// `None` while no client asks for the whole registry.
    registry: Arc<tokio::sync::Mutex<Option<Registry>>>,
    /// Bounds the threads that render replies for which there is no cache.
    renders: Arc<Semaphore>,
    /// Each write depends on the registration as it stands, so they take turns.
    writing: tokio::sync::Mutex<()>,
    refusals: Mutex<RefusalLog>,
    started: Timestamp,
    /// See [`audience::Fetch`].
    heard_older_app: AtomicBool,
}

impl Eureka {
    pub fn new(node: Arc<Node>, directory: StateDir) -> Self {
        Self {
            node,
            memory: Memory::new(directory),
            registry: Arc::default(),
            renders: Arc::new(Semaphore::new(RENDERS_AT_ONCE)),
            writing: Default::default(),
            refusals: Mutex::default(),
            started: clock::steady_timestamp(),
            heard_older_app: AtomicBool::new(false),
        }
    }
}

/// `path` is what follows `/eureka`.
pub async fn route(
    eureka: &Eureka,
    method: &str,
    path: &[&str],
    head: &Parts,
    body: Incoming,
    caller: Caller,
) -> Reply {
    let path = path.strip_prefix(&["v2"]).unwrap_or(path);
    let query = head.uri.query().unwrap_or_default();
    let application = |name| decode(name).map(|name| info::application(&name));
    let target = |name, id| Ok::<_, Error>(Target { application: application(name)?, id: decode(id)?.into(), caller });
    match (method, path) {
        ("GET", ["apps"]) => read::registry(eureka, Scope::Full, head).await,
        ("GET", ["apps", "delta"]) => read::registry(eureka, Scope::Delta, head).await,
        ("GET", ["apps", name]) => read::application(eureka, &application(name)?, head).await,
        ("GET", ["apps", name, id]) => read::instance(eureka, &application(name)?, &decode(id)?, head).await,
        ("GET", ["instances", id]) => read::instance_anywhere(eureka, &decode(id)?, head).await,
        ("GET", ["vips", vip]) => read::vip(eureka, Vip::Plain, &decode(vip)?, head).await,
        ("GET", ["svips", vip]) => read::vip(eureka, Vip::Secure, &decode(vip)?, head).await,
        ("POST", ["apps", name]) => write::register(eureka, &application(name)?, body, caller).await,
        ("PUT", ["apps", name, id]) => write::renew(eureka, &target(name, id)?, query).await,
        ("DELETE", ["apps", name, id]) => write::cancel(eureka, &target(name, id)?).await,
        ("PUT", ["apps", name, id, "status"]) => write::set_override(eureka, &target(name, id)?, query).await,
        ("DELETE", ["apps", name, id, "status"]) => write::clear_override(eureka, &target(name, id)?, query).await,
        ("PUT", ["apps", name, id, "metadata"]) => write::merge_metadata(eureka, &target(name, id)?, query).await,
        _ => Err(match allowed_methods(path) {
            Some(allowed) => Error::new(StatusCode::METHOD_NOT_ALLOWED, format!("this path takes {allowed}"))
                .with_header(ALLOW, allowed),
            None => Error::not_found("no such Eureka route; the registry is at /eureka/apps"),
        }),
    }
}

fn allowed_methods(path: &[&str]) -> Option<&'static str> {
    Some(match path {
        ["apps"] | ["instances" | "vips" | "svips", _] => "GET",
        ["apps", _] => "GET, POST",
        ["apps", _, _] => "GET, PUT, DELETE",
        ["apps", _, _, "status"] => "PUT, DELETE",
        ["apps", _, _, "metadata"] => "PUT",
        _ => return None,
    })
}
