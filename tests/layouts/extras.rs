//! Tags, metadata, weight and zone in Curator's layout, which has no place for them.

use crate::*;

fn fields() -> Value {
    json!({"tags": ["v2", "{address}"], "metadata": {"build": "a \"b\" {c}"}, "weight": 5, "zone": "eu-1a"})
}

async fn only_node(nodes: &Nodes, directory: &str) -> Node {
    let name = eventually(format!("a node in {directory}"), async || nodes.children(directory).await.pop()).await;
    nodes.node(&format!("{directory}/{name}")).await.unwrap()
}

#[tokio::test]
async fn by_default_every_origin_writes_what_old_and_new_curator_and_spring_read() {
    let zk = Zookeeper::start().await;
    let target = Target::with(Behaviour::Body(200, "sidecar".into())).await;
    let nodes = zk.client().await;
    let services = [
        with(target.service("file"), fields()),
        with(target.service("off"), with(fields(), json!({"enabled": false}))),
    ];
    let config = json!({"registries": [{"layout": "curator"}], "http": {"writable": ["*"]}, "services": services});
    let agent = Agent::start(&zk, config).await;
    let request = with(json!({"name": "request", "port": target.port()}), fields());
    agent.control.put("/v1/local/request-1", request).await.expect(200);
    let instance = json!({
        "instanceId": "e1", "app": "EUREKA", "hostName": "127.0.0.1", "ipAddr": "127.0.0.1", "vipAddress": "eureka",
        "status": "UP", "port": {"$": target.port(), "@enabled": "true"}, "metadata": {"build": "7"},
        "dataCenterInfo": {"name": "MyOwn"},
    });
    agent.http.post("/eureka/apps/EUREKA", json!({"instance": instance})).await.expect(204);

    let observer = Agent::start(&zk, "").await;
    for lookup in ["file", "request", "off?all=true"] {
        let listed = lists_one(&observer, lookup, fields()).await;
        assert_eq!(listed.get("uri"), None);
        assert_eq!(listed["enabled"], !lookup.starts_with("off"));
    }
    lists_one(&observer, "eureka", json!({"metadata": {"build": "7"}})).await;

    let mut old = Peer::java("curator2", &[]).await;
    let mut curator = Peer::curator(&zk).await;
    for name in ["file", "request", "eureka", "off~disabled"] {
        let node = only_node(&nodes, &format!("/services/{name}")).await;
        // Curator before 2.12 knows only these keys, and so not `enabled`.
        let stock = curator_node(name, "i", "h", 1);
        assert!(node.json().as_object().unwrap().keys().all(|key| stock.get(key).is_some()), "{}", node.json());
        let read = old.call(json!({"op": "deserialize", "data": String::from_utf8(node.data).unwrap()})).await;
        assert_eq!(read["uri"], target.url(""));
        let found = curator.call(json!({"op": "query", "name": name})).await;
        assert_eq!(pluck(&found["instances"], "uri"), [target.url("")]);
    }
    let mut spring = Peer::java("spring-zookeeper", &[&format!("zookeeper={zk}")]).await;
    for name in ["file", "request", "eureka"] {
        assert_eq!(answers(&mut spring, name, 1).await, ["sidecar"]);
        let found = spring.call(json!({"op": "instances", "name": name})).await;
        assert_eq!(pluck(&found["instances"], "uri"), [target.url("")]);
    }
}

#[tokio::test]
async fn true_uses_a_key_and_false_leaves_them_out() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let nodes = zk.client().await;
    let registries = json!([{"root": "/yes", "extras": true}, {"root": "/no", "extras": false}]);
    let services = [with(target.service("orders"), fields())];
    let _agent = Agent::start(&zk, json!({"registries": registries, "services": services})).await;
    let carrying = only_node(&nodes, "/yes/orders").await.json();
    let bare = only_node(&nodes, "/no/orders").await.json();
    assert_eq!(carrying["zoocar"], fields());
    assert_eq!(carrying["uriSpec"], bare["uriSpec"]);
    assert!(!bare.to_string().contains("eu-1a"), "{bare}");
}
