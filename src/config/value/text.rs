//! The conversion of text to typed values, which the file, query strings and the command line share.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use crate::model::{Secret, closest, parse_port};

const LONGEST_DURATION: Duration = Duration::from_secs(366 * 24 * 3600);

/// What a value looks like when it is written out, with no variable in it.
pub enum Shape {
    Text,
    Boolean,
    BooleanOr(&'static str),
    Number { least: u32, most: u32 },
    PortOr(&'static str),
    Duration,
    Words(Vec<&'static str>),
}

/// Says what is expected instead of a text. The caller adds where the text stood.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidValue(String);

impl InvalidValue {
    pub fn because(cause: impl ToString) -> Self {
        Self(cause.to_string())
    }
}

impl From<&str> for InvalidValue {
    fn from(advice: &str) -> Self {
        Self(advice.into())
    }
}

/// A value that users write as one piece of text.
pub trait FromText: Sized {
    fn from_text(text: &str) -> Result<Self, InvalidValue>;

    /// How the config's schema describes the text.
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
    fn from_text(text: &str) -> Result<Self, InvalidValue> {
        one_of(text, Self::WORDS)
    }

    fn shape() -> Shape {
        Shape::Words(Self::words())
    }
}

/// Picks among fixed words, in any letter case.
fn one_of<T: Copy>(text: &str, words: &[(&str, T)]) -> Result<T, InvalidValue> {
    if let Some((_, value)) = words.iter().find(|(word, _)| word.eq_ignore_ascii_case(text.trim())) {
        return Ok(*value);
    }
    let names = Vec::from_iter(words.iter().map(|(word, _)| *word));
    match closest(text, names.iter().copied()) {
        Some(meant) => Err(InvalidValue(format!("did you mean `{meant}`?"))),
        None => Err(InvalidValue(format!("use one of: {}", names.join(", ")))),
    }
}

impl FromText for String {
    fn from_text(text: &str) -> Result<Self, InvalidValue> {
        Ok(text.into())
    }
}

impl FromText for Secret {
    fn from_text(text: &str) -> Result<Self, InvalidValue> {
        Ok(Self(text.into()))
    }
}

impl FromText for PathBuf {
    fn from_text(text: &str) -> Result<Self, InvalidValue> {
        Ok(text.into())
    }
}

impl FromText for bool {
    fn from_text(text: &str) -> Result<Self, InvalidValue> {
        one_of(text, &[("true", true), ("false", false), ("yes", true), ("no", false), ("on", true), ("off", false)])
    }

    fn shape() -> Shape {
        Shape::Boolean
    }
}

/// Every 16-bit value in the file is a port.
impl FromText for u16 {
    fn from_text(text: &str) -> Result<Self, InvalidValue> {
        parse_port(text).map_err(InvalidValue::because)
    }

    fn shape() -> Shape {
        Shape::Number { least: 1, most: Self::MAX.into() }
    }
}

impl FromText for u32 {
    fn from_text(text: &str) -> Result<Self, InvalidValue> {
        text.trim().parse().map_err(|_| "use a whole number, 0 or more".into())
    }

    fn shape() -> Shape {
        Shape::Number { least: 0, most: Self::MAX }
    }
}

impl FromText for Duration {
    fn from_text(text: &str) -> Result<Self, InvalidValue> {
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
    fn from_text(text: &str) -> Result<Self, InvalidValue> {
        let numeric = text.trim().replace("localhost:", "127.0.0.1:");
        numeric.parse().map_err(|_| "use an IP address and a port, such as 127.0.0.1:8761 or \"[::1]:8761\"".into())
    }
}

impl FromText for wildmatch::WildMatch {
    fn from_text(text: &str) -> Result<Self, InvalidValue> {
        Ok(Self::new_case_insensitive(text))
    }
}
