//! The part of Consul's HTTP API with which programs find services. It only reads.
//!
//! Only usable instances are ever shown, each with one passing check, since some clients call whatever they are given.

mod agent;
mod entries;
mod index;
pub(super) mod query;
mod response;
mod routes;
mod service;
mod shown;
mod summary;

use self::index::ServiceIndexes;
pub use self::routes::claims;
use self::summary::Versions;

/// The Consul front end. It holds nothing until a client asks.
#[derive(Default)]
pub struct Consul {
    versions: Versions,
    service_indexes: ServiceIndexes,
}
