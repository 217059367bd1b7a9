//! The front ends, which translate between a protocol and the facade.

mod dashboard;
pub mod dns;
mod eureka;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod native;
mod prometheus;
mod routes;
mod server;
pub mod template;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use tokio_util::sync::CancellationToken;

pub use self::eureka::Eureka;
pub use self::server::{Limits, serve_control, serve_tcp};
use self::template::Templates;
use crate::agent::listeners::Addresses;
use crate::agent::reload::Reloader;
use crate::catalog::pick::Picker;
use crate::config::Live;
use crate::discovery::Discovery;
use crate::local::Local;
use crate::store::LinkWatch;

type Request = hyper::Request<hyper::body::Incoming>;

/// All that requests can reach.
pub struct App {
    pub config: Live,
    pub discovery: Discovery,
    pub eureka: Eureka,
    pub local: Local,
    pub link: LinkWatch,
    pub templates: Templates,
    pub reloader: Reloader,
    pub addresses: Addresses,
    pub limits: Limits,
    pub picker: Mutex<Picker>,
    pub ready: Arc<AtomicBool>,
    /// The process is about to exit: waiting requests are answered, and connections are not kept.
    pub closing: CancellationToken,
}

/// Which listener a request came through.
#[derive(Clone, Copy, PartialEq)]
pub enum Door {
    Main,
    Metrics,
    Control,
}
