//! What one change costs the agent in fleets of other shapes than one large service, at two sizes.

use std::time::Instant;

use tokio::time::sleep;

use crate::eureka;
use crate::layouts::{self, SERVICE};
use crate::scale::until;
use crate::seed::{self, PERSISTENT};
use crate::support::{Value, Zookeeper, json, secs};
use crate::table::{millis, row, table, times};
use crate::usage::cpu_seconds;
use crate::wire::Wire;

const SIZES: [u32; 2] = [2000, 20_000];
const CHANGES: u32 = 1000;
const DELTA: &str = "/eureka/apps/delta";

/// A fleet, and an instance that comes and goes in it.
struct Shape {
    registries: Value,
    /// Paths with their data. A parent comes before its children, unless it is in `directories`.
    nodes: Vec<(String, String)>,
    directories: Vec<String>,
    service: String,
    visitor: (String, String),
    /// What is asked for after each change.
    request: Option<String>,
}

type ShapeOfSize = fn(u32) -> Shape;

pub async fn run() {
    table("The agent's CPU time for one change", &["Shape", "2,000", "20,000", "Ratio"]);
    let shapes: [(&str, ShapeOfSize); 4] = [
        ("Dubbo providers under a route", routed),
        ("Nested names", nested),
        ("Instances in two registries of one name, and a pick", shared_name),
        ("Services, and a Eureka delta", many_services),
    ];
    for (name, shape) in shapes {
        let small = cpu_per_change(shape, SIZES[0]).await;
        let large = cpu_per_change(shape, SIZES[1]).await;
        row(&[&name, &millis(small), &millis(large), &times(large / small)]);
    }
}

fn routed(size: u32) -> Shape {
    let rule =
        format!("{{configVersion: v3.0, scope: service, key: {SERVICE}, conditions: ['=> host != 198.18.0.5']}}");
    let rule = (format!("/dubbo/config/dubbo/{SERVICE}::.condition-router"), rule);
    Shape {
        registries: json!([{ "layout": "dubbo" }]),
        nodes: (0..size).map(layouts::dubbo_node).chain([rule]).collect(),
        directories: vec![format!("/dubbo/{SERVICE}/providers"), "/dubbo/config/dubbo".into()],
        service: SERVICE.into(),
        visitor: layouts::dubbo_node(size),
        request: None,
    }
}

/// Each service has one instance, and its name starts with `prefix`.
fn services(prefix: &str, size: u32) -> Shape {
    let directory_and_instance =
        |n| [(format!("/services/{prefix}{n}"), String::new()), seed::instance(&format!("{prefix}{n}"), n)];
    let service = format!("{prefix}7");
    Shape {
        registries: json!([{}]),
        nodes: (0..size).flat_map(directory_and_instance).collect(),
        directories: vec!["/services/prod".into()],
        visitor: seed::instance(&service, size),
        service,
        request: None,
    }
}

fn nested(size: u32) -> Shape {
    services("prod/s", size)
}

fn many_services(size: u32) -> Shape {
    Shape { request: Some(DELTA.into()), ..services("s", size) }
}

fn shared_name(size: u32) -> Shape {
    let roots = ["/a", "/b", "/c"];
    let node = |n: u32| {
        let (path, data) = seed::instance("s", n);
        (format!("{}{path}", roots[n as usize % roots.len()]), data)
    };
    let registry = |name: &str, root: &str| json!({ "name": name, "root": format!("{root}/services") });
    Shape {
        registries: json!([registry("x", roots[0]), registry("x", roots[1]), registry("y", roots[2])]),
        nodes: (0..size).map(node).collect(),
        directories: roots.map(|root| format!("{root}/services/s")).into(),
        service: "s".into(),
        visitor: node(size * 3),
        request: Some("/v1/services/s/pick?registry=x".into()),
    }
}

/// An event stream tells when each change has arrived.
async fn cpu_per_change(shape_of: ShapeOfSize, size: u32) -> f64 {
    let shape = shape_of(size);
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    for directory in &shape.directories {
        nodes.mkdir(directory, &PERSISTENT).await.unwrap();
    }
    seed::create(&nodes, shape.nodes.into_iter()).await;
    let agent = seed::pinned_agent(&zk, json!({ "registries": shape.registries })).await;
    let service = shape.service.replace('/', "%2F");
    until(Instant::now(), async || agent.http.get(&format!("/v1/services/{service}")).await.status == 200).await;
    if shape.request.as_deref() == Some(DELTA) {
        // A delta has every instance for a client that has not fetched the registry.
        eureka::wait_for_registry(&agent.http, size).await;
    }
    let mut events = Wire::connect(agent.http_address);
    events.ask(&format!("/v1/services/{service}/events"));
    events.event();
    let mut requests = Wire::connect(agent.http_address);
    // The first write of the lists is no part of a change.
    sleep(secs(8)).await;

    let (path, data) = &shape.visitor;
    let before = cpu_seconds(agent.process().pid());
    for number in 0..CHANGES {
        if number.is_multiple_of(2) {
            nodes.put(path, data).await;
        } else {
            nodes.remove(path).await;
        }
        events.event();
        if let Some(request) = &shape.request {
            requests.ask(request);
            requests.reply();
        }
    }
    (cpu_seconds(agent.process().pid()) - before) / f64::from(CHANGES)
}
