//! Real Curator, Spring and Dubbo programs show in the view, and notice nothing of it.

use crate::*;

#[tokio::test]
async fn curator_finds_no_service_of_ours_whatever_its_root() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let mut curator = Peer::curator(&zk).await;
    let services = json!([unchecked("orders", 1), drained("cart", 2)]);
    // Each case has a chroot of its own, and says whether that leaves room for the view.
    for (chroot, root, has_view) in
        [("/a", "/services", true), ("/b", "/zoocar/services", true), ("/c", "/", false), ("/d", "/zoocar", false)]
    {
        let config = with(obedient(), json!({"registries": [{"root": root}], "services": services}));
        let agent = Agent::start(format!("{zk}{chroot}"), config).await;
        agent.lists("orders", &["orders-1"]).await;
        if has_view {
            finds_owner(&agent).await;
            agent.cli(&["fleet", "drain", "cart-1"]).await.success();
            shows(&agent, "", &["cart-1 drained", "orders-1 registered"]).await;
        } else {
            assert_contains(fleet_fault(&agent).await, "set `fleet.root`");
            assert_contains(&shows(&agent, "", &["orders-1 registered"]).await["warnings"], "set `fleet.root`");
            agent.cli(&["status", "orders", "--check"]).await.success();
        }
        let base = format!("{chroot}{}", root.trim_end_matches('/'));
        assert_eq!(curator.call(json!({"op": "names", "root": base})).await["names"], json!(["orders"]), "{base}");
        let found = curator.call(json!({"op": "query", "name": "orders", "root": base})).await;
        assert_eq!(pluck(&found["instances"], "id"), ["orders-1"]);
    }
    assert_eq!(nodes.children("/").await, ["a", "b", "c", "d", "zookeeper"]);

    // No setting tells these agents that their chroot is a registry, or one service's directory.
    for chroot in ["/a/services", "/a/services/orders", "/a/services/orders/deeper"] {
        let base = "/a/services";
        nodes.put(&format!("{base}/orders/java"), curator_node("orders", "java", "127.0.0.1", 2).to_string()).await;
        let lost = Agent::start(format!("{zk}{chroot}"), json!({"services": [drained("cart", 2)]})).await;
        assert_contains(fleet_fault(&lost).await, "would lie among");
        assert_eq!(curator.call(json!({"op": "names", "root": base})).await["names"], json!(["orders"]));
        curator.call(json!({"op": "query", "name": "orders", "root": base})).await;
    }

    let at_the_top = Agent::start(&zk, json!({"registries": [{"root": "/"}]})).await;
    fleet_fault(&at_the_top).await;
    let mistyped = Agent::start(format!("{zk}/typo"), "").await;
    mistyped.shows_fault("missing_root").await;
    holds_for(secs(1), "nothing is created", async || nodes.children("/").await.len() == 5).await;
    nodes.put("/typo/services", "").await;
    holds_children(&nodes, "/typo/zoocar/agents", 1).await;
}

#[tokio::test]
async fn spring_shows_beside_our_instances_and_lists_only_real_services() {
    let zk = Zookeeper::start().await;
    let services = json!([unchecked("orders", 1), drained("shop", 2), drained("cart", 3)]);
    let agent =
        Agent::start(&zk, with(obedient(), json!({"registries": [{"layout": "spring"}], "services": services}))).await;
    let properties = [&*format!("zookeeper={zk}"), "name=shop", "spring.cloud.zookeeper.discovery.instance-id=java"];
    let mut spring = Peer::java("spring-zookeeper", &properties).await;
    shows(&agent, "shop", &["java registered", "shop-1 drained"]).await;
    agent.lists("orders", &["orders-1"]).await;
    agent.cli(&["fleet", "weight", "orders-1", "10"]).await.success();

    let mut names: Vec<String> =
        serde_json::from_value(spring.call(json!({"op": "names"})).await["names"].take()).unwrap();
    names.sort();
    assert_eq!(names, ["orders", "shop"]);
    assert_eq!(pluck(&spring.call(json!({"op": "instances", "name": "shop"})).await["instances"], "id"), ["java"]);
    spring.call(json!({"op": "status", "status": "OUT_OF_SERVICE"})).await;
    shows(&agent, "shop", &["java disabled", "shop-1 drained"]).await;
    assert!(!spring.log.text().contains("zoocar/agents"));
}

#[tokio::test]
async fn a_dubbo_instance_shows_under_its_interface_and_a_consumer_follows_a_remote_drain() {
    const GREETER: &str = "com.example.Greeter";
    let zk = Zookeeper::start().await;
    let peer = async |class: &str| {
        let mut command = java("dubbo");
        command.args([&format!("-Dzookeeper={zk}?delay-notification=0"), "-Dwarmup=1", &format!("zoocar.{class}")]);
        Peer::start(class, &mut command).await
    };
    let (grpc, provider) = tokio::join!(peer("GrpcServer"), peer("DubboProvider"));
    let ours = json!({"name": "greeter-app", "id": "grpc-1", "port": grpc.details["port"], "dubbo": {"interfaces": [GREETER]}});
    let agent =
        Agent::start(&zk, with(obedient(), json!({"registries": [{"layout": "dubbo"}], "services": [ours]}))).await;
    let mut consumer = peer("DubboConsumer").await;
    let mut answers = async || {
        let reply = consumer.try_call(&json!({"op": "call", "times": 40})).await;
        reply["answers"].as_object().map_or(0, |answers| answers.len())
    };
    let state_at = async |peer: &Peer| {
        let view = fleet(&agent, GREETER).await;
        let rows = view["instances"].as_array().unwrap().iter().filter(|row| row["port"] == peer.details["port"]);
        Vec::from_iter(rows.map(|row| format!("{} {}", row["state"].as_str().unwrap(), row["id"] == "grpc-1")))
    };
    eventually_eq(2, &mut answers).await;
    eventually_eq(["registered true"], async || state_at(&grpc).await).await;

    agent.cli(&["fleet", "drain", "grpc-1"]).await.success();
    eventually_eq(1, &mut answers).await;
    eventually_eq(["drained true"], async || state_at(&grpc).await).await;
    assert_eq!(state_at(&provider).await, ["registered false"]);
    assert!(!consumer.log.text().contains("zoocar/agents"));
}
