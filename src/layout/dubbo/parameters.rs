//! Which of a provider's parameters are kept, and what they cost.

use crate::layout::payloads;
use crate::model::{Metadata, labels};

/// Whether a parameter is dropped as it is read. Two that lookups do not show are kept, since rules go by them.
pub fn is_discarded(key: &str) -> bool {
    payloads::is_internal(key) && !matches!(key, "deprecated" | "side")
}

/// An estimate of the bytes that these parameters take in an instance, where each tag is a string of its own.
pub fn memory_for(parameters: &Metadata) -> usize {
    let text: usize = parameters.iter().map(|(key, value)| key.len() + value.len() + 12).sum();
    let tags = parameters.get(labels::TAGS).map_or(0, |tags| tags.split(',').count());
    text + tags * 2 * size_of::<String>()
}
