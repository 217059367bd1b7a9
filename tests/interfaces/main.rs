//! What people and their tools meet: the command line, the dashboard, and the published schemas.

#[path = "../support/mod.rs"]
pub mod support;

mod browser;
mod dashboard;
mod finding;
mod lookups;
mod manual;
mod messages;
mod openapi;
mod pages;
mod schema;
mod status;
mod validator;
mod xds;

use support::{Output, Value, json};

/// The standard error of a command that must have ended with this status.
#[track_caller]
fn exits(code: i32, output: Output) -> String {
    assert_eq!(output.code, Some(code), "{output}");
    output.stderr
}

/// The fields of a Curator node that carry tags, metadata, weight and zone.
fn extras(extras: Value) -> Value {
    json!({ "zoocar": extras })
}
