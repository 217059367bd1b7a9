//! An instance's metadata.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Shared;

/// A sorted string map, which takes a fraction of a `BTreeMap`'s memory at these sizes.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Metadata(Shared<Packed>);

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Packed {
    /// Each key and then its value, with nothing between.
    text: Box<str>,
    /// Where each key starts, where its value starts, and where that ends.
    bounds: Box<[[u32; 3]]>,
}

impl Metadata {
    pub fn get(&self, key: &str) -> Option<&str> {
        let position = self.0.bounds.binary_search_by(|bounds| self.entry(bounds).0.cmp(key)).ok()?;
        Some(self.entry(&self.0.bounds[position]).1)
    }

    /// The entries, in the order of their keys.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.bounds.iter().map(|bounds| self.entry(bounds))
    }

    pub fn is_empty(&self) -> bool {
        self.0.bounds.is_empty()
    }

    /// A copy that lacks one key.
    pub fn without(&self, unwanted: &str) -> Self {
        self.iter().filter(|(key, _)| *key != unwanted).collect()
    }

    fn entry(&self, bounds: &[u32; 3]) -> (&str, &str) {
        let [key, value, end] = bounds.map(|at| at as usize);
        (&self.0.text[key..value], &self.0.text[value..end])
    }
}

/// Of two equal keys, the later wins.
impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Metadata {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let pairs = Vec::from_iter(pairs);
        let sorted: BTreeMap<&str, &str> = pairs.iter().map(|(key, value)| (key.as_ref(), value.as_ref())).collect();
        let mut text = String::with_capacity(sorted.iter().map(|(key, value)| key.len() + value.len()).sum());
        let mut bounds = Vec::with_capacity(sorted.len());
        for (key, value) in sorted {
            let key_start = text.len() as u32;
            text.push_str(key);
            let value_start = text.len() as u32;
            text.push_str(value);
            bounds.push([key_start, value_start, text.len() as u32]);
        }
        Self(Packed { text: text.into(), bounds: bounds.into() }.into())
    }
}

impl std::fmt::Debug for Metadata {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_map().entries(self.iter()).finish()
    }
}

impl Serialize for Metadata {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Metadata {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let entries = BTreeMap::<String, String>::deserialize(deserializer)?;
        Ok(entries.into_iter().collect())
    }
}
