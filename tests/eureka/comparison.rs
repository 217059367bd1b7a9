//! One series of requests, sent to the real Eureka server and to the agent. `docs/reference/eureka.md` lists what differs.

use quick_xml::events::Event;
use reqwest::Method;

use crate::api::{self, instance};
use crate::support::*;

/// Without the servers' clocks and counters, and with one spelling for what is empty.
pub fn comparable(value: Value) -> Value {
    match value {
        Value::Array(items) => {
            let mut items: Vec<_> = items.into_iter().map(comparable).collect();
            items.sort_by_key(|item| format!("{}{}", item["name"], item["instanceId"]));
            items.into()
        }
        Value::Object(fields) => {
            let kept = fields.into_iter().filter(|(_, value)| !is_empty(value.as_str()));
            kept.map(|(key, value)| if varies(&key) { (key, Value::Null) } else { (key, comparable(value)) }).collect()
        }
        scalar => scalar,
    }
}

fn is_empty(text: Option<&str>) -> bool {
    matches!(text, Some("" | "java.util.Collections$EmptyMap"))
}

fn varies(key: &str) -> bool {
    key.ends_with("Timestamp") && key != "lastDirtyTimestamp" || matches!(key, "versions__delta" | "actionType")
}

/// Each text and attribute of an XML document, with its path.
fn leaves(xml: &str) -> Vec<String> {
    // In XML alone, the real server shows these two statuses as down.
    let xml = &xml.replace("<status>OUT_OF_SERVICE<", "<status>DOWN<").replace("<status>UNKNOWN<", "<status>DOWN<");
    let mut reader = quick_xml::Reader::from_str(xml);
    let mut path = Vec::<String>::new();
    let mut leaves = Vec::new();
    reader.config_mut().expand_empty_elements = true;
    loop {
        match reader.read_event().unwrap() {
            Event::Start(tag) => {
                path.push(tag.name().0.into());
                let attributes = tag.attributes().map(Result::unwrap).filter(|found| !is_empty(Some(&found.value)));
                leaves.extend(attributes.map(|found| format!("{}@{}={}", path.join("/"), found.key.0, found.value)));
            }
            Event::End(_) => drop(path.pop()),
            Event::Text(text) if !text.trim().is_empty() => {
                let shown = if varies(path.last().unwrap()) { "" } else { &text };
                leaves.push(format!("{}={shown}", path.join("/")));
            }
            Event::Eof => break,
            _ => {}
        }
    }
    leaves.sort();
    leaves
}

struct Both([Http; 2]);

impl Both {
    async fn send(&self, method: Method, path: &str, accept: &str, body: &str) -> [Reply; 2] {
        let send = async |http: &Http| {
            let content_type = if body.starts_with('<') { "application/xml" } else { "application/json" };
            let request = http.request(method.clone(), &format!("/eureka/{path}")).header("accept", accept);
            Reply::to(request.header("content-type", content_type).body(body.to_owned())).await
        };
        [send(&self.0[0]).await, send(&self.0[1]).await]
    }

    async fn write(&self, method: Method, path: &str, body: &str, expected: u16) {
        let replies = self.send(method.clone(), path, "application/json", body).await;
        assert_eq!([replies[0].status, replies[1].status], [expected; 2], "{method} {path} {body}: {replies:?}");
    }

    async fn register(&self, app: &str, id: &str, fields: Value, expected: u16) {
        let body = json!({"instance": instance(app, id, fields)}).to_string();
        self.write(Method::POST, &format!("apps/{}", app.to_uppercase()), &body, expected).await;
    }

    async fn agree(&self, path: &str) {
        for accept in ["application/json", "application/xml"] {
            eventually(format!("the same {accept} at {path}"), async || {
                let [theirs, ours] = self.send(Method::GET, path, accept, "").await.map(|reply| match reply.status {
                    200 if reply.header("content-type") == "application/xml" => json!(leaves(&reply.text)),
                    200 => comparable(reply.json()),
                    other => json!(other),
                });
                if theirs == ours { Ok(()) } else { Err((theirs.to_string(), ours.to_string())) }
            })
            .await;
        }
    }

    /// The instances of the delta, each with what happened to it last, and its hash.
    async fn agree_on_the_delta(&self) {
        let [theirs, ours] = self.send(Method::GET, "apps/delta", "application/json", "").await.map(|reply| {
            let delta = reply.expect(200).json();
            let entry = |record: &Value| format!("{} {}", record["instanceId"], record["actionType"]);
            let mut entries: Vec<_> = api::records(&delta).iter().map(entry).collect();
            entries.sort();
            (entries, delta["applications"]["apps__hashcode"].clone())
        });
        assert_eq!(ours, theirs);
    }
}

