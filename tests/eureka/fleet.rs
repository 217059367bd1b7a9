//! Eureka's instances and ZooKeeper's as one fleet.

use crate::api::{self, Copy, get, put, register, shows};
use crate::support::*;

#[tokio::test]
async fn an_instance_shows_on_every_agent_and_gets_traffic_only_while_up() {
    let zk = Zookeeper::start().await;
    for registries in [Value::Null, json!([{"layout": "spring", "root": "/spring"}])] {
        let config = json!({"registries": registries, "zone": "eu-1a", "http": {"writable": ["orders"]}});
        let (here, there) = tokio::join!(Agent::start(&zk, &config), Agent::start(&zk, &config));
        let mut copy = Copy::fetch(&there).await;
        let fields = |status| json!({"status": status, "metadata": {"version": "2"}, "healthCheckUrl": "http://h/x"});
        register(&here, "orders", "i1", fields("STARTING")).await;
        copy.follow(&there, &["ORDERS/i1"]).await;
        assert_eq!(copy.0["ORDERS/i1"]["status"], "STARTING");

        for status in ["UP", "DOWN", "UP", "OUT_OF_SERVICE"] {
            match status {
                "OUT_OF_SERVICE" => assert_eq!(put(&here, "ORDERS/i1/status?value=OUT_OF_SERVICE").await, 200),
                _ => register(&here, "orders", "i1", fields(status)).await,
            }
            let record = shows(&there, "ORDERS/i1", status).await;
            assert_eq!(record["metadata"], json!({"version": "2", "zone": "eu-1a"}));
            assert_eq!([&record["hostName"], &record["healthCheckUrl"]], ["a.example.org", "http://h/x"]);
            let addresses = if status == "UP" { vec!["192.0.2.1"] } else { vec![] };
            assert_eq!(there.dns.addresses("orders").await, addresses);
            assert_eq!(there.ids("orders").await.len(), addresses.len());
            there.lists("orders?all=true&meta.version=2&zone=eu-1a", &["i1"]).await;
        }
        assert_eq!(there.http.json("/v1/services").await["services"], json!(["orders"]));
        assert_eq!(put(&there, "ORDERS/i1").await, 404);
        here.http.delete("/eureka/apps/ORDERS/i1").await.expect(200);
        copy.follow(&there, &[]).await;
    }
}

#[tokio::test]
async fn zookeepers_instances_show_under_one_name_whatever_its_case() {
    let zk = Zookeeper::start().await;
    let agent = api::agent(&zk).await;
    let nodes = zk.client().await;
    let extras = json!({"zone": "eu-1b", "weight": 7, "tags": ["a", "b"], "metadata": {"k": "v"}});
    nodes.register_with("OrderBook", "plain", json!({"zoocar": extras})).await;
    nodes.register_with("OrderBook", "tls", json!({"port": null, "sslPort": 8443, "enabled": false})).await;
    nodes.register("com/example/nested", "deep", "192.0.2.3", 80).await;
    nodes.register("CART", "upper", "192.0.2.4", 80).await;
    nodes.register("cart", "lower", "192.0.2.5", 80).await;
    agent.lists("orderbook", &["plain"]).await;
    register(&agent, "orderbook", "eureka", json!({"port": 81})).await;
    register(&agent, "NewOne", "new", json!({})).await;

    let mut copy = Copy::fetch(&agent).await;
    let orders = ["ORDERBOOK/eureka", "ORDERBOOK/plain", "ORDERBOOK/tls"];
    copy.follow(
        &agent,
        &[["CART/lower", "CART/upper", "COM/EXAMPLE/NESTED/deep"].as_slice(), &["NEWONE/new"], &orders].concat(),
    )
    .await;
    assert_eq!(nodes.children("/services").await, ["CART", "NewOne", "OrderBook", "cart", "com"]);
    let plain = &copy.0["ORDERBOOK/plain"];
    let tls = &copy.0["ORDERBOOK/tls"];
    assert_eq!(plain["metadata"], json!({"k": "v", "zone": "eu-1b", "weight": "7", "tags": "a,b"}));
    assert_eq!([&plain["vipAddress"], &plain["status"], &tls["status"]], ["OrderBook", "UP", "OUT_OF_SERVICE"]);
    assert_eq!(tls["securePort"], json!({"$": 8443, "@enabled": "true"}));
    assert_eq!(
        pluck(&get(&agent, "apps/Cart").await.json()["application"]["instance"], "instanceId"),
        ["lower", "upper"]
    );
    shows(&agent, "COM%2FEXAMPLE%2FNESTED/deep", "UP").await;

    let native = agent.lookup("newone").await["instances"][0].take();
    assert_eq!([&native["metadata"], &native["eureka"]["hostName"]], [&json!({}), &json!("a.example.org")]);
}

