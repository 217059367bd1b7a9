//! YAML text to serde types, with errors that give a place and a likely fix.

mod indentation;
mod sections;

use serde::de::DeserializeOwned;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{Error, MessageFormatter, UserMessageFormatter};

use super::value::{MAX_DEPTH, Malformed, Problem};

/// Reads one document, within limits on its size and depth that count each use of an alias.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, Problem> {
    let options = serde_saphyr::options! {
        strict_booleans: true,
        // An excerpt could carry a password into the log.
        with_snippet: false,
        budget: serde_saphyr::budget! { max_events: 500_000, max_total_scalar_bytes: 16 << 20, max_depth: MAX_DEPTH, enforce_alias_anchor_ratio: false },
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| problem_of(&error, text))
}

fn problem_of(error: &Error, text: &str) -> Problem {
    let cause = error.original_error();
    let Some(location) = error.location() else { return Problem::at_start(explain(cause)) };
    let misplaced = match cause {
        Error::SerdeMissingField { field, .. } => indentation::of_missing_key(text, field, location),
        Error::SerdeUnknownField { field, .. } => indentation::of_unknown_key(text, field, location),
        Error::ExternalMessage { .. } => indentation::of_syntax_error(text, location),
        _ => None,
    };
    misplaced.unwrap_or_else(|| Problem::at(location, explain(cause)))
}

fn explain(error: &Error) -> String {
    if let Some(malformed) = as_malformed(error) {
        return malformed.to_string();
    }
    match error {
        Error::DuplicateMappingKey { key: Some(key), .. } => format!("`{key}` is given twice; keep one"),
        Error::MultipleDocuments { .. } => {
            "a file holds one document; remove the `---`, and list services under `services:`".into()
        }
        Error::UnknownAnchor { .. } => "no `&anchor` above has this name; quote a value that starts with `*`".into(),
        Error::Budget { .. } => "there are too many or too large values, counting each use of an alias".into(),
        Error::ExternalMessage { .. } => format!(
            "{}; check the indentation (spaces only) and the space after each colon, and quote values that hold `: `, `*` or `${{…}}`",
            UserMessageFormatter.format_message(error)
        ),
        other => UserMessageFormatter.format_message(other).into_owned(),
    }
}

/// Picks out the mistakes that a JSON body can have too.
fn as_malformed(error: &Error) -> Option<Malformed> {
    let malformed = match error {
        Error::SerdeUnknownField { field, expected, .. } => unknown_key(field, expected),
        Error::SerdeMissingField { field, .. } => Malformed::MissingKey(field),
        Error::NullIntoString { .. } => Malformed::MissingValue,
        Error::Unexpected { expected, .. } if expected.contains("sequence") => Malformed::NotAList,
        Error::Unexpected { expected, .. } if expected.contains("mapping") => Malformed::NotAMap,
        Error::Unexpected { expected, .. } if expected.contains("scalar") => Malformed::NotAScalar,
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => Malformed::TooDeep,
        _ => return None,
    };
    Some(malformed)
}

/// A key of another section has most likely slipped out of it.
fn unknown_key(key: &str, known: &[&'static str]) -> Malformed {
    match (Malformed::unknown_key(key, known), sections::sections_with(key)) {
        (foreign @ Malformed::ForeignKey { .. }, _) => foreign,
        (_, Some(sections)) => Malformed::MisplacedKey { key: key.into(), sections },
        (unknown, None) => unknown,
    }
}
