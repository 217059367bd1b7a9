//! An engine whose replies are sparse, odd or wrong.

use crate::mock::{Engine, Fault};
use crate::support::scene::never_misses;
use crate::support::*;
use crate::{fault, forgets, is_out};

#[tokio::test]
async fn a_listed_container_outlasts_useless_inspections() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let engine = Engine::start();
    let container = engine.run("orders", target.port());
    let agent = Agent::start(&zk, engine.config()).await;
    agent.lists("orders", &[&container.service]).await;

    never_misses(&agent, "orders", &zk.client().await, async {
        for (status, body, error) in [
            (200, json!({}), "lacks"),
            (200, json!({ "State": { "Running": true }, "Config": {} }), "lacks"),
            (404, json!({ "message": "page not found" }), "status 404"),
        ] {
            engine.fail(&container.id, Fault::Reply(status, body.to_string()));
            engine.tell(&container, "health_status");
            assert_eq!(fault(&agent, error).await["subject"], "container orders");
            engine.mend();
            engine.tell(&container, "health_status");
            agent.recovers_from("source").await;
        }
    })
    .await;
}

#[tokio::test]
async fn fields_that_are_odd_or_absent_cost_nothing() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let engine = Engine::start();
    let odd = engine.run("odd", target.port());
    let stateless = engine.run("stateless", target.port());
    let unlabelled = engine.run_with("other", target.port(), json!({}));
    engine.set_silently(&stateless, "State", Value::Null);
    for container in [&odd, &unlabelled] {
        engine.set_silently(container, "Created", json!(12345));
        engine.set_silently(container, "HostConfig", json!({ "RestartPolicy": { "Name": "never" } }));
        engine.set_silently(container, "State", json!({ "Status": "running", "Health": { "Status": "reset" } }));
    }
    let list = json!([
        { "Id": odd.id, "Ports": [{ "PublicPort": 1 }], "Created": "2020" },
        { "Id": stateless.id, "State": "running" },
        { "Id": unlabelled.id, "State": "up" },
        { "Id": 7 },
        "nonsense",
    ]);
    engine.fail("/containers/json", Fault::Reply(200, format!("{list:#}")));
    let agent = Agent::start(&zk, engine.config()).await;
    agent.lists("odd", &[&odd.service]).await;
    agent.lists("stateless", &[&stateless.service]).await;
    assert_eq!(agent.faults("source").await, Vec::<Value>::new());

    // No list has this container, so only the event can tell of it.
    let late = engine.run_silently("late", target.port(), json!({ "zoocar.name": "late" }));
    eventually("it is inspected", async || {
        engine.send_event(&json!({ "status": "start", "id": late.id, "time": "now" }));
        engine.requests(&late.id) > 0
    })
    .await;
}

#[tokio::test]
async fn a_drain_outlasts_a_description_without_ports() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let engine = Engine::start();
    let container = engine.run("orders", target.port());
    let agent = Agent::start(&zk, engine.config()).await;
    agent.lists("orders", &[&container.service]).await;
    agent.cli(&["drain", &container.service]).await.success();

    let network = engine.set_silently(&container, "NetworkSettings", json!({ "Ports": {} }));
    engine.tell(&container, "restart");
    is_out(&agent, &container.service, "no longer gives").await;
    engine.set_silently(&container, "NetworkSettings", network);
    engine.tell(&container, "start");
    agent.judges(&container.service, "up").await;
    is_out(&agent, &container.service, "drained").await;

    engine.remove_silently(&container);
    engine.tell(&container, "destroy");
    forgets(&agent, &container.service).await;
}
