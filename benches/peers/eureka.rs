//! Eureka's full fetch and delta.

use crate::load::{Load, compare, pin_to_server_core};
use crate::seed;
use crate::support::{Http, Peer, eventually, json};
use crate::table::{megabytes, millis, rate, row, table, times};

/// As Spring's client asks.
const HEADERS: [&str; 2] = ["Accept: application/json", "Accept-Encoding: gzip"];
const PER_APPLICATION: u32 = 20;

async fn holds(http: &Http, instances: u32) {
    let expected = format!("UP_{instances}_");
    let whole =
        async || http.get_with("/eureka/apps/", &[("accept", "application/json")]).await.text.contains(&expected);
    eventually("the whole registry is served", whole).await;
}

pub async fn fetches() {
    let (zk, nodes) = seed::sized(&[]).await;
    let add = async |applications: std::ops::Range<u32>| {
        for n in applications {
            seed::service(&nodes, &format!("app{n}"), PER_APPLICATION).await;
        }
    };
    add(0..50).await;
    let server = Peer::java(
        "eureka-server",
        &["eureka.server.use-read-only-response-cache=true", "eureka.server.response-cache-update-interval-ms=5000"],
    )
    .await;
    let theirs = Http::tcp(([127, 0, 0, 1], server.details["port"].as_u64().unwrap() as u16).into());
    let agent = seed::pinned_agent(&zk, json!({})).await;
    holds(&agent.http, 1000).await;
    // The server gets the very instances that the agent shows.
    let registry = agent.http.get_with("/eureka/apps/", &[("accept", "application/json")]).await.json();
    for application in registry["applications"]["application"].as_array().unwrap() {
        for mut instance in application["instance"].as_array().unwrap().clone() {
            instance["leaseInfo"] = json!({ "durationInSecs": 3600 });
            theirs
                .post(
                    &format!("/eureka/apps/{}", application["name"].as_str().unwrap()),
                    json!({ "instance": instance }),
                )
                .await
                .expect(204);
        }
    }
    holds(&theirs, 1000).await;
    let load = |http: &Http, path| Load::Http { url: http.url(path), headers: HEADERS.into() };
    // Time for the JVM to compile its hot path.
    load(&theirs, "/eureka/apps/").apply(20).await;
    pin_to_server_core(server.process.pid()).await;
    let pid = agent.process().pid();
    let [a, b] =
        compare([(pid, load(&agent.http, "/eureka/apps/")), (server.process.pid(), load(&theirs, "/eureka/apps/"))], 3)
            .await;
    table(
        "Eureka full fetches per CPU-second, 1,000 instances",
        &["zoocar", "Eureka server", "Ratio", "Memory: zoocar", "Eureka server"],
    );
    row(&[&rate(a), &rate(b), &times(a / b), &megabytes(agent.process().rss()), &megabytes(server.process.rss())]);
    drop((server, agent));

    add(50..500).await;
    let agent = seed::pinned_agent(&zk, json!({})).await;
    holds(&agent.http, 10_000).await;
    let plain = Load::Http { url: agent.http.url("/eureka/apps/"), headers: vec![HEADERS[0]] };
    let loads = [load(&agent.http, "/eureka/apps/"), plain, load(&agent.http, "/eureka/apps/delta")];
    let [zipped, plain, delta] =
        compare(loads.map(|load| (agent.process().pid(), load)), 1).await.map(|rate| millis(1.0 / rate));
    table("Agent CPU per Eureka fetch, 10,000 instances", &["Full, gzip", "Full, plain", "Delta", "Memory"]);
    row(&[&zipped, &plain, &delta, &megabytes(agent.process().rss())]);
}
