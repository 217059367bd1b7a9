//! Lookups use the registries with the lowest priority that have an instance for them.

use std::collections::BTreeSet;
use std::fs;

use hickory_proto::op::ResponseCode;
use hickory_proto::rr::RecordType;

use crate::sites::*;
use crate::support::scene::*;
use crate::support::*;

async fn with_orders() -> (Site, Site) {
    let (near, far) = two_sites().await;
    near.nodes.register("orders", "near", "192.0.2.1", 80).await;
    far.nodes.register("orders", "far", "192.0.2.2", 80).await;
    (near, far)
}

#[tokio::test]
async fn every_front_end_fails_over_and_returns() {
    let (near, far) = with_orders().await;
    let templates = json!([{"source": "list.j2", "destination": "../out", "debounce": "10ms"}]);
    let mut agent = Agent::new(&near.link, and(with_fallback(&far), "templates", templates));
    fs::write(agent.path("etc/list.j2"), "{% for b in backends('orders') %}{{ b.endpoint }} {% endfor %}").unwrap();
    agent.launch().await;
    let all_show = async |id: &str, address: &str, other: &str| {
        sees(&agent, "orders", fresh(&[id])).await;
        assert_eq!(agent.http.json("/v1/services/orders/pick").await["id"], id);
        assert_eq!(agent.dns.addresses("orders").await, [address]);
        assert_eq!(agent.http.json("/v1/prometheus/targets").await[0]["targets"], json!([format!("{address}:80")]));
        let shows_only_it =
            |text: String| if text.contains(address) && !text.contains(other) { Ok(()) } else { Err(text) };
        let eureka = async || agent.http.get_with("/eureka/apps", &[("accept", "application/json")]).await.json();
        eventually("Eureka's registry", async || shows_only_it(eureka().await.to_string())).await;
        eventually("the file", async || shows_only_it(fs::read_to_string(agent.path("out")).unwrap_or_default())).await;
    };
    all_show("near", "192.0.2.1", "192.0.2.2").await;
    let mut events = agent.http.events("/v1/services/orders/events").await;
    events.next().await;
    let poll = format!("orders?index={}&wait=60s", agent.lookup("orders").await["index"]);

    // No caller sees an empty list in between.
    let (polled, ()) = tokio::join!(agent.lookup(&poll), near.nodes.remove("/services/orders/near"));
    assert_eq!(pluck(&polled["instances"], "id"), ["far"]);
    let (_, change) = events.next().await;
    assert_eq!((pluck(&change["upserted"], "id"), &change["removed"]), (vec!["far".to_owned()], &json!(["near"])));
    all_show("far", "192.0.2.2", "192.0.2.1").await;

    near.nodes.register("orders", "near", "192.0.2.1", 80).await;
    assert_eq!(events.next().await.1["removed"], json!(["far"]));
    all_show("near", "192.0.2.1", "192.0.2.2").await;
    assert_eq!(far.nodes.children("/").await, ["services", "zookeeper"]);
}

#[tokio::test]
async fn a_filter_fails_over_by_itself_and_a_disabled_instance_holds_no_traffic() {
    let (near, far) = with_orders().await;
    let target = Target::start().await;
    let canary = json!({"name": "orders", "id": "canary", "port": target.port(), "tags": ["v2"]});
    let _provider = Agent::start(&far.zk, json!({"services": [canary]})).await;
    let agent = agent_on(&near, with_fallback(&far)).await;
    agent.lists("orders?tag=v2", &["canary"]).await;
    assert_eq!(agent.dns.addresses("v2.orders").await, ["127.0.0.1"]);
    assert_eq!(agent.ids("orders").await, ["near"]);

    near.nodes
        .put("/services/orders/near", json!({"address": "192.0.2.1", "port": 80, "enabled": false}).to_string())
        .await;
    agent.lists("orders", &["canary", "far"]).await;
    assert_eq!(agent.ids("orders?all=true&registry=home").await, ["near"]);
}

