//! A service file: the keys of one service, or `services:` with a list. Either form may have `watch:` too.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::de::value::MapAccessDeserializer;
use serde::de::{DeserializeSeed, IgnoredAny, IntoDeserializer, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::json;
use serde_saphyr::{Location, Spanned};

use super::body::Body;
use super::{Placement, ServiceFile, ServiceName};
use crate::config::value::{List, Malformed, Problem, Reader, Value, or_empty};
use crate::config::{entry_locations, pasted, schema, yaml};
use crate::model::service::Description;
use crate::model::{Json, closest};

const MAX_SERVICES: usize = 1000;
const MAX_EXPANDED_BYTES: usize = 4 << 20;
const MAX_WATCHED: usize = 256;
const EMPTY: &str = "the file is empty; to have no services, remove it or write `services: []`";
const NEITHER_FORM: &str = "a service file holds the keys of one service, or `services:` with a list below it";

/// What a service file declares.
#[derive(Clone, Debug, PartialEq)]
pub struct Contents {
    pub services: Vec<(Arc<Description>, Places)>,
    pub watch: Vec<String>,
}

/// Where a service and some of its parts stand in the file.
#[derive(Clone, Debug, PartialEq)]
pub struct Places {
    pub start: Location,
    pub address: Option<Location>,
    /// These are in the order of the description's checks.
    pub checks: Vec<Location>,
}

impl Places {
    fn of(entry: &Spanned<ServiceFile>) -> Self {
        Self {
            start: entry.referenced,
            address: entry.value.address.as_ref().map(Value::location),
            checks: entry_locations(&entry.value.checks, "checks").unwrap_or_default(),
        }
    }
}

impl Contents {
    /// The bytes that the services take with every alias and variable expanded, roughly.
    pub fn size(&self) -> usize {
        self.services.iter().map(|(description, _)| Json::of(&Body::of(description)).text().len()).sum()
    }
}

/// The form with a list, to which the other is converted.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ListForm {
    #[serde(default)]
    services: List<ServiceFile>,
    #[serde(default, deserialize_with = "or_empty")]
    watch: Vec<Value<ServiceName>>,
}

/// Turns YAML or JSON into descriptions, each of which resolves, and stops at the first problem.
pub fn parse(text: &str, reader: &Reader, placement: &Placement) -> Result<Contents, Problem> {
    if let Some(problem) = pasted::find(text) {
        return Err(problem);
    }
    let file = parse_either_form(text)?;
    let entries = file.services.entries("services")?.unwrap_or_default();
    if entries.len() > MAX_SERVICES {
        return Err(file.services.problem(format!("the limit is {MAX_SERVICES} services in a service file")));
    }
    if let Some(name) = file.watch.get(MAX_WATCHED) {
        return Err(name.problem(format!("the limit is {MAX_WATCHED} names in the `watch` of a service file")));
    }
    let descriptions = ServiceFile::describe_all(&file.services, placement, reader)?;
    let watch = reader.all_given(&file.watch)?.into_iter().map(|name| name.0).collect();
    let contents = Contents { services: descriptions.into_iter().zip(entries.iter().map(Places::of)).collect(), watch };
    if contents.size() > MAX_EXPANDED_BYTES {
        let limit = MAX_EXPANDED_BYTES >> 20;
        return Err(file.services.problem(format!("the limit is {limit} MiB, counting each use of an alias")));
    }
    Ok(contents)
}

/// Parses a text that was valid once, and leaves out what can no longer be read, such as a service whose `ca_file` has gone.
pub fn parse_again(text: &str, reader: &Reader) -> Result<Contents, Problem> {
    let file = parse_either_form(text)?;
    let mut services = Vec::new();
    for entry in file.services.entries("services")?.unwrap_or_default() {
        if let Ok(description) = entry.value.describe(reader) {
            services.push((Arc::new(description), Places::of(entry)));
        }
    }
    let watch = file.watch.iter().filter_map(|name| reader.get(name).ok()).map(|name| name.0).collect();
    Ok(Contents { services, watch })
}

fn parse_either_form(text: &str) -> Result<ListForm, Problem> {
    if text.trim_start_matches('\u{feff}').trim_start().starts_with("//") {
        return Err(Problem::at_start("a comment starts with `#`, in a JSON file too"));
    }
    let keys = match yaml::parse::<Option<BTreeMap<String, IgnoredAny>>>(text) {
        Ok(keys) => keys.unwrap_or_default(),
        Err(problem) if problem.message == Malformed::NotAMap.to_string() => {
            return Err(Problem { message: NEITHER_FORM.into(), ..problem });
        }
        Err(problem) => return Err(problem),
    };
    if keys.is_empty() {
        return Err(Problem::at_start(EMPTY));
    }
    // A misspelled `services` gets the better message from the form with a list.
    let has_list = keys.keys().any(|key| closest(key, ["services"]).is_some());
    let is_one_service = keys.contains_key("name") || (!has_list && keys.keys().any(|key| key != "watch"));
    if keys.contains_key("services") || !is_one_service {
        return yaml::parse(text);
    }
    let Spanned { value: OneService { service, watch }, referenced, defined } = yaml::parse(text)?;
    Ok(ListForm { services: List::of_one(Spanned::new(service, referenced, defined)), watch })
}

