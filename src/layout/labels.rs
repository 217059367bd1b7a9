//! Tags, weight and zone as entries of a string map, for the layouts that have such a map and no fields for them.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::model::{DEFAULT_WEIGHT, Instance, Metadata};

pub type Labels = BTreeMap<String, String>;

/// Spring's and Dubbo's balancers know `weight` and `zone` by these names.
pub const WEIGHT: &str = "weight";
const ZONE: &str = "zone";
pub const TAGS: &str = "tags";

/// The instance's metadata and fields. A field that is set wins over an entry of its name.
pub fn of(instance: &Instance) -> Labels {
    let mut labels: Labels = instance.metadata.iter().map(|(key, value)| (key.into(), value.into())).collect();
    labels.extend((instance.weight != DEFAULT_WEIGHT).then(|| (WEIGHT.into(), instance.weight.to_string())));
    labels.extend(instance.zone.clone().map(|zone| (ZONE.into(), zone)));
    labels.extend((!instance.tags.is_empty()).then(|| (TAGS.into(), join(&instance.tags))));
    labels
}

/// With even a default weight, for Spring's weighted balancer, which takes a missing one for 1.
pub fn with_weight(instance: &Instance) -> Labels {
    let mut labels = of(instance);
    labels.entry(WEIGHT.into()).or_insert_with(|| instance.weight.to_string());
    labels
}

/// The entries stay in the metadata, which thus shows what the fleet's own consumers see. A default weight does not.
pub fn apply(metadata: Metadata, instance: &mut Instance) {
    let given = metadata.get(WEIGHT).and_then(weight);
    instance.weight = given.unwrap_or(instance.weight);
    instance.zone = metadata.get(ZONE).map(String::from).or(instance.zone.take());
    if let Some(tags) = metadata.get(TAGS) {
        instance.tags = split(tags);
    }
    instance.metadata = match given {
        Some(DEFAULT_WEIGHT) => metadata.iter().filter(|(key, _)| *key != WEIGHT).collect(),
        _ => metadata,
    };
}

/// A negative weight counts as 0, as in Dubbo.
pub fn weight(text: &str) -> Option<u32> {
    text.trim().parse::<i64>().ok().map(|weight| weight.clamp(0, u32::MAX.into()) as u32)
}

pub fn from_json(object: &Value) -> Metadata {
    entries(object).collect()
}

/// The entries of a JSON object that have a [`text`].
pub fn entries(object: &Value) -> impl Iterator<Item = (&str, String)> {
    object.as_object().into_iter().flatten().filter_map(|(key, value)| Some((key.as_str(), text(value)?)))
}

/// Numbers and booleans count as text, as they do for Jackson.
pub fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// Commas, unless they would not give the same tags back.
fn join(tags: &[String]) -> String {
    Some(tags.join(",")).filter(|joined| split(joined) == tags).unwrap_or_else(|| Value::from(tags).to_string())
}

fn split(text: &str) -> Vec<String> {
    let by_commas = || text.split(',').map(str::trim).filter(|tag| !tag.is_empty()).map(String::from).collect();
    text.starts_with('[').then(|| serde_json::from_str(text).ok()).flatten().unwrap_or_else(by_commas)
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
            let written = Instance { weight, zone, tags, ..Instance::new("i", "h", None) };
            let mut read = Instance::new("i", "h", None);
            apply(of(&written).into_iter().collect(), &mut read);
            prop_assert_eq!(Instance { metadata: Metadata::default(), ..read }, written);
        }
    }
}
