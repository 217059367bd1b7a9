//! Servers with `localSessionsEnabled`.

use crate::support::scene::*;
use crate::support::*;

#[tokio::test]
async fn without_upgrading_the_refusal_names_the_setting_and_lookups_go_on() {
    // ZooKeeper 3.4 has no local sessions, so this test does not follow `ZOOKEEPER_VERSION`.
    let config = vec!["localSessionsEnabled=true".into()];
    let options = ZookeeperOptions { version: Some(String::new()), config, ..Default::default() };
    let mut ensemble = Ensemble::start_with(options).await;
    let target = Target::start().await;
    let nodes = ensemble.client().await;
    nodes.register("payments", "p1", "192.0.2.1", 80).await;
    let leader = ensemble.leader().await;
    let mut agents = Vec::new();
    for (place, name) in [(leader, "orders"), ((leader + 1) % 3, "cart")] {
        let agent = Agent::start(&ensemble.servers[place], json!({"services": [target.service(name)]})).await;
        let session = agent.connected().await;
        let setting = "localSessionsUpgradingEnabled=true";
        assert_contains(&registration(&agent, &format!("{name}-1"), "refused").await, setting);
        agent.logs(&["refused a registration", setting]).await;
        assert_contains(agent.cli(&["status", "--check"]).await.failure(), setting);
        sees(&agent, "payments", fresh(&["p1"])).await;
        watches_work(&agent, &nodes, "payments").await;
        assert_eq!(agent.connected().await, session);
        agents.push((agent, name));
    }

    for server in &mut ensemble.servers {
        server.options.config.push("localSessionsUpgradingEnabled=true".into());
    }
    ensemble.restart().await;
    let nodes = ensemble.client().await;
    for (agent, name) in &agents {
        holds_node(agent, &nodes, name).await;
    }
}
