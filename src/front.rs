//! The front ends, which translate between a protocol and the facade.
//!
//! The modules here stand in layers of their own. From the bottom up:
//!
//! 1. `server` speaks HTTP and knows no route.
//! 2. `routes`, `naming`, `xds_clients`, `app`, `arrays`, `params`, `changes` and `status` hold what the front ends share.
//! 3. `native`, `prometheus`, `dashboard`, `eureka`, `consul`, `xds`, `dns` and `template` are the front ends. None imports
//!    another.
//! 4. `openapi` describes the routes, and `router` hands each request to its front end.

mod app;
mod arrays;
mod changes;
mod consul;
mod dashboard;
pub mod dns;
mod eureka;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod naming;
mod native;
mod openapi;
mod params;
mod prometheus;
mod router;
mod routes;
mod server;
mod status;
pub mod template;
mod xds;
mod xds_clients;

pub use self::router::{HttpServer, http_server};
pub use self::server::{Limits, ListenerKind};
pub use self::xds_clients::{SERVICES_KEY, TOKEN_KEY};
