//! Overriding a weight, and the share of calls that follows from weights.

use crate::support::dns::{RecordType, srv, texts};
use crate::support::*;

const WEIGHT: &str = "/v1/local/orders-1/weight";

async fn listed_weight(agent: &Agent) -> Value {
    agent.http.json("/v1/services/orders").await["instances"][0]["weight"].take()
}

#[tokio::test]
async fn a_weight_outlasts_a_reload_a_kill_and_a_drain_until_it_is_reset_or_expires() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let mut config = json!({"services": [target.service("orders")]});
    let mut agent = Agent::start(&zk, &config).await;
    agent.lists("orders", &["orders-1"]).await;

    let said = agent.cli(&["weight", "orders", "10", "--reason", "canary"]).await.success();
    assert_eq!(said, "orders-1 has the weight 10\n");
    eventually_eq(10, async || listed_weight(&agent).await).await;
    config["services"][0]["weight"] = 70.into();
    agent.reload(&config).await;
    agent.cli(&["drain", "orders"]).await.success();
    agent.restart(Signal::SIGKILL).await;
    agent.cli(&["resume", "orders", "--wait", "25s"]).await.success();
    eventually_eq(10, async || listed_weight(&agent).await).await;
    assert_contains(agent.cli(&["status"]).await.success(), "set to 10 in place of 70: canary");

    assert_contains(agent.cli(&["weight", "orders-1", "--reset"]).await.success(), "70");
    agent.restart(Signal::SIGKILL).await;
    eventually_eq(70, async || listed_weight(&agent).await).await;

    agent.cli(&["weight", "orders-1", "0", "--for", "1s"]).await.success();
    eventually_eq(Value::Null, async || agent.local("orders-1").await["weight_override"].take()).await;
    eventually_eq(70, async || listed_weight(&agent).await).await;
}

#[tokio::test]
async fn a_bad_weight_or_caller_is_refused_with_the_cause() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let agent = Agent::start(&zk, json!({"services": [target.service("orders")]})).await;

    assert_contains(agent.http.put(WEIGHT, json!({"weight": 5})).await.error(403), "http.writable");
    assert_contains(agent.http.delete(WEIGHT).await.error(403), "http.writable");
    for weight in [json!(-1), json!(1.5), json!("heavy"), json!(1u64 << 32), Value::Null] {
        assert_contains(agent.control.put(WEIGHT, json!({"weight": weight})).await.error(400), "`weight`");
    }
    assert_contains(
        agent.control.put(&format!("{WEIGHT}?weight=1&for=1h"), Value::Null).await.error(400),
        "expires_in",
    );
    assert_contains(agent.cli(&["weight", "orders", "1", "--for", "0s"]).await.failure(), "changes nothing");
    assert_contains(agent.cli(&["weight", "orders", "-1"]).await.failure(), "invalid value");
    assert_contains(agent.cli(&["weight", "orders"]).await.failure(), "<WEIGHT>");
    assert_contains(agent.cli(&["weight", "ordres-1", "1"]).await.failure(), "did you mean `orders-1`");
    assert_eq!(agent.local("orders-1").await["weight_override"], Value::Null);

    assert_eq!(agent.control.put(WEIGHT, json!({"weight": "7"})).await.expect(200).json()["weight"], 7);
    assert_eq!(agent.control.put(&format!("{WEIGHT}?weight=8"), Value::Null).await.expect(200).json()["weight"], 8);
}

const CANARY: &str = "192.0.2.2";
const PICK_NAME: &str = "orders.pick.zk.internal";

async fn put_instance(nodes: &Nodes, id: &str, address: &str, extras: Value) {
    nodes.register_with("orders", id, json!({"address": address, "zoocar": extras})).await;
}

/// `old` has the weight 90, `canary` 10 and `idle` 0.
async fn canary_fleet(zk: &Zookeeper) -> (Nodes, Agent) {
    let nodes = zk.client().await;
    put_instance(&nodes, "old", "192.0.2.1", json!({"weight": 90})).await;
    put_instance(&nodes, "canary", CANARY, json!({"weight": 10, "tags": ["canary"]})).await;
    put_instance(&nodes, "idle", "192.0.2.3", json!({"weight": 0})).await;
    let agent = Agent::start(zk, "").await;
    agent.counts("orders", 3).await;
    (nodes, agent)
}

async fn first_address(agent: &Agent, name: &str, records: usize) -> String {
    let answers = agent.dns.query(name, RecordType::A).await.answers;
    assert_eq!(answers.len(), records, "{name}");
    answers[0].data.to_string()
}

