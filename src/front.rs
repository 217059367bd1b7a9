//! The front ends, which translate between a protocol and the facade.
//!
//! The modules here stand in layers of their own. From the bottom up:
//!
//! 1. `server` speaks HTTP and knows no route.
//! 2. `routes`, `app`, `params`, `changes` and `status` hold what the HTTP front ends share.
//! 3. `native`, `prometheus`, `dashboard`, `eureka`, `consul`, `dns` and `template` are the front ends. None imports
//!    another.
//! 4. `openapi` describes the routes, and `router` hands each request to its front end.

mod app;
mod changes;
mod consul;
mod dashboard;
pub mod dns;
mod eureka;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod native;
mod openapi;
mod params;
mod prometheus;
mod router;
mod routes;
mod server;
mod status;
pub mod template;

pub use self::router::{HttpServer, http_server};
pub use self::server::{Limits, ListenerKind};
