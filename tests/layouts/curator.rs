//! Curator's service discovery, and plain nodes made with Curator's client.

use crate::*;

#[tokio::test]
async fn curator_and_the_agent_find_each_other() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let payload = json!({"@class": "com.example.Details", "description": "large", "capacity": 3});
    let services = json!([
        target.service("bare"),
        with(target.service("rich"), json!({"tags": ["v2"], "weight": 5, "tls_port": 8443})),
        with(target.service("typed"), json!({"payload": payload})),
        with(target.service("off"), json!({"enabled": false})),
    ]);
    let agent = Agent::start(&zk, json!({"services": services})).await;
    let mut curator = Peer::curator(&zk).await;

    for name in ["bare", "rich", "typed", "off"] {
        agent.lists(&format!("{name}?all=true"), &[&format!("{name}-1")]).await;
    }
    for op in ["query", "cache", "provider"] {
        for (name, uri) in [("bare", target.url("")), ("rich", "https://127.0.0.1:8443".into())] {
            assert_eq!(pluck(&curator.call(json!({"op": op, "name": name})).await["instances"], "uri"), [uri]);
        }
        assert_eq!(curator.call(json!({"op": op, "name": "off"})).await["instances"], json!([]));
        let typed = curator.call(json!({"op": op, "name": "typed", "class": "typed"})).await;
        assert_eq!(typed["instances"][0]["payload"], json!({"description": "large", "capacity": 3}));
    }
    assert_eq!(agent.http.json("/v1/services").await["services"], json!(["bare", "off", "rich", "typed"]));
    agent.cli(&["drain", "bare-1"]).await.success();
    eventually_eq(json!({"instances": []}), async || curator.call(json!({"op": "cache", "name": "bare"})).await).await;

    for kind in ["DYNAMIC", "DYNAMIC_SEQUENTIAL", "STATIC", "PERMANENT"] {
        curator.call(json!({"op": "register", "name": kind, "port": 81, "serviceType": kind})).await;
        lists_one(&agent, kind, json!({"port": 81})).await;
    }
    for (n, (given, shown)) in [
        (json!({"sslPort": 443}), json!({"port": 81, "tls_port": 443})),
        (json!({"uriSpec": "grpc://{address}:{port}/v1"}), json!({"uri": "grpc://127.0.0.1:81/v1"})),
        (json!({"enabled": false}), json!({"enabled": false})),
        (json!({"payload": "text"}), json!({"payload": "text"})),
        (json!({"payload": {"description": "large", "capacity": 3}, "class": "typed"}), json!({"payload": payload})),
    ]
    .into_iter()
    .enumerate()
    {
        curator.call(with(json!({"op": "register", "name": format!("java{n}"), "port": 81}), given)).await;
        lists_one(&agent, &format!("java{n}?all=true"), shown).await;
    }
}

#[tokio::test]
async fn curator_2_reads_default_nodes_and_those_without_extras() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let registries = json!([{"layout": "curator"}, {"name": "old", "root": "/old", "extras": false}]);
    let services =
        json!([target.service("a"), with(target.service("b"), json!({"tags": ["x"], "registries": ["old"]}))]);
    let _agent = Agent::start(&zk, json!({"registries": registries, "services": services})).await;
    let nodes = zk.client().await;
    let mut old = Peer::java("curator2", &[]).await;
    for path in ["/services/a/a-1", "/old/b/b-1"] {
        let data = eventually(path, async || nodes.node(path).await).await.data;
        let read = old.call(json!({"op": "deserialize", "data": String::from_utf8(data).unwrap()})).await;
        assert_eq!(read["port"], target.port());
    }
}

#[tokio::test]
async fn plain_nodes_go_both_ways_whatever_their_data() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let agent =
        Agent::start(&zk, json!({"registries": [{"layout": "plain"}], "services": [target.service("a")]})).await;
    let mut curator = Peer::curator(&zk).await;
    let children = json!({"op": "children", "path": "/service/a"});
    let ours = loopback(target.port());
    eventually_eq(json!({"children": [ours]}), async || curator.call(children.clone()).await).await;
    agent.cli(&["drain", "a-1"]).await.success();
    eventually_eq(json!({"children": []}), async || curator.call(children.clone()).await).await;

    curator.call(json!({"op": "create", "path": "/service/a/192.0.2.1:80"})).await;
    curator.call(json!({"op": "create", "path": "/service/a/[2001:db8::1]:80", "data": ""})).await;
    curator.call(json!({"op": "create", "path": "/service/a/2001:db8::2:80", "data": "{junk"})).await;
    agent.lists("a", &["192.0.2.1:80", "[2001:db8::1]:80", "[2001:db8::2]:80"]).await;
    assert_eq!(agent.dns.addresses("a").await, ["192.0.2.1"]);
}

#[tokio::test]
async fn a_name_is_not_nested_inside_a_running_service() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let nodes = zk.client().await;
    nodes.register("shop", "java", "192.0.2.1", 80).await;
    let agent =
        Agent::start(&zk, json!({"services": [with(target.service("shop/cart"), json!({"id": "cart"}))]})).await;
    agent.logs(&["/services/shop/java is an instance"]).await;
    assert_eq!(nodes.children("/services/shop").await, ["java"]);
    nodes.remove("/services/shop/java").await;
    agent.lists("shop%2Fcart", &["cart"]).await;
}
