//! Addresses and sockets.

pub mod accept;
pub mod advertise;
pub mod ends;
pub mod first_replies;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
pub mod half_close;
pub mod resolver;
pub mod tls;
