//! Single values of the file: where they stand, and how they become typed values.

mod foreign_keys;
mod lenient;
mod malformed;
mod reader;
mod text;
mod variables;

use std::marker::PhantomData;

use serde::{Deserialize, Deserializer};
use serde_saphyr::{Location, Spanned};

pub use self::foreign_keys::folded;
pub use self::lenient::from_json;
pub use self::malformed::{MAX_DEPTH, Malformed};
pub use self::reader::Reader;
pub use self::text::{FromText, InvalidValue, Keyword, Shape};
pub use self::variables::ExpansionError;
pub use super::problem::Problem;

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

    /// The text before any variable is expanded.
    fn written(&self) -> &str {
        &self.text.0.value
    }

    pub fn location(&self) -> Location {
        self.text.0.referenced
    }

    pub fn problem(&self, message: impl ToString) -> Problem {
        Problem::at(self.location(), message)
    }
}

/// A list whose key may be left out but not left empty, which is what a half-written file looks like.
pub struct List<T>(Option<Spanned<Option<Vec<Spanned<T>>>>>);

impl<T> List<T> {
    /// The list with this one entry.
    pub fn of_one(entry: Spanned<T>) -> Self {
        let location = entry.referenced;
        Self(Some(Spanned::new(Some(vec![entry]), location, location)))
    }

    /// Gives `None` when the key is absent.
    pub fn entries(&self, key: &str) -> Result<Option<&[Spanned<T>]>, Problem> {
        let Some(list) = &self.0 else { return Ok(None) };
        match &list.value {
            Some(entries) => Ok(Some(entries)),
            None => Err(self.problem(format!("`{key}:` has no value; write `{key}: []` for none"))),
        }
    }

    pub fn problem(&self, message: impl ToString) -> Problem {
        match &self.0 {
            Some(list) => Problem::at(list.referenced, message),
            None => Problem::at_start(message),
        }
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

/// Reads a list or map whose key may stand with no value, as it does once its last item is commented out.
pub fn or_empty<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}
