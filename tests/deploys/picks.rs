//! Choosing an instance.

use std::collections::BTreeMap;

use crate::support::dns::{RecordType, srv, texts};
use crate::support::*;

async fn pick(agent: &Agent, query: &str) -> String {
    agent.lookup(&format!("orders/pick?{query}")).await["id"].as_str().unwrap().into()
}

/// How often each id comes up.
async fn tally(agent: &Agent, query: &str, times: usize) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for _ in 0..times {
        *counts.entry(pick(agent, query).await).or_default() += 1;
    }
    counts
}

/// The ids that round robin reaches, joined.
async fn reached(agent: &Agent, query: &str) -> String {
    tally(agent, query, 12).await.into_keys().collect()
}

/// `a`, `b`, `c` and `d` at 192.0.2.1 to 4, with equal weights. The first two are in the zone `east`.
async fn fleet(nodes: &Nodes) {
    weighted_fleet(nodes, [100; 4]).await;
}

async fn weighted_fleet(nodes: &Nodes, weights: [u32; 4]) {
    let members = [(1, "a", "east", "v1"), (2, "b", "east", "v2"), (3, "c", "west", "v2"), (4, "d", "west", "v1")];
    for ((n, id, zone, tag), weight) in members.into_iter().zip(weights) {
        let extras = json!({"weight": weight, "zone": zone, "tags": [tag], "metadata": {"shard": id}});
        nodes.register_with("orders", id, json!({"address": format!("192.0.2.{n}"), "zoocar": extras})).await;
    }
    nodes.register_with("orders", "disabled", json!({"enabled": false, "zoocar": {"zone": "east"}})).await;
}

/// Each share is within six standard deviations, which chance exceeds once in 500 million times.
#[track_caller]
fn assert_shares(counts: &BTreeMap<String, usize>, shares: [f64; 4]) {
    let total = counts.values().sum::<usize>() as f64;
    assert!(!counts.contains_key("disabled"));
    for (id, share) in ["a", "b", "c", "d"].into_iter().zip(shares) {
        let count = counts.get(id).copied().unwrap_or(0) as f64;
        assert!((count - total * share).abs() <= 6.0 * (total * share * (1.0 - share)).sqrt(), "{counts:?}");
    }
}

#[tokio::test]
async fn each_strategy_spreads_as_promised_among_the_filtered() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    fleet(&nodes).await;
    let agent = Agent::start(&zk, "").await;
    agent.counts("orders", 4).await;

    for query in ["", "strategy=round_robin"] {
        assert_eq!(Vec::from_iter(tally(&agent, query, 100).await.into_values()), [25; 4]);
    }
    for (filter, expected) in [
        ("tag=v2", "bc"),
        ("not_tag=v2", "ad"),
        ("zone=west", "cd"),
        ("meta.shard=a", "a"),
        ("tag=v1&zone=west", "d"),
        ("not_tag=v1&not_tag=v3&zone=west", "c"),
    ] {
        assert_eq!(reached(&agent, filter).await, expected);
        for strategy in ["random", "sticky", "weighted", "hash"] {
            let picked = reached(&agent, &format!("{filter}&strategy={strategy}&key=k")).await;
            assert!(picked.chars().all(|id| expected.contains(id)), "{filter} by {strategy}: {picked}");
        }
    }
    for (path, status, cause) in [
        ("orders/pick?tag=v3", 503, "no usable instance"),
        ("orders/pick?not_tag=v1&not_tag=v2", 503, "matches the filters"),
        ("nothing/pick", 503, "no usable instance"),
        ("orders/pick?strategy=hash", 400, "needs a `key`"),
        ("orders/pick?strategy=weigthed", 400, "did you mean `weighted`"),
    ] {
        assert_contains(agent.http.get(&format!("/v1/services/{path}")).await.error(status), cause);
    }

    let first = reached(&agent, "strategy=sticky").await;
    assert_eq!(first.len(), 1);
    nodes.register("orders", "e", "192.0.2.5", 8080).await;
    agent.counts("orders", 5).await;
    assert_eq!(reached(&agent, "strategy=sticky").await, first);
    nodes.remove(&format!("/services/orders/{first}")).await;
    agent.counts("orders", 4).await;
    let second = reached(&agent, "strategy=sticky").await;
    assert!(second.len() == 1 && second != first, "{first} and then {second}");
}

#[tokio::test]
async fn weighted_draws_by_weight_and_random_does_not() {
    let zk = Zookeeper::start().await;
    weighted_fleet(&zk.client().await, [0, 1, 2, 5]).await;
    let agent = Agent::start(&zk, "").await;
    agent.counts("orders", 4).await;
    assert_shares(&tally(&agent, "strategy=random", 1500).await, [0.25; 4]);
    assert_shares(&tally(&agent, "strategy=weighted", 1500).await, [0.0, 0.125, 0.25, 0.625]);
}

