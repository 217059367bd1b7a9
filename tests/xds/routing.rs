//! What the agent knows about instances decides where calls go.

use tempfile::NamedTempFile;

use crate::backend::Backend;
use crate::callers::*;
use crate::support::*;
use crate::traffic::under_load;

/// Waits until the backend takes this share of every caller's calls, to within five points.
async fn takes_share(callers: &mut Callers, name: &str, backend: &str, percent: usize) {
    const BATCHES: usize = 8;
    const BATCH: usize = 50;
    let measure = async |caller: &mut Caller| {
        let mut count = 0;
        for _ in 0..BATCHES {
            for call in caller.call(name, BATCH).await {
                let answer = call.unwrap_or_else(|failure| panic!("a call of {:?} failed: {failure}", caller.kind));
                count += usize::from(answer.backend == backend);
            }
        }
        let seen = count * 100 / (BATCHES * BATCH);
        if seen.abs_diff(percent) <= 5 { Ok(()) } else { Err(seen) }
    };
    let wait = async |caller: &mut Caller| {
        let what = format!("{:?} sends {percent}% of {name} to {backend}", caller.kind);
        within(FIRST_CALL_LIMIT, what, async || measure(caller).await).await;
    };
    callers.each(wait).await;
}

#[tokio::test]
async fn weights_warm_up_zones_and_tags_reach_every_caller() {
    let (zk, a, b, c) = tokio::join!(Zookeeper::start(), Backend::start("a"), Backend::start("b"), Backend::start("c"));
    let services = json!([
        a.service_with("canary", json!({"weight": 90})),
        b.service_with("canary", json!({"weight": 10})),
        a.service("warming"),
        b.service_with("warming", json!({"warm_up": "1h"})),
        a.service_with("orders", json!({"zone": "east"})),
        b.service_with("orders", json!({"zone": "west", "tags": ["v2"]})),
        c.service_with("orders", json!({"zone": "west"})),
    ]);
    let agent = Agent::start(&zk, json!({"zone": "east", "services": services})).await;
    for (name, count) in [("canary", 2), ("warming", 2), ("orders", 3)] {
        agent.counts(name, count).await;
    }
    let names = ["canary", "warming", "orders", "orders.near", "v2.orders"];
    let mut callers = Callers::start(&agent, &names).await;

    takes_share(&mut callers, "canary", "b", 10).await;
    agent.cli(&["weight", "canary-b", "270"]).await.success();
    takes_share(&mut callers, "canary", "b", 75).await;
    // It enters with a quarter of its weight.
    takes_share(&mut callers, "warming", "b", 20).await;
    // A zone with two instances takes twice the calls of a zone with one.
    takes_share(&mut callers, "orders", "a", 33).await;

    callers.reach("v2.orders", &["b"]).await;
    callers.reach("orders.near", &["a"]).await;
    under_load(&mut callers, "orders.near", async |traffic| {
        traffic.drain(&agent, "orders-a", "a").await;
        agent.cli(&["resume", "orders-a"]).await.success();
        traffic.reaches("a").await;
    })
    .await;
    callers.reach("orders.near", &["a"]).await;
    assert_no_rejection(&agent).await;
}

#[tokio::test]
async fn calls_fail_over_outlast_an_outage_and_stop_with_the_last_instance() {
    // Java connects to a placeholder on loopback while a name has no instance.
    isolated(async {
        let (home, far) = tokio::join!(Zookeeper::start(), Zookeeper::start());
        let (a, b) = tokio::join!(Backend::start("a"), Backend::start("b"));
        let (home_link, far_link) = tokio::join!(Proxy::start(home.address), Proxy::start(far.address));
        let far_nodes = far.client().await;
        far_nodes.register("orders", "b", "127.0.0.1", b.port).await;
        let provider = Agent::start(&home, json!({"services": [a.service("orders")]})).await;
        let fallback = json!({"name": "dc2", "ensemble": "far", "priority": 2, "register": false});
        let config = json!({
            "ensembles": {"far": {"servers": far_link.to_string()}},
            "registries": [{"name": "home"}, fallback],
        });
        let mut agent = Agent::start(&home_link, config).await;
        agent.lists("orders", &["orders-a"]).await;
        let mut callers = Callers::start(&agent, &[]).await;
        callers.reach("orders", &["a"]).await;

        under_load(&mut callers, "orders", async |traffic| {
            traffic.drain(&provider, "orders-a", "a").await;
            provider.cli(&["resume", "orders-a"]).await.success();
            traffic.reaches("a").await;

            home_link.cut();
            far_link.cut();
            scene::sees(&agent, "orders", scene::stale(&["orders-a"])).await;
            traffic.reaches("a").await;

            // An agent that starts during the outage has the list from its disk.
            let streams = agent.status().await["xds"]["streams"].take();
            agent.restart(Signal::SIGTERM).await;
            eventually_eq(streams, async || agent.status().await["xds"]["streams"].take()).await;
            traffic.reaches("a").await;
        })
        .await;
        // A channel that is opened during the outage gets the last list too.
        let mut newcomer = Caller::start(Kind::Go, &bootstrap(&agent, &[]).await).await;
        newcomer.reaches("orders", &["a"]).await;
        callers.reach("orders", &["a"]).await;
        home_link.heal();
        far_link.heal();

        far_nodes.remove("/services/orders/b").await;
        provider.cli(&["drain", "orders-a"]).await.success();
        let all_fail = async |caller: &mut Caller| {
            let what = format!("{:?} stops calling", caller.kind);
            within(secs(60), what, async || caller.call("orders", 10).await.iter().all(Result::is_err)).await;
        };
        callers.each(all_fail).await;
        provider.cli(&["resume", "orders-a"]).await.success();
        callers.reach("orders", &["a"]).await;
        assert_no_rejection(&agent).await;
    })
    .await;
}

async fn replace_file(path: &str, text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    sh(&format!("mount --bind {} {path}", file.path().display())).await;
    file
}

#[tokio::test]
async fn no_instance_makes_a_client_reject_its_service() {
    isolated(async {
        let _hosts = replace_file("/etc/hosts", "127.0.0.1 localhost named.test\n").await;
        let _sources = replace_file("/etc/nsswitch.conf", "hosts: files\n").await;
        let (zk, a, b) = tokio::join!(Zookeeper::start(), Backend::start("a"), Backend::start("b"));
        let nodes = zk.client().await;
        nodes.register("orders", "named", "named.test", a.port).await;
        nodes.register("orders", "unresolvable", "missing.test", a.port).await;
        nodes.register("orders", "first", "127.0.0.1", b.port).await;
        nodes.register("orders", "duplicate", "127.0.0.1", b.port).await;
        nodes.register("orders", "named-duplicate", "named.test", b.port).await;
        nodes.register_with("orders", "no-port", json!({"address": "127.0.0.1", "port": null})).await;
        let agent = Agent::start(&zk, "").await;
        let mut callers = Callers::start(&agent, &[]).await;
        callers.reach("orders", &["a", "b"]).await;
        takes_share(&mut callers, "orders", "a", 50).await;

        // The address stays for as long as any instance has it.
        nodes.remove("/services/orders/first").await;
        nodes.remove("/services/orders/named").await;
        callers.reach("orders", &["b"]).await;
        assert_no_rejection(&agent).await;
    })
    .await;
}
