//! What containers may claim, and the setting that turns them on.

use std::time::Instant;

use tokio::net::TcpListener;

use crate::mock::Engine;
use crate::support::*;
use crate::{fault, forgets, is_out};

#[tokio::test]
async fn bad_labels_cost_only_their_container() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let engine = Engine::start();
    let mut config = engine.config();
    config["containers"]["names"] = json!(["shop-*"]);
    config["services"] = json!([target.service("orders")]);
    let agent = Agent::start(&zk, config).await;
    let good = engine.run("shop-good", target.port());

    let elsewhere = format!("http://{}/", free_address());
    for (container, labels, error) in [
        ("squatter", json!({ "zoocar.name": "orders" }), "does not list \"orders\""),
        ("typo", json!({ "zoocar.name": "orders", "zoocar.tgas": "a" }), "did you mean `zoocar.tags`?"),
        ("thief", json!({ "zoocar.name": "shop-a", "zoocar.id": "orders-1" }), "is held by agent.yaml"),
        ("prober", json!({ "zoocar.name": "shop-b", "zoocar.check.http": elsewhere }), "own address and port"),
        ("wordy", json!({ "zoocar.name": "shop-e", "z".repeat(60_000).replacen('z', "zoocar.", 1): "1" }), "z...z"),
        ("runner", json!({ "SERVICE_NAME": "shop-c", "SERVICE_CHECK_SCRIPT": "true" }), "asks for a command"),
        (
            "poster",
            json!({ "SERVICE_NAME": "shop-d", "SERVICE_CHECK_HTTP": "/", "SERVICE_CHECK_HTTP_METHOD": "POST" }),
            "GET or HEAD",
        ),
    ] {
        engine.run_with(container, target.port(), labels);
        assert_eq!(fault(&agent, error).await["subject"], format!("container {container}"));
    }
    agent.lists("shop-good", &[&good.service]).await;
    agent.lists("orders", &["orders-1"]).await;
    assert_eq!(pluck(&agent.status().await["services"], "name"), ["orders", "shop-good"]);
    agent.shows_fault("source").await;
    for unaffected in ["orders", "shop-good"] {
        agent.cli(&["status", unaffected, "--check"]).await.success();
    }
}

#[tokio::test]
async fn the_setting_follows_a_reload() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let first = Engine::start();
    let second = Engine::start();
    let old = first.run("orders", target.port());
    let new = second.run("orders", target.port());
    let agent = Agent::start(&zk, "").await;
    let memory = agent.state_dir().join("containers.json");
    assert!(!memory.exists());

    agent.reload(first.config()).await;
    agent.lists("orders", &[&old.service]).await;
    agent.reload(second.config()).await;
    agent.lists("orders", &[&new.service]).await;
    agent.reload(json!({ "containers": { "socket": second.socket(), "names": [] } })).await;
    agent.lists("orders", &[]).await;
    fault(&agent, "does not list").await;
    agent.reload(second.config()).await;
    agent.lists("orders", &[&new.service]).await;

    agent.reload("").await;
    forgets(&agent, &new.service).await;
    eventually("the memory is erased", async || !memory.exists()).await;
    let requests = second.requests("");
    second.run("late", target.port());
    holds_for(secs(1), "the engine is left alone", async || second.requests("") == requests).await;
    assert_eq!(second.requests("GET "), requests);

    agent.configure(json!({ "containers": { "socket": "tcp://127.0.0.1:1" } }));
    agent.logs(&["refused", "the path of a Unix socket"]).await;
}

#[tokio::test]
async fn a_hang_up_fails_the_check_only_if_the_container_itself_refuses() {
    let zk = Zookeeper::start().await;
    let proxy = TcpListener::bind(free_address()).await.unwrap();
    let backend = TcpListener::bind(free_address()).await.unwrap();
    let published = proxy.local_addr().unwrap().port();
    let inner = backend.local_addr().unwrap();
    let engine = Engine::start();
    let plain = engine.run_with("plain", published, json!({ "zoocar.name": "plain" }));
    let labels = json!({ "zoocar.name": "orders", "zoocar.id": "orders-1", "zoocar.check.interval": "200ms" });
    let proxied = engine.run_with("orders", published, labels);
    let network = json!({
        "Ports": { format!("{}/tcp", inner.port()): [{ "HostPort": published.to_string() }] },
        "Networks": { "bridge": { "IPAddress": inner.ip() } },
    });
    engine.set_silently(&proxied, "NetworkSettings", network);
    let agent = Agent::start(&zk, engine.config()).await;

    let hang_up = async {
        loop {
            drop(proxy.accept().await);
        }
    };
    let observe = async {
        agent.lists("orders", &["orders-1"]).await;
        drop(backend);
        is_out(&agent, "orders-1", "accepted and closed at once").await;
        agent.lists("plain", &[&plain.service]).await;
    };
    tokio::select! {
        () = hang_up => {}
        () = observe => {}
    }
}

#[tokio::test]
async fn a_renamed_container_keeps_its_id() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let engine = Engine::start();
    let labels = json!({ "zoocar.name": "orders", "zoocar.id": "orders-1" });
    let holder = engine.run_with("holder", target.port(), labels.clone());
    let agent = Agent::start(&zk, engine.config()).await;
    agent.lists("orders", &["orders-1"]).await;
    engine.run_with("claimant", target.port(), labels);
    fault(&agent, "is held by container holder").await;

    engine.set_silently(&holder, "Name", json!("/renamed"));
    engine.tell(&holder, "rename");
    assert_eq!(fault(&agent, "is held by container renamed").await["subject"], "container claimant");
    assert_eq!(agent.local("orders-1").await["origin"], "container renamed");
}

#[tokio::test]
async fn a_successor_with_the_same_id_takes_over_the_drain() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let engine = Engine::start();
    let labels = json!({ "SERVICE_NAME": "orders", "SERVICE_ID": "orders-1" });
    let old = engine.run_with("old", target.port(), labels.clone());
    let agent = Agent::start(&zk, engine.config()).await;
    agent.lists("orders", &["orders-1"]).await;
    agent.cli(&["drain", "orders-1"]).await.success();
    engine.run_with("new", target.port(), labels);
    fault(&agent, "is held by container old").await;

    engine.remove_silently(&old);
    engine.tell(&old, "die");
    eventually_eq("container new", async || agent.local("orders-1").await["origin"].take()).await;
    is_out(&agent, "orders-1", "drained").await;
    agent.recovers_from("source").await;
}

#[tokio::test]
async fn a_burst_of_containers_costs_the_engine_few_requests() {
    const COUNT: usize = 200;
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let engine = Engine::start();
    let began = Instant::now();
    let agent = Agent::start(&zk, engine.config()).await;
    let labels = json!({ "zoocar.name": "orders" });
    let containers = Vec::from_iter((0..COUNT).map(|n| engine.run_with(&n.to_string(), target.port(), labels.clone())));
    let unlabelled = engine.run_with("other", target.port(), json!({}));
    agent.counts("orders", COUNT).await;

    for container in &containers {
        engine.remove_silently(container);
        engine.tell(container, "die");
    }
    engine.tell(&unlabelled, "health_status: healthy");
    agent.counts("orders", 0).await;
    assert_eq!(engine.requests(&unlabelled.id), 1);
    let lists = engine.requests("/containers/json") as u64;
    assert!(lists <= 4 + began.elapsed().as_secs() / 3, "{lists} lists");
}
