//! Single values of the file: where they stand, `${VAR}` expansion, and their conversion from text.

mod lenient;
mod malformed;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Deserializer};
use serde_saphyr::{Location, Spanned};

pub use self::lenient::from_json;
pub use self::malformed::{MAX_DEPTH, Malformed};
use super::schema::Shape;
use crate::model::{Metadata, Secret, closest, parse_port};

const LONGEST_DURATION: Duration = Duration::from_secs(366 * 24 * 3600);
/// What variables may add to one value.
const MAX_VALUE_GROWTH: usize = 256 << 10;
/// What variables, and values that every service inherits, may add to the whole file.
const MAX_FILE_GROWTH: usize = 8 << 20;

/// What is wrong with a file, and where.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{line}:{column}: {message}")]
pub struct Problem {
    pub line: u64,
    pub column: u64,
    pub message: String,
}

impl Problem {
    pub fn at(location: Location, message: impl Into<String>) -> Self {
        Self { line: location.line().max(1), column: location.column().max(1), message: message.into() }
    }

    pub fn at_start(message: impl Into<String>) -> Self {
        Self { line: 1, column: 1, message: message.into() }
    }
}

/// A value with its place in the file. A value of a JSON body has no place.
pub struct Located<T>(pub Spanned<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Located<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Only the YAML parser can fill a `Spanned`, and the reader of JSON bodies does not call itself human-readable.
        if deserializer.is_human_readable() {
            return Spanned::deserialize(deserializer).map(Self);
        }
        let value = T::deserialize(deserializer)?;
        Ok(Self(Spanned::new(value, Location::UNKNOWN, Location::UNKNOWN)))
    }
}

/// A scalar as written. It stays text until variables are expanded, so `8080`, `"8080"` and `${PORT}` read alike.
#[derive(Deserialize)]
#[serde(transparent, bound = "")]
pub struct Value<T> {
    text: Located<String>,
    #[serde(skip)]
    becomes: PhantomData<T>,
}

impl<T> Value<T> {
    pub fn new(text: String, location: Location) -> Self {
        Self { text: Located(Spanned::new(text, location, location)), becomes: PhantomData }
    }

    pub fn location(&self) -> Location {
        self.text.0.referenced
    }

    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem::at(self.text.0.referenced, message)
    }
}

impl<T: FromText> Value<T> {
    fn convert(&self, expanded: &str) -> Result<T, Problem> {
        // The message quotes what was written, since a variable's value may be a secret.
        let written = &self.text.0.value;
        T::from_text(expanded).map_err(|why| self.problem(format!("{written:?} is not valid here: {why}")))
    }
}

/// A list whose key may be left out but not left empty, which is what a half-written file looks like.
pub struct List<T>(Option<Spanned<Option<Vec<Spanned<T>>>>>);

impl<T> List<T> {
    /// `None` when the key is absent.
    pub fn entries(&self, key: &str) -> Result<Option<&[Spanned<T>]>, Problem> {
        let Some(list) = &self.0 else { return Ok(None) };
        let no_value = || Problem::at(list.referenced, format!("`{key}:` has no value; write `{key}: []` for none"));
        list.value.as_deref().map(Some).ok_or_else(no_value)
    }

    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem::at(self.0.as_ref().map_or(Location::UNKNOWN, |list| list.referenced), message)
    }
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Located(list) = Located::<Option<Vec<Located<T>>>>::deserialize(deserializer)?;
        let entries = list.value.map(|entries| entries.into_iter().map(|Located(entry)| entry).collect());
        Ok(Self(Some(Spanned::new(entries, list.referenced, list.defined))))
    }
}

/// For a list or map whose key may stand with no value, as it does once its last item is commented out.
pub fn or_empty<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

pub trait FromText: Sized {
    /// The error says what is expected instead.
    fn from_text(text: &str) -> Result<Self, String>;

    fn shape() -> Shape {
        Shape::Text
    }
}

/// A value that is one of a few words.
pub trait Keyword: Copy + 'static {
    const WORDS: &[(&str, Self)];

    fn words() -> Vec<&'static str> {
        Self::WORDS.iter().map(|(word, _)| *word).collect()
    }
}

impl<T: Keyword> FromText for T {
    fn from_text(text: &str) -> Result<Self, String> {
        one_of(text, Self::WORDS)
    }

    fn shape() -> Shape {
        Shape::Words(Self::words())
    }
}

type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Turns [`Value`]s into typed values.
pub struct Reader<'a> {
    /// The file's directory and the environment. A request has neither: it must not read this host's secrets.
    host: Option<(&'a Path, Variables<'a>)>,
    included_files: RefCell<Vec<PathBuf>>,
    /// The bytes that have been added to what the file says.
    growth: Cell<usize>,
    pipes: super::Pipes,
}

impl<'a> Reader<'a> {
    pub fn for_file(directory: &'a Path, variables: Variables<'a>) -> Self {
        Self { host: Some((directory, variables)), ..Self::for_request() }
    }

