//! Changing the file under a running agent.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;

use crate::support::*;

/// Well over the time that the agent lets a changed file settle.
const SETTLED: std::time::Duration = secs(2);

/// A block-style `services` section, one line for each name.
fn services(target: &Target, names: &[&str]) -> String {
    let line = |name: &&str| format!("  - {}\n", target.service(name));
    format!("services:\n{}", names.iter().map(line).collect::<String>())
}

/// Asserts that the node is never deleted, replaced or rewritten while the body runs.
async fn untouched(nodes: &Nodes, path: &str, body: impl Future<Output = ()>) {
    let before = eventually(path, async || nodes.node(path).await).await;
    body.await;
    assert_eq!(nodes.node(path).await, Some(before));
}

#[tokio::test]
async fn adding_a_service_touches_no_other() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let target = Target::start().await;
    // With this interval, a second request from a check means that it was started again.
    let check = json!({"http": "/", "interval": "1h", "timeout": "20s"});
    let service = |n| json!({"name": "pool", "id": format!("i{n}"), "port": target.port(), "checks": [check]});
    let config = |count| json!({"services": (0..count).map(service).collect::<Vec<_>>()});
    let agent = Agent::start(&zk, config(100)).await;
    agent.counts("pool", 100).await;
    let originals = async || {
        futures_util::future::join_all((0..100).map(async |n| nodes.node(&format!("/services/pool/i{n}")).await)).await
    };
    let before = originals().await;
    let writes = agent.metric("zoocar_registration_writes_total", &[]).await;

    let done = Cell::new(false);
    let reloads = async {
        for _ in 0..50 {
            agent.reload(config(101)).await;
        }
        agent.counts("pool", 101).await;
        done.set(true);
    };
    let load = async {
        while !done.get() {
            assert!(agent.ids("pool").await.len() >= 100);
            assert_eq!(agent.dns.addresses("pool").await, ["127.0.0.1"]);
        }
    };
    tokio::join!(reloads, load);

    assert_eq!(originals().await, before);
    assert_eq!(target.requests(), 101);
    eventually_eq(writes + 1.0, async || agent.metric("zoocar_registration_writes_total", &[]).await).await;
}

#[tokio::test]
async fn a_changed_service_is_updated_in_place_and_a_removed_one_leaves() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let target = Target::start().await;
    let mut orders = target.service("orders");
    let agent = Agent::start(&zk, json!({"services": [orders, target.service("old")]})).await;
    agent.lists("old", &["old-1"]).await;
    let created = async || Some(nodes.node("/services/orders/orders-1").await?.stat.czxid);
    let before = eventually("the node", created).await;

    orders["tags"] = json!(["v2"]);
    agent.configure(json!({"services": [orders]}));
    agent.signal(Signal::SIGHUP);
    agent.lists("orders?tag=v2", &["orders-1"]).await;
    agent.lists("old", &[]).await;
    assert_eq!(created().await, Some(before));
}

#[tokio::test]
async fn a_bad_file_keeps_the_running_config_and_says_why() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let target = Target::start().await;
    let agent = Agent::start(&zk, services(&target, &["orders"])).await;
    let head = agent.render("");
    let socket = agent.socket();
    let valid = async || agent.metric("zoocar_config_valid", &[]).await;
    assert_eq!(valid().await, 1.0);

    untouched(&nodes, "/services/orders/orders-1", async {
        for (text, reason) in [
            (format!("{head}services: [unclosed\n"), "agent.yaml:"),
            (String::new(), "empty"),
            (format!("{head}servcies: []\n"), "did you mean `services`"),
            (format!("{head}services:\n"), "`services: []`"),
        ] {
            agent.write_config(&text);
            let noticed =
                async || agent.status().await["config"]["error"].as_str().is_some_and(|why| why.contains(reason));
            eventually(reason, noticed).await;
            assert_eq!(valid().await, 0.0);
            let output = run(zoocar(&["reload", "--socket"]).arg(&socket)).await;
            assert_eq!(output.code, Some(1));
            assert_contains(output.failure(), reason);
        }
        assert!(agent.metric("zoocar_config_reloads_total", &[("result", "refused")]).await >= 4.0);

        agent.configure(services(&target, &["orders", "cart"]));
        agent.cli(&["reload"]).await.success();
        assert_eq!((valid().await, &agent.status().await["config"]["error"]), (1.0, &Value::Null));
        agent.lists("cart", &["cart-1"]).await;
    })
    .await;
}

#[tokio::test]
async fn a_file_that_is_still_being_written_is_not_applied() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let target = Target::start().await;
    let agent = Agent::start(&zk, services(&target, &["orders"])).await;
    let text = agent.render("") + &services(&target, &["cart", "orders"]);
    // The first part is a valid file by itself, and lacks the running service.
    let (first, rest) = text.split_at(text.rfind("  - ").unwrap());

    untouched(&nodes, "/services/orders/orders-1", async {
        let mut file = File::create(agent.config_path()).unwrap();
        file.write_all(first.as_bytes()).unwrap();
        holds_for(SETTLED, "half a file is ignored", async || agent.local("cart-1").await.is_null()).await;
        file.write_all(rest.as_bytes()).unwrap();
        drop(file);
        agent.lists("cart", &["cart-1"]).await;
    })
    .await;
}

