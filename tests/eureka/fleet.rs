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
    let (agent, nodes) = (api::agent(&zk).await, zk.client().await);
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
    let (plain, tls) = (&copy.0["ORDERBOOK/plain"], &copy.0["ORDERBOOK/tls"]);
    assert_eq!(plain["metadata"], json!({"k": "v", "zone": "eu-1b", "weight": "7", "tags": "a,b"}));
    assert_eq!([&plain["vipAddress"], &plain["status"], &tls["status"]], ["OrderBook", "UP", "OUT_OF_SERVICE"]);
    assert_eq!(tls["securePort"], json!({"$": 8443, "@enabled": "true"}));
    assert_eq!(
        pluck(&get(&agent, "apps/Cart").await.json()["application"]["instance"], "instanceId"),
        ["lower", "upper"]
    );
    shows(&agent, "COM%2FEXAMPLE%2FNESTED/deep", "UP").await;

    let native = agent.lookup("newone").await["instances"][0].take();
    assert_eq!(Vec::from_iter(native["metadata"].as_object().unwrap().keys()), ["eureka.instance"]);
}

#[tokio::test]
async fn a_host_name_or_address_that_only_this_host_knows_is_replaced() {
    isolated(async {
        sh("hostname pod-7").await;
        sh("ip address add 192.0.2.10/32 dev lo").await;
        let zk = Zookeeper::start().await;
        let agent = Agent::start(&zk, "{advertise: 192.0.2.10, http: {writable: ['*']}}").await;
        for (host_name, ip) in [("pod-7", "192.0.2.10"), ("localhost", "127.0.0.1")] {
            let fields =
                json!({"hostName": host_name, "ipAddr": ip, "statusPageUrl": format!("http://{host_name}:9/i")});
            register(&agent, "orders", host_name, fields).await;
            let record = shows(&agent, &format!("ORDERS/{host_name}"), "UP").await;
            assert_eq!([&record["hostName"], &record["ipAddr"]], ["192.0.2.10"; 2]);
            assert_eq!(record["statusPageUrl"], "http://192.0.2.10:9/i");
        }
        assert_eq!(pluck(&agent.lookup("orders").await["instances"], "address"), ["192.0.2.10"; 2]);
    })
    .await;
}
