//! The memory that a large service takes in each layout, before and after Eureka's clients have asked for it.

use tokio::time::sleep;

use crate::eureka;
use crate::load::Load;
use crate::seed::{self, PERSISTENT};
use crate::support::{Agent, Nodes, Zookeeper, curator_node, json, secs};
use crate::table::{row, table};
use crate::usage::memory;

pub const SERVICE: &str = "com.example.orders";

/// Gives the path and the data of an instance's node.
type Node = fn(u32) -> (String, String);

pub async fn run() {
    let columns = ["Layout", "Instances", "After HTTP and DNS", "And Eureka with gzip", "And Eureka without"];
    table("Private memory", &columns);
    let layouts: [(&str, Node); 3] =
        [("curator", |n| seed::instance(SERVICE, n)), ("spring", spring_node), ("dubbo", dubbo_node)];
    for (layout, node) in layouts {
        for size in [100, 1000, 10_000] {
            let zk = Zookeeper::start().await;
            fill(&zk.client().await, node, size).await;
            let agent = Agent::start(&zk, json!({ "registries": [{ "layout": layout }] })).await;
            agent.counts(SERVICE, size as usize).await;
            Load::dns(agent.dns.address, format!("{SERVICE}.service.zk.internal A")).apply(1).await;
            let plain = memory_after(Load::http(agent.http.url(&format!("/v1/services/{SERVICE}"))), &agent).await;
            let zipped = memory_after(eureka::fetch(&agent.http, "/eureka/apps/"), &agent).await;
            let unzipped = memory_after(eureka::fetch_without_gzip(&agent.http), &agent).await;
            row(&[&layout, &size, &plain, &zipped, &unzipped]);
        }
    }
}

/// The agent gives freed memory back every five seconds.
async fn memory_after(load: Load, agent: &Agent) -> String {
    load.apply(2).await;
    sleep(secs(6)).await;
    memory(agent.process())
}

async fn fill(nodes: &Nodes, node: Node, size: u32) {
    let (first, _) = node(0);
    nodes.mkdir(first.rsplit_once('/').unwrap().0, &PERSISTENT).await.unwrap();
    seed::create(nodes, (0..size).map(node)).await;
}

/// As Spring Cloud ZooKeeper writes it by default.
fn spring_node(n: u32) -> (String, String) {
    let id = seed::id(n);
    let mut node = curator_node(SERVICE, &id, &seed::address(n).to_string(), 8080);
    node["payload"] = json!({
        "@class": "org.springframework.cloud.zookeeper.discovery.ZookeeperInstance",
        "id": SERVICE, "name": SERVICE, "metadata": { "instance_status": "UP" },
    });
    (format!("/services/{SERVICE}/{id}"), node.to_string())
}

/// As Dubbo 3.3 writes it by default, for an interface.
pub fn dubbo_node(n: u32) -> (String, String) {
    let address = seed::address(n);
    let timestamp = 1_798_887_420_145 + u64::from(n);
    let url = format!(
        "tri://{address}:50051/{SERVICE}?application=orders&deprecated=false&dubbo=2.0.2&dynamic=true&generic=false\
         &interface={SERVICE}&methods=find,place&prefer.serialization=hessian2,fastjson2&release=3.3.6&side=provider\
         &timestamp={timestamp}"
    );
    let name = String::from_iter(form_urlencoded::byte_serialize(url.as_bytes()));
    (format!("/dubbo/{SERVICE}/providers/{name}"), address.to_string())
}
