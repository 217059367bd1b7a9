//! A Spring Boot app with Spring Cloud Zookeeper.

use crate::*;

#[tokio::test]
async fn spring_and_the_agent_find_each_other() {
    let zk = Zookeeper::start().await;
    let target = Target::with(Behaviour::Body(200, "sidecar".into())).await;
    let config = |enabled: bool| {
        let orders = json!({"metadata": {"version": "2.10"}, "zone": "eu-1a", "tags": ["a", "b"], "enabled": enabled});
        let services = json!([
            with(target.service("orders"), orders),
            with(target.service("com/example/billing"), json!({"id": "billing-1", "tls_port": 8443})),
            with(target.service("bare"), json!({"registries": ["curator"], "enabled": enabled})),
        ]);
        let mut services = services.as_array().unwrap().clone();
        services[..2].iter_mut().for_each(|service| service["registries"] = json!(["spring"]));
        json!({"registries": [{"layout": "spring"}, {"layout": "curator"}], "services": services})
    };
    let agent = Agent::start(&zk, config(true)).await;
    let properties = [
        &*format!("zookeeper={zk}"),
        "name=shop",
        "spring.cloud.loadbalancer.cache.enabled=false",
        "spring.cloud.zookeeper.discovery.metadata.zone=eu-1b",
    ];
    let mut spring = Peer::java("spring-zookeeper", &properties).await;

    for name in ["orders", "bare"] {
        eventually_eq(["sidecar"], async || answers(&mut spring, name, 3).await).await;
    }
    let orders = spring.call(json!({"op": "instances", "name": "orders"})).await["instances"][0].take();
    let metadata = json!({"version": "2.10", "zone": "eu-1a", "tags": "a,b", "weight": "100", "instance_status": "UP"});
    assert_eq!((&orders["metadata"], &orders["uri"]), (&metadata, &json!(target.url(""))));
    let billing = spring.call(json!({"op": "instances", "name": "com/example/billing"})).await["instances"][0].take();
    assert_eq!(with(billing.clone(), json!({"secure": true, "port": 8443, "uri": "https://127.0.0.1:8443"})), billing);
    agent.lists("com%2Fexample%2Fbilling", &["billing-1"]).await;

    agent.reload(config(false)).await;
    for name in ["orders", "bare"] {
        lists_one(&agent, &format!("{name}?all=true"), json!({"enabled": false})).await;
        assert_contains(answers(&mut spring, name, 1).await.concat(), "No instances available");
    }

    lists_one(&agent, "shop", json!({"address": "localhost", "port": spring.details["port"], "zone": "eu-1b"})).await;
    assert_eq!(agent.dns.addresses("shop").await, ["127.0.0.1"]);
    spring.call(json!({"op": "status", "status": "OUT_OF_SERVICE"})).await;
    agent.lists("shop", &[]).await;
    lists_one(&agent, "shop?all=true", json!({"enabled": false})).await;
    spring.call(json!({"op": "status", "status": "UP"})).await;
    lists_one(&agent, "shop", json!({"enabled": true})).await;
}
