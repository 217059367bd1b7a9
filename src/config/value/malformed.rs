//! Mistakes in the shape of the file or of a JSON body, which are explained in the same words.

use std::fmt;

use super::foreign_keys::advice_for_foreign;
use crate::model::closest;

/// The most lists and maps that may stand inside each other.
pub const MAX_DEPTH: usize = 32;

/// How the input differs from the shape that is expected.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Malformed {
    #[error("`{0}:` needs a space after its colon")]
    NoSpaceAfterColon(String),
    #[error("unknown key `{key}`; did you mean `{meant}`?")]
    MisspelledKey { key: String, meant: &'static str },
    #[error("unknown key `{key}`; {advice}")]
    ForeignKey { key: String, advice: &'static str },
    #[error("`{key}` is misplaced; it is a key of {sections}, so check its indentation")]
    MisplacedKey { key: String, sections: String },
    #[error("unknown key `{key}`; check its indentation, or use one of: {}", known.join(", "))]
    UnknownKey { key: String, known: Vec<&'static str> },
    #[error("`{0}` is missing; add it to this entry")]
    MissingKey(&'static str),
    #[error("a value is missing; give one, or write \"\" for empty text")]
    MissingValue,
    #[error("expected a list; write [a, b], or start each item with `- `")]
    NotAList,
    #[error("expected keys with values; check the indentation, and the space after each colon")]
    NotAMap,
    #[error("expected a single value; put it in quotes if it holds `: `, `[` or `{{`")]
    NotAScalar,
    #[error("the limit is {MAX_DEPTH} levels of nesting")]
    TooDeep,
    #[error("{0}")]
    Other(String),
}

impl Malformed {
    pub fn unknown_key(key: &str, known: &[&'static str]) -> Self {
        // What follows the colon may be a password, so the message leaves it out.
        if let Some((key, _)) = key.split_once(':') {
            return Self::NoSpaceAfterColon(key.into());
        }
        if let Some(advice) = advice_for_foreign(key, known) {
            return Self::ForeignKey { key: key.into(), advice };
        }
        match closest(key, known.iter().copied()) {
            Some(meant) => Self::MisspelledKey { key: key.into(), meant },
            None => Self::UnknownKey { key: key.into(), known: known.into() },
        }
    }
}

impl serde::de::Error for Malformed {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::Other(message.to_string())
    }

    fn unknown_field(field: &str, expected: &'static [&'static str]) -> Self {
        Self::unknown_key(field, expected)
    }

    fn missing_field(field: &'static str) -> Self {
        Self::MissingKey(field)
    }
}
