//! JSON of any shape.
//!
//! To `serde_json`, an object whose first key is `$serde_json::private::RawValue` is a message from its own crate: `Value`
//! reads it as something else, and `RawValue` refuses it. Keys come from users, so their JSON goes through this module.

use std::fmt;
use std::hash::{Hash, Hasher};

use serde::de::{DeserializeOwned, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

/// What comes from outside is at most 128 deep, and the agent wraps it in a few levels of its own.
const MAX_OWN_DEPTH: usize = 160;

/// Any JSON value, kept as one line of text.
#[derive(Clone, Debug)]
pub struct Json(Text);

#[derive(Clone, Debug)]
enum Text {
    Raw(Box<RawValue>),
    /// The text has the special key, so it is parsed again each time that it is serialized.
    #[allow(clippy::box_collection, reason = "a thin pointer keeps the common variant's size")]
    Refused(Box<String>),
}

impl Json {
    pub fn of(value: &impl Serialize) -> Self {
        if let Ok(raw) = serde_json::value::to_raw_value(value) {
            return Self(Text::Raw(raw));
        }
        let text = serde_json::to_string(value).expect("our own types have string keys only");
        Self(Text::Refused(Box::new(text)))
    }

    pub fn text(&self) -> &str {
        match &self.0 {
            Text::Raw(raw) => raw.get(),
            Text::Refused(text) => text,
        }
    }

    pub fn into_bytes(self) -> Vec<u8> {
        match self.0 {
            Text::Raw(raw) => String::from(Box::<str>::from(raw)).into_bytes(),
            Text::Refused(text) => text.into_bytes(),
        }
    }
}

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.text() == other.text()
    }
}

impl Eq for Json {}

impl Hash for Json {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.text().hash(hasher);
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Text::Raw(raw) => raw.serialize(serializer),
            Text::Refused(text) => {
                let value: Any = parse_own(text.as_bytes()).map_err(ser::Error::custom)?;
                value.serialize(serializer)
            }
        }
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        any(deserializer).map(|value| Self::of(&value))
    }
}

/// A value in which no key has a special meaning.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Any(pub Value);

/// Parses JSON from outside, which may be at most 128 deep.
pub fn parse(text: impl AsRef<[u8]>) -> serde_json::Result<Value> {
    serde_json::from_slice::<Any>(text.as_ref()).map(|any| any.0)
}

/// Parses what the agent wrote, which may be a little deeper than anything that it takes in.
pub fn parse_own<T: DeserializeOwned>(text: &[u8]) -> serde_json::Result<T> {
    if depth(text) > MAX_OWN_DEPTH {
        return Err(de::Error::custom(format!("it is nested more than {MAX_OWN_DEPTH} deep")));
    }
    let mut deserializer = serde_json::Deserializer::from_slice(text);
    deserializer.disable_recursion_limit();
    let parsed = T::deserialize(&mut deserializer)?;
    deserializer.end()?;
    Ok(parsed)
}

/// Counts the deepest nesting of arrays and objects, without parsing and so without recursion.
fn depth(text: &[u8]) -> usize {
    let mut depth = 0_usize;
    let mut deepest = 0;
    let mut is_in_string = false;
    let mut bytes = text.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            // An escaped character cannot end the string.
            b'\\' => _ = bytes.next(),
            b'[' | b'{' if !is_in_string => {
                depth += 1;
                deepest = deepest.max(depth);
            }
            b']' | b'}' if !is_in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    deepest
}

/// Gives `None` for text that is anything but an object.
pub fn parse_object(text: &str) -> Option<Map<String, Value>> {
    if let Ok(Value::Object(fields)) = parse(text) { Some(fields) } else { None }
}

/// Takes the place of `json!` and `to_value` for what holds a [`Json`].
pub fn value_of(item: &impl Serialize) -> serde_json::Result<Value> {
    parse_own::<Any>(&serde_json::to_vec(item)?).map(|any| any.0)
}

/// Serves as `#[serde(deserialize_with)]` on a field of the type `Value`.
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

    #[test]
    fn a_fraction_keeps_its_last_digit() {
        let text = "[1.0715660391465826e-75,51.24417591165757]";
        assert_eq!(Json::of(&parse(text).unwrap()).text(), text);
    }

    #[test]
    fn the_deepest_input_can_be_wrapped_and_read_back_but_depth_has_a_limit() {
        let nested = |depth| format!(r#"{}"[\"{{"{}"#, "[".repeat(depth), "]".repeat(depth));
        let deepest = Json::of(&parse(nested(127)).unwrap());
        assert_eq!(parse_own::<[[Json; 1]; 1]>(Json::of(&[[&deepest]]).text().as_bytes()).unwrap(), [[deepest]]);
        assert!(parse_own::<Any>(nested(MAX_OWN_DEPTH).as_bytes()).is_ok());
        assert!(parse_own::<Any>(nested(1_000_000).as_bytes()).is_err());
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
