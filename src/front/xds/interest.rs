//! Which resources of one type a stream wants.

use std::collections::BTreeSet;
use std::sync::Arc;

use tonic::Status;

/// Envoy repeats every name in each acknowledgement, so its cost grows with the square of this.
pub const MAX_NAMES: usize = 5000;
const MAX_NAME_BYTES: usize = 1024;
const WILDCARD: &str = "*";
/// Envoy reads a name with this start as a URL, and rejects the whole response if that is malformed.
const URL_SCHEME: &str = "xdstp:";

/// Whether a request may hold this name, and it then stands for one resource.
pub fn can_be_asked_for(name: &str) -> bool {
    name.len() <= MAX_NAME_BYTES && name != WILDCARD && !name.starts_with(URL_SCHEME)
}

/// Each request lists all that is now wanted. Requests come in order, so the last one holds whatever its nonce.
#[derive(Default)]
pub struct Interest {
    pub names: BTreeSet<Arc<str>>,
    pub wants_all: bool,
    /// After a request with names, an empty one asks for nothing. Before that it asks for everything.
    has_named_any: bool,
}

/// What a request has changed.
#[derive(Debug, Default, PartialEq)]
pub struct Shift {
    pub added: Vec<Arc<str>>,
    pub removed: Vec<Arc<str>>,
    pub now_wants_all: bool,
}

impl Interest {
    pub fn update(&mut self, asked: &[String]) -> Result<Shift, Status> {
        if asked.len() > MAX_NAMES {
            return Err(Status::resource_exhausted(format!("the limit is {MAX_NAMES} names on one stream")));
        }
        if asked.iter().any(|name| name.len() > MAX_NAME_BYTES) {
            return Err(Status::invalid_argument(format!("the limit for a name is {MAX_NAME_BYTES} bytes")));
        }
        self.has_named_any |= !asked.is_empty();
        let mut asked = BTreeSet::from_iter(asked.iter().map(String::as_str));
        let wants_all = asked.remove(WILDCARD) || !self.has_named_any;
        let removed = self.names.extract_if(.., |name| !asked.remove(&**name)).collect();
        let added: Vec<Arc<str>> = asked.into_iter().map(Arc::from).collect();
        self.names.extend(added.iter().cloned());
        let now_wants_all = wants_all && !self.wants_all;
        self.wants_all = wants_all;
        Ok(Shift { added, removed, now_wants_all })
    }
}

impl Shift {
    /// An acknowledgement or a rejection asks for nothing new, and gets no reply.
    pub fn needs_reply(&self) -> bool {
        self.now_wants_all || !self.added.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_new_name_or_a_new_wildcard_needs_a_reply() {
        let mut interest = Interest::default();
        for (asked, needs_reply, wants_all) in [
            ("", true, true),
            ("", false, true),
            ("a b", true, false),
            ("b a a", false, false),
            ("a", false, false),
            ("a b", true, false),
            ("", false, false),
            ("* a", true, true),
        ] {
            let shift = interest.update(&Vec::from_iter(asked.split_whitespace().map(String::from))).unwrap();
            assert_eq!((shift.needs_reply(), interest.wants_all), (needs_reply, wants_all), "{asked:?}");
        }
    }
}
