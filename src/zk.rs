//! The only module that names the ZooKeeper client crate.
//!
//! The crate's own reconnection loses persistent watches, fails with many watches, and backs off past the
//! session's end. So a client here lives for one connection: when that breaks, its task is ended and a new client
//! resumes the session, on our schedule.

mod abilities;
mod acl;
mod adoption;
mod connect;
mod create;
mod diagnose;
mod dial;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod line;
mod link;
mod local_sessions;
mod membership;
mod one_shot;
mod persist;
mod quota;
mod read_only;
mod relay;
mod requests;
mod retiring;
mod route;
mod servers;
mod session;
pub mod threads;
mod visit;

pub use self::adoption::Adoption;
pub use self::connect::check_tls;
pub use self::link::maintain;
pub use self::visit::Visit;
