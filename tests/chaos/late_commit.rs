//! A sequence of faults too exact for a random schedule to find.

use crate::support::{
    Agent, Ensemble, Opcode, Proxy, Target, ZookeeperOptions, eventually, eventually_eq, holds_for, json, secs,
    unpublished,
};

/// The leader's `sync` does not wait for proposals, so a read there can miss a create that then takes effect.
#[tokio::test]
async fn a_create_that_commits_after_the_reconnection_leaves_no_node_behind() {
    let options = ZookeeperOptions {
        config: vec!["syncLimit=400".into()],
        // Without this tuning, the leader holds a session's reads back behind its forwarded writes.
        properties: vec!["zookeeper.forward_learner_requests_to_commit_processor_disabled=true".into()],
        ..ZookeeperOptions::default()
    };
    let ensemble = Ensemble::start_with(options).await;
    let first = ensemble.leader().await;
    let [leader, follower, other] = [0, 1, 2].map(|offset| &ensemble.servers[(first + offset) % 3]);
    let nodes = follower.client().await;
    nodes.put("/services/orders", "").await;
    let link = Proxy::start(follower.address).await;
    let target = Target::start().await;
    let config = |services| unpublished(json!({"zookeeper": {"session_timeout": "120s"}, "services": services}));
    let agent = Agent::start(&link, config(json!([]))).await;
    let proposals = leader.figure("zk_proposal_count").await;

    leader.pause();
    link.reset_counts();
    agent.configure(config(json!([target.service("orders")])));
    eventually("the create is sent", async || link.requests(Opcode::CREATES) > 0).await;
    eventually("the follower has it", async || follower.figure("zk_outstanding_requests").await > 0).await;
    // The follower takes requests in order, so it has forwarded the create once this is answered.
    nodes.children("/").await;
    follower.pause();
    other.pause();
    leader.resume();
    eventually("the create is proposed", async || leader.figure("zk_proposal_count").await > proposals).await;

    agent.configure(config(json!([])));
    eventually("the service has left", async || agent.local("orders-1").await.is_null()).await;
    link.point_to(leader.address);
    link.reset_counts();
    link.cut();
    link.heal();
    eventually("the agent reaches the leader", async || link.requests(&[Opcode::Ping]) > 0).await;
    holds_for(secs(2), "a leader without a quorum does not count", async || {
        agent.status().await["zookeeper"]["state"] != "connected"
    })
    .await;

    follower.resume();
    other.resume();
    let nodes = leader.client().await;
    let children_and_changes = async || {
        let stat = nodes.node("/services/orders").await.unwrap().stat;
        (stat.num_children, stat.cversion)
    };
    eventually_eq((0, 2), children_and_changes).await;
}
