//! YAML text to serde types, with errors that give a place and a likely fix.

use serde::de::DeserializeOwned;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{Error, MessageFormatter, UserMessageFormatter};

use super::value::Problem;
use crate::model::closest;

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, Problem> {
    let options = serde_saphyr::options! {
        strict_booleans: true,
        // An excerpt could carry a password into the log.
        with_snippet: false,
        budget: serde_saphyr::budget! { max_events: 500_000, max_total_scalar_bytes: 16 << 20, max_depth: 32, enforce_alias_anchor_ratio: false },
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let message = explain(error.original_error());
        match error.location() {
            Some(location) => Problem::at(location, message),
            None => Problem::at_start(message),
        }
    })
}

fn explain(error: &Error) -> String {
    match error {
        // What follows the colon may be a password.
        Error::SerdeUnknownField { field, .. } if field.contains(':') => {
            format!("`{}:` needs a space after its colon", field.split(':').next().unwrap_or_default())
        }
        Error::SerdeUnknownField { field, expected, .. } => match closest(field, expected.iter().copied()) {
            Some(meant) => format!("unknown key `{field}`; did you mean `{meant}`?"),
            None => format!("unknown key `{field}`; check its indentation, or use one of: {}", expected.join(", ")),
        },
        Error::SerdeMissingField { field, .. } => format!("`{field}` is missing; add it to this entry"),
        Error::DuplicateMappingKey { key: Some(key), .. } => format!("`{key}` is given twice; keep one"),
        Error::NullIntoString { .. } => "a value is missing; give one, or write \"\" for empty text".into(),
        Error::Unexpected { expected, .. } if expected.contains("sequence") => {
            "expected a list; write [a, b], or start each item with `- `".into()
        }
        Error::Unexpected { expected, .. } if expected.contains("mapping") => {
            "expected keys with values; check the indentation, and the space after each colon".into()
        }
        Error::Unexpected { expected, .. } if expected.contains("scalar") => {
            "expected a single value; put it in quotes if it holds `: `, `[` or `{`".into()
        }
        Error::UnknownAnchor { .. } => "no `&anchor` above has this name; quote a value that starts with `*`".into(),
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => "the limit is 32 levels of nesting".into(),
        Error::Budget { .. } => "there are too many or too large values, counting each use of an alias".into(),
        Error::ExternalMessage { .. } => format!(
            "{}; check the indentation (spaces only) and the space after each colon, and quote values that hold `: `, `*` or `${{…}}`",
            UserMessageFormatter.format_message(error)
        ),
        other => UserMessageFormatter.format_message(other).into_owned(),
    }
}