#[tokio::test]
async fn the_agent_answers_a_series_as_the_real_server_does() {
    let (server, zk) = tokio::join!(
        Peer::java("eureka-server", &["eureka.server.use-read-only-response-cache=false"]),
        Zookeeper::start()
    );
    let agent = api::agent(&zk).await;
    let real = Http::tcp(([127, 0, 0, 1], server.details["port"].as_u64().unwrap() as u16).into());
    let both = Both([real, agent.http.clone()]);
    let step = async |method, path: &str, expected| {
        both.write(method, &format!("apps/ORDERS/{path}"), "", expected).await;
        both.agree("apps/ORDERS/i1").await;
    };
    let again = async |fields| {
        both.register("orders", "i1", fields, 204).await;
        both.agree("apps/ORDERS/i1").await;
    };

    for path in ["apps", "apps/delta", "apps/ORDERS", "instances/i1", "vips/orders"] {
        both.agree(path).await;
    }
    step(Method::PUT, "i1", 404).await;
    for missing in ["hostName", "ipAddr", "app", "dataCenterInfo"] {
        let mut incomplete = instance("orders", "i1", json!({}));
        incomplete.as_object_mut().unwrap().remove(missing);
        both.write(Method::POST, "apps/ORDERS", &json!({"instance": incomplete}).to_string(), 400).await;
    }
    both.register("orders", "i1", json!({"app": "OTHER"}), 400).await;
    both.write(Method::POST, "apps/ORDERS", "{", 400).await;

    again(json!({})).await;
    let everything = json!({
        "status": "STARTING", "securePort": {"$": 8443, "@enabled": "true"}, "port": {"$": 80, "@enabled": "false"},
        "vipAddress": "cart,shop", "secureVipAddress": "safe", "countryId": 2, "appGroupName": "SHOP", "asgName": "g-1",
        "homePageUrl": "https://a.example.org:8443/", "secureHealthCheckUrl": "https://b.example.org/health",
        "leaseInfo": {"renewalIntervalInSecs": 10, "durationInSecs": 600}, "metadata": {"zone": "a", "text": "<&>"},
        "dataCenterInfo": {
            "@class": "com.netflix.appinfo.AmazonInfo", "name": "Amazon",
            "metadata": {"instance-id": "c1", "availability-zone": "a"},
        },
    });
    both.register("cart", "c1", everything, 204).await;
    let xml = "<instance><instanceId>i2</instanceId><hostName>b.example.org</hostName><app>orders</app>\
        <ipAddr>192.0.2.2</ipAddr><status>UP</status><port enabled=\"true\">81</port><vipAddress>orders</vipAddress>\
        <dataCenterInfo class=\"com.netflix.appinfo.InstanceInfo$DefaultDataCenterInfo\"><name>MyOwn</name>\
        </dataCenterInfo><metadata><k>v</k></metadata><lastDirtyTimestamp>5</lastDirtyTimestamp></instance>";
    both.write(Method::POST, "apps/ORDERS", xml, 204).await;
    for path in [
        "apps",
        "v2/apps/",
        "apps/orders",
        "instances/c1",
        "vips/orders",
        "vips/ORDERS",
        "vips/shop",
        "svips/safe",
        "svips/shop",
        "apps/delta",
    ] {
        both.agree(path).await;
    }
    both.agree_on_the_delta().await;

    step(Method::PUT, "i1?status=UP&lastDirtyTimestamp=1700000000000", 200).await;
    step(Method::PUT, "i1?status=DOWN&lastDirtyTimestamp=1", 200).await;
    step(Method::PUT, "i1?status=UP&lastDirtyTimestamp=1700000000001", 404).await;
    step(Method::PUT, "i1/metadata?zone=b&note=a%20b", 200).await;
    again(json!({"status": "DOWN", "lastDirtyTimestamp": "1"})).await;
    again(json!({"status": "OUT_OF_SERVICE"})).await;
    step(Method::PUT, "i1/status?value=OUT_OF_SERVICE", 200).await;
    both.agree_on_the_delta().await;
    for status in ["UP", "DOWN", "UP"] {
        again(json!({"status": status})).await;
    }
    step(Method::DELETE, "i1/status?value=UP", 200).await;
    step(Method::DELETE, "i1/status", 200).await;
    step(Method::PUT, "i1/status?value=DOWN", 200).await;
    step(Method::DELETE, "i1/status", 200).await;
    step(Method::PUT, "i1", 404).await;
    again(json!({})).await;
    step(Method::DELETE, "i1", 200).await;
    for (method, path) in
        [(Method::DELETE, "i1"), (Method::PUT, "i1/status?value=UP"), (Method::PUT, "i1/metadata?a=b")]
    {
        step(method, path, 404).await;
    }
    both.agree("apps").await;
    both.agree_on_the_delta().await;

    let unknown_status = both.send(Method::PUT, "apps/ORDERS/i2/status?value=NOPE", "application/json", "").await;
    assert_eq!(unknown_status.map(|reply| reply.status), [500, 400]);
}