/// The JSON Schema of both forms.
pub fn schema() -> serde_json::Value {
    let config = schema::of_file();
    let services = &config["properties"]["services"];
    let watch = &config["properties"]["watch"];
    let mut one_service = services["items"].clone();
    one_service["properties"]["watch"] = watch.clone();
    json!({
        "$schema": config["$schema"],
        "title": "A service file",
        "description": "One service, or `services` with a list, in zoocar's services.d.",
        "type": "object",
        "if": { "propertyNames": { "enum": ["services", "watch"] } },
        "then": { "minProperties": 1, "properties": { "services": services, "watch": watch } },
        "else": one_service,
    })
}

/// The form with one service. Serde's `flatten` would lose the places of the values, so this is read by hand.
struct OneService {
    service: ServiceFile,
    watch: Vec<Value<ServiceName>>,
}

impl<'de> Deserialize<'de> for OneService {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(OneServiceVisitor)
    }
}

struct OneServiceVisitor;

impl<'de> Visitor<'de> for OneServiceVisitor {
    type Value = OneService;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("the keys of a service")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<OneService, A::Error> {
        let mut keys = WithoutWatch { map, watch: None };
        let service = ServiceFile::deserialize(MapAccessDeserializer::new(&mut keys))?;
        Ok(OneService { service, watch: keys.watch.unwrap_or_default() })
    }
}

/// Passes on the keys of a map, but keeps `watch` for itself.
struct WithoutWatch<A> {
    map: A,
    watch: Option<Vec<Value<ServiceName>>>,
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for WithoutWatch<A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, A::Error> {
        while let Some(key) = self.map.next_key::<String>()? {
            if key != "watch" {
                return seed.deserialize(key.into_deserializer()).map(Some);
            }
            self.watch = self.map.next_value()?;
        }
        Ok(None)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.map.next_value_seed(seed)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(text: &str) -> Result<Contents, Problem> {
        parse(text, &Reader::for_request(), &Placement::unknown())
    }

    #[test]
    fn every_form_gives_the_same_service() {
        for text in [
            "name: a\nport: 80\nwatch: [b]",
            "\u{feff}---\r\nwatch:\r\n  - b\r\nport: \"80\"\r\nname: a\r\n",
            "watch: [b]\nservices:\n  - name: a\n    port: 80",
            "{\n\t\"name\": \"a\",\n\t\"port\": 80,\n\t\"watch\": [\"b\"]\n}",
        ] {
            let contents = read(text).unwrap();
            assert_eq!(*contents.services[0].0, Description::new("a", 80), "{text}");
            assert_eq!(contents.watch, ["b"]);
        }
        assert!(read("services: []").unwrap().services.is_empty());
        assert_eq!(read("watch: [b]").unwrap().watch, ["b"]);
    }

    #[test]
    fn problems_give_a_place_and_a_fix() {
        for (text, line, expected) in [
            ("# nothing yet\n", 1, "is empty"),
            ("services:\n", 1, "write `services: []`"),
            ("- name: a\n  port: 1", 1, "`services:` with a list"),
            ("servcies:\n- name: a", 1, "did you mean `services`?"),
            ("name: a\nwatch: []\nprot: 1", 3, "did you mean `port`?"),
            ("\nname: a", 2, "`port` is missing"),
            ("name: a\nport: 1\nlease: 1m", 3, "run-time"),
            ("name: a\nport: 1\nhost: b", 3, "use `address`"),
            ("services:\n- name: a\nport: 1", 3, "`port` is misplaced"),
            ("services:\n- { name: a, port: 1 }\n- { name: a, port: 1 }", 3, "duplicate id"),
            ("services: []\nzookeeper: {}", 2, "the top level of agent.yaml"),
        ] {
            let problem = read(text).unwrap_err();
            assert!(problem.line == line && problem.message.contains(expected), "{text}: {problem}");
        }
    }

    #[test]
    fn aliases_cannot_make_a_small_file_large() {
        let first = format!("services:\n- {{ name: a, port: 1, zone: &big {} }}\n", "z".repeat(50_000));
        let others = String::from_iter((2..100).map(|port| format!("- {{ name: a, port: {port}, zone: *big }}\n")));
        assert!(read(&(first + &others)).unwrap_err().message.contains("4 MiB"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_damaged_file_loads_or_names_a_line_of_it(at in 0..60usize, cut in 0..9usize, junk in "[ -~\n\té]{0,4}") {
            let mut text: Vec<char> = "name: a\nport: 80\nwatch: [b]\nchecks:\n  - http: /health\n    fall: 2\n".chars().collect();
            text.splice(at..text.len().min(at + cut), junk.chars());
            let text = String::from_iter(text);
            if let Err(problem) = read(&text) {
                prop_assert!(problem.line as usize <= text.lines().count() + 1);
            }
        }
    }
}