#[tokio::test]
async fn one_registry_can_be_asked() {
    let (near, far) = with_orders().await;
    far.nodes.register("orders", "near", "192.0.2.1", 80).await;
    let agent = agent_on(&near, with_twin(&far)).await;
    assert_eq!(agent.ids("orders").await, ["far", "near"]);
    assert_eq!(agent.ids("orders?registry=home").await, ["near"]);
    assert_eq!(agent.ids("orders?registry=dc2").await, ["far", "near"]);
    assert_eq!(
        pluck(&agent.cli(&["lookup", "orders", "--registry", "home", "--json"]).await.json()["instances"], "id"),
        ["near"]
    );
    assert_contains(agent.http.get("/v1/services/orders?registry=far").await.error(400), "use one of: dc2, home");

    let ask = async |name: &str| agent.dns.query(name, RecordType::A).await;
    assert_eq!(ask("orders.service.home.zk.internal").await.answers.len(), 1);
    assert_eq!(ask("orders.service.DC2.zk.internal").await.answers.len(), 2);
    assert_eq!(ask("orders.service.dc3.zk.internal").await.response_code, ResponseCode::NXDomain);
}

#[tokio::test]
async fn priorities_work_within_one_ensemble() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    nodes.register("orders", "a", "192.0.2.1", 80).await;
    nodes.put("/service/orders/192.0.2.2:80", "").await;
    let agent = Agent::start(&zk, "registries: [{layout: plain, priority: 2}, {layout: curator}]").await;
    assert_eq!(agent.ids("orders").await, ["a"]);
    assert_eq!(agent.ids("orders?registry=plain").await, ["192.0.2.2:80"]);
    nodes.remove("/services/orders/a").await;
    agent.lists("orders", &["192.0.2.2:80"]).await;
}

#[tokio::test]
async fn what_is_held_in_a_fallback_stays_there() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    nodes.register("orders", "a", "192.0.2.1", 80).await;
    let spares = ["192.0.2.2:80", "192.0.2.3:80", "192.0.2.4:80"];
    for spare in spares {
        nodes.put(&format!("/service/orders/{spare}"), "").await;
    }
    let config = |first: &str| {
        format!("cache: {{protect: [orders], hold: 10m}}\nregistries: [{first} {{}}, {{layout: plain, priority: 2}}]")
    };
    let agent = Agent::start(&zk, config("")).await;
    sees(&agent, "orders?registry=plain", fresh(&spares)).await;
    let mut all_at_once = nodes.new_multi_writer();
    for spare in spares {
        all_at_once.add_delete(&format!("/service/orders/{spare}"), None).unwrap();
    }
    all_at_once.commit().await.unwrap();
    sees(&agent, "orders?registry=plain", stale(&spares)).await;
    assert_eq!(view(&agent, "orders").await, fresh(&["a"]));

    agent.reload(config("{layout: nerve},")).await;
    sees(&agent, "orders?registry=nerve", fresh(&[])).await;
    assert_eq!(view(&agent, "orders").await, fresh(&["a"]));
    assert_eq!(view(&agent, "orders?registry=plain").await, stale(&spares));
}

#[tokio::test]
async fn losing_a_link_moves_no_traffic_even_across_a_restart() {
    let (near, far) = with_orders().await;
    let mut agent = agent_on(&near, with_fallback(&far)).await;
    sees(&agent, "orders?registry=dc2", fresh(&["far"])).await;

    far.link.cut();
    sees(&agent, "orders?registry=dc2", stale(&["far"])).await;
    assert_eq!(view(&agent, "orders").await, fresh(&["near"]));
    agent.cli(&["status", "orders", "--check"]).await.success();
    assert_contains(agent.cli(&["status", "--check"]).await.failure(), "the ensemble far is not connected");
    assert_eq!(agent.metric("zoocar_ensemble_connected", &[("ensemble", "far")]).await, 0.0);
    assert_eq!(agent.metric("zoocar_ensemble_stale_services", &[("ensemble", "far")]).await, 1.0);
    assert_eq!(agent.metric("zoocar_ensemble_stale_services", &[("ensemble", "zookeeper")]).await, 0.0);

    near.link.cut();
    sees(&agent, "orders", stale(&["near"])).await;
    agent.restart(Signal::SIGTERM).await;
    assert_eq!(view(&agent, "orders").await, stale(&["near"]));
    assert_eq!(view(&agent, "orders?registry=dc2").await, stale(&["far"]));
    far.link.heal();
    sees(&agent, "orders?registry=dc2", fresh(&["far"])).await;
    assert_eq!(view(&agent, "orders").await, stale(&["near"]));
}

