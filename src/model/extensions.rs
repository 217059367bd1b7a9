//! What a protocol knows about an instance beyond the fields that all instances have.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Json;

/// JSON objects by name, each of which only the front end that wrote it understands.
///
/// In an instance's JSON, each is a field of its own. An instance that has none allocates nothing for them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Extensions(Box<[(Cow<'static, str>, Json)]>);

impl Extensions {
    pub fn get(&self, name: &str) -> Option<&Json> {
        let (_, object) = self.0.iter().find(|(known, _)| known == name)?;
        Some(object)
    }

    /// Adds an extension, or replaces the one of that name.
    pub fn insert(&mut self, name: &'static str, object: Json) {
        let mut entries = std::mem::take(&mut self.0).into_vec();
        entries.retain(|(known, _)| known != name);
        entries.reserve_exact(1);
        entries.push((name.into(), object));
        // One order makes equal sets compare as equal, whether they came from a node or from a file.
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        self.0 = entries.into();
    }
}

impl Serialize for Extensions {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, object)| (name, object)))
    }
}

/// A field that holds anything but an object is no extension, and is ignored.
impl<'de> Deserialize<'de> for Extensions {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let fields = BTreeMap::<Cow<'static, str>, Json>::deserialize(deserializer)?;
        let objects = fields.into_iter().filter(|(_, value)| value.text().starts_with('{'));
        Ok(Self(objects.collect()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::Instance;

    #[test]
    fn an_extension_is_a_last_field_of_its_instance_and_is_read_back() {
        let mut instance = Instance::new("i", "h", Some(1));
        assert!(Json::of(&instance).text().ends_with(r#""enabled":true}"#));

        instance.extensions.insert("vendor", Json::of(&json!({"old": true})));
        instance.extensions.insert("vendor", Json::of(&json!({"b": -1.5, "a": [null]})));
        let json = Json::of(&instance);
        assert!(json.text().ends_with(r#""enabled":true,"vendor":{"b":-1.5,"a":[null]}}"#), "{json:?}");
        assert_eq!(serde_json::from_str::<Instance>(json.text()).unwrap(), instance);
    }

    #[test]
    fn an_unknown_field_that_is_no_object_is_ignored() {
        let instance = Instance::new("i", "h", Some(1));
        let mut fields = json!(instance);
        fields["other"] = 5.into();
        assert_eq!(serde_json::from_value::<Instance>(fields).unwrap(), instance);
    }
}
