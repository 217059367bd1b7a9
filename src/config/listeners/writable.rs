//! The entries of `http.writable`.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_saphyr::Spanned;
use wildmatch::WildMatch;

use crate::config::value::{FromText, InvalidValue, Problem, Reader, Value};

/// Names that may be changed over TCP, and by whom.
#[derive(Clone, Debug, PartialEq)]
pub struct Writable {
    pub names: WildMatch,
    /// `None` admits every caller.
    pub users: Option<Vec<UserId>>,
}

/// A local user, as the file names it. A name is not looked up here, so that a user who is missing fails no reload.
#[derive(Clone, Debug, PartialEq)]
pub enum UserId {
    Number(u32),
    Name(String),
}

impl FromText for UserId {
    fn from_text(text: &str) -> Result<Self, InvalidValue> {
        let text = text.trim();
        if text.contains(['*', ',', ':']) {
            return Err("give one user's name or id; an entry that is only a name admits every user".into());
        }
        Ok(text.parse().map_or_else(|_| Self::Name(text.into()), Self::Number))
    }
}

/// An entry as it is written.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct WritableFile(Spanned<Form>);

enum Form {
    Pattern(String),
    WithUsers(Box<WithUsers>),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WithUsers {
    /// The services' name, with `*` for any text.
    name: Value<WildMatch>,
    /// The local users who may change them, each by name or id.
    users: Vec<Value<UserId>>,
}

impl WritableFile {
    /// Leaves out the entries whose names expand to nothing.
    pub fn resolve_all(entries: &[Self], reader: &Reader) -> Result<Vec<Writable>, Problem> {
        let mut resolved = Vec::new();
        for Self(entry) in entries {
            let (names, users) = match &entry.value {
                Form::Pattern(text) => (reader.unless_empty(&Value::new(text.clone(), entry.referenced))?, None),
                Form::WithUsers(keys) => (reader.unless_empty(&keys.name)?, Some(reader.all_given(&keys.users)?)),
            };
            resolved.extend(names.map(|names| Writable { names, users }));
        }
        Ok(resolved)
    }
}

// An untagged enum would lose the places of the values, and the words of each mistake.
impl<'de> Deserialize<'de> for Form {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(FormVisitor)
    }
}

struct FormVisitor;

impl<'de> Visitor<'de> for FormVisitor {
    type Value = Form;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a name in quotes, or `name` with `users`")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Form, E> {
        Ok(Form::Pattern(text.into()))
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Form, E> {
        Ok(Form::Pattern(number.to_string()))
    }

    fn visit_bool<E: Error>(self, word: bool) -> Result<Form, E> {
        Ok(Form::Pattern(word.to_string()))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Form, A::Error> {
        Deserialize::deserialize(MapAccessDeserializer::new(map)).map(Form::WithUsers)
    }
}

impl JsonSchema for WritableFile {
    fn schema_name() -> Cow<'static, str> {
        "Writable".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [Value::<WildMatch>::json_schema(generator), WithUsers::json_schema(generator)] })
    }
}

#[cfg(test)]
mod tests {
    use crate::config::listeners::HttpFile;
    use crate::config::value::Reader;
    use crate::config::yaml;

    #[test]
    fn a_mistake_in_an_entry_is_explained_at_its_line() {
        for (entry, expected) in [
            ("{ name: a }", "`users` is missing"),
            ("{ name: a, user: [b] }", "did you mean `users`?"),
            ("{ name: a, users: b }", "expected a list"),
            ("{ name: a, users: ['*'] }", "one user's name or id"),
            ("[a]", "`name` with `users`"),
        ] {
            let file = yaml::parse::<HttpFile>(&format!("writable:\n  - open\n  - {entry}"));
            let problem = file.and_then(|file| file.resolve(&Reader::for_request())).unwrap_err();
            assert!(problem.line == 3 && problem.message.contains(expected), "{entry}: {problem}");
        }
    }
}
