//! The YAML of Dubbo's config centre, read as loosely as Dubbo reads it.

use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;

use crate::layout::dubbo::NodeError;
use crate::layout::payloads::is_true;
use crate::model::labels;

/// Parses a node's data. An empty node gives null, in which every key is missing.
pub fn parse(data: &[u8]) -> Result<Value, NodeError> {
    let mut file = parse_with(data, false)?;
    if !(file.is_null() || file.is_object() || file.is_array()) {
        return Err(NodeError::InvalidYaml);
    }
    restore_letters(&mut file, &parse_with(data, true)?);
    for key in ["configVersion", "scope", "key"] {
        if !(file[key].is_null() || file[key].is_string()) {
            return Err(NodeError::InvalidRule(key));
        }
    }
    Ok(file)
}

fn parse_with(data: &[u8], strict_booleans: bool) -> Result<Value, NodeError> {
    // The budget counts each use of an alias, and is more than a node of the largest size needs without any.
    let options = serde_saphyr::options! {
        with_snippet: false,
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        strict_booleans: strict_booleans,
        legacy_octal_numbers: true,
        reject_unsupported_tags: true,
        budget: serde_saphyr::budget! { max_events: 50_000, max_total_scalar_bytes: 128 << 10 },
    };
    serde_saphyr::from_slice_with_options(data, options).map_err(|_| NodeError::InvalidYaml)
}

/// Java reads `yes` and `on` as booleans, but `y` and `n` as text. Only a strict reading shows which was written.
fn restore_letters(value: &mut Value, strict: &Value) {
    match value {
        Value::Bool(_) if strict.as_str().is_some_and(|text| text.len() == 1) => *value = strict.clone(),
        Value::Array(items) => {
            for (position, item) in items.iter_mut().enumerate() {
                restore_letters(item, &strict[position]);
            }
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                restore_letters(field, &strict[key]);
            }
        }
        _ => {}
    }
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
