//! The files that the project ships, and the programs that read them.

use std::path::{Path, PathBuf};
use std::process::Command;

pub fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

/// The file's text, with this test's paths and ports in place of the usual ones.
pub fn adapted(name: &str, changes: &[(&str, String)]) -> String {
    changes.iter().fold(std::fs::read_to_string(path(name)).unwrap(), |text, (usual, ours)| text.replace(usual, ours))
}

/// An ordinary user's PATH may lack the servers' directories.
pub fn search_path() -> String {
    format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap())
}

/// No argument may hold a space.
pub fn command(line: impl AsRef<str>) -> Command {
    let mut words = line.as_ref().split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words).env("PATH", search_path());
    command
}
