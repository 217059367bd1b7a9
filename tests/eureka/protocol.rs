//! Formats, refusals, and the requests that the real clients were seen to send.

use std::io::Read;

use reqwest::Method;

use crate::api::{self, Copy, get, instance, put, register, shows};
use crate::support::*;

#[tokio::test]
async fn captured_requests_get_the_real_servers_status_and_keep_their_fields() {
    let zk = Zookeeper::start().await;
    let agent = api::agent(&zk).await;
    let captures = [
        include_str!("../fixtures/eureka/spring-client.json"),
        include_str!("../fixtures/eureka/python-client.json"),
        include_str!("../fixtures/eureka/js-client.json"),
    ];
    let captures = captures.map(|text| serde_json::from_str::<Vec<Value>>(text).unwrap());
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    // By the time of Node's full fetch the real server had all three apps.
    let served = api::records(&serde_json::from_str(&text(&captures[2][1]["reply"]["body"])).unwrap());
    let mut compared = 0;
    for (request, reply) in captures.iter().flatten().map(|exchange| (&exchange["request"], &exchange["reply"])) {
        let mut sent = agent.http.request(text(&request["method"]).parse().unwrap(), &text(&request["path"]));
        for (name, value) in request["headers"].as_object().unwrap() {
            sent = sent.header(name, text(value));
        }
        assert_eq!(reply["status"], Reply::to(sent.body(text(&request["body"]))).await.status, "{request}");
        let body: Value = serde_json::from_str(&text(&request["body"])).unwrap_or_default();
        if body["instance"]["status"] == "UP" {
            let theirs = served.iter().find(|record| record["instanceId"] == body["instance"]["instanceId"]).unwrap();
            let ours = shows(&agent, &format!("{}/{}", text(&theirs["app"]), text(&theirs["instanceId"])), "UP").await;
            let [ours, theirs] = [ours, theirs.clone()].map(|mut record| {
                record["lastDirtyTimestamp"].take();
                crate::comparison::comparable(record)
            });
            assert_eq!(ours, theirs);
            compared += 1;
        }
    }
    assert_eq!(compared, 3);
}

#[tokio::test]
async fn an_id_in_the_metadata_is_renewed_and_cancelled_with_its_host() {
    let zk = Zookeeper::start().await;
    let agent = api::agent(&zk).await;
    for id in ["one", "two"] {
        register(&agent, "orders", "", json!({"instanceId": null, "metadata": {"instanceId": id}})).await;
        assert_eq!(put(&agent, &format!("ORDERS/a.example.org:{id}")).await, 200);
    }
    register(&agent, "orders", "php", json!({"metadata": [], "securePort": {"$": -1, "@enabled": false}})).await;
    agent.http.delete("/eureka/apps/ORDERS/a.example.org:one").await.expect(200);
    agent.lists("orders", &["a.example.org:two", "php"]).await;
}

#[tokio::test]
async fn a_deletion_has_both_vips_and_a_native_instance_has_a_health_check_url() {
    let zk = Zookeeper::start().await;
    let agent = api::agent(&zk).await;
    let nodes = zk.client().await;
    nodes.register("orders", "native", "192.0.2.9", 80).await;
    register(&agent, "orders", "secure", json!({"secureVipAddress": "orders-tls"})).await;
    assert_eq!(shows(&agent, "ORDERS/native", "UP").await["healthCheckUrl"], "http://192.0.2.9:80/actuator/health");
    let mut copy = Copy::fetch(&agent).await;
    copy.follow(&agent, &["ORDERS/native", "ORDERS/secure"]).await;

    nodes.remove("/services/orders/native").await;
    agent.http.delete("/eureka/apps/ORDERS/secure").await.expect(200);
    copy.follow(&agent, &[]).await;
    let deleted = json!(api::records(&get(&agent, "apps/delta").await.json()));
    assert_eq!(pluck(&deleted, "vipAddress"), ["orders", "orders"]);
    assert_eq!(pluck(&deleted, "secureVipAddress"), ["orders", "orders-tls"]);
}

