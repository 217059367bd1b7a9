//! Restarts, outages, old servers, and nodes that no agent wrote.

use zookeeper_client::{Acls, CreateMode};

use crate::*;

#[tokio::test]
async fn a_restart_replaces_the_last_process_at_once_and_keeps_the_times() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let config = |services: Value| json!({"zookeeper": {"session_timeout": "60s"}, "services": services});
    let mut owner = Agent::start(&zk, config(json!([drained("cart", 1)]))).await;
    let asked = Agent::start(&zk, json!({"fleet": {"publish": false}})).await;
    let since = shows(&asked, "", &["cart-1 drained"]).await["instances"][0]["since"].take();
    // The time has whole seconds.
    tokio::time::sleep(ms(1100)).await;

    for signal in [Signal::SIGUSR2, Signal::SIGKILL] {
        owner.reload(config(json!([drained("cart", 1), drained("old", 2), drained("orders", 3)]))).await;
        shows(&asked, "", &["cart-1 drained", "old-1 drained", "orders-1 drained"]).await;
        let record = owner.state_dir().join("fleet/published.json");
        let pages = nodes.children(PAGES).await;
        let has_all = |text: String| pages.iter().all(|page| text.contains(page));
        eventually("the pages are on record", async || std::fs::read_to_string(&record).is_ok_and(has_all)).await;
        owner.stop(signal).await;
        owner.configure(config(json!([drained("cart", 1), unchecked("orders", 3)])));
        owner.launch().await;

        let session = owner.connected().await;
        eventually_eq([&*session], async || pluck(&fleet(&asked, "").await["agents"], "id")).await;
        let view = shows(&asked, "", &["cart-1 drained", "orders-1 registered"]).await;
        assert_eq!(view["instances"][0]["since"], since);
    }
    owner.stop(Signal::SIGTERM).await;
    holds_children(&nodes, PAGES, 0).await;
    shows(&asked, "", &[]).await;
}

#[tokio::test]
async fn an_outage_makes_the_view_stale_and_an_expiry_or_a_deletion_is_mended() {
    let scene = Scene::start(SHORT_SESSION).await;
    let link = Proxy::start(scene.zk.address).await;
    let asked = Agent::start(&link, json!({"fleet": {"publish": false}})).await;
    scene.target.set(Behaviour::Status(500));
    shows(&asked, "orders", &["orders-1 down"]).await;

    link.cut();
    eventually_eq(true, async || fleet(&asked, "orders").await["stale"].take()).await;
    assert_eq!(states(&fleet(&asked, "orders").await), ["orders-1 down"]);
    assert_contains(asked.cli(&["fleet", "orders"]).await.stderr, "stale");
    assert_contains(&fleet(&asked, "").await["warnings"], "are missing");
    assert_contains(fails(&asked, &["fleet", "drain", "orders-1"], 5).await, "cannot send");
    scene.agent.cli(&["drain", "orders-1"]).await.success();
    link.heal();
    shows(&asked, "orders", &["orders-1 drained"]).await;
    eventually_eq(false, async || fleet(&asked, "orders").await["stale"].take()).await;

    scene.link.cut();
    shows(&asked, "orders", &[]).await;
    scene.link.heal();
    shows(&asked, "orders", &["orders-1 drained"]).await;

    for page in scene.nodes.children(PAGES).await {
        let path = format!("{PAGES}/{page}");
        let data = async || scene.nodes.node(&path).await.map(|node| node.data);
        let Some(original) = data().await else { continue };
        scene.nodes.set_data(&path, b"{}", None).await.unwrap();
        eventually_eq(Some(original.clone()), data).await;
        scene.nodes.delete(&path, None).await.unwrap();
        eventually_eq(Some(original), data).await;
    }
    shows(&asked, "orders", &["orders-1 drained"]).await;
}

