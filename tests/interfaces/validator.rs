//! Python's `jsonschema` and `openapi-spec-validator`, through `tests/clients/py-schemas`.

use std::process::Command;

use crate::support::peer::peers_dir;
use crate::support::{Peer, Value, json};

pub struct Validator(Peer);

impl Validator {
    pub async fn start() -> Self {
        let home = peers_dir().join("py-schemas");
        Self(Peer::start("validator", Command::new(home.join("bin/python")).arg(home.join("peer.py"))).await)
    }

    /// The schema itself must be valid.
    pub async fn value(&mut self, schema: &Value, value: &Value) -> Result<(), Value> {
        self.ask(json!({"schema": schema, "value": value})).await
    }

    pub async fn openapi(&mut self, document: &Value) -> Result<(), Value> {
        self.ask(json!({"openapi": document})).await
    }

    async fn ask(&mut self, request: Value) -> Result<(), Value> {
        let breaches = self.0.call(request).await["breaches"].take();
        if breaches == json!([]) { Ok(()) } else { Err(breaches) }
    }
}
