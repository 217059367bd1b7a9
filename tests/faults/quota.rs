//! Restarts below a hard quota.

use crate::support::scene::*;
use crate::support::*;

/// No test waits this long, so no node goes by an expiry.
const LONG_SESSION: &str = "100s";

/// Quotas are enforced from ZooKeeper 3.7 on, so these tests do not follow `ZOOKEEPER_VERSION`.
async fn enforcing() -> Zookeeper {
    let properties = vec!["zookeeper.enforceQuota=true".into()];
    Zookeeper::start_with(ZookeeperOptions { version: Some(String::new()), properties, ..Default::default() }).await
}

/// Sets a hard limit on `/services` at its present `usage`, less `shortfall`. It writes what `setquota` does.
async fn limit(nodes: &Nodes, usage: &str, hard_limit: &str, shortfall: u64) {
    let limits = "/zookeeper/quota/services/zookeeper_limits";
    let stats = "/zookeeper/quota/services/zookeeper_stats";
    nodes.put(limits, "count=-1,bytes=-1").await;
    nodes.put(stats, "count=0,bytes=0").await;
    let figures = String::from_utf8(nodes.node(stats).await.unwrap().data).unwrap();
    let used = figures.split(',').find_map(|figure| figure.strip_prefix(usage)?.strip_prefix('='));
    let used: u64 = used.unwrap().parse().unwrap();
    nodes.put(limits, format!("count=-1,bytes=-1=;{hard_limit}={}", used - shortfall)).await;
}

async fn registered_agent(zk: &Zookeeper, target: &Target, layout: &str) -> Agent {
    let config = json!({
        "zookeeper": {"session_timeout": LONG_SESSION},
        "registries": [{"layout": layout, "root": "/services"}],
        "services": [target.service("orders")],
    });
    let agent = Agent::start(zk, config).await;
    registration(&agent, "orders-1", "registered").await;
    agent
}

#[tokio::test]
async fn at_a_full_quota_a_takeover_is_not_refused_and_awaits_no_expiry() {
    let zk = enforcing().await;
    let target = Target::start().await;
    let nodes = zk.client().await;
    for (layout, usage, hard_limit) in [("curator", "count", "countHardLimit"), ("serverset", "bytes", "byteHardLimit")]
    {
        let mut agent = registered_agent(&zk, &target, layout).await;
        limit(&nodes, usage, hard_limit, 0).await;
        for signal in [Signal::SIGUSR2, Signal::SIGKILL] {
            agent.restart(signal).await;
            registration(&agent, "orders-1", "registered").await;
            let [name] = &nodes.children("/services/orders").await[..] else { panic!("not one node") };
            assert_eq!(nodes.owner(&format!("/services/orders/{name}")).await, Some(agent.connected().await));
        }
        assert!(!agent.log().contains("refused a registration"), "{}", agent.log());
        agent.stop(Signal::SIGTERM).await;
        nodes.remove("/zookeeper/quota/services").await;
        nodes.remove("/services").await;
    }
}

#[tokio::test]
async fn over_the_quota_the_old_node_is_kept_and_the_refusal_names_the_cause() {
    let zk = enforcing().await;
    let target = Target::start().await;
    let nodes = zk.client().await;
    let mut agent = registered_agent(&zk, &target, "curator").await;
    let old_session = agent.connected().await;
    limit(&nodes, "count", "countHardLimit", 1).await;
    agent.restart(Signal::SIGUSR2).await;
    assert_contains(&registration(&agent, "orders-1", "refused").await, "a hard quota above it is used up");
    assert_eq!(nodes.owner(ORDERS).await, Some(old_session));

    nodes.remove("/zookeeper/quota/services").await;
    holds_node(&agent, &nodes, "orders").await;
}
