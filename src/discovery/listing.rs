//! The service names in one registry at one moment.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::catalog::runs::{Edit, Runs};

/// Names in ascending order, with no repeats. A version with a few changes shares most of this one's memory.
#[derive(Clone, Default)]
pub struct Listing(Runs<Arc<str>>);

impl Listing {
    pub fn iter(&self) -> impl Iterator<Item = &Arc<str>> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.find_by(|listed| str::cmp(listed, name)).is_some()
    }

    /// Each change says whether a name is listed from now on. They must be in the order of their names.
    pub fn updated(&self, changes: Vec<(Arc<str>, bool)>) -> Self {
        let mut edits = Vec::new();
        for (name, is_listed) in changes {
            let (position, old) = self.0.search(|listed| listed.cmp(&name));
            if is_listed != old.is_some() {
                edits.push((position, if is_listed { Edit::InsertBefore(name) } else { Edit::Remove }));
            }
        }
        Self(self.0.edited(edits))
    }
}

impl PartialEq for Listing {
    fn eq(&self, other: &Self) -> bool {
        self.0.apart_from(&other.0).eq(other.0.apart_from(&self.0))
    }
}

/// The names may come in any order.
impl FromIterator<Arc<str>> for Listing {
    fn from_iter<I: IntoIterator<Item = Arc<str>>>(names: I) -> Self {
        Self(BTreeSet::from_iter(names).into_iter().collect())
    }
}

impl Serialize for Listing {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl<'de> Deserialize<'de> for Listing {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::<Arc<str>>::deserialize(deserializer).map(Self::from_iter)
    }
}
