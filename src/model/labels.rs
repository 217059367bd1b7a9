//! Tags, weight and zone as entries of a string map, for the formats that have such a map and no fields for them.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{DEFAULT_WEIGHT, Instance, Metadata};

/// An instance's metadata together with the fields that travel in it.
pub type Labels = BTreeMap<String, String>;

/// Client-side load balancers know `weight` and `zone` by these names.
pub const WEIGHT: &str = "weight";
const ZONE: &str = "zone";
pub const TAGS: &str = "tags";

/// The instance's metadata and fields. A field that is set wins over an entry of its name.
pub fn of(instance: &Instance) -> Labels {
    let mut labels: Labels = instance.metadata.iter().map(|(key, value)| (key.into(), value.into())).collect();
    if instance.weight != DEFAULT_WEIGHT {
        labels.insert(WEIGHT.into(), instance.weight.to_string());
    }
    if let Some(zone) = &*instance.zone {
        labels.insert(ZONE.into(), zone.clone());
    }
    if !instance.tags.is_empty() {
        labels.insert(TAGS.into(), join_tags(&instance.tags));
    }
    labels
}

/// Like [`of`], but even a default weight is written, since some balancers take a missing one for 1.
pub fn with_weight(instance: &Instance) -> Labels {
    let mut labels = of(instance);
    labels.entry(WEIGHT.into()).or_insert_with(|| instance.weight.to_string());
    labels
}

/// Sets an instance's metadata, and the fields that travel in it.
///
/// The entries stay in the metadata, which thus shows what the fleet's own consumers see. Only a default weight goes.
pub fn apply(metadata: Metadata, instance: &mut Instance) {
    let given_weight = metadata.get(WEIGHT).and_then(weight);
    if let Some(weight) = given_weight {
        instance.weight = weight;
    }
    if let Some(zone) = metadata.get(ZONE) {
        instance.zone = Some(zone.into()).into();
    }
    if let Some(tags) = metadata.get(TAGS) {
        instance.tags = split_tags(tags).into();
    }
    instance.metadata = if given_weight == Some(DEFAULT_WEIGHT) { metadata.without(WEIGHT) } else { metadata };
}

/// Parses a weight. A negative one counts as 0, as in Dubbo.
pub fn weight(text: &str) -> Option<u32> {
    let number: i64 = text.trim().parse().ok()?;
    Some(number.clamp(0, u32::MAX.into()) as u32)
}

/// Parses a number and drops its fraction, which some languages write even for whole numbers.
pub fn whole_number(text: &str) -> Option<i64> {
    let (whole, fraction) = text.trim().split_once('.').unwrap_or((text.trim(), ""));
    if !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    whole.parse().ok()
}

pub fn from_json(object: &Value) -> Metadata {
    entries(object).collect()
}

/// The entries of a JSON object that have a [`text`].
pub fn entries(object: &Value) -> impl Iterator<Item = (&str, String)> {
    let fields = object.as_object().into_iter().flatten();
    fields.filter_map(|(key, value)| Some((key.as_str(), text(value)?)))
}

/// Numbers and booleans count as text, as they do for Jackson.
pub fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// Tags are joined by commas, or written as a JSON list if commas would not give the same tags back.
fn join_tags(tags: &[String]) -> String {
    let joined = tags.join(",");
    if split_tags(&joined) == tags { joined } else { Value::from(tags).to_string() }
}

fn split_tags(text: &str) -> Vec<String> {
    if text.starts_with('[')
        && let Ok(tags) = serde_json::from_str(text)
    {
        return tags;
    }
    text.split(',').map(str::trim).filter(|tag| !tag.is_empty()).map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn fields_survive_as_labels(
            weight: u32, zone: Option<String>, tags in proptest::collection::vec(r#"[a, \[\]"]{0,4}"#, 0..4),
        ) {
            let written = Instance { weight, zone: zone.into(), tags: tags.into(), ..Instance::new("i", "h", None) };
            let mut read = Instance::new("i", "h", None);
            apply(of(&written).into_iter().collect(), &mut read);
            prop_assert_eq!(Instance { metadata: Metadata::default(), ..read }, written);
        }
    }
}
