//! The format of the state files, for the fuzz targets of their owners.

use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Amended;
use super::files::{parse, parse_amended};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/state-0.1-full");

/// Reads a file. What was read must be the same after it is saved and read again.
pub fn read<T: Serialize + DeserializeOwned>(input: &[u8]) -> Option<T> {
    let data = parse(input).ok()?;
    let saved = file(&data);
    let again: T = parse(saved.as_bytes()).expect("the agent's own file");
    assert_eq!(file(&again), saved, "a restart would change the file");
    Some(data)
}

pub fn read_ledger<T: DeserializeOwned, A: DeserializeOwned>(input: &[u8]) -> Option<Amended<T, A>> {
    parse_amended(input, Path::new("")).ok()
}

/// The text of a file with this data.
pub fn file(data: &impl Serialize) -> String {
    let data = serde_json::to_string(data).expect("data that can be saved");
    format!(r#"{{"version":1,"data":{data}}}"#)
}

/// A file that release 0.1 wrote.
pub fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(Path::new(FIXTURES).join(name)).expect("a fixture")
}