#[tokio::test]
async fn foreign_and_huge_nodes_cost_only_themselves() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let agent = Agent::start(&zk, json!({"services": [drained("orders", 1)]})).await;
    shows(&agent, "orders", &["orders-1 drained"]).await;
    let page = |state: &str| {
        let absence = json!({"cause": {"state": state, "reason": "\u{1b}[2J"}, "since": u64::MAX});
        let instance = json!({"id": state, "service": "orders", "address": "", "port": 1, "absence": absence});
        json!({"agent": {"host": "h", "version": "9", "commands": false}, "instances": [instance], "new": 1})
            .to_string()
    };
    let path = |session: i64, number: u8| format!("{PAGES}/{session:x}-1-{number}-{:x}", u128::MAX);
    let ours = nodes.session_id().0;
    let ephemeral = CreateMode::Ephemeral.with_acls(Acls::anyone_all());
    for (path, data) in [
        (path(ours, 0), String::new()),
        (path(ours, 1), "[".repeat(100_000)),
        (path(ours, 2), page("down") + &" ".repeat(900_000)),
        (path(ours + 1, 3), page("down")),
        (path(ours, 4), page("newer")),
    ] {
        nodes.create(&path, data.as_bytes(), &ephemeral).await.unwrap();
    }
    nodes.put(&path(0, 5), page("down")).await;
    nodes.put(&format!("{PAGES}/notes/deep"), "text").await;

    eventually("five are skipped", async || fleet(&agent, "orders").await["warnings"].to_string().contains(": 5"))
        .await;
    shows(&agent, "", &["newer unknown", "orders-1 drained"]).await;
    assert!(!agent.cli(&["fleet"]).await.success().contains('\u{1b}'));
}

async fn works_on(version: &str) {
    let zk = Zookeeper::start_with(ZookeeperOptions { version: Some(version.into()), ..Default::default() }).await;
    let nodes = zk.client().await;
    let asked = Agent::start(&zk, json!({"fleet": {"publish": false}})).await;
    shows(&asked, "", &[]).await;
    let mut owner = Agent::start(&zk, obedient()).await;
    finds_owner(&asked).await;
    for reason in ["first", "second"] {
        asked.cli(&["fleet", "drain", "orders-1", "--reason", reason]).await.success();
        eventually_eq(reason, async || fleet(&asked, "orders").await["instances"][0]["reason"].take()).await;
    }
    owner.restart(Signal::SIGUSR2).await;
    let session = owner.connected().await;
    eventually_eq([&*session], async || pluck(&fleet(&asked, "").await["agents"], "id")).await;
    asked.cli(&["fleet", "resume", "orders-1", "--wait", "20s"]).await.success();
    holds_children(&nodes, PAGES, 1).await;
    holds_children(&nodes, COMMANDS, 0).await;
    assert!(!asked.log().contains("lost the connection") && !owner.log().contains("lost the connection"));
}

#[tokio::test]
async fn the_view_and_commands_work_on_3_4() {
    works_on("3.4.14").await;
}

#[tokio::test]
async fn the_view_and_commands_work_on_3_5() {
    works_on("3.5.10").await;
}

#[tokio::test]
async fn the_view_has_every_registry_and_moves_with_the_zookeeper_section() {
    let (old, new) = tokio::join!(Zookeeper::start(), Zookeeper::start());
    let (old_nodes, new_nodes) = tokio::join!(old.client(), new.client());
    new_nodes.register("orders", "java", "192.0.2.1", 8080).await;
    let config = |main: &Zookeeper, other: &Zookeeper| {
        json!({
            "zookeeper": {"servers": main.to_string()},
            "ensembles": {"other": {"servers": other.to_string()}},
            "registries": [{}, {"name": "other", "ensemble": "other", "priority": 2}],
            "services": [unchecked("orders", 1), drained("cart", 2)],
        })
    };
    let agent = Agent::start(&old, config(&old, &new)).await;
    let all = ["cart-1 drained", "java registered", "orders-1 registered"];
    shows(&agent, "", &all).await;
    assert_eq!(new_nodes.node("/zoocar").await, None);

    agent.reload(config(&new, &old)).await;
    holds_children(&old_nodes, PAGES, 0).await;
    holds_children(&new_nodes, PAGES, 2).await;
    shows(&agent, "", &all).await;
}

#[tokio::test]
async fn an_outage_shows_no_state_from_pages_that_were_only_partly_read() {
    let zk = Zookeeper::start().await;
    let link = Proxy::start(zk.address).await;
    let _owner = Agent::start(&zk, json!({"services": [unchecked("orders", 1), drained("cart", 2)]})).await;
    let asked = Agent::start(&link, "").await;
    shows(&asked, "orders", &["orders-1 registered"]).await;
    link.cut();
    sees(&asked, "orders", stale(&["orders-1"])).await;
    let view = fleet(&asked, "cart").await;
    assert_eq!(states(&view), [""; 0]);
    assert_contains(&view["warnings"], "not registered are missing");
}
