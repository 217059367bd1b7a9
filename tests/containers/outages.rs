//! An engine that is gone, stalls, loses events or talks nonsense.

use crate::mock::{Engine, Fault};
use crate::support::scene::{keeps_secret, never_misses};
use crate::support::*;
use crate::{fault, forgets, is_out};

const DOUBT: &str = "another container may have its port";

#[tokio::test]
async fn without_the_engine_the_checks_decide_until_the_port_has_closed() {
    let zk = Zookeeper::start().await;
    let mut target = Target::start().await;
    let mut engine = Engine::start();
    let old = engine.run("orders", target.port());
    let agent = Agent::start(&zk, engine.config()).await;
    agent.lists("orders", &[&old.service]).await;

    never_misses(&agent, "orders", &zk.client().await, async {
        engine.stop().await;
        let fault = agent.shows_fault("source").await;
        assert_eq!((&fault["subject"], &fault["services"]), (&json!(engine.socket()), &json!(["orders"])));
        target.receives(5).await;
    })
    .await;
    target.set(Behaviour::Status(503));
    agent.lists("orders", &[]).await;
    target.set(Behaviour::Status(200));
    agent.lists("orders", &[&old.service]).await;

    target.stop().await;
    engine.remove_silently(&old);
    is_out(&agent, &old.service, DOUBT).await;
    let new = engine.run("billing", target.port());
    target.listen().await;
    eventually("its checks pass", async || pluck(&agent.local(&old.service).await["checks"], "health") == ["up", "up"])
        .await;
    is_out(&agent, &old.service, DOUBT).await;

    engine.listen();
    agent.lists("billing", &[&new.service]).await;
    forgets(&agent, &old.service).await;
    agent.recovers_from("source").await;
}

#[tokio::test]
async fn a_port_that_opens_again_waits_for_an_engine_whose_stall_is_not_yet_known() {
    let zk = Zookeeper::start().await;
    let mut target = Target::start().await;
    let engine = Engine::start();
    let container = engine.run("orders", target.port());
    let agent = Agent::start(&zk, engine.config()).await;
    agent.lists("orders", &[&container.service]).await;
    eventually("the stream has settled", async || engine.requests("/containers/json") >= 2).await;

    engine.fail("/", Fault::Stall);
    target.stop().await;
    agent.lists("orders", &[]).await;
    target.listen().await;
    let nodes = zk.client().await;
    tokio::select! {
        () = holds_for(PATIENCE, "it has no node", async || nodes.children("/services/orders").await.is_empty()) => {}
        () = is_out(&agent, &container.service, DOUBT) => {}
    }
    engine.mend();
    agent.lists("orders", &[&container.service]).await;
}

#[tokio::test]
async fn a_restart_keeps_nodes_and_drains_without_the_engine_or_without_its_memory() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let target = Target::start().await;
    let mut engine = Engine::start();
    let live = engine.run("orders", target.port());
    let drained = engine.run("billing", target.port());
    let observer = Agent::start(&zk, "").await;
    let mut agent = Agent::start(&zk, engine.config()).await;
    observer.lists("orders", &[&live.service]).await;
    agent.cli(&["drain", &drained.service]).await.success();
    let path = format!("/services/orders/{}", live.service);

    never_misses(&observer, "orders", &nodes, async {
        agent.stop(Signal::SIGUSR2).await;
        std::fs::write(agent.state_dir().join("containers.json"), "{").unwrap();
        agent.launch().await;
        eventually_eq(Some(agent.connected().await), async || nodes.owner(&path).await).await;

        engine.stop().await;
        agent.restart(Signal::SIGUSR2).await;
        agent.judges(&live.service, "up").await;
        eventually_eq(Some(agent.connected().await), async || nodes.owner(&path).await).await;
        fault(&agent, "out of reach").await;

        engine.listen();
        agent.judges(&drained.service, "up").await;
        is_out(&agent, &drained.service, "drained").await;
    })
    .await;
}

