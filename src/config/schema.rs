//! The JSON Schema of `agent.yaml`, made from the types that read it.
//!
//! A field's doc comment is its description. One that ends as in "Default: 2s." also gives the schema its default.

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use super::ConfigFile;
use super::value::{FromText, List, Shape, Value};

const BOOLEAN_WORDS: [&str; 6] = ["true", "false", "yes", "no", "on", "off"];

pub fn of_file() -> serde_json::Value {
    // Serializing, unlike `to_value`, puts the keywords in their usual order.
    let schema = generator(SchemaSettings::draft07()).into_root_schema_for::<ConfigFile>();
    let mut schema = serde_json::json!(schema);
    // Only a run-time registration takes these two.
    if let Some(keys) = schema["properties"]["services"]["items"]["properties"].as_object_mut() {
        keys.shift_remove("lease");
        keys.shift_remove("forget_on_exit");
    }
    schema
}

/// Returns a generator for types that are read as the file is.
pub fn generator(settings: SchemaSettings) -> SchemaGenerator {
    let settings = settings.with(|settings| settings.inline_subschemas = true);
    settings.with_transform(RecursiveTransform(read_description)).into_generator()
}

fn read_description(schema: &mut Schema) {
    let Some(text) = schema.get("description").and_then(|text| text.as_str()) else { return };
    let text = text.replace('\n', " ");
    if let Some(default) = stated_default(&text) {
        schema.insert("default".into(), default);
    }
    schema.insert("description".into(), text.into());
}

/// Only a default of one word is a value. A longer one is prose.
fn stated_default(description: &str) -> Option<serde_json::Value> {
    let (_, rest) = description.rsplit_once("Default: ")?;
    let word = rest.strip_suffix('.')?;
    if word.contains(' ') {
        return None;
    }
    Some(word.parse().unwrap_or_else(|_| word.into()))
}

/// Widens a regular expression, since any value may be quoted, hold a variable, or be empty for "not set".
fn pattern(written: &str) -> String {
    format!(r"^\s*({written})\s*$|^$|\$\{{")
}

/// Returns a [`pattern`] for any of the words in any letter case, for which JSON Schema has no flag.
fn any_case(words: &[&str]) -> String {
    let mut written = String::new();
    for c in words.join("|").chars() {
        if c.is_alphabetic() {
            written += &format!("[{c}{}]", c.to_ascii_uppercase());
        } else {
            written.push(c);
        }
    }
    pattern(&written)
}

impl<T: FromText> JsonSchema for Value<T> {
    fn schema_name() -> Cow<'static, str> {
        std::any::type_name::<Self>().into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        match T::shape() {
            Shape::Text => json_schema!({ "type": ["string", "number", "boolean"] }),
            Shape::Boolean => json_schema!({
                "type": ["boolean", "string"], "pattern": any_case(&BOOLEAN_WORDS),
            }),
            Shape::BooleanOr(word) => json_schema!({
                "type": ["boolean", "string"], "pattern": any_case(&[&BOOLEAN_WORDS[..], &[word]].concat()),
            }),
            Shape::Number { least, most } => json_schema!({
                "type": ["integer", "string"], "minimum": least, "maximum": most, "pattern": pattern("[0-9]+"),
            }),
            Shape::PortOr(word) => json_schema!({
                "type": ["integer", "string"], "minimum": 1, "maximum": u16::MAX,
                "pattern": pattern(&format!("[0-9]+|{word}")),
            }),
            Shape::Duration => json_schema!({
                "type": ["string", "integer"], "minimum": 0, "maximum": 0, "pattern": pattern(r"0|([0-9.]+ *[a-zµ]+ *)+"),
            }),
            // Editors offer the first choice's words.
            Shape::Words(words) => {
                json_schema!({ "anyOf": [{ "enum": words }, { "type": "string", "pattern": any_case(&words) }] })
            }
        }
    }
}

impl<T: JsonSchema> JsonSchema for List<T> {
    fn schema_name() -> Cow<'static, str> {
        Vec::<T>::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        Vec::<T>::json_schema(generator)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::path::Path;

    use serde_json::{Value, json};

    use crate::agent::validate;
    use crate::config::value::Reader;
    use crate::net::advertise::Network;

    /// Each key of the schema, as a pointer into a file that has one entry in each list.
    fn keys<'a>(schema: &'a Value, at: &str) -> BTreeMap<String, &'a Value> {
        if let Some(entry) = schema.get("items") {
            return keys(entry, &format!("{at}/0"));
        }
        let mut found = BTreeMap::new();
        for (key, rule) in schema["properties"].as_object().into_iter().flatten() {
            let pointer = format!("{at}/{key}");
            found.extend(keys(rule, &pointer));
            found.insert(pointer, rule);
        }
        found
    }

    #[test]
    fn every_key_is_described() {
        for (pointer, rule) in keys(&super::of_file(), "") {
            assert!(rule["description"].is_string(), "{pointer} needs a doc comment");
        }
    }

    #[test]
    fn writing_out_a_default_changes_nothing() {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("source"), "text").unwrap();
        let read = |file: &Value| {
            let reader = Reader::for_file(Path::new(directory.path()), &|_| None);
            validate::parse(&file.to_string(), &reader, &Network::default())
        };
        let file = |registry: Value, dubbo: Value| {
            json!({
                "zookeeper": { "servers": "zk", "auth": { "username": "u", "password": "p" } },
                "registries": [registry], "advertise": "127.0.0.1",
                "http": {}, "dns": {}, "metrics": {}, "log": {}, "cache": {}, "pick": {}, "fleet": {},
                "xds": { "services": [{ "name": "a" }] },
                "services": [{ "name": "a", "port": 1, "dubbo": dubbo, "checks": [{ "http": "https://localhost/" }] }],
                "templates": [{ "source": "source", "destination": "out" }],
            })
        };
        let files = [
            file(json!({}), Value::Null),
            file(json!({ "layout": "nerve" }), Value::Null),
            file(json!({ "layout": "dubbo" }), json!({})),
        ];
        for (pointer, rule) in keys(&super::of_file(), "") {
            let (Some(default), Some((section, key))) = (rule.get("default"), pointer.rsplit_once('/')) else {
                continue;
            };
            // Some keys belong to one layout.
            let tried = files.iter().find_map(|file| {
                let mut explicit = file.clone();
                explicit.pointer_mut(section)?.as_object_mut()?.insert(key.into(), default.clone());
                Some((read(&explicit).ok()?, read(file).unwrap()))
            });
            let (explicit, implicit) = tried.unwrap_or_else(|| panic!("no file takes the default of {pointer}"));
            assert_eq!(explicit, implicit, "{pointer}");
        }
    }
}