#[tokio::test]
async fn an_unknown_list_counts_as_empty_unless_all_are_unknown() {
    let (near, far) = with_orders().await;
    near.link.cut();
    far.link.cut();
    let mut agent = Agent::new(&near.link, with_fallback(&far));
    agent.launch().await;
    assert_contains(agent.http.get("/v1/services/orders").await.error(503), "out of reach");

    far.link.heal();
    sees(&agent, "orders", stale(&["far"])).await;
    assert_eq!(view(&agent, "nothing").await, stale(&[]));
    assert_eq!(agent.dns.addresses("orders").await, ["192.0.2.2"]);
    assert_eq!(
        agent.dns.query("nothing.service.zk.internal", RecordType::A).await.response_code,
        ResponseCode::ServFail
    );
    assert_eq!(view(&agent, "nothing?registry=dc2").await, fresh(&[]));
    agent.http.get("/v1/services/orders?registry=home").await.error(503);
    agent.http.get("/v1/services/nothing?registry=home").await.error(503);

    near.link.heal();
    sees(&agent, "orders", fresh(&["near"])).await;
}

#[tokio::test]
async fn a_preferred_registry_that_is_loading_is_awaited() {
    let (near, far) = with_orders().await;
    let agent = agent_on(&near, with_fallback(&far)).await;
    eventually_eq(false, async || agent.http.json("/v1/services").await["stale"].take()).await;
    near.link.blackhole();
    let (of_far, reply) = tokio::join!(view(&agent, "orders?registry=dc2"), agent.http.get("/v1/services/orders"));
    assert_eq!(of_far, fresh(&["far"]));
    // The agent gives a silent link up a second after this wait ends, and a busy machine can reverse the two.
    if reply.status == 200 {
        assert_eq!(reply.json()["stale"], true);
        assert_ne!(agent.status().await["zookeeper"]["state"], "connected");
    } else {
        assert_contains(reply.error(503), "not answered yet");
    }
}

#[tokio::test]
async fn a_registry_that_has_nothing_does_not_blank_a_file_while_another_is_unknown() {
    tokio::join!(keeps_its_file(with_fallback), keeps_its_file(with_twin));
}

async fn keeps_its_file(config: fn(&Site) -> Value) {
    let (near, far) = two_sites().await;
    near.nodes.register("orders", "near", "192.0.2.1", 80).await;
    far.nodes.register("other", "far", "192.0.2.2", 80).await;
    let templates = json!([{"source": "list.j2", "destination": "../out", "debounce": "10ms"}]);
    let mut agent = Agent::new(&near.link, and(config(&far), "templates", templates));
    let source = "{% for b in backends('orders') + backends('other') %}{{ b.endpoint }} {% endfor %}";
    fs::write(agent.path("etc/list.j2"), source).unwrap();
    agent.launch().await;
    let out = agent.path("out");
    let file = async || fs::read_to_string(&out).unwrap_or_default();
    eventually_eq("192.0.2.1:80 192.0.2.2:80 ", file).await;

    agent.stop(Signal::SIGTERM).await;
    fs::remove_dir_all(agent.state_dir().join("cache")).unwrap();
    near.link.cut();
    far.nodes.register("other", "new", "192.0.2.3", 80).await;
    agent.launch().await;
    eventually_eq("192.0.2.1:80 192.0.2.2:80 192.0.2.3:80 ", file).await;
}

#[tokio::test]
async fn a_file_lets_go_of_backends_that_it_had_without_the_unknown_registry() {
    let (near, far) = with_orders().await;
    far.link.cut();
    let templates = json!([{"source": "list.j2", "destination": "../out", "debounce": "10ms"}]);
    let mut agent = Agent::new(&near.link, and(with_twin(&far), "templates", templates));
    fs::write(agent.path("etc/list.j2"), "[{% for b in backends('orders') %}{{ b.endpoint }}{% endfor %}]").unwrap();
    agent.launch().await;
    let file = async || fs::read_to_string(agent.path("out")).unwrap_or_default();
    eventually_eq("[192.0.2.1:80]\n", file).await;
    near.nodes.remove("/services/orders/near").await;
    eventually_eq("[]\n", file).await;
}

