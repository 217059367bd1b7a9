//! A `servers` list that names more than one ensemble.

use crate::support::*;

const SUMMARY: &str = "`servers` lists more than one ensemble";

#[tokio::test]
async fn two_servers_that_are_alike_and_empty_are_told_apart_until_the_list_is_mended() {
    let one = Zookeeper::start().await;
    let mut other = Zookeeper::stopped(ZookeeperOptions::default());
    let agent = Agent::start(format!("{one},{other}"), json!({"registries": [{"layout": "plain", "root": "/"}]})).await;
    other.restart().await;

    let fault = agent.shows_fault("zookeeper").await;
    assert_eq!(fault["subject"], "zookeeper");
    for part in [SUMMARY, &format!("[{one}]"), &format!("[{other}]"), "`ensembles:`"] {
        assert_contains(fault["error"].as_str().unwrap(), part);
    }
    agent.logs(&[SUMMARY]).await;
    assert_eq!(one.client().await.children("/").await, ["zookeeper"]);

    agent.reload(json!({"zookeeper": {"servers": one.to_string()}})).await;
    agent.recovers_from("zookeeper").await;
}

#[tokio::test]
async fn a_divided_fallback_fails_no_check_of_a_service_until_it_is_written_to() {
    let (one, other) = tokio::join!(Zookeeper::start(), Zookeeper::start());
    one.client().await.register("orders", "a", "192.0.2.1", 80).await;
    let config = |register: bool| {
        let fallback = json!({"name": "dc2", "ensemble": "far", "priority": 2, "register": register});
        json!({"ensembles": {"far": {"servers": format!("{one},{other}/far")}}, "registries": [{}, fallback]})
    };
    let agent = Agent::start(&one, config(false)).await;
    assert_contains(&agent.shows_fault("zookeeper").await["error"], SUMMARY);
    agent.cli(&["status", "orders", "--check"]).await.success();

    agent.reload(config(true)).await;
    eventually_eq(Value::Null, async || agent.shows_fault("zookeeper").await["services"].take()).await;
    assert_contains(agent.cli(&["status", "orders", "--check"]).await.failure(), SUMMARY);
}

/// The voters' sessions start local, the observer's stay so, and its own list of the members is not the voters' one.
#[tokio::test]
async fn of_an_ensemble_with_an_observer_and_a_stranger_only_the_stranger_is_named() {
    let line = |id: usize, role: &str| format!("server.{id}=127.0.0.1:{}:{}:{role}", free_port(), free_port());
    let mut config = vec![line(1, "participant"), line(2, "participant"), line(3, "observer")];
    config.push("localSessionsEnabled=true".into());
    let with = |extra: String| ZookeeperOptions { config: [&config[..], &[extra]].concat(), ..Default::default() };
    let mut members = [
        Zookeeper::member(1, with("localSessionsUpgradingEnabled=true".into())),
        Zookeeper::member(2, with("localSessionsUpgradingEnabled=true".into())),
        Zookeeper::member(3, with(format!("peerType=observer\n{}", line(4, "observer")))),
    ];
    for member in &mut members {
        member.spawn();
    }
    let stranger = Zookeeper::start().await;
    let mut links = Vec::new();
    for member in &mut members {
        member.serving().await;
        links.push(Proxy::start(member.address).await);
    }
    let mut listed = Vec::from_iter(links.iter().map(ToString::to_string));
    let agent = Agent::start(listed.join(","), "").await;
    let session = agent.connected().await;
    // The agent's own connection, the trial's start and end, and its visits to the other two.
    eventually("a survey", async || links.iter().map(Proxy::connections).sum::<usize>() >= 5).await;
    holds_for(secs(2), "there is no alarm", async || !agent.log().contains(SUMMARY)).await;
    assert_eq!(agent.connected().await, session);

    listed.push(stranger.to_string());
    agent.reload(json!({"zookeeper": {"servers": listed.join(",")}})).await;
    let fault = agent.shows_fault("zookeeper").await;
    assert_contains(fault["error"].as_str().unwrap(), &format!("[{stranger}]"));
}

#[tokio::test]
async fn one_ensemble_is_surveyed_once_and_a_change_of_leader_raises_no_alarm() {
    let mut ensemble = Ensemble::start().await;
    let leader = ensemble.leader().await;
    let mut links = Vec::new();
    for server in &ensemble.servers {
        links.push(Proxy::start(server.address).await);
    }
    let servers = Vec::from_iter(links.iter().map(ToString::to_string)).join(",");
    let calm = Agent::start(&servers, "").await;
    let closed_sessions = || links.iter().map(|link| link.requests(&[Opcode::CloseSession])).sum::<usize>();
    eventually("the trial session is closed", async || closed_sessions() == 1).await;
    holds_for(secs(3), "no other follows", async || closed_sessions() == 1).await;

    let shaken = Agent::start(&servers, "").await;
    ensemble.servers[leader].restart().await;
    eventually("the second agent's survey", async || closed_sessions() >= 2).await;
    for agent in [calm, shaken] {
        assert!(!agent.log().contains(SUMMARY), "{}", agent.log());
    }
}
