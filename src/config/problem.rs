//! A mistake in a file, with its place.

use serde_saphyr::Location;

/// What is wrong with a file, and where.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{line}:{column}: {message}")]
pub struct Problem {
    pub line: u64,
    pub column: u64,
    pub message: String,
    /// Whether the file may be right on another host, which has the variable or the file that this one lacks.
    pub depends_on_host: bool,
}

impl Problem {
    /// An unknown location counts as the start of the file.
    pub fn at(location: Location, message: impl ToString) -> Self {
        Self::on_line(location.line().max(1), location.column().max(1), message)
    }

    pub fn at_start(message: impl ToString) -> Self {
        Self::on_line(1, 1, message)
    }

    pub fn on_line(line: u64, column: u64, message: impl ToString) -> Self {
        Self { line, column, message: message.to_string(), depends_on_host: false }
    }
}
