//! Addresses and sockets.

pub mod accept;
pub mod advertise;
pub mod half_close;
pub mod owed;
pub mod resolver;
