//! A small node or file never grows into much memory.

use crate::*;

const GREETER: &str = "com.example.Greeter";

/// Waits until the status names the node as skipped for this reason.
async fn skips(agent: &Agent, path: &str, reason: &str) {
    agent.logs(&[path, reason]).await;
    eventually_eq(1, async || agent.status().await["cache"]["skipped"].take()).await;
}

#[tokio::test]
async fn a_curator_node_that_would_grow_is_skipped() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    nodes.register_with("orders", "good", json!({"uriSpec": format!("x://{{address}}/{}", "p".repeat(5000))})).await;
    let agent = Agent::start(&zk, "").await;
    agent.lists("orders", &["good"]).await;
    let address = "a".repeat(20_000);
    let parts = vec![json!({"value": "address", "variable": true}); 1000];
    for (id, fields, reason) in [
        ("text", json!({"address": address, "uriSpec": "{address}".repeat(4000)}), "uriSpec expands"),
        ("parts", json!({"address": address, "uriSpec": {"parts": parts}}), "uriSpec expands"),
        ("tags", json!({"zoocar": {"tags": vec![""; 15_000]}}), "1024 tags"),
    ] {
        let path = format!("/services/orders/{id}");
        nodes.register_with("orders", id, fields).await;
        skips(&agent, &path, reason).await;
        assert_eq!(agent.ids("orders").await, ["good"]);
        nodes.remove(&path).await;
    }
}

fn document(exports: usize, padding: usize) -> String {
    let entry = |n| json!({"name": GREETER, "group": format!("g{n}"), "params": {"pad": "x".repeat(padding)}});
    json!({"services": Value::Object((0..exports).map(|n| (n.to_string(), entry(n))).collect())}).to_string()
}

#[tokio::test]
async fn dubbo_documents_mappings_and_rules_that_would_grow_are_skipped() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let member = "/services/app/192.0.2.1:80";
    let metadata = json!({"dubbo.metadata.revision": "r", "dubbo.metadata.storage-type": "remote"});
    let payload = json!({"@class": "org.apache.dubbo.registry.zookeeper.ZookeeperInstance", "metadata": metadata});
    nodes.put(member, with(curator_node("app", "i", "192.0.2.1", 80), json!({"payload": payload})).to_string()).await;
    let stored = "/dubbo/metadata/app/r";
    let mapping = &*format!("/dubbo/mapping/{GREETER}");
    let rule = "/dubbo/config/dubbo/app.configurators";
    let good = [(stored, document(8, 1000)), (mapping, "app".into()), (rule, "configs: []".into())];
    for (path, data) in &good {
        nodes.put(path, data).await;
    }
    let agent = Agent::start(&zk, "registries: [{layout: dubbo}]").await;
    agent.counts(GREETER, 8).await;

    let rule_for =
        |addresses: String| format!("key: app\nconfigs: [{{parameters: {{weight: 1}}, addresses: [{addresses}]}}]");
    let applications = Vec::from_iter((0..3000).map(|n| format!("a{n}"))).join(",");
    for (path, data, skipped, reason) in [
        (stored, document(5000, 0), stored, "128 ways"),
        (stored, document(1, 500_000), stored, "over 64 KiB of parameters"),
        (stored, document(1, 40_000), member, "would add over 32 KiB"),
        (mapping, applications, mapping, "1024 applications"),
        (rule, rule_for(format!("&a {}{}", "x".repeat(30_000), ", *a".repeat(90))), rule, "aliases"),
        (rule, rule_for("a,".repeat(20_000)), rule, "8192 comparisons"),
        (rule, rule_for(format!("'*{}'", "a".repeat(1000))), rule, "wildcard"),
    ] {
        nodes.put(path, data).await;
        skips(&agent, skipped, reason).await;
        for (path, data) in &good {
            nodes.put(path, data).await;
        }
        eventually_eq(0, async || agent.status().await["cache"]["skipped"].take()).await;
        agent.counts(GREETER, 8).await;
    }
}

#[tokio::test]
async fn a_file_that_would_grow_is_refused() {
    let services = |count: u16, more: &str| {
        let entries = Vec::from_iter((1..=count).map(|port| format!("{{name: a, port: {port}, {more}}}")));
        format!("services: [{}]", entries.join(", "))
    };
    let interfaces = Vec::from_iter((0..400).map(|n| format!("i{n}"))).join(", ");
    let dubbo = services(1, &format!("tags: ['${{BIG}}'], dubbo: {{interfaces: [{interfaces}]}}"));
    let aliases = format!("watch: [&a {}{}]", "x".repeat(100_000), ", *a".repeat(500));
    for (text, reason) in [
        (format!("zone: '{}'", "${BIG}".repeat(10_000)), "256 KiB to this value"),
        (services(500, "tags: ['${BIG}']"), "8 MiB to this file"),
        (format!("zone: '${{BIG}}'\n{}", services(500, "weight: 1")), "8 MiB to this file"),
        (format!("registries: [{{layout: dubbo}}]\n{dubbo}"), "for their parameters together"),
        (aliases, "each use of an alias"),
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("zookeeper: {{servers: localhost}}\nadvertise: 127.0.0.1\n{text}")).unwrap();
        let mut validate = zoocar(&["validate", "--config"]);
        validate.arg(file.path()).env("BIG", "b".repeat(30_000));
        assert_contains(run(&mut validate).await.failure(), reason);
    }
}
