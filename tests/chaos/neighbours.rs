//! Other teams' services that misbehave in the same registry. No rule judges their lists, only the harm that they do.

use std::cell::Cell;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::time::sleep;

use crate::host::Host;
use crate::layouts;
use crate::registry::Registry;
use crate::resolver::DOMAIN;
use crate::support::{curator_node, ms};

/// The number of nodes and the size of each one's payload. The small ones sort first, and the total is 11 MB.
const LARGE_NODES: [(usize, usize); 3] = [(50, 10), (150, 60_000), (2, 900_000)];
const HOST_NAMES: usize = 24;
/// Names are used again after this many, because an agent keeps each name that it was asked for for an hour.
const CHURNING_NAMES: usize = 100;
const NAME_PERIOD: Duration = ms(50);
/// A name is removed when this many more have come.
const NAME_LIFE: usize = 20;
const ASKING_PERIOD: Duration = ms(250);

/// A node's path and data.
type Content = (String, Vec<u8>);

fn node(service: &str, number: usize, address: &str, payload: usize) -> Content {
    let id = format!("i{number:03}");
    let mut node = curator_node(service, &id, address, 1);
    node["payload"] = "x".repeat(payload).into();
    (layouts::path(service, &id), node.to_string().into())
}

/// A service with very large nodes appears, and the agent is asked for it.
pub async fn large_nodes(registry: &Registry, host: &Host, length: Duration) {
    const SERVICE: &str = "archive";
    let mut nodes = Vec::new();
    for (count, payload) in LARGE_NODES {
        for _ in 0..count {
            nodes.push(node(SERVICE, nodes.len(), "127.0.0.1", payload));
        }
    }
    let end = Instant::now() + length;
    registry.put(&nodes).await;
    let client = host.client();
    repeat_until(end, ASKING_PERIOD, async || client.want_addresses(SERVICE).await).await;
    registry.delete_trees(&[layouts::directory(SERVICE)]).await;
}

/// A service appears whose instances have host names that no agent has resolved, and every agent is asked for them.
pub async fn new_host_names(registry: &Registry, hosts: &[Host], choice: usize, length: Duration) {
    const SERVICE: &str = "legacy";
    let named = |number| node(SERVICE, number, &format!("legacy-{choice}-{number}.{DOMAIN}"), 0);
    let end = Instant::now() + length;
    registry.put(&Vec::from_iter((0..HOST_NAMES).map(named))).await;
    let keep_asking = async |host: &Host| {
        let client = host.client();
        repeat_until(end, ASKING_PERIOD, async || client.want_addresses(SERVICE).await).await;
    };
    join_all(hosts.iter().map(keep_asking)).await;
    registry.delete_trees(&[layouts::directory(SERVICE)]).await;
}

/// Names come and go, and the agent is asked for each.
pub async fn churn_names(registry: &Registry, host: &Host, length: Duration) {
    let name = |number: usize| format!("job-{}", number % CHURNING_NAMES);
    let end = Instant::now() + length;
    let created = Cell::new(0);
    let writing = registry.with_session(layouts::ROOTS[0], async |client| {
        while Instant::now() < end {
            let number = created.get();
            let next = Instant::now() + NAME_PERIOD;
            created.set(number + 1);
            crate::registry::put(client, &[node(&name(number), 0, "127.0.0.1", 0)]).await?;
            if let Some(old) = number.checked_sub(NAME_LIFE) {
                crate::registry::delete(client, &[layouts::directory(&name(old))]).await?;
            }
            tokio::time::sleep_until(next.into()).await;
        }
        Ok(())
    });
    let client = host.client();
    // The agent is asked for a name that is a few steps old, so that it has heard of it.
    let ask = async || client.want_addresses(&name(created.get().saturating_sub(NAME_LIFE / 2))).await;
    tokio::join!(writing, repeat_until(end, NAME_PERIOD, ask));
    let all: Vec<_> = (0..CHURNING_NAMES).map(|number| layouts::directory(&name(number))).collect();
    registry.delete_trees(&all).await;
}

async fn repeat_until(end: Instant, period: Duration, step: impl AsyncFn()) {
    while Instant::now() < end {
        step().await;
        sleep(period).await;
    }
}
