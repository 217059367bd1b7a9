//! The settings under `xds.services`.

use std::collections::BTreeSet;

use crate::backend::Backend;
use crate::callers::*;
use crate::envoy::{HASH_HEADER, SERVICE_HEADER};
use crate::support::*;

const CALLS: u64 = 20;

#[tokio::test]
async fn nothing_is_retried_by_default_and_each_policy_works() {
    let (zk, a, b) = tokio::join!(Zookeeper::start(), Backend::start("a"), Backend::start("b"));
    let mut bad = Backend::failing("bad").await;
    let nodes = zk.client().await;
    for name in ["plain", "retried", "ejecting"] {
        nodes.register(name, "a", "127.0.0.1", a.port).await;
        nodes.register(name, "bad", "127.0.0.1", bad.port).await;
    }
    for name in ["hashed", "over-http2", "later"] {
        nodes.register(name, "a", "127.0.0.1", a.port).await;
        nodes.register(name, "b", "127.0.0.1", b.port).await;
    }
    let mut policies = vec![
        json!({"name": "retried", "retries": 4}),
        json!({"name": "ejecting", "eject_outliers": true}),
        json!({"name": "hashed", "hash_header": HASH_HEADER}),
        json!({"name": "over-http2", "http2": true}),
    ];
    let agent = Agent::start(&zk, json!({"xds": {"services": policies}})).await;
    let mut callers = Callers::start(&agent, &[]).await;

    for caller in &mut callers.0 {
        let (refused, failed) = refusals_and_failures(caller, "plain", &mut bad).await;
        assert_eq!(failed, refused, "{:?} has retried", caller.kind);
        // Envoy's retries belong to its routes, which are in its own file.
        if caller.kind != Kind::Envoy {
            let (_, failed) = refusals_and_failures(caller, "retried", &mut bad).await;
            assert_eq!(failed, 0, "{:?} has not retried", caller.kind);
        }
    }
    callers.each(async |caller| ejects(caller, "ejecting").await).await;
    callers.each(async |caller| hashes(caller, "hashed").await.unwrap()).await;
    if let Some(envoy) = callers.envoy_address() {
        let calls = callers.0[0].call_target(&envoy.to_string(), 10, &[(SERVICE_HEADER, "over-http2")]).await;
        assert_eq!(distinct(calls), [Ok("a".into()), Ok("b".into())].into());
    }

    // A reload reaches channels that are open.
    callers.reach("later", &["a", "b"]).await;
    policies.push(json!({"name": "later", "hash_header": HASH_HEADER}));
    agent.reload(json!({"xds": {"services": policies}})).await;
    callers.each(async |caller| eventually("calls are hashed", async || hashes(caller, "later").await).await).await;
    assert_no_rejection(&agent).await;
}

/// Makes calls in turn until the bad backend has refused some. It gives their number, and that of the failed calls.
async fn refusals_and_failures(caller: &mut Caller, name: &str, bad: &mut Backend) -> (u64, u64) {
    // While only the bad backend is connected, every attempt would go there.
    let what = format!("{:?} has an answer from {name}", caller.kind);
    within(FIRST_CALL_LIMIT, what, async || caller.call(name, 1).await.remove(0)).await;
    let before = bad.count().await;
    let mut failed = 0;
    let refused = eventually(format!("{:?} calls the bad backend of {name}", caller.kind), async || {
        for _ in 0..CALLS {
            if let Err(failure) = caller.call(name, 1).await.remove(0) {
                assert_contains(failure, "bad is failing");
                failed += 1;
            }
        }
        Some(bad.count().await - before).filter(|refused| *refused > 0)
    })
    .await;
    (refused, failed)
}

async fn ejects(caller: &mut Caller, name: &str) {
    let what = format!("{:?} calls the bad backend of {name}", caller.kind);
    eventually(what, async || caller.call(name, 10).await.iter().any(Result::is_err)).await;
    caller.reaches(name, &["a"]).await;
}

/// Whether the calls of each key go to one backend, and both backends get some keys.
async fn hashes(caller: &mut Caller, name: &str) -> Result<(), String> {
    let mut all = BTreeSet::new();
    for key in 0..30 {
        let seen = distinct(caller.call_with(name, 8, &[(HASH_HEADER, &format!("user-{key}"))]).await);
        if seen.len() > 1 {
            return Err(format!("{:?} has sent one key to {seen:?}", caller.kind));
        }
        all.extend(seen);
    }
    let has_both = all == [Ok("a".into()), Ok("b".into())].into();
    if has_both { Ok(()) } else { Err(format!("{:?} has sent all keys to {all:?}", caller.kind)) }
}