#[tokio::test]
async fn a_canary_gets_its_tenth_of_picks_and_first_addresses_while_the_list_keeps_changing() {
    let zk = Zookeeper::start().await;
    let (nodes, agent) = canary_fleet(&zk).await;
    let mut to_canary = [0; 3];
    for turn in 0..1000 {
        if turn % 7 == 0 {
            let index = agent.lookup("orders").await["index"].take();
            put_instance(&nodes, "idle", "192.0.2.3", json!({"weight": 0, "zone": turn.to_string()})).await;
            agent.lookup(&format!("orders?index={index}")).await;
        }
        let addresses = [
            agent.lookup("orders/pick").await["address"].as_str().unwrap().to_owned(),
            first_address(&agent, "orders.service.zk.internal", 3).await,
            first_address(&agent, PICK_NAME, 1).await,
        ];
        for (count, address) in to_canary.iter_mut().zip(addresses) {
            assert_ne!(address, "192.0.2.3");
            *count += i32::from(address == CANARY);
        }
    }
    assert!(to_canary.iter().all(|count| (95..=105).contains(count)), "{to_canary:?}");
}

#[tokio::test]
async fn the_pick_name_takes_tags_gives_one_srv_record_and_avoids_what_picks_avoid() {
    let zk = Zookeeper::start().await;
    let (nodes, agent) = canary_fleet(&zk).await;
    put_instance(&nodes, "idle6", "2001:db8::1", json!({"weight": 0})).await;
    agent.counts("orders", 4).await;

    assert_eq!(first_address(&agent, &format!("canary.{PICK_NAME}"), 1).await, CANARY);
    assert_eq!(texts(&agent.dns.query(PICK_NAME, RecordType::AAAA).await.answers), [""; 0]);
    let mut to_canary = 0;
    for _ in 0..100 {
        let reply = agent.dns.query("_orders._tcp.pick.zk.internal", RecordType::SRV).await;
        assert_eq!((srv(&reply).len(), reply.additionals.len()), (1, 1));
        to_canary += i32::from(srv(&reply)[0].weight == 10);
    }
    assert!((7..=13).contains(&to_canary), "{to_canary}");
    assert_contains(agent.dns.dig("nothing.pick.zk.internal").await, "NXDOMAIN");

    for _ in 0..2 {
        agent.http.post("/v1/services/orders/instances/old/errors", Value::Null).await.expect(200);
    }
    for _ in 0..5 {
        assert_eq!(first_address(&agent, PICK_NAME, 1).await, CANARY);
    }
}

#[tokio::test]
async fn a_host_name_and_a_node_with_no_weight_get_their_shares() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    nodes.register("orders", "java", "192.0.2.1", 80).await;
    put_instance(&nodes, "canary", "localhost", json!({"weight": 25})).await;
    let agent = Agent::start(&zk, "").await;
    eventually_eq(2, async || agent.dns.addresses("orders").await.len()).await;
    for (name, records) in [("orders.service.zk.internal", 2), (PICK_NAME, 1)] {
        let mut to_canary = 0;
        for _ in 0..200 {
            to_canary += i32::from(first_address(&agent, name, records).await == "127.0.0.1");
        }
        assert!((36..=44).contains(&to_canary), "{name}: {to_canary}");
    }
}

#[tokio::test]
async fn not_tag_leaves_a_canary_out_of_lookups_targets_commands_and_templates() {
    let zk = Zookeeper::start().await;
    let (_nodes, agent) = canary_fleet(&zk).await;
    assert_eq!(agent.ids("orders?not_tag=canary").await, ["idle", "old"]);
    assert!(
        !agent.http.get("/v1/prometheus/targets?service=orders&not_tag=canary").await.expect(200).text.contains(CANARY)
    );
    assert!(!agent.cli(&["lookup", "orders", "--not-tag", "canary"]).await.success().contains(CANARY));
    assert_contains(agent.cli(&["pick", "orders", "--not-tag", "canary"]).await.success(), "192.0.2.1:");
    assert_contains(
        agent.cli(&["pick", "orders", "--tag", "canary", "--not-tag", "canary"]).await.failure(),
        "filters",
    );

    let source = "{{ service('orders', not_tag='canary')|length }} {{ backends('orders', not_tag='canary')|length }}";
    std::fs::write(agent.path("etc/source"), source).unwrap();
    agent.reload(json!({"templates": [{"source": "source", "destination": "../out"}]})).await;
    eventually_eq("2 1\n", async || std::fs::read_to_string(agent.path("out")).unwrap_or_default()).await;
}
