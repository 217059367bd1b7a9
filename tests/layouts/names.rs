//! Nested names, and roots that do not exist.

use crate::scene::{fresh, sees};
use crate::*;

async fn names(agent: &Agent) -> Value {
    agent.http.json("/v1/services").await["services"].take()
}

#[tokio::test]
async fn nested_names_are_listed_without_a_lookup_and_flat_services_stay_unloaded() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let deep = "a/b/c/d/e/f/g/h/i/j/k/l/m";
    for service in [deep, "com/acme/orders", "shop/cart"] {
        nodes.register(service, "i", "192.0.2.1", 80).await;
    }
    nodes.register_many("flat", 50).await;
    nodes.register_many("shop", 50).await;
    for service in ["org/web", "nerve"] {
        nodes.put(&format!("/nerve/services/{service}/services/i_0000000001"), r#"{"host":"h","port":1}"#).await;
    }
    let agent = Agent::start(&zk, "registries: [{layout: curator}, {layout: nerve}]").await;
    agent.connected().await;
    assert_eq!(names(&agent).await, json!([deep, "com/acme/orders", "flat", "nerve", "org/web", "shop", "shop/cart"]));
    assert_eq!(agent.status().await["cache"]["instances"], 54);

    nodes.register("flat/admin", "i", "192.0.2.1", 80).await;
    eventually("a later name shows", async || names(&agent).await.to_string().contains("flat/admin")).await;
}

#[tokio::test]
async fn a_name_past_the_limit_of_depth_is_reported() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let [deepest, too_deep] =
        [("a", 29), ("b", 39)].map(|(part, count)| format!("com{}", format!("/{part}").repeat(count)));
    nodes.register(&deepest, "i", "192.0.2.1", 80).await;
    let mut agent = Agent::start(&zk, "watch: [com]").await;
    agent.lists(&escaped(&deepest), &["i"]).await;
    nodes.register(&too_deep, "i", "192.0.2.1", 80).await;
    for _ in ["as it is created", "at a start"] {
        assert_contains(agent.shows_fault("read").await["error"].to_string(), "limit of 32 parts");
        let reply = agent.http.get(&format!("/v1/services/{}", escaped(&too_deep))).await;
        assert_contains(reply.error(503), "limit of 32 parts");
        assert_eq!(agent.ids(&escaped(&deepest)).await, ["i"]);
        agent.restart(Signal::SIGTERM).await;
    }
    agent.shows_fault("read").await;
    nodes.remove("/services/com/b").await;
    agent.recovers_from("read").await;
}

#[tokio::test]
async fn a_directory_is_not_skipped_from_its_first_child_on() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    nodes.put("/services/com/acme", "").await;
    let mut agent = Agent::start(&zk, "watch: [com]").await;
    eventually_eq(1, async || agent.status().await["cache"]["skipped"].take()).await;
    nodes.register("com/acme/orders", "i", "192.0.2.1", 80).await;
    agent.lists("com%2Facme%2Forders", &["i"]).await;
    eventually_eq(json!([]), async || agent.status().await["cache"]["skipped_nodes"].take()).await;

    nodes.remove("/services/com/acme/orders/i").await;
    agent.restart(Signal::SIGTERM).await;
    sees(&agent, "com", fresh(&[])).await;
    assert_eq!(agent.status().await["cache"]["skipped_nodes"], json!([]));
}

#[tokio::test]
async fn a_missing_root_or_chroot_is_a_fault_until_the_first_registration() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    for (chroot, root, advice) in [
        ("", "/services", "no /services; check the registry's `root`"),
        ("/prdo", "/services", "no /prdo/services; the chroot /prdo does not exist either"),
        ("/prdo", "/other", "no /prdo/other; check the registry's `root`, and the chroot /prdo"),
        ("/whole", "/", "the chroot /whole does not exist"),
    ] {
        let settings = json!({"registries": [{"root": root}]});
        let agent = Agent::start(format!("{zk}{chroot}"), &settings).await;
        assert_contains(agent.shows_fault("missing_root").await["error"].to_string(), advice);
        assert_contains(agent.cli(&["status"]).await.success(), advice);
        agent.reload(with(settings, json!({"services": [target.service("orders")]}))).await;
        agent.lists("orders", &["orders-1"]).await;
        let report = agent.cli(&["status", "--check"]).await.success().to_owned();
        assert_eq!(report.contains(&format!("below the chroot {chroot}")), !chroot.is_empty(), "{report}");
    }
}
