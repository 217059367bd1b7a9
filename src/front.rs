//! The front ends, which translate between a protocol and the facade.

mod changes;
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

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

pub use self::eureka::Eureka;
pub use self::server::{Limits, serve_control, serve_tcp};
use self::template::Templates;
use crate::node::Node;

type Request = hyper::Request<hyper::body::Incoming>;

/// All that requests can reach.
pub struct App {
    pub node: Arc<Node>,
    pub eureka: Eureka,
    pub templates: Templates,
    pub limits: Limits,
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
