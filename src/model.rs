//! The vocabulary that every other module shares.

pub mod check;
mod endpoint;
mod extensions;
mod instance;
pub mod labels;
mod metadata;
mod names;
pub mod registry;
mod secret;
pub mod service;
mod shared;
mod time;

pub use self::endpoint::{Endpoint, authority, callable, is_host_name, location, parse_port};
pub use self::extensions::Extensions;
pub use self::instance::{DEFAULT_WEIGHT, DubboExport, Health, Instance, Registration, Reservation};
pub use self::metadata::Metadata;
pub use self::names::{check_node_name, closest};
pub use self::secret::Secret;
pub use self::shared::Shared;
pub use self::time::Timestamp;
pub use crate::json::Json;
