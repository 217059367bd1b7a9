//! Which of the host's addresses is published.

use crate::support::*;

const DOCKER_HOST: &str = "
    ip link add docker0 type veth peer name docker0-peer
    ip link add eth0 type veth peer name eth0-peer
    for link in docker0 docker0-peer eth0 eth0-peer; do ip link set $link up; done
    ip address add 172.17.0.1/16 dev docker0
    ip address add 192.0.2.10/24 dev eth0
    ip route add default via 192.0.2.1 dev eth0
    hostname localhost
";

#[tokio::test]
async fn the_default_routes_address_is_published_unless_another_is_asked_for() {
    isolated(async {
        sh(DOCKER_HOST).await;
        let zk = Zookeeper::start().await;
        let nodes = zk.client().await;
        let target = Target::at(([0, 0, 0, 0], free_port()).into(), Behaviour::Status(200)).await;
        let config = |advertise: Option<&str>| json!({"advertise": advertise, "services": [target.service("orders")]});
        let published =
            async || nodes.node("/services/orders/orders-1").await.map(|node| node.json()["address"].take());

        let agent = Agent::start(&zk, config(None)).await;
        eventually_eq(Some(json!("192.0.2.10")), published).await;
        agent.logs(&["192.0.2.10", "default route"]).await;
        assert_contains(&agent.status().await["advertise"]["reason"], "default route");

        for (advertise, address) in
            [("docker0", "172.17.0.1"), ("192.0.2.0/24", "192.0.2.10"), ("127.0.0.1", "127.0.0.1")]
        {
            agent.reload(config(Some(advertise))).await;
            eventually_eq(Some(json!(address)), published).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_host_with_only_loopback_refuses_to_guess() {
    isolated(async {
        let agent = Agent::new(free_address(), "{advertise: null, services: [{name: orders, port: 8080}]}");
        assert_contains(run(&mut agent.command()).await.failure(), "set `advertise`");
    })
    .await;
}

#[tokio::test]
async fn an_unspecified_address_is_refused() {
    for address in ["0.0.0.0", "::"] {
        let agent = Agent::new(free_address(), json!({"advertise": address}));
        assert_contains(run(&mut agent.command()).await.failure(), "this host's own address");
    }
}
