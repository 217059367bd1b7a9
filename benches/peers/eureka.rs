//! Eureka's full fetch and delta.

use std::ops::Range;

use crate::load::{Load, compare, pin_to_server_core};
use crate::seed;
use crate::support::{Http, Nodes, Peer, Reply, Zookeeper, eventually, json};
use crate::table::{millis, rate, row, table, times};
use crate::usage::memory;

const ACCEPT_JSON: &str = "Accept: application/json";
const PER_APPLICATION: u32 = 20;

/// A fetch with the headers that Spring's client sends.
pub fn fetch(http: &Http, path: &str) -> Load {
    Load::Http { url: http.url(path), headers: vec![ACCEPT_JSON, "Accept-Encoding: gzip"] }
}

pub fn fetch_without_gzip(http: &Http) -> Load {
    Load::Http { url: http.url("/eureka/apps/"), headers: vec![ACCEPT_JSON] }
}

async fn registry(http: &Http) -> Reply {
    http.get_with("/eureka/apps/", &[("accept", "application/json")]).await
}

pub async fn wait_for_registry(http: &Http, instances: u32) {
    let hash_code = format!("UP_{instances}_");
    eventually("the whole registry is served", async || registry(http).await.text.contains(&hash_code)).await;
}

pub async fn fetches() {
    let (zk, nodes) = seed::sized(&[]).await;
    add_applications(&nodes, 0..50).await;
    beside_eureka_server(&zk).await;
    add_applications(&nodes, 50..500).await;
    large_registry(&zk).await;
}

async fn add_applications(nodes: &Nodes, numbers: Range<u32>) {
    for n in numbers {
        seed::service(nodes, &format!("app{n}"), PER_APPLICATION).await;
    }
}

async fn beside_eureka_server(zk: &Zookeeper) {
    let properties =
        ["eureka.server.use-read-only-response-cache=true", "eureka.server.response-cache-update-interval-ms=5000"];
    let server = Peer::java("eureka-server", &properties).await;
    let port = server.details["port"].as_u64().unwrap() as u16;
    let server_http = Http::tcp(([127, 0, 0, 1], port).into());
    let agent = seed::pinned_agent(zk, json!({})).await;
    wait_for_registry(&agent.http, 1000).await;
    copy_registry(&agent.http, &server_http).await;
    wait_for_registry(&server_http, 1000).await;

    // The JVM needs this long to compile its hot path.
    fetch(&server_http, "/eureka/apps/").apply(20).await;
    pin_to_server_core(server.process.pid()).await;
    let servers = [
        (agent.process().pid(), fetch(&agent.http, "/eureka/apps/")),
        (server.process.pid(), fetch(&server_http, "/eureka/apps/")),
    ];
    let [ours, theirs] = compare(servers, 3).await;
    table(
        "Eureka full fetches per CPU-second, 1,000 instances",
        &["zoocar", "Eureka server", "Ratio", "Private memory: zoocar", "Eureka server"],
    );
    row(&[&rate(ours), &rate(theirs), &times(ours / theirs), &memory(agent.process()), &memory(&server.process)]);
}

/// Registers the very instances that one server shows with the other.
async fn copy_registry(from: &Http, to: &Http) {
    let registry = registry(from).await.json();
    for application in registry["applications"]["application"].as_array().unwrap() {
        let path = format!("/eureka/apps/{}", application["name"].as_str().unwrap());
        for mut instance in application["instance"].as_array().unwrap().clone() {
            instance["leaseInfo"] = json!({ "durationInSecs": 3600 });
            to.post(&path, json!({ "instance": instance })).await.expect(204);
        }
    }
}

async fn large_registry(zk: &Zookeeper) {
    let agent = seed::pinned_agent(zk, json!({})).await;
    wait_for_registry(&agent.http, 10_000).await;
    let loads = [
        fetch(&agent.http, "/eureka/apps/"),
        fetch_without_gzip(&agent.http),
        fetch(&agent.http, "/eureka/apps/delta"),
    ];
    let rates = compare(loads.map(|load| (agent.process().pid(), load)), 1).await;
    let [zipped, plain, delta] = rates.map(|rate| millis(1.0 / rate));
    table("Agent CPU per Eureka fetch, 10,000 instances", &["Full, gzip", "Full, plain", "Delta", "Private memory"]);
    row(&[&zipped, &plain, &delta, &memory(agent.process())]);
}