#[tokio::test]
async fn gzip_holds_the_same_text_before_and_after_a_change() {
    let zk = Zookeeper::start().await;
    let agent = api::agent(&zk).await;
    let nodes = zk.client().await;
    nodes.register_many("orders", 300).await;
    for count in [300, 299] {
        eventually_eq(count, async || Copy::fetch(&agent).await.0.len()).await;
        for (path, accept) in [("/eureka/apps", "application/json"), ("/eureka/v2/apps/", "*/*")] {
            let request = agent.http.request(Method::GET, path).header("accept", accept);
            let zipped = request.header("accept-encoding", "deflate, gzip").send().await.unwrap();
            assert_eq!(zipped.headers()["content-encoding"], "gzip");
            let mut text = String::new();
            flate2::read::GzDecoder::new(&*zipped.bytes().await.unwrap()).read_to_string(&mut text).unwrap();
            let plain = agent.http.get_with(path, &[("accept", accept), ("accept-encoding", "gzip;q=0")]).await;
            assert!(text == plain.text);
        }
        nodes.remove("/services/orders/i150").await;
    }
}

#[tokio::test]
async fn a_refusal_gives_its_reason_in_the_reply_and_once_in_the_log() {
    let zk = Zookeeper::start().await;
    let agent = Agent::start(&zk, "http: {writable: [cart]}").await;
    let post = async |app: &str, fields| {
        agent.http.post(&format!("/eureka/apps/{app}"), json!({"instance": instance(app, "i", fields)})).await
    };
    for _ in 0..3 {
        assert_contains(post("orders", json!({})).await.error(403), "http.writable");
    }
    assert_contains(post("cart", json!({"hostName": null})).await.error(400), "`hostName` is missing");
    agent.logs(&["refused a Eureka registration", "`hostName` is missing"]).await;
    assert_eq!(agent.log().matches("http: { writable: [orders] }").count(), 1, "{}", agent.log());
    assert_contains(post("cart", json!({"app": "OTHER"})).await.error(400), "the path's is \"CART\"");
    post("cart", json!({"metadata": {"big": "x".repeat(70_000)}})).await.error(413);
    let broken = agent.http.request(Method::POST, "/eureka/apps/cart").body("<instance><app>");
    assert_contains(Reply::to(broken).await.error(400), "not XML");
    assert_eq!(agent.http.delete("/eureka/apps").await.expect(405).header("allow"), "GET");

    // What the control socket registered under another name stays out of TCP's reach.
    agent
        .control
        .post("/eureka/apps/orders", json!({"instance": instance("orders", "i", json!({}))}))
        .await
        .expect(204);
    for path in ["ORDERS/i", "ORDERS/i/status?value=DOWN", "ORDERS/i/metadata?a=b"] {
        assert_eq!(put(&agent, path).await, 403, "{path}");
    }
    agent.http.delete("/eureka/apps/ORDERS/i").await.error(403);
    assert_eq!(agent.http.delete("/eureka/apps/CART/i").await.status, 404);
    shows(&agent, "ORDERS/i", "UP").await;
}

#[tokio::test]
async fn ids_need_only_be_unique_in_their_application() {
    let zk = Zookeeper::start().await;
    let agent = api::agent(&zk).await;
    for (app, id) in [("cart", "host"), ("orders", "host"), ("orders", "a/b")] {
        register(&agent, app, id, json!({})).await;
    }
    Copy::fetch(&agent).await.follow(&agent, &["CART/host", "ORDERS/a/b", "ORDERS/host"]).await;
    agent.http.delete("/eureka/apps/CART/host").await.expect(200);
    register(&agent, "orders", "host", json!({})).await;
    assert_eq!([put(&agent, "ORDERS/host").await, put(&agent, "ORDERS/a%2Fb").await], [200, 200]);
    assert_eq!(put(&agent, "CART/host").await, 404);
    assert_eq!(shows(&agent, "ORDERS/a%2Fb", "UP").await["instanceId"], "a/b");
    assert_eq!(get(&agent, "instances/host").await.json()["instance"]["app"], "ORDERS");
    assert_eq!(agent.ids("orders").await.len(), 2);
}
