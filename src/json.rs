//! Reading JSON of any shape.
//!
//! `serde_json::Value` takes an object whose first key is `$serde_json::private::RawValue` for a message from its own
//! crate, and then fails or reads something else. Keys come from users, so their JSON is read only through this module.

use std::fmt;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

/// A value in which no key has a special meaning.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Any(pub Value);

pub fn parse(text: impl AsRef<[u8]>) -> serde_json::Result<Value> {
    serde_json::from_slice::<Any>(text.as_ref()).map(|any| any.0)
}

/// Gives `None` for text that is anything but an object.
pub fn parse_object(text: &str) -> Option<Map<String, Value>> {
    if let Ok(Value::Object(fields)) = parse(text) { Some(fields) } else { None }
}

/// Takes the place of `json!` and `to_value` for what holds a [`crate::model::Json`].
pub fn value_of(item: &impl Serialize) -> serde_json::Result<Value> {
    parse(serde_json::to_vec(item)?)
}

/// For `#[serde(deserialize_with)]` on a field of the type `Value`.
pub fn any<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
    deserializer.deserialize_any(AnyVisitor)
}

impl<'de> Deserialize<'de> for Any {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        any(deserializer).map(Self)
    }
}

struct AnyVisitor;

impl<'de> Visitor<'de> for AnyVisitor {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("any JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        any(deserializer)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(Any(item)) = access.next_element()? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some((key, Any(value))) = access.next_entry()? {
            fields.insert(key, value);
        }
        Ok(fields.into())
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;

    use super::*;
    use crate::model::Json;

    fn any_value() -> impl Strategy<Value = Value> {
        let scalar = prop_oneof![
            Just(Value::Null),
            proptest::arbitrary::any::<i64>().prop_map(Value::from),
            ".{0,4}".prop_map(Value::from)
        ];
        scalar.prop_recursive(3, 12, 3, |inner| {
            let key = r"\$serde_json::private::(RawValue|Number)|.{0,2}";
            prop_oneof![
                vec(inner.clone(), 0..3).prop_map(Value::from),
                btree_map(key, inner, 0..3).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_value_is_read_back_as_it_was_written(value in any_value()) {
            prop_assert_eq!(&parse(value.to_string()).unwrap(), &value);
            prop_assert_eq!(&value_of(&Json::of(&value)).unwrap(), &value);
        }
    }
}
