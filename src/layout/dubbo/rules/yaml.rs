//! The YAML of Dubbo's config centre, read as loosely as Dubbo reads it.

use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;

use crate::layout::dubbo::NodeError;
use crate::layout::payloads::is_true;
use crate::model::labels;

/// Parses a node's data. An empty node gives null, in which every key is missing.
pub fn parse(data: &[u8]) -> Result<Value, NodeError> {
    // The budget counts each use of an alias, and is more than a node of the largest size needs without any.
    let options = serde_saphyr::options! {
        with_snippet: false,
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        budget: serde_saphyr::budget! { max_events: 50_000, max_total_scalar_bytes: 128 << 10 },
    };
    let file: Value = serde_saphyr::from_slice_with_options(data, options).map_err(|_| NodeError::InvalidYaml)?;
    if !(file.is_null() || file.is_object() || file.is_array()) {
        return Err(NodeError::InvalidYaml);
    }
    Ok(file)
}

/// A flag that is given is false unless it is true, with or without quotes.
pub fn flag(value: &Value) -> Option<bool> {
    if value.is_null() {
        return None;
    }
    Some(labels::text(value).is_some_and(|text| is_true(&text)))
}

/// The items of a list. Dubbo takes anything else for no list at all.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn texts(value: &Value) -> Vec<String> {
    items(value).iter().filter_map(labels::text).collect()
}

/// Whether a file is of the version in which `match` counts.
pub fn is_version_3(file: &Value) -> bool {
    file["configVersion"].as_str().is_some_and(|version| version.starts_with("v3.0"))
}
