//! From a drain on one agent to the last call that a client of another agent makes to that instance.

use futures_util::future::join_all;

use crate::backend::Backend;
use crate::callers::Callers;
use crate::support::{Agent, Zookeeper, json};
use crate::table::{millis, percentile, row, table};
use crate::traffic::under_load;

const DRAINS: usize = 50;

pub async fn run() {
    let zk = Zookeeper::start().await;
    let backends = join_all(["a", "b"].map(Backend::start)).await;
    let services = Vec::from_iter(backends.iter().map(|backend| backend.service("orders")));
    let provider = Agent::start(&zk, json!({ "services": services })).await;
    let consumer = Agent::start(&zk, json!({})).await;
    consumer.counts("orders", backends.len()).await;
    let title = format!("From a drain to the last call at that instance, over xDS, {DRAINS} drains");
    table(&title, &["Caller", "Median", "p90", "Worst"]);
    // One caller runs at a time, so that none waits for another's turn on a core.
    for caller in Callers::start(&consumer, &[]).await.0 {
        let kind = caller.kind;
        let mut delays = Vec::new();
        under_load(&mut Callers(vec![caller]), "orders", async |traffic| {
            for _ in 0..DRAINS {
                traffic.reaches("a").await;
                let (_, delay) = traffic.drain(&provider, "orders-a", "a").await[0];
                delays.push(delay.as_secs_f64());
                provider.control.delete("/v1/local/orders-a/drain").await.expect(200);
            }
        })
        .await;
        let [median, p90, worst] = [50, 90, 100].map(|percent| millis(percentile(&delays, percent)));
        row(&[&format!("{kind:?}"), &median, &p90, &worst]);
    }
}