    pub fn for_request() -> Self {
        Self { host: None, included_files: RefCell::default(), growth: Cell::new(0), pipes: super::Pipes::Read }
    }

    pub fn with(self, pipes: super::Pipes) -> Self {
        Self { pipes, ..self }
    }

    pub fn is_for_file(&self) -> bool {
        self.host.is_some()
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        self.host.and_then(|(_, variables)| variables(name)).filter(|value| !value.is_empty())
    }

    pub fn expand(&self, text: &str) -> Result<String, String> {
        let Some((_, variables)) = self.host else { return Ok(text.into()) };
        let expanded = expand(text, variables)?;
        self.count_growth(expanded.len().saturating_sub(text.len()))?;
        Ok(expanded)
    }

    /// Fails once the file has grown by too much, so that a small one cannot fill the memory.
    pub fn count_growth(&self, bytes: usize) -> Result<(), String> {
        self.growth.set(self.growth.get() + bytes);
        if self.growth.get() > MAX_FILE_GROWTH {
            let limit = MAX_FILE_GROWTH >> 20;
            return Err(format!("variables and inherited values add more than the limit of {limit} MiB to this file"));
        }
        Ok(())
    }

    pub fn get<T: FromText>(&self, value: &Value<T>) -> Result<T, Problem> {
        value.convert(&self.text_of(value)?)
    }

    /// Empty text counts as absent, so that `${ZONE:-}` can leave a setting out.
    pub fn unless_empty<T: FromText>(&self, value: &Value<T>) -> Result<Option<T>, Problem> {
        let text = self.text_of(value)?;
        if text.is_empty() { Ok(None) } else { value.convert(&text).map(Some) }
    }

    fn text_of<T>(&self, value: &Value<T>) -> Result<String, Problem> {
        self.expand(&value.text.0.value).map_err(|why| value.problem(why))
    }

    pub fn optional<T: FromText>(&self, value: &Option<Value<T>>) -> Result<Option<T>, Problem> {
        value.as_ref().map_or(Ok(None), |value| self.unless_empty(value))
    }

    pub fn or<T: FromText>(&self, value: &Option<Value<T>>, default: T) -> Result<T, Problem> {
        Ok(self.optional(value)?.unwrap_or(default))
    }

    pub fn at_least<T>(&self, value: &Option<Value<T>>, least: T, default: T) -> Result<T, Problem>
    where
        T: FromText + PartialOrd + fmt::Debug,
    {
        match (value, self.or(value, default)?) {
            (Some(value), given) if given < least => Err(value.problem(format!("too small; the least is {least:?}"))),
            (_, given) => Ok(given),
        }
    }

    pub fn all<T: FromText>(&self, values: &[Value<T>]) -> Result<Vec<T>, Problem> {
        values.iter().map(|value| self.get(value)).collect()
    }

    pub fn map(&self, values: &BTreeMap<String, Value<String>>) -> Result<Metadata, Problem> {
        let mut pairs = Vec::new();
        for (key, value) in values {
            pairs.push((key, self.get(value)?));
        }
        Ok(Metadata::from_iter(pairs))
    }

    /// Leaves out the items that expand to nothing.
    pub fn all_given<T: FromText>(&self, values: &[Value<T>]) -> Result<Vec<T>, Problem> {
        values.iter().filter_map(|value| self.unless_empty(value).transpose()).collect()
    }

    /// A relative path starts at the file's directory.
    pub fn path(&self, value: &Option<Value<PathBuf>>) -> Result<Option<PathBuf>, Problem> {
        match (value, self.optional(value)?, self.host) {
            (_, Some(path), Some((directory, _))) => Ok(Some(directory.join(path))),
            (Some(value), Some(_), None) => Err(value.problem("only agent.yaml can name a file")),
            _ => Ok(None),
        }
    }

    pub fn file(&self, value: &Option<Value<PathBuf>>) -> Result<Option<Secret>, Problem> {
        let (Some(value), Some(path)) = (value, self.path(value)?) else { return Ok(None) };
        self.included_files.borrow_mut().push(path.clone());
        let text = super::read_text(&path, self.pipes).map_err(|error| value.problem(error.to_string()))?;
        Ok(Some(Secret(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into())))
    }

    /// A secret given either in place, as `key`, or in the file that `key_file` names.
    pub fn secret(
        &self,
        key: &str,
        in_place: &Option<Value<Secret>>,
        in_file: &Option<Value<PathBuf>>,
    ) -> Result<Option<Secret>, Problem> {
        match (self.optional(in_place)?, in_file, self.file(in_file)?) {
            (Some(_), Some(at), Some(_)) => Err(at.problem(format!("give `{key}` or `{key}_file`, not both"))),
            (_, Some(at), Some(secret)) if secret.0.is_empty() => Err(at.problem("this file is empty")),
            (given, _, read) => Ok(given.or(read)),
        }
    }

    pub fn included_files(&self) -> Vec<PathBuf> {
        self.included_files.borrow().clone()
    }
}

