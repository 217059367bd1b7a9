//! A rolling deploy and restarts of the agent, under load.

use futures_util::future::join_all;

use crate::backend::Backend;
use crate::callers::*;
use crate::support::*;
use crate::traffic::under_load;

#[tokio::test]
async fn no_call_fails_in_a_rolling_deploy_or_a_restart_of_the_agent() {
    let zk = Zookeeper::start().await;
    let backends = join_all(["a", "b", "c"].map(Backend::start)).await;
    // Each step of a warm-up moves the instance to another locality, which must fail no call either.
    let services = Vec::from_iter(backends.iter().map(|old| old.service_with("orders", json!({"warm_up": "1s"}))));
    let provider = Agent::start(&zk, json!({"services": services})).await;
    let mut agent = Agent::start(&zk, "").await;
    agent.counts("orders", 3).await;
    let mut callers = Callers::start(&agent, &[]).await;
    callers.reach("orders", &["a", "b", "c"]).await;

    let mut replaced = Vec::new();
    under_load(&mut callers, "orders", async |traffic| {
        for old in backends {
            let instance = format!("orders-{}", old.id);
            let new_id = format!("new-{}", old.id);
            traffic.reaches(&old.id).await;
            for (kind, delay) in traffic.drain(&provider, &instance, &old.id).await {
                assert!(delay < secs(15), "{kind:?} called {instance} for {delay:?} after its drain");
            }
            replaced.push(old.replace(&new_id).await);
            provider.cli(&["resume", &instance, "--wait", "25s"]).await.success();
            traffic.reaches(&new_id).await;
        }

        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            assert_no_rejection(&agent).await;
            agent.stop(signal).await;
            for backend in &replaced {
                traffic.reaches(&backend.id).await;
            }
            agent.launch().await;
            // Only a caller that has come back to the agent can learn of these changes.
            traffic.drain(&provider, "orders-a", "new-a").await;
            provider.cli(&["resume", "orders-a"]).await.success();
            traffic.reaches("new-a").await;
        }
    })
    .await;
    assert_no_rejection(&agent).await;
}
