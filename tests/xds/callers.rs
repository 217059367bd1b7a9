//! The five clients behind one interface.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use futures_util::future::join_all;

use crate::envoy::Envoy;
use crate::support::peer::peers_dir;
use crate::support::*;

/// So many calls reach every instance that takes an even share, but for bad luck.
const SAMPLE: usize = 40;
/// A first call can take this long on a busy machine, since Java then loads most of gRPC.
pub const FIRST_CALL_LIMIT: Duration = secs(120);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Go,
    Python,
    Java,
    Node,
    Envoy,
}

#[derive(Clone, Debug)]
pub struct Answer {
    pub backend: String,
    /// When the backend took the call, since the Unix epoch.
    pub at: Duration,
}

/// An answer, or the text of a failure.
pub type Call = Result<Answer, String>;

/// Runs `zoocar xds-bootstrap` with the agent's file, and gives what it prints.
pub async fn bootstrap(agent: &Agent, arguments: &[&str]) -> String {
    let mut command = zoocar(&["xds-bootstrap"]);
    command.env_remove("ZOOCAR_URL").env_remove("ZOOCAR_TOKEN");
    run(command.arg("--config").arg(agent.config_path()).args(arguments)).await.success()
}

pub struct Caller {
    pub kind: Kind,
    program: Program,
}

enum Program {
    Grpc(Box<Peer>),
    Envoy(Box<Envoy>),
}

impl Caller {
    pub async fn start(kind: Kind, bootstrap: &str) -> Self {
        let peers = peers_dir();
        let (mut command, argument) = match kind {
            Kind::Go => (Command::new(peers.join("go-grpc/go-grpc")), None),
            Kind::Python => (Command::new(peers.join("py-grpc/bin/python")), Some(peers.join("py-grpc/peer.py"))),
            Kind::Java => (java("grpc"), Some("zoocar.Main".into())),
            Kind::Node => (Command::new("node"), Some(peers.join("js-grpc/peer.js"))),
            Kind::Envoy => return Self { kind, program: Program::Envoy(Box::new(Envoy::start(bootstrap).await)) },
        };
        command.args(argument).env("GRPC_XDS_BOOTSTRAP_CONFIG", bootstrap);
        for name in ["GRPC_XDS_BOOTSTRAP", "grpc_proxy", "http_proxy", "https_proxy", "HTTPS_PROXY"] {
            command.env_remove(name);
        }
        Self { kind, program: Program::Grpc(Box::new(Peer::start(&format!("{kind:?}"), &mut command).await)) }
    }

    /// Makes so many calls to the name at once.
    pub async fn call(&mut self, name: &str, times: usize) -> Vec<Call> {
        self.call_with(name, times, &[]).await
    }

    pub async fn call_with(&mut self, name: &str, times: usize, headers: &[(&str, &str)]) -> Vec<Call> {
        let Program::Envoy(envoy) = &self.program else {
            return self.call_target(&format!("xds:///{name}"), times, headers).await;
        };
        let outcomes = join_all((0..times).map(|_| envoy.call(name, headers))).await;
        outcomes.into_iter().map(|outcome| outcome.map(|text| Answer::parse(&text))).collect()
    }

    /// Calls any target that gRPC can dial.
    pub async fn call_target(&mut self, target: &str, times: usize, headers: &[(&str, &str)]) -> Vec<Call> {
        let Program::Grpc(peer) = &mut self.program else { panic!("Envoy dials no target") };
        let headers = BTreeMap::from_iter(headers.iter().copied());
        let reply = peer.call(json!({"op": "call", "target": target, "times": times, "headers": headers})).await;
        let parse = |call: &Value| call["answer"].as_str().map(Answer::parse).ok_or(call["failure"].to_string());
        reply["calls"].as_array().unwrap().iter().map(parse).collect()
    }

    /// Waits until calls to the name all succeed, and reach exactly these backends.
    pub async fn reaches(&mut self, name: &str, backends: &[&str]) {
        let expected = BTreeSet::from_iter(backends.iter().map(|id| Ok(id.to_string())));
        within(FIRST_CALL_LIMIT, format!("{:?} reaches {backends:?} as {name}", self.kind), async || {
            let seen = distinct(self.call(name, SAMPLE).await);
            if seen == expected { Ok(()) } else { Err(seen) }
        })
        .await;
    }
}

impl Answer {
    fn parse(text: &str) -> Self {
        let (backend, micros) = text.split_once(' ').unwrap_or_else(|| panic!("a backend said: {text}"));
        Self { backend: backend.into(), at: Duration::from_micros(micros.parse().unwrap()) }
    }
}

/// The backends that have answered, and the failures.
pub fn distinct(calls: Vec<Call>) -> BTreeSet<Result<String, String>> {
    calls.into_iter().map(|call| call.map(|answer| answer.backend)).collect()
}

/// One caller of each kind.
pub struct Callers(pub Vec<Caller>);

impl Callers {
    /// Envoy gets clusters of these names, or of every service if there are none.
    pub async fn start(agent: &Agent, envoy_names: &[&str]) -> Self {
        let for_grpc = bootstrap(agent, &[]).await;
        let for_envoy = bootstrap(agent, &[&["--envoy"], envoy_names].concat()).await;
        let mut starts = Vec::new();
        for kind in [Kind::Go, Kind::Python, Kind::Java, Kind::Node] {
            starts.push(Caller::start(kind, &for_grpc));
        }
        if !Envoy::is_left_out() {
            starts.push(Caller::start(Kind::Envoy, &for_envoy));
        }
        Self(join_all(starts).await)
    }

    /// Runs the step for all callers at once.
    pub async fn each(&mut self, step: impl AsyncFn(&mut Caller)) {
        join_all(self.0.iter_mut().map(|caller| step(caller))).await;
    }

    pub async fn reach(&mut self, name: &str, backends: &[&str]) {
        self.each(async |caller| caller.reaches(name, backends).await).await;
    }

    pub fn envoy_address(&self) -> Option<SocketAddr> {
        self.0.iter().find_map(|caller| match &caller.program {
            Program::Envoy(envoy) => Some(envoy.address),
            Program::Grpc(_) => None,
        })
    }
}

/// Fails if a client has rejected anything since the agent started.
pub async fn assert_no_rejection(agent: &Agent) {
    assert_eq!(agent.metric("zoocar_xds_rejections_total", &[]).await, 0.0, "{}", agent.status().await["xds"]);
}