#[tokio::test]
async fn a_remembered_container_gets_no_new_node_until_the_engine_vouches_for_it() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let engine = Engine::start();
    let container = engine.run("orders", target.port());
    let mut agent = Agent::start(&zk, engine.config()).await;
    agent.lists("orders", &[&container.service]).await;

    agent.stop(Signal::SIGTERM).await;
    engine.remove_silently(&container);
    engine.fail("/", Fault::Stall);
    agent.launch().await;
    let nodes = zk.client().await;
    tokio::select! {
        () = holds_for(PATIENCE, "it has no node", async || nodes.children("/services/orders").await.is_empty()) => {}
        () = is_out(&agent, &container.service, DOUBT) => {}
    }
    fault(&agent, "no answer within 5 s").await;
    engine.mend();
    forgets(&agent, &container.service).await;
    agent.recovers_from("source").await;
}

#[tokio::test]
async fn changes_are_found_although_the_events_fall_silent() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let engine = Engine::start();
    let dead = engine.run("dead", target.port());
    let sick = engine.run("sick", target.port());
    let agent = Agent::start(&zk, engine.config()).await;
    agent.lists("dead", &[&dead.service]).await;
    agent.lists("sick", &[&sick.service]).await;
    eventually("the stream has settled", async || engine.requests("/containers/json") >= 2).await;

    engine.remove_silently(&dead);
    engine.set_health_silently(&sick, "unhealthy");
    let new = engine.run_silently("new", target.port(), json!({ "zoocar.name": "new" }));
    agent.lists("dead", &[]).await;
    agent.lists("new", &[&new.service]).await;
    is_out(&agent, &sick.service, "unhealthy").await;
    eventually_eq(2, async || engine.requests("/events")).await;
}

#[tokio::test]
async fn a_container_that_cannot_be_inspected_holds_up_no_other() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let engine = Engine::start();
    let hung = engine.run("hung", target.port());
    let agent = Agent::start(&zk, engine.config()).await;
    agent.lists("hung", &[&hung.service]).await;

    engine.fail(&hung.id, Fault::Stall);
    engine.tell(&hung, "health_status");
    // A parser's error would quote the value that it did not expect.
    let odd = engine.run("odd", target.port());
    engine.fail(&odd.id, Fault::Reply(200, json!({ "Config": { "Env": "PASSWORD=hunter2" } }).to_string()));
    let endless = engine.run("endless", target.port());
    engine.fail(&endless.id, Fault::Endless);
    let good = engine.run("orders", target.port());
    agent.lists("orders", &[&good.service]).await;

    let subjects = [&endless.id[..12], &odd.id[..12], "hung"].map(|name| format!("container {name}"));
    for subject in &subjects {
        eventually(subject, async || agent.faults("source").await.iter().any(|fault| fault["subject"] == *subject))
            .await;
    }
    agent.lists("hung", &[&hung.service]).await;
    agent.cli(&["status", "orders", "--check"]).await.success();
    keeps_secret(&agent, "hunter2").await;

    engine.remove_silently(&hung);
    engine.tell(&hung, "die");
    agent.lists("hung", &[]).await;
    engine.mend();
    agent.lists("odd", &[&odd.service]).await;
    agent.recovers_from("source").await;
}

#[tokio::test]
async fn bad_lists_and_bad_events_are_faults_that_remove_nothing() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let mut engine = Engine::start();
    let container = engine.run("orders", target.port());
    let agent = Agent::start(&zk, engine.config()).await;
    agent.lists("orders", &[&container.service]).await;

    never_misses(&agent, "orders", &zk.client().await, async {
        for (path, bad, error) in [
            ("/containers/json", Fault::Reply(500, r#"{"message": "out of locks"}"#.into()), "500: out of locks"),
            ("/containers/json", Fault::Endless, "too large"),
            ("/events", Fault::Reply(403, "Forbidden".into()), "sends no events"),
        ] {
            engine.stop().await;
            engine.fail(path, bad);
            engine.listen();
            fault(&agent, error).await;
            engine.mend();
            agent.recovers_from("source").await;
        }
    })
    .await;
}
