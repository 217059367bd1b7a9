//! A mistake in a file, with its place.

use serde_saphyr::Location;

/// What is wrong with a file, and where.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{line}:{column}: {message}")]
pub struct Problem {
    pub line: u64,
    pub column: u64,
    pub message: String,
}

impl Problem {
    /// An unknown location counts as the start of the file.
    pub fn at(location: Location, message: impl ToString) -> Self {
        Self { line: location.line().max(1), column: location.column().max(1), message: message.to_string() }
    }

    pub fn at_start(message: impl ToString) -> Self {
        Self { line: 1, column: 1, message: message.to_string() }
    }
}
