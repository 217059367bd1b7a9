//! The fuzz target for `sessions.json`.

use serde_json::json;

use super::journal::Records;
use crate::state_dir::Amended;
use crate::state_dir::fuzz::{file, fixture, read, read_ledger};

/// A file with amendments must mean the same once it is rewritten without them.
pub fn state(input: &[u8]) {
    let Some(Amended { content, amendments }) = read_ledger(input) else { return };
    let rewritten = file(&Records::of(content, &amendments));
    let content = read(rewritten.as_bytes()).expect("the agent's own file");
    assert_eq!(file(&Records::of(content, &[])), rewritten);
}

pub fn seeds() -> Vec<Vec<u8>> {
    let other = json!({"sessions": [-1], "sites": {"/a/b": true}, "instances": {"/a/b": ["b"]}});
    let content = file(&json!({"sessions": [1], "sites": {}, "others": [[1, other]]}));
    let amendment = json!({"ensemble": 1, "paths": {"/a/b": null, "/a/c": {"sequential": false, "instances": ["c"]}}});
    vec![format!("{content}\n{amendment}").into(), fixture("sessions.json")]
}
