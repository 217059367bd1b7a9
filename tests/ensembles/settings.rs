//! Mistakes in `ensembles` and `registries`, and changes to them while the agent runs.

use std::fs;

use crate::sites::*;
use crate::support::scene::*;
use crate::support::*;

#[tokio::test]
async fn mistakes_are_named_with_their_place() {
    let agent = Agent::new("zk", "");
    for (rest, place, expected) in [
        ("registries: [{ensemble: old}]", "2:25", "no ensemble is named \"old\""),
        ("ensembles:\n  old: {session_timeout: 5s}", "3:", "the ensemble `old` has no servers"),
        ("ensembles:\n  old:", "3:", "the ensemble `old` has no servers"),
        ("ensembles:\n  ../x: {servers: a}", "3:", "cannot name an ensemble"),
        ("ensembles:\n  zookeeper: {servers: a}", "3:", "choose another name"),
        ("ensembles:\n  old: {servers: a, tls: {ca_file: agent.yaml}}", "3:", "`ca_file`"),
        ("ensembles: {old: {servers: [x, zk]}}\nregistries:\n- {}\n- {ensemble: old}", "5:", "listed twice"),
        ("registries: [{register: false}]\nservices: [{name: a, port: 1}]", "3:", "nowhere to register"),
        (
            "registries: [{}, {layout: plain, register: false}]\nservices: [{name: a, port: 1, registries: [plain]}]",
            "3:44",
            "has `register: false`",
        ),
    ] {
        agent.write_config(&format!("zookeeper: {{servers: zk}}\n{rest}\nadvertise: 127.0.0.1\n"));
        let message = run(zoocar(&["validate"]).arg(agent.config_path())).await.failure();
        assert_contains(&message, &format!("agent.yaml:{place}"));
        assert_contains(&message, expected);
    }
}

#[tokio::test]
async fn a_reload_adds_stops_writing_to_and_removes_an_ensemble() {
    let (near, far) = two_sites().await;
    let target = Target::start().await;
    far.nodes.register("orders", "far", "192.0.2.2", 80).await;
    let serving = |config| and(config, "services", json!([target.service("orders")]));
    let agent = Agent::start(&near.link, serving(json!({}))).await;
    agent.lists("orders", &["orders-1"]).await;
    let created = near.nodes.node(ORDERS).await.unwrap().stat.czxid;
    let has_files_of_far = async || {
        let files = fs::read_dir(agent.state_dir().join("cache")).into_iter().flatten();
        files.flatten().any(|file| file.file_name().to_string_lossy().contains('+'))
    };

    agent.reload(serving(with_twin(&far))).await;
    sees(&agent, "orders?registry=dc2", fresh(&["far", "orders-1"])).await;
    eventually_eq(true, has_files_of_far).await;

    agent.reload(serving(with_fallback(&far))).await;
    gone(&far.nodes, ORDERS).await;
    sees(&agent, "orders", fresh(&["orders-1"])).await;

    agent.reload(serving(with_twin(&far))).await;
    sees(&agent, "orders?registry=dc2", fresh(&["far", "orders-1"])).await;
    agent.reload(serving(json!({}))).await;
    gone(&far.nodes, ORDERS).await;
    sees(&agent, "orders", fresh(&["orders-1"])).await;
    eventually_eq(false, has_files_of_far).await;
    assert!(!agent.http.get("/metrics").await.text.contains("far"));
    assert_eq!(near.nodes.node(ORDERS).await.unwrap().stat.czxid, created);
}

#[tokio::test]
async fn a_mistyped_ensemble_keeps_its_earlier_settings() {
    let (near, far) = two_sites().await;
    let target = Target::start().await;
    let mut config = and(with_twin(&far), "services", json!([target.service("orders")]));
    let agent = agent_on(&near, config.clone()).await;
    registration(&agent, "orders-1", "registered").await;
    config["ensembles"]["far"]["servers"] = json!(free_address().to_string());
    agent.configure(config);
    assert_contains(agent.cli(&["reload"]).await.failure(), "`ensembles.far`");
    assert_eq!(agent.shows_fault("zookeeper").await["subject"], "far");
    assert!(far.nodes.node(ORDERS).await.is_some());
}

#[tokio::test]
async fn an_unused_ensemble_and_one_that_is_out_of_reach_get_a_warning() {
    let (near, far) = two_sites().await;
    let agent = Agent::start(&near.link, "").await;
    far.link.cut();
    agent.configure(json!({"ensembles": {"far": {"servers": far.link.to_string()}}}));
    let validation = run(zoocar(&["validate"]).arg(agent.config_path())).await;
    assert_contains(validation.stderr, "add a registry with `ensemble: far`");
    let reload = agent.cli(&["reload"]).await;
    assert_contains(&reload.stderr, "the ensemble far is not connected");
    reload.success();
}

#[tokio::test]
async fn a_stream_is_told_when_a_reload_moves_its_registry_out_of_reach_and_ends_when_that_is_removed() {
    let zk = Zookeeper::start().await;
    zk.client().await.put("/service/orders/192.0.2.2:80", "").await;
    let agent = Agent::start(&zk, "registries: [{}, {name: extra, layout: plain}]").await;
    sees(&agent, "orders?registry=extra", fresh(&["192.0.2.2:80"])).await;
    let mut events = agent.http.events("/v1/services/orders/events?registry=extra").await;
    events.next().await;

    let registries = json!([{}, {"name": "extra", "layout": "plain", "ensemble": "far"}]);
    agent
        .reload(json!({"ensembles": {"far": {"servers": free_address().to_string()}}, "registries": registries}))
        .await;
    let (_, change) = events.next().await;
    assert_eq!((&change["stale"], &change["removed"]), (&json!(true), &json!([])));

    agent.reload("registries: [{}]").await;
    events.end().await;
    assert_contains(agent.http.get("/v1/services/orders/events?registry=extra").await.error(400), "no registry");
}
