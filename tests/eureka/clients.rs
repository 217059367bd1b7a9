//! The real clients, unchanged.

use std::process::Command;

use crate::api::{self, at, get, put, register, shows};
use crate::support::peer::peers_dir;
use crate::support::*;

fn eureka_url(agent: &Agent) -> String {
    agent.http.url("/eureka/")
}

async fn script(peer: &str, program: &str, file: &str, agent: &Agent, options: &[&str]) -> Peer {
    let mut command = Command::new(program);
    command.current_dir(peers_dir().join(peer)).args([
        file,
        "--interval=1",
        &format!("--eureka={}", eureka_url(agent)),
    ]);
    Peer::start(peer, command.args(options)).await
}

fn port(peer: &Peer) -> u16 {
    peer.details["port"].as_u64().unwrap() as u16
}

/// Waits until the peer finds exactly these instances with the query, and returns them.
async fn finds(peer: &mut Peer, mut query: Value, ids: &[&str]) -> Value {
    query["op"] = "instances".into();
    eventually(format!("{query} gives {ids:?}"), async || {
        let found = peer.call(query.clone()).await["instances"].take();
        if pluck(&found, "id") == ids { Ok(found) } else { Err(found) }
    })
    .await
}

/// Waits until a round of calls through the peer's load balancer reaches exactly these apps.
async fn reaches(peer: &mut Peer, name: &str, apps: &[String]) {
    let mut expected = apps.to_vec();
    expected.sort();
    eventually_eq(expected, async || {
        let reply = peer.try_call(&json!({"op": "call", "name": name, "times": 12})).await;
        let mut reached =
            Vec::from_iter(reply["answers"].as_object().into_iter().flatten().map(|(app, _)| app.clone()));
        reached.sort();
        reached
    })
    .await;
}

/// Instances that a careless server would spoil the whole registry with.
async fn register_awkward_neighbours(agent: &Agent) {
    let metadata = json!({"a b": "1", "x:y": "2", "9": "3", "größe": "4", "text": "<&\"\u{1}\u{ffff}]]>"});
    let amazon = json!({"name": "Amazon", "metadata": {"availability-zone": "us-1a", "a/b": "c"}});
    register(agent, "awkward", "<a&b>", json!({"metadata": metadata, "dataCenterInfo": amazon})).await;
    register(agent, "awkward", "starting", json!({"status": "STARTING", "vipAddress": null, "port": 81})).await;
}

/// A client fetches everything again whenever a delta's hash does not match.
async fn full_fetches(agent: &Agent) -> f64 {
    agent.metric("zoocar_eureka_fetches_total", &[("kind", "full")]).await
}