#[tokio::test]
async fn a_default_weight_shows_unless_a_eureka_client_sent_none() {
    let zk = Zookeeper::start().await;
    zk.client().await.register("orders", "native", "192.0.2.1", 80).await;
    let spring = "{registries: [{layout: spring, root: /spring}], http: {writable: [orders]}}";
    let (curator, spring) = tokio::join!(api::agent(&zk), Agent::start(&zk, spring));
    assert_eq!(shows(&curator, "ORDERS/native", "UP").await["metadata"], json!({"weight": "100"}));
    for agent in [curator, spring] {
        for (id, metadata) in [("a", json!({})), ("b", json!({"weight": "100"})), ("c", json!({"weight": "5"}))] {
            register(&agent, "orders", id, json!({"metadata": metadata})).await;
            assert_eq!(put(&agent, &format!("ORDERS/{id}/status?value=DOWN")).await, 200);
            assert_eq!(shows(&agent, &format!("ORDERS/{id}"), "DOWN").await["metadata"], metadata);
        }
    }
}

#[tokio::test]
async fn a_spring_app_with_no_eureka_setting_is_published_where_other_hosts_can_reach_it() {
    isolated(async {
        // A pod: its name resolves only inside it.
        let hosts = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&hosts, "127.0.0.1 localhost\n192.0.2.10 pod-7\n").unwrap();
        sh(&format!("mount --bind {} /etc/hosts", hosts.path().display())).await;
        sh("hostname pod-7 && ip address add 192.0.2.10/32 dev lo").await;
        let zk = Zookeeper::start().await;
        let config = "{advertise: 192.0.2.10, registries: null, http: {listen: null, writable: [orders]}}";
        let agent = Agent::start(&zk, config).await;
        let properties = ["spring.config.name=none", "port=8080", "spring.application.name=orders"];
        let _spring = Peer::java("spring-eureka", &properties).await;
        let id = eventually("Spring registers", async || agent.ids("orders").await.pop()).await;
        assert!(id.starts_with("pod-7:"), "{id}");
        let record = shows(&agent, &format!("ORDERS/{id}"), "UP").await;
        assert_eq!(record["homePageUrl"], "http://192.0.2.10:8080/");
        assert_eq!(curl("http://192.0.2.10:8080/").await, "orders:8080");

        // The values in the Node client's own example.
        register(&agent, "orders", "node", json!({"hostName": "localhost", "ipAddr": "127.0.0.1"})).await;
        for record in [record, shows(&agent, "ORDERS/node", "UP").await] {
            assert_eq!([&record["hostName"], &record["ipAddr"]], ["192.0.2.10"; 2]);
        }
        assert_eq!(pluck(&agent.lookup("orders").await["instances"], "address"), ["192.0.2.10"; 2]);
    })
    .await;
}

#[tokio::test]
async fn a_record_survives_every_layout_that_has_metadata() {
    let zk = Zookeeper::start().await;
    for layout in ["curator", "spring", "nerve", "serverset", "dubbo"] {
        let registries = json!([{"layout": layout, "root": format!("/{layout}")}]);
        let agent = Agent::start(&zk, json!({"registries": registries, "http": {"writable": ["orders"]}})).await;
        let mut copy = Copy::fetch(&agent).await;
        let tls = json!({"$": 8443, "@enabled": "true"});
        register(&agent, "orders", "i1", json!({"securePort": tls, "metadata": {"team": "shop"}})).await;
        copy.follow(&agent, &["ORDERS/i1"]).await;
        let record = shows(&agent, "ORDERS/i1", "UP").await;
        let shown = json!([record["hostName"], record["securePort"], record["metadata"]["team"]]);
        assert_eq!(shown, json!(["a.example.org", tls, "shop"]), "{layout}");
        agent.http.delete("/eureka/apps/ORDERS/i1").await.expect(200);
        copy.follow(&agent, &[]).await;
    }
}
