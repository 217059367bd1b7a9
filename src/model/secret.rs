//! Passwords, tokens and keys.

use std::fmt;

/// Text that must not reach a log or a reply.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("<secret>")
    }
}