#[tokio::test]
async fn spring_registers_discovers_balances_by_zone_and_leaves() {
    let zk = Zookeeper::start().await;
    let mut here = api::agent(&zk).await;
    let there = api::agent(&zk).await;
    let nodes = zk.client().await;
    register_awkward_neighbours(&there).await;
    nodes.register_with("portless", "p", json!({"port": null})).await;
    let properties = [
        &format!("eureka={}", eureka_url(&here)),
        "name=Shop",
        "eureka.client.registry-fetch-interval-seconds=1",
        "eureka.instance.lease-renewal-interval-in-seconds=1",
        "eureka.instance.metadata-map.zone=eu-1a",
        "spring.cloud.loadbalancer.cache.enabled=false",
        "spring.cloud.loadbalancer.configurations=zone-preference",
    ];
    let mut spring = Peer::java("spring-eureka", &properties).await;
    let id = eventually("Spring registers", async || there.ids("Shop").await.pop()).await;
    let path = format!("SHOP/{id}");
    assert_eq!(there.lookup("Shop").await["instances"][0]["zone"], "eu-1a");
    assert_eq!(nodes.children("/services/Shop").await, [&*id]);
    finds(&mut spring, json!({"name": "awkward"}), &["<a&b>"]).await;

    // One provider through Eureka on another agent, and one straight in ZooKeeper, in Spring's own zone.
    let options = ["--name=orders", r#"--metadata={"zone": "eu-1b"}"#];
    let far = script("js-eureka", "node", "peer.js", &there, &options).await;
    let far_app = [format!("orders:{}", port(&far))];
    reaches(&mut spring, "orders", &far_app).await;
    let near = json!({"address": "127.0.0.1", "port": port(&spring), "zoocar": {"zone": "eu-1a"}});
    nodes.register_with("orders", "near", near).await;
    let own_app = [format!("Shop:{}", port(&spring))];
    reaches(&mut spring, "orders", &own_app).await;
    assert_eq!(full_fetches(&here).await, 1.0);

    here.stop(Signal::SIGUSR2).await;
    nodes.remove("/services/orders/near").await;
    here.launch().await;
    reaches(&mut spring, "orders", &far_app).await;
    assert_eq!(full_fetches(&here).await, 0.0);

    for status in ["OUT_OF_SERVICE", "UP"] {
        spring.call(json!({"op": "status", "status": status})).await;
        shows(&there, &path, status).await;
    }
    here.control.delete(&format!("/v1/local/{id}")).await;
    eventually("a failed heartbeat makes it register again", async || !here.local(&id).await.is_null()).await;
    shows(&there, &path, "UP").await;

    spring.process.signal(Signal::SIGTERM);
    eventually("Spring cancels", async || here.local(&id).await.is_null()).await;
    eventually_eq(404, async || get(&there, &format!("apps/{path}")).await.status).await;
}

#[tokio::test]
async fn python_and_node_call_each_other_and_follow_changes() {
    let zk = Zookeeper::start().await;
    let here = api::agent(&zk).await;
    let there = api::agent(&zk).await;
    let nodes = zk.client().await;
    register_awkward_neighbours(&there).await;
    nodes.register("orders", "a", "192.0.2.1", 80).await;
    let mut node = script("js-eureka", "node", "peer.js", &there, &[]).await;
    let mut node_by_delta = script("js-eureka", "node", "peer.js", &there, &["--name=js-delta", "--delta"]).await;
    eventually("both show", async || here.ids("js-app").await.len() + here.ids("js-delta").await.len() == 2).await;
    let interpreter = peers_dir().join("py-eureka/bin/python");
    let mut python = script("py-eureka", interpreter.to_str().unwrap(), "peer.py", &here, &[]).await;
    let python_app = [format!("py-app:{}", port(&python))];

    reaches(&mut python, "js-app", &[format!("js-app:{}", port(&node))]).await;
    reaches(&mut node, "py-app", &python_app).await;
    reaches(&mut node_by_delta, "py-app", &python_app).await;
    let awkward = finds(&mut python, json!({"name": "awkward"}), &["<a&b>"]).await;
    assert_eq!(awkward[0]["metadata"], json!({"größe": "4", "text": "<&\"\u{fffd}\u{fffd}]]>", "zone": "us-1a"}));
    assert_eq!(finds(&mut node, json!({"name": "awkward"}), &["<a&b>"]).await[0]["metadata"]["a b"], "1");

    // Another id at the same address, and then the same id at another.
    let python_id = format!("127.0.0.1:{}", python_app[0]);
    finds(&mut python, json!({"name": "py-app"}), &[&python_id]).await;
    let before = full_fetches(&here).await;
    nodes.remove("/services/orders/a").await;
    for new_port in [80, 81] {
        nodes.register("orders", "b", "192.0.2.1", new_port).await;
        for peer in [&mut python, &mut node, &mut node_by_delta] {
            let query = json!({"name": "orders", "vip": "orders"});
            eventually_eq(new_port, async || finds(peer, query.clone(), &["b"]).await[0]["port"].take()).await;
        }
    }
    assert_eq!(full_fetches(&here).await, before);

    python.call(json!({"op": "status", "status": "OUT_OF_SERVICE"})).await;
    finds(&mut node, json!({"name": "py-app"}), &[]).await;
    let node_id = format!("localhost:js-app:{}", port(&node));
    for (peer, agent, id) in [(python, &here, python_id), (node, &there, node_id)] {
        assert!(!agent.local(&id).await.is_null());
        assert!(peer.finish().await.success());
        assert!(agent.local(&id).await.is_null());
    }
}

#[tokio::test]
async fn spring_cloud_zookeeper_and_curator_call_an_instance_only_while_it_is_up() {
    let zk = Zookeeper::start().await;
    let properties = [&format!("zookeeper={zk}"), "spring.cloud.loadbalancer.cache.enabled=false"];
    let (mut spring, mut curator) = tokio::join!(Peer::java("spring-zookeeper", &properties), Peer::curator(&zk));
    for (name, registries) in [("one", Value::Null), ("two", json!([{"layout": "spring"}]))] {
        let agent = Agent::start(&zk, json!({"registries": registries, "http": {"writable": [name]}})).await;
        let app = script("js-eureka", "node", "peer.js", &agent, &[&format!("--name={name}")]).await;
        register(&agent, name, "other", at(port(&spring))).await;
        let apps = [format!("{name}:{}", port(&app)), format!("spring-app:{}", port(&spring))];
        for (status, usable) in [("UP", 2), ("OUT_OF_SERVICE", 1), ("UP", 2), ("DOWN", 1)] {
            assert_eq!(put(&agent, &format!("{name}/other/status?value={status}")).await, 200);
            reaches(&mut spring, name, &apps[..usable]).await;
            // Only a consumer that has Spring's payload class can read the `spring` layout.
            if registries.is_null() {
                let query = json!({"op": "provider", "name": name});
                eventually_eq(usable, async || pluck(&curator.call(query.clone()).await["instances"], "id").len())
                    .await;
            }
        }
    }
}

#[tokio::test]
async fn prometheus_discovers_and_scrapes() {
    let zk = Zookeeper::start().await;
    let agent = api::agent(&zk).await;
    let nodes = zk.client().await;
    let address = free_address();
    let metadata = json!({"a b": "1", "team": "shop", "bell": "\u{7}"});
    let mut fields = at(agent.http_address.port());
    fields["metadata"] = metadata;
    register(&agent, "sidecar", "e1", fields).await;
    nodes.register("sidecar", "z1", "127.0.0.1", agent.http_address.port()).await;
    let label = |from: &str, to| json!({"source_labels": [format!("__meta_eureka_app_{from}")], "target_label": to});
    let config = json!({"scrape_configs": [{
        "job_name": "eureka",
        "scrape_interval": "1s",
        "eureka_sd_configs": [{"server": agent.http.url("/eureka"), "refresh_interval": "1s"}],
        "relabel_configs": [label("name", "app"), label("instance_id", "instance"), label("instance_metadata_team", "team")],
    }]});
    std::fs::write(agent.path("prometheus.yml"), config.to_string()).unwrap();
    let log = Log::new("prometheus");
    let mut command = Command::new("prometheus");
    command.current_dir(agent.path("")).arg(format!("--web.listen-address={address}"));
    let _prometheus = Process::spawn(command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"]), &log);

    let http = Http::tcp(address);
    let expected = [r#""SIDECAR" "e1" "shop" "up""#, r#""SIDECAR" "z1" null "up""#];
    within(secs(90), "Prometheus scrapes both", async || {
        let reply = http.try_get("/api/v1/targets").await.ok().filter(|reply| reply.status == 200);
        let targets = reply.map(|reply| reply.json()["data"]["activeTargets"].take()).unwrap_or_default();
        let line = |target: &Value| {
            let labels = &target["labels"];
            format!("{} {} {} {}", labels["app"], labels["instance"], labels["team"], target["health"])
        };
        let mut lines = Vec::from_iter(targets.as_array().into_iter().flatten().map(line));
        lines.sort();
        if lines == expected { Ok(()) } else { Err(lines) }
    })
    .await;
}
