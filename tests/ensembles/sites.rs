//! Two ensembles, each behind a link that can be broken.

use crate::support::*;

pub struct Site {
    pub link: Proxy,
    pub nodes: Nodes,
    pub zk: Zookeeper,
}

impl Site {
    async fn start() -> Self {
        let zk = Zookeeper::start().await;
        Self { link: Proxy::start(zk.address).await, nodes: zk.client().await, zk }
    }
}

pub async fn two_sites() -> (Site, Site) {
    tokio::join!(Site::start(), Site::start())
}

/// `far` is only read, and only when the agent's own ensemble has nothing.
pub fn with_fallback(far: &Site) -> Value {
    let fallback = json!({"name": "dc2", "ensemble": "far", "priority": 2, "register": false});
    json!({"ensembles": {"far": {"servers": far.link.to_string()}}, "registries": [{"name": "home"}, fallback]})
}

/// `far` is written and read like the agent's own ensemble.
pub fn with_twin(far: &Site) -> Value {
    let mut config = with_fallback(far);
    config["registries"][1] = json!({"name": "dc2", "ensemble": "far"});
    config
}

pub fn and(mut config: Value, key: &str, value: Value) -> Value {
    config[key] = value;
    config
}

#[track_caller]
pub fn link_is(agent: &Agent, ensemble: &str, state: &str) -> impl Future<Output = ()> {
    eventually_eq(state, async move || agent.status().await["ensembles"][ensemble]["state"].take())
}

/// Starts an agent on `near`, and waits until it is connected to both.
pub async fn agent_on(near: &Site, config: Value) -> Agent {
    let agent = Agent::start(&near.link, config).await;
    link_is(&agent, "far", "connected").await;
    agent
}
