//! The gRPC caller in examples/clients, and the config in examples/envoy.

use std::process::Command;

use futures_util::future::join_all;

use crate::backend::Backend;
use crate::callers::{FIRST_CALL_LIMIT, bootstrap};
use crate::envoy::Envoy;
use crate::support::peer::peers_dir;
use crate::support::*;

#[tokio::test]
async fn the_example_fails_no_call_in_a_rolling_deploy_or_without_its_agent() {
    let zk = Zookeeper::start().await;
    let backends = join_all(["old-a", "old-b"].map(Backend::start)).await;
    let services = Vec::from_iter(backends.iter().map(|backend| backend.service("orders")));
    let provider = Agent::start(&zk, json!({"services": services})).await;
    let mut agent = Agent::start(&zk, json!({"xds": {"services": [{"name": "orders", "retries": 2}]}})).await;
    agent.counts("orders", 2).await;

    let mut command = Command::new(peers_dir().join("py-grpc/bin/python"));
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/clients/grpc_caller.py"));
    command.args(["orders", "/zoocar.Backend/Who"]);
    command.env("GRPC_XDS_BOOTSTRAP_CONFIG", bootstrap(&agent, &[]).await);
    for name in ["GRPC_XDS_BOOTSTRAP", "grpc_proxy", "http_proxy", "https_proxy"] {
        command.env_remove(name);
    }
    let log = Log::new("grpc_caller.py");
    let _process = Process::spawn(&mut command, &log);
    let reaches = async |id: &str| {
        let before = log.text().matches(id).count();
        within(FIRST_CALL_LIMIT, format!("a call reaches {id}"), async || log.text().matches(id).count() > before)
            .await;
    };

    let mut replaced = Vec::new();
    for old in backends {
        let instance = format!("orders-{}", old.id);
        let new_id = old.id.replace("old", "new");
        reaches(&old.id).await;
        provider.cli(&["drain", &instance, "--wait", "2s"]).await.success();
        replaced.push(old.replace(&new_id).await);
        provider.cli(&["resume", &instance, "--wait", "25s"]).await.success();
        reaches(&new_id).await;
    }

    agent.kill();
    for backend in &replaced {
        reaches(&backend.id).await;
    }
    let output = log.text();
    assert!(!output.lines().any(|line| line.starts_with("failed")), "{output}");
}

#[tokio::test]
async fn the_envoy_example_routes_by_path() {
    let (zk, backend) = tokio::join!(Zookeeper::start(), Backend::start("a"));
    let agent = Agent::start(&zk, json!({"services": [backend.service("orders")]})).await;
    agent.counts("orders", 1).await;
    let address = free_address();
    let example = include_str!("../../examples/envoy/envoy.yaml").replace("8000", &address.port().to_string());
    let agent_part = bootstrap(&agent, &["--envoy", "orders", "payments"]).await;
    let _envoy = Envoy::with_config(&agent_part, &example, address).await;

    let http = Http::tcp(address);
    eventually("the instance answers", async || http.get("/orders/").await.text.starts_with("a ")).await;
    assert_eq!(http.get("/payments/").await.status, 503);
}
