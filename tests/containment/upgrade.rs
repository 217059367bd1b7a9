//! A state directory that version 0.1 wrote, with everything in it that it could hold.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::support::scene::*;
use crate::support::*;
use crate::tampering::WallClock;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/state-0.1-full");

/// The settings with which the fixture was written.
fn settings() -> Value {
    let service =
        |id: &str| json!({"name": "orders", "id": id, "address": "192.0.2.3", "port": 80, "checks": [{"ttl": "1h"}]});
    let mut services = ["drained", "paused", "warming", "resumed"].map(service);
    services[2]["warm_up"] = "3h".into();
    services[3]["drained"] = true.into();
    for (service, port) in services.iter_mut().zip(80..) {
        service["port"] = port.into();
    }
    json!({
        "registries": [
            {"layout": "curator", "root": "/services", "extras": true},
            {"name": "nerve", "layout": "nerve", "root": "/nerve"},
        ],
        "http": {"writable": ["*"]},
        "cache": {"hold": "0s"},
        "services": services,
    })
}

/// Every later release must open this directory. Add a new fixture for a new format, and leave this one as it is.
#[tokio::test]
async fn all_that_version_0_1_stored_is_taken_over() {
    let mut zk = Zookeeper::stopped(ZookeeperOptions::default());
    let mut agent = Agent::new(&zk, settings());
    sh(&format!("cp -r '{FIXTURE}' {}", agent.state_dir().display())).await;
    let changes: Value =
        serde_json::from_slice(&std::fs::read(format!("{FIXTURE}/eureka/changes.json")).unwrap()).unwrap();
    let written = changes["data"]["at"].as_i64().unwrap() / 1000;
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs().cast_signed();
    WallClock::of(&mut agent).await.set_offset(written + 10 - now);
    agent.launch().await;

    assert_eq!(view(&agent, "billing").await, stale(&["192.0.2.8:80", "billing-1"]));
    assert_eq!(agent.local("drained").await["drain"], json!({"by": null, "reason": "disk swap", "until": null}));
    assert!(agent.local("paused").await["drain"]["until"].is_string());
    assert_eq!(agent.local("warming").await["weight"], 25);
    assert_eq!(agent.local("resumed").await["drain"], Value::Null);
    for id in ["warming", "resumed", "db-1", "cart-1", "cart-2"] {
        assert_eq!(agent.local(id).await["health"], "up", "{id}");
    }
    agent.http.put("/eureka/apps/CART/cart-1", Value::Null).await.expect(200);

    zk.restart().await;
    agent.lists("orders", &["resumed", "warming"]).await;
    agent.lists("billing", &[]).await;
    agent.lists("cart", &["cart-1"]).await;
    let with_disabled = async || agent.http.json("/v1/services/cart?all=true").await["instances"].take();
    eventually_eq(2, async || with_disabled().await.as_array().unwrap().len()).await;
    let delta = agent.http.get_with("/eureka/apps/delta", &[("accept", "application/json")]).await.expect(200).json();
    let applications = delta["applications"]["application"].as_array().unwrap();
    let instances =
        |name: &str| &applications.iter().find(|application| application["name"] == name).unwrap()["instance"];
    // Only the Eureka files can tell that clients were shown these two, which went while no agent ran.
    assert_eq!(pluck(instances("BILLING"), "actionType"), ["DELETED", "DELETED"]);
    assert_eq!(pluck(instances("CART"), "status"), ["OUT_OF_SERVICE", "UP"]);
    assert!(!agent.log().contains("cannot use this"));
}
