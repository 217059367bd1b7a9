//! Prometheus's own discovery of Nerve and ServerSet nodes.

use std::process::Command;

use crate::*;

/// Each target as its job, address and Nerve name or ServerSet status.
async fn targets(prometheus: &Http) -> Vec<String> {
    let Some(reply) = prometheus.try_get("/api/v1/targets").await.ok().filter(|reply| reply.status == 200) else {
        return vec!["not ready".into()];
    };
    let describe = |target: &Value| {
        let keys = ["job", "__address__", "__meta_nerve_endpoint_name", "__meta_serverset_status"];
        Vec::from_iter(keys.iter().filter_map(|key| target["discoveredLabels"][key].as_str())).join(" ")
    };
    let mut targets = Vec::from_iter(reply.json()["data"]["activeTargets"].as_array().unwrap().iter().map(describe));
    targets.sort();
    targets
}

#[tokio::test]
async fn prometheus_discovers_nerve_and_serverset_nodes() {
    let zk = Zookeeper::start().await;
    let one = Target::start().await;
    let two = Target::start().await;
    let registries = json!([
        {"layout": "nerve"},
        {"layout": "nerve", "path": "/encoded/{name}", "encode_names": true},
        {"layout": "serverset", "path": "/aurora/web/prod/{name}"},
    ]);
    let config = |enabled: bool| {
        let second =
            json!({"id": "orders-2", "tags": ["v2"], "metadata": {"shard": 1}, "tls_port": 8443, "enabled": enabled});
        json!({"registries": registries, "services": [one.service("orders"), with(two.service("orders"), second)]})
    };
    let agent = Agent::start(&zk, config(true)).await;
    eventually_eq("registered", async || agent.local("orders-1").await["registration"]["state"].take()).await;

    let job = |name: &str, kind: &str, path: &str| json!({"job_name": name, format!("{kind}_sd_configs"): [{"servers": [zk.to_string()], "paths": [path]}]});
    let jobs = [
        job("encoded", "nerve", "/encoded/orders"),
        job("nerve", "nerve", "/nerve/services/orders/services"),
        job("serverset", "serverset", "/aurora/web/prod/orders"),
    ];
    std::fs::write(agent.path("prometheus.yml"), json!({"scrape_configs": jobs}).to_string()).unwrap();
    let address = free_address();
    let log = Log::new("prometheus");
    let mut command = Command::new("prometheus");
    command.arg(format!("--web.listen-address={address}")).current_dir(agent.path(""));
    command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"]);
    let _process = Process::spawn(&mut command, &log);
    let prometheus = Http::tcp(address);

    let expected = |instances: &[(&Target, &str)]| {
        let lines = instances.iter().flat_map(|(target, id)| {
            [("encoded", *id), ("nerve", *id), ("serverset", "ALIVE")]
                .map(|(job, label)| format!("{job} {} {label}", target.address))
        });
        Vec::from_iter(std::collections::BTreeSet::from_iter(lines))
    };
    eventually_eq(expected(&[(&one, "orders-1"), (&two, "orders-2")]), async || targets(&prometheus).await).await;
    agent.reload(config(false)).await;
    eventually_eq(expected(&[(&one, "orders-1")]), async || targets(&prometheus).await).await;
}