#[tokio::test]
async fn a_slow_write_from_outside_a_single_file_mount_is_not_applied() {
    let mut agent = Agent::new(free_address(), "");
    // As with such a mount, writing through this name sends no event to the file's directory.
    let outside = agent.path("outside.yaml");
    fs::hard_link(agent.config_path(), &outside).unwrap();
    agent.launch().await;
    let zone = async || agent.status().await["zone"].take();

    let mut file = File::options().append(true).open(outside).unwrap();
    file.write_all(b"\nzone: eu").unwrap();
    holds_for(SETTLED, "half a file is ignored", async || zone().await.is_null()).await;
    file.write_all(b"-1a\n").unwrap();
    drop(file);
    eventually_eq(json!("eu-1a"), zone).await;
}

#[tokio::test]
async fn a_file_refused_for_a_missing_secret_is_applied_once_the_secret_arrives() {
    let mut agent = Agent::new(free_address(), "");
    agent.launch().await;
    let error = async || agent.control.json("/v1/status").await["config"]["error"].take();
    agent.configure(json!({"http": {"token_file": agent.path("token")}}));
    eventually("the refusal", async || error().await.is_string()).await;

    fs::write(agent.path("token"), "secret").unwrap();
    eventually_eq(Value::Null, error).await;
    agent.http.get("/v1/local").await.error(401);
}

#[tokio::test]
async fn setting_the_time_of_the_file_does_not_pass_for_an_unfinished_write() {
    let mut agent = Agent::new(free_address(), "");
    agent.launch().await;
    File::open(agent.config_path()).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    let applied = async || agent.metric("zoocar_config_reloads_total", &[("result", "applied")]).await > 0.0;
    eventually("a reload", applied).await;
    agent.cli(&["reload"]).await.success();
}

#[tokio::test]
async fn a_configmap_swap_is_applied_every_time() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let mut agent = Agent::new(&zk, "");
    let etc = agent.path("etc");
    let head = agent.render("");
    // The kubelet's steps, in its order.
    let publish = |version: u32| {
        let directory = format!("..{version}");
        fs::create_dir(etc.join(&directory)).unwrap();
        let text = head.clone() + &services(&target, &[&format!("v{version}")]);
        fs::write(etc.join(&directory).join("agent.yaml"), text).unwrap();
        symlink(directory, etc.join("..data_tmp")).unwrap();
        fs::rename(etc.join("..data_tmp"), etc.join("..data")).unwrap();
    };
    publish(0);
    fs::remove_file(agent.config_path()).unwrap();
    symlink("..data/agent.yaml", agent.config_path()).unwrap();
    agent.launch().await;
    agent.lists("v0", &["v0-1"]).await;

    for (old, new) in [(0, 1), (1, 2), (2, 3)] {
        publish(new);
        fs::remove_dir_all(etc.join(format!("..{old}"))).unwrap();
        agent.lists(&format!("v{new}"), &[&format!("v{new}-1")]).await;
        agent.lists(&format!("v{old}"), &[]).await;
    }
}

#[tokio::test]
async fn a_replaced_file_is_applied_and_a_missing_one_deregisters_nothing() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let target = Target::start().await;
    let agent = Agent::start(&zk, services(&target, &["orders"])).await;

    untouched(&nodes, "/services/orders/orders-1", async {
        agent.configure(services(&target, &["orders", "renamed"]));
        agent.lists("renamed", &["renamed-1"]).await;

        fs::remove_file(agent.config_path()).unwrap();
        holds_for(SETTLED, "the services stay", async || agent.ids("renamed").await == ["renamed-1"]).await;
        for name in ["recreated", "overwritten"] {
            fs::write(agent.config_path(), agent.render(services(&target, &["orders", name]))).unwrap();
            agent.lists(name, &[&format!("{name}-1")]).await;
        }
    })
    .await;
}

#[tokio::test]
async fn settings_that_cannot_change_live_are_named_and_the_rest_apply() {
    let zk = Zookeeper::start().await;
    zk.client().await.register("orders", "a", "192.0.2.1", 80).await;
    let agent = Agent::start(&zk, "").await;
    let listeners = agent.status().await["listeners"].take();

    let dns = json!({"listen": free_address(), "domain": "consul"});
    agent.reload(json!({"http": {"listen": free_address()}, "dns": dns, "state_dir": agent.path("other")})).await;
    let status = agent.status().await;
    assert_eq!(status["config"]["restart_needed"], json!(["http.listen", "dns.listen", "state_dir"]));
    assert_eq!(status["listeners"], listeners);
    agent.logs(&["http.listen", "restart"]).await;
    assert_eq!(agent.dns.dig("+short orders.service.consul").await, "192.0.2.1\n");
    assert_eq!(agent.ids("orders").await, ["a"]);

    agent.reload("").await;
    assert_eq!(agent.status().await["config"]["restart_needed"], json!([]));
}
