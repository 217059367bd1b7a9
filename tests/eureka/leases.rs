//! What ends a registration, and what does not.

use std::time::{Duration, Instant};

use crate::api::{self, Copy, at, get, put, register, shows};
use crate::support::*;

#[tokio::test]
async fn heartbeats_keep_a_lease_and_silence_ends_it_after_one_length() {
    let zk = Zookeeper::start().await;
    let agent = api::agent(&zk).await;
    register(&agent, "orders", "i1", json!({"leaseInfo": {"durationInSecs": 5}})).await;
    holds_for(secs(6), "the lease is renewed", async || put(&agent, "ORDERS/i1").await == 200).await;
    let silent = Instant::now();
    let mut copy = Copy::fetch(&agent).await;
    assert_eq!(copy.0.len(), 1);
    copy.follow(&agent, &[]).await;
    assert!((secs(4)..secs(9)).contains(&silent.elapsed()), "{:?}", silent.elapsed());
    assert_eq!(put(&agent, "ORDERS/i1").await, 404);
}

#[tokio::test]
async fn a_crash_removes_an_instance_long_before_its_lease_ends() {
    let zk = Zookeeper::start().await;
    let agent = api::agent(&zk).await;
    let mut target = Target::start().await;
    register(&agent, "orders", "i1", at(target.port())).await;
    let mut copy = Copy::fetch(&agent).await;
    copy.follow(&agent, &["ORDERS/i1"]).await;
    target.stop().await;
    copy.follow(&agent, &[]).await;
    target.listen().await;
    copy.follow(&agent, &["ORDERS/i1"]).await;
}

#[tokio::test]
async fn a_registration_and_its_override_outlast_the_agent() {
    let zk = Zookeeper::start().await;
    let mut agent = api::agent(&zk).await;
    register(&agent, "orders", "i1", json!({})).await;
    assert_eq!(put(&agent, "ORDERS/i1/status?value=OUT_OF_SERVICE").await, 200);
    let before = shows(&agent, "ORDERS/i1", "OUT_OF_SERVICE").await;
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        agent.restart(signal).await;
        assert_eq!(put(&agent, "ORDERS/i1?lastDirtyTimestamp=1700000000000").await, 200);
        assert_eq!(shows(&agent, "ORDERS/i1", "OUT_OF_SERVICE").await, before);
    }
    agent.http.delete("/eureka/apps/ORDERS/i1/status?value=UP").await.expect(200);
    agent.lists("orders", &["i1"]).await;
}

#[tokio::test]
async fn a_drain_holds_while_the_app_registers_again_or_restarts() {
    let zk = Zookeeper::start().await;
    let agent = api::agent(&zk).await;
    let stays_out = async || {
        agent.lists("orders", &[]).await;
        holds_for(ms(300), "it stays out", async || get(&agent, "apps/ORDERS/i1").await.status == 404).await;
    };
    register(&agent, "orders", "i1", json!({})).await;
    agent.cli(&["drain", "i1"]).await.success();
    register(&agent, "orders", "i1", json!({"lastDirtyTimestamp": 1_800_000_000_000_u64})).await;
    assert_eq!([put(&agent, "ORDERS/i1").await, put(&agent, "ORDERS/i1/status?value=UP").await], [200, 200]);
    stays_out().await;

    agent.http.delete("/eureka/apps/ORDERS/i1").await.expect(200);
    assert_eq!(put(&agent, "ORDERS/i1").await, 404);
    register(&agent, "orders", "i1", json!({})).await;
    stays_out().await;
    agent.control.delete("/v1/local/i1/drain").await.expect(200);
    agent.lists("orders", &["i1"]).await;

    // A resume does not bring back an app that has left.
    agent.cli(&["drain", "i1"]).await.success();
    agent.http.delete("/eureka/apps/ORDERS/i1").await.expect(200);
    agent.judges("i1", "down").await;
    agent.control.delete("/v1/local/i1/drain").await;
    assert_eq!(agent.local("i1").await["drain"], Value::Null);
    stays_out().await;
}

#[tokio::test]
async fn during_an_outage_clients_keep_their_lists_and_their_writes_succeed() {
    let zk = Zookeeper::start().await;
    let proxy = Proxy::start(zk.address).await;
    let nodes = zk.client().await;
    nodes.register("cart", "c1", "192.0.2.2", 80).await;
    let agent = api::agent(proxy.address).await;
    register(&agent, "orders", "i1", json!({})).await;
    let mut copy = Copy::fetch(&agent).await;
    copy.follow(&agent, &["CART/c1", "ORDERS/i1"]).await;

    for fault in [Proxy::blackhole, Proxy::cut] {
        fault(&proxy);
        // The quickest of several, since a busy machine delays any one. A wait for ZooKeeper would delay them all.
        let mut quickest = Duration::MAX;
        for _ in 0..5 {
            let start = Instant::now();
            assert_eq!(put(&agent, "ORDERS/i1").await, 200);
            quickest = quickest.min(start.elapsed());
        }
        assert!(quickest < ms(500), "{quickest:?}");
        assert_eq!(Copy::fetch(&agent).await, copy);
        copy.follow(&agent, &["CART/c1", "ORDERS/i1"]).await;
    }
    register(&agent, "orders", "i2", json!({"port": 81})).await;
    proxy.heal();
    copy.follow(&agent, &["CART/c1", "ORDERS/i1", "ORDERS/i2"]).await;
}
