//! Exit statuses, which let a script tell "nothing there" from "could not ask".

use std::fmt::Display;
use std::process::ExitCode;

/// The status of a command that has failed. [`MEANINGS`] explains each.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Failed = 1,
    NoAgent = 3,
    Missing = 4,
    CannotKnow = 5,
}

/// The help and the man page list these. Status 2 is clap's.
pub const MEANINGS: [(u8, &str); 6] = [
    (0, "The command succeeded"),
    (Exit::Failed as u8, "A file is not valid, or the agent refused or failed"),
    (2, "The command line is not valid"),
    (Exit::NoAgent as u8, "No agent answers, or this user may not ask it"),
    (Exit::Missing as u8, "The service does not exist or has no usable instance, or `status --check` found a problem"),
    (Exit::CannotKnow as u8, "The command needs ZooKeeper, which is out of reach or refuses"),
];

/// An error that decides the exit status.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Failure {
    exit: Exit,
    message: String,
}

impl Exit {
    /// Makes an error that ends the command with this status.
    pub fn because(self, message: impl Display) -> anyhow::Error {
        Failure { exit: self, message: message.to_string() }.into()
    }

    /// An error that names no status counts as [`Exit::Failed`].
    pub fn of(error: &anyhow::Error) -> Self {
        error.downcast_ref::<Failure>().map_or(Self::Failed, |failure| failure.exit)
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

pub fn help() -> String {
    let mut help = String::from("Exit status:");
    for (code, meaning) in MEANINGS {
        help += &format!("\n  {code}  {meaning}");
    }
    help
}