#[tokio::test]
async fn two_sites_may_each_have_an_instance_with_one_id() {
    let (near, far) = two_sites().await;
    near.nodes.register("orders", "web-0", "192.0.2.1", 80).await;
    far.nodes.register("orders", "web-0", "192.0.2.2", 80).await;
    let agent = agent_on(&near, with_twin(&far)).await;
    sees(&agent, "orders", fresh(&["web-0", "web-0@dc2"])).await;
    assert_eq!(agent.ids("orders?registry=dc2").await, ["web-0"]);

    near.nodes.register_with("orders", "web-0", json!({"port": 80, "enabled": false})).await;
    agent.lists("orders", &["web-0@dc2"]).await;
    assert_eq!(agent.dns.addresses("orders").await, ["192.0.2.2"]);
}

#[tokio::test]
async fn errors_hide_only_the_namesake_that_they_are_reported_of_until_it_registers_again() {
    let (near, far) = two_sites().await;
    let sites = [(&near, "web-0", "192.0.2.1"), (&far, "web-0@dc2", "192.0.2.2")];
    for (site, _, address) in sites {
        site.nodes.register("orders", "web-0", address, 80).await;
    }
    let agent = agent_on(&near, with_twin(&far)).await;
    agent.lists("orders", &["web-0", "web-0@dc2"]).await;
    let picked = async || {
        let mut ids = BTreeSet::new();
        for _ in 0..10 {
            ids.insert(agent.http.get("/v1/services/orders/pick").await.json()["id"].as_str().unwrap().to_owned());
        }
        Vec::from_iter(ids).join(" ")
    };
    for ((site, id, address), other) in sites.into_iter().zip(["web-0@dc2", "web-0"]) {
        let path = format!("/v1/services/orders/instances/{id}/errors");
        agent.http.post(&path, Value::Null).await.expect(200);
        assert_eq!(agent.http.post(&path, Value::Null).await.json()["hidden"], true);
        assert_eq!(picked().await, other);
        site.nodes.register("orders", "web-0", address, 80).await;
        eventually_eq("web-0 web-0@dc2", picked).await;
    }
}

#[tokio::test]
async fn errors_hide_the_instance_that_a_pick_in_one_registry_gave_under_that_id() {
    let (near, far) = two_sites().await;
    near.nodes.register("orders", "web-0", "192.0.2.1", 80).await;
    far.nodes.register("orders", "web-0", "192.0.2.2", 80).await;
    far.nodes.register("orders", "web-1", "192.0.2.3", 80).await;
    let agent = agent_on(&near, with_twin(&far)).await;
    agent.lists("orders", &["web-0", "web-0@dc2", "web-1"]).await;
    for _ in 0..2 {
        agent.http.post("/v1/services/orders/instances/web-0/errors", Value::Null).await.expect(200);
    }
    for _ in 0..10 {
        assert_eq!(agent.http.get("/v1/services/orders/pick?registry=dc2").await.json()["id"], "web-1");
    }
}

#[tokio::test]
async fn a_name_in_another_letter_case_at_the_fallback_is_the_same_service() {
    let (near, far) = two_sites().await;
    near.nodes.register("Orders", "near", "192.0.2.1", 80).await;
    near.nodes.register("Orders/eu", "near-eu", "192.0.2.3", 80).await;
    let mut agent = agent_on(&near, with_fallback(&far)).await;
    sees(&agent, "orders", fresh(&["near"])).await;

    far.nodes.register("orders", "far", "192.0.2.2", 80).await;
    far.nodes.register("orders/eu", "far-eu", "192.0.2.4", 80).await;
    sees(&agent, "orders%2Feu?registry=dc2", fresh(&["far-eu"])).await;
    for _ in 0..2 {
        for name in ["Orders", "orders"] {
            sees(&agent, &format!("{name}?registry=dc2"), fresh(&["far"])).await;
            sees(&agent, name, fresh(&["near"])).await;
            sees(&agent, &format!("{name}%2Feu"), fresh(&["near-eu"])).await;
        }
        assert_eq!(agent.dns.addresses("orders").await, ["192.0.2.1"]);
        assert_eq!(agent.http.json("/v1/services").await["services"], json!(["Orders", "Orders/eu"]));
        agent.restart(Signal::SIGTERM).await;
    }

    near.nodes.remove("/services/Orders").await;
    sees(&agent, "Orders", fresh(&["far"])).await;
    sees(&agent, "Orders%2Feu", fresh(&["far-eu"])).await;
    near.nodes.register("ORDERS", "back", "192.0.2.1", 80).await;
    sees(&agent, "orders", fresh(&["back"])).await;
}