/// Replaces `${VAR}` and `${VAR:-default}`. `$${` gives a literal `${`.
fn expand(mut rest: &str, variables: Variables) -> Result<String, String> {
    let limit = rest.len() + MAX_VALUE_GROWTH;
    let mut expanded = String::new();
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let (inside, after) = after.split_once('}').ok_or("`${` has no closing `}`; write `$${` for a literal `${`")?;
        let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            return Err("a variable is written ${NAME} or ${NAME:-default}; write `$${` for a literal `${`".into());
        }
        if default.is_some_and(|default| default.contains("${")) {
            return Err(format!("the default of {name} cannot hold another variable"));
        }
        let value = variables(name).filter(|value| !value.is_empty() || default.is_none());
        let unset = || format!("the variable {name} is not set; set it, or give a default: ${{{name}:-value}}");
        expanded.extend([before, value.as_deref().or(default).ok_or_else(unset)?]);
        if expanded.len() > limit {
            return Err(format!("variables add more than the limit of {} KiB to this value", MAX_VALUE_GROWTH >> 10));
        }
        rest = after;
    }
    Ok(expanded + rest)
}

/// Picks among fixed words, in any letter case.
pub fn one_of<T: Copy>(text: &str, words: &[(&str, T)]) -> Result<T, String> {
    let names = || words.iter().map(|(word, _)| *word);
    let found = words.iter().find(|(word, _)| word.eq_ignore_ascii_case(text.trim()));
    found.map(|(_, value)| *value).ok_or_else(|| match closest(text, names()) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => format!("use one of: {}", names().collect::<Vec<_>>().join(", ")),
    })
}

impl FromText for String {
    fn from_text(text: &str) -> Result<Self, String> {
        Ok(text.into())
    }
}

impl FromText for Secret {
    fn from_text(text: &str) -> Result<Self, String> {
        Ok(Self(text.into()))
    }
}

impl FromText for PathBuf {
    fn from_text(text: &str) -> Result<Self, String> {
        Ok(text.into())
    }
}

impl FromText for bool {
    fn from_text(text: &str) -> Result<Self, String> {
        one_of(text, &[("true", true), ("false", false), ("yes", true), ("no", false), ("on", true), ("off", false)])
    }

    fn shape() -> Shape {
        Shape::Boolean
    }
}

/// Every 16-bit value in the file is a port.
impl FromText for u16 {
    fn from_text(text: &str) -> Result<Self, String> {
        parse_port(text)
    }

    fn shape() -> Shape {
        Shape::Number { least: 1, most: Self::MAX.into() }
    }
}

impl FromText for u32 {
    fn from_text(text: &str) -> Result<Self, String> {
        text.trim().parse().map_err(|_| "use a whole number, 0 or more".into())
    }

    fn shape() -> Shape {
        Shape::Number { least: 0, most: Self::MAX }
    }
}

impl FromText for Duration {
    fn from_text(text: &str) -> Result<Self, String> {
        match humantime::parse_duration(text.trim()) {
            // `5M` would be five months.
            Ok(_) if text.contains('M') => Err("write minutes as `m` and milliseconds as `ms`".into()),
            Ok(duration) if duration <= LONGEST_DURATION => Ok(duration),
            Ok(_) => Err("the longest duration is a year".into()),
            Err(_) => Err("a duration is a number with a unit, such as 500ms, 20s or 5m".into()),
        }
    }

    fn shape() -> Shape {
        Shape::Duration
    }
}

impl FromText for SocketAddr {
    fn from_text(text: &str) -> Result<Self, String> {
        let numeric = text.trim().replace("localhost:", "127.0.0.1:");
        numeric.parse().map_err(|_| "use an IP address and a port, such as 127.0.0.1:8761 or \"[::1]:8761\"".into())
    }
}

impl FromText for wildmatch::WildMatch {
    fn from_text(text: &str) -> Result<Self, String> {
        Ok(Self::new_case_insensitive(text))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::expand;

    fn variables(name: &str) -> Option<String> {
        [("A", "1"), ("EMPTY", ""), ("NESTED", "${A}")].iter().find(|v| v.0 == name).map(|v| v.1.into())
    }

    #[test]
    fn expands_once_with_defaults_and_escapes() {
        for (text, expected) in [
            ("x${A}y${A}", "x1y1"),
            ("${B:-d:e}", "d:e"),
            ("${EMPTY:-d}", "d"),
            ("${EMPTY}", ""),
            ("${NESTED}", "${A}"),
            ("$${A} $A $$", "${A} $A $$"),
        ] {
            assert_eq!(expand(text, &variables).unwrap(), expected);
        }
        for text in ["${B}", "${A", "${}", "${A-x}", "${B:-${A}}"] {
            assert!(expand(text, &variables).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn escaped_text_comes_back_unchanged(text in "[a${}:é-]{0,12}") {
            prop_assert_eq!(expand(&text.replace("${", "$${"), &variables).unwrap(), text);
        }
    }
}