#[tokio::test]
async fn agents_agree_on_a_hash_and_a_change_moves_only_that_instances_keys() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    fleet(&nodes).await;
    let (one, other) = tokio::join!(Agent::start(&zk, "zone: east"), Agent::start(&zk, "zone: west"));
    let owners = async |agent: &Agent, instances| {
        agent.counts("orders", instances).await;
        let mut owners = Vec::new();
        for key in 0..400 {
            owners.push(pick(agent, &format!("strategy=hash&key=user-{key}")).await);
        }
        owners
    };
    let before = owners(&one, 4).await;
    assert_eq!(owners(&other, 4).await, before);
    let count = |id: &str| (id.to_owned(), before.iter().filter(|owner| *owner == id).count());
    assert_shares(&["a", "b", "c", "d"].map(count).into(), [0.25; 4]);

    nodes.register("orders", "e", "192.0.2.5", 8080).await;
    let grown = owners(&other, 5).await;
    assert!(grown != before && before.iter().zip(&grown).all(|(old, new)| old == new || new == "e"));
    one.counts("orders", 5).await;
    nodes.remove("/services/orders/b").await;
    let shrunk = owners(&one, 4).await;
    assert!(grown.iter().zip(&shrunk).all(|(old, new)| (old == new) == (old != "b")));
}

#[tokio::test]
async fn the_own_zone_is_preferred_until_it_is_too_small_over_http_and_dns() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    fleet(&nodes).await;
    let agent = Agent::start(&zk, "{zone: east, pick: {zone_minimum: 2}}").await;
    let near = async |expected: &str| {
        let addresses: Vec<_> = expected.bytes().map(|id| format!("192.0.2.{}", id - b'a' + 1)).collect();
        assert_eq!(agent.ids("orders?prefer_zone=true").await.concat(), expected);
        assert_eq!(reached(&agent, "prefer_zone=true").await, expected);
        assert_eq!(texts(&agent.dns.query("orders.near.zk.internal", RecordType::A).await.answers), addresses);
        assert_eq!(srv(&agent.dns.query("_orders._tcp.near.zk.internal", RecordType::SRV).await).len(), expected.len());
    };
    agent.counts("orders", 4).await;
    near("ab").await;
    assert_eq!(reached(&agent, "").await, "abcd");

    // The threshold counts what the filters leave.
    assert_eq!(reached(&agent, "prefer_zone=true&tag=v2").await, "bc");
    assert_eq!(
        texts(&agent.dns.query("v2.orders.near.zk.internal", RecordType::A).await.answers),
        ["192.0.2.2", "192.0.2.3"]
    );

    nodes.remove("/services/orders/a").await;
    agent.counts("orders", 3).await;
    near("bcd").await;
    agent.reload("zone: east").await;
    near("b").await;
    agent.reload("").await;
    near("bcd").await;
}

#[tokio::test]
async fn reported_errors_hide_an_instance_here_for_a_time_but_never_the_last() {
    let zk = Zookeeper::start().await;
    fleet(&zk.client().await).await;
    let (agent, other) =
        tokio::join!(Agent::start(&zk, "zone: east"), Agent::start(&zk, "pick: {errors: 1, hide_for: 1s}"));
    let report = async |agent: &Agent, id: &str| {
        agent.http.post(&format!("/v1/services/orders/instances/{id}/errors"), Value::Null).await
    };
    let hides = async |agent: &Agent, id: &str| report(agent, id).await.expect(200).json()["hidden"] == true;
    agent.counts("orders", 4).await;
    other.counts("orders", 4).await;

    assert!(!hides(&agent, "a").await);
    assert_eq!(reached(&agent, "").await, "abcd");
    assert!(hides(&agent, "a").await);
    assert_eq!(reached(&agent, "").await, "bcd");
    assert_eq!(reached(&agent, "meta.shard=a").await, "a");
    assert_eq!(agent.ids("orders").await.concat(), "abcd");
    assert_eq!(reached(&other, "").await, "abcd");
    assert_contains(report(&agent, "z").await.error(404), "no instance");

    assert!(!hides(&agent, "b").await && hides(&agent, "b").await);
    assert_eq!(reached(&agent, "prefer_zone=true").await, "cd");
    assert!(!hides(&agent, "c").await && hides(&agent, "c").await);
    for strategy in ["round_robin", "random", "sticky", "weighted", "hash"] {
        assert_eq!(reached(&agent, &format!("strategy={strategy}&key=k")).await, "d");
    }
    assert!(!hides(&agent, "d").await && !hides(&agent, "d").await);
    assert_contains(reached(&agent, "").await, "d");

    assert!(hides(&other, "a").await);
    eventually_eq("abcd", async || reached(&other, "").await).await;
}
