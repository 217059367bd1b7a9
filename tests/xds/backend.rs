//! The server that the callers call.

use std::process::Command;

use crate::support::peer::peers_dir;
use crate::support::*;

/// It answers gRPC and plain HTTP with its id and the time. Dropping it sends SIGKILL.
pub struct Backend {
    pub id: String,
    pub port: u16,
    peer: Peer,
}

impl Backend {
    pub async fn start(id: &str) -> Self {
        Self::with(id, free_port(), &[]).await
    }

    /// It fails every call with UNAVAILABLE or 503, and passes a TCP check.
    pub async fn failing(id: &str) -> Self {
        Self::with(id, free_port(), &["-failing"]).await
    }

    /// Kills the process, and starts one that has another id on the same port.
    pub async fn replace(self, id: &str) -> Self {
        drop(self.peer);
        Self::with(id, self.port, &[]).await
    }

    async fn with(id: &str, port: u16, flags: &[&str]) -> Self {
        let mut command = Command::new(peers_dir().join("go-grpc/backend"));
        command.args(["-id", id, "-port", &port.to_string()]).args(flags);
        Self { id: id.into(), port, peer: Peer::start(id, &mut command).await }
    }

    /// The settings that make it the instance `NAME-ID` of a service.
    pub fn service(&self, name: &str) -> Value {
        self.service_with(name, json!({}))
    }

    pub fn service_with(&self, name: &str, mut settings: Value) -> Value {
        settings["name"] = name.into();
        settings["id"] = format!("{name}-{}", self.id).into();
        settings["port"] = self.port.into();
        settings
    }

    /// How many calls it has taken.
    pub async fn count(&mut self) -> u64 {
        self.peer.call(json!({"op": "count"})).await["count"].as_u64().unwrap()
    }
}
