//! A wrong layout, root or name is refused before anything is written.

use crate::support::scene::registration;
use crate::*;

/// Every path below `top`, but for the fleet view, which any agent writes.
async fn tree(nodes: &Nodes, top: &str) -> Vec<String> {
    let mut paths = vec![top.to_owned()];
    let mut next = 0;
    while let Some(path) = paths.get(next).cloned() {
        let children = nodes.children(&path).await;
        paths.extend(children.iter().map(|child| format!("{}/{child}", path.trim_end_matches('/'))));
        next += 1;
    }
    paths.retain(|path| !path.starts_with("/zoocar"));
    paths
}

/// Has the agent try one service in one registry, and returns the error that goes with the expected state.
async fn attempt(agent: &Agent, target: &Target, registry: &str, name: &str, state: &str) -> String {
    let id = format!("{:x}", xxhash_rust::xxh3::xxh3_64(format!("{registry} {name}").as_bytes()));
    let service = with(target.service(name), json!({"id": id}));
    agent.reload(format!("registries: [{registry}]\nservices: [{service}]")).await;
    println!("{name} in {registry}");
    registration(agent, &id, state).await
}

#[tokio::test]
async fn spring_and_curator_consumers_outlast_every_wrong_setting() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let nodes = zk.client().await;
    let properties = [&*format!("zookeeper={zk}"), "name=web", "spring.cloud.loadbalancer.cache.enabled=false"];
    let mut spring = Peer::java("spring-zookeeper", &properties).await;
    let mut curator = Peer::curator(&zk).await;
    curator.call(json!({"op": "register", "name": "stock", "port": 81})).await;
    let agent = Agent::start(&zk, "").await;
    agent.counts("web", 1).await;
    let before = tree(&nodes, "/").await;

    for (registry, name, found) in [
        ("{layout: nerve, root: /services}", "web", "spring"),
        ("{layout: plain, root: /services}", "web", "spring"),
        ("{layout: serverset, root: /services}", "stock", "curator"),
        ("{layout: nerve, path: '/services/{name}/a/b', encode_names: true}", "stock", "curator"),
        ("{layout: plain, path: '/{name}/web'}", "services", "spring"),
        ("{layout: plain, root: /}", "services/web", "spring"),
        ("{layout: serverset, root: /services/web/deep/er}", "x", "spring"),
        ("{layout: curator, root: /services/web}", "x", "spring"),
        ("{layout: spring}", "stock/a/b", "curator"),
        ("{layout: dubbo}", "web", "spring"),
        ("{layout: dubbo, mode: interface, root: /services}", "web", "spring"),
        ("{layout: dubbo, mode: application, root: /services/web, application_root: /apps}", "x", "spring"),
        ("{layout: dubbo, application_root: /services/stock}", "x", "curator"),
        // These names have no instance now, and the other services tell whose root it is.
        ("{layout: nerve, root: /services}", "down", "Curator's format"),
        ("{layout: plain, root: /services}", "down", "Curator's format"),
        ("{layout: serverset, root: /services}", "down", "Curator's format"),
        ("{layout: serverset, root: /services/down}", "x", "Curator's format"),
        ("{layout: dubbo, mode: interface, root: /services}", "down", "Curator's format"),
    ] {
        assert_contains(attempt(&agent, &target, registry, name, "refused").await, found);
        assert_eq!(tree(&nodes, "/").await, before);
    }
    agent.reload("registries: [{layout: dubbo, mode: interface, root: /services}]\nwatch: [web]").await;
    agent.logs(&["the directory /services/web/consumers"]).await;
    assert_eq!(tree(&nodes, "/").await, before);

    for (registry, name) in [("{layout: dubbo}", "greeter"), ("{layout: nerve}", "web"), ("{layout: spring}", "a/b")] {
        attempt(&agent, &target, registry, name, "registered").await;
    }
    assert_eq!(answers(&mut spring, "web", 1).await, [format!("web:{}", spring.details["port"])]);
    assert_eq!(curator.call(json!({"op": "query", "name": "stock"})).await["instances"][0]["port"], 81);
}

#[tokio::test]
async fn no_layout_writes_into_or_below_the_directory_of_another() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let nodes = zk.client().await;
    let owners = [
        ("curator", "/services/web"),
        ("plain", "/service/web"),
        ("nerve", "/nerve/services/web/services"),
        ("serverset", "/serversets/web"),
        ("dubbo, mode: interface", "/dubbo/web/providers"),
    ];
    let registries = owners.map(|(layout, _)| format!("{{layout: {layout}}}")).join(", ");
    let owner = Agent::start(&zk, format!("registries: [{registries}]\nservices: [{}]", target.service("web"))).await;
    registration(&owner, "web-1", "registered").await;
    nodes.put("/dubbo/idle/providers", "").await;
    nodes.put("/dubbo/idle/configurators", "").await;
    let before = tree(&nodes, "/").await;

    let agent = Agent::start(&zk, "").await;
    let other = Target::start().await;
    for (theirs, directory) in owners.into_iter().chain([("dubbo", "/dubbo/idle/providers")]) {
        let theirs = theirs.split(',').next().unwrap();
        let (root, name) = directory.rsplit_once('/').unwrap();
        for ours in ["curator", "plain", "nerve", "serverset"].into_iter().filter(|ours| *ours != theirs) {
            for (root, name) in [(root, name), (directory, "inner")] {
                let error =
                    attempt(&agent, &other, &format!("{{layout: {ours}, root: {root}}}"), name, "refused").await;
                assert_contains(error, &format!("the {theirs} layout"));
            }
        }
    }
    let error = attempt(&agent, &other, "{layout: spring, root: /nerve/services}", "web", "refused").await;
    assert_contains(error, "the nerve layout");
    assert_eq!(tree(&nodes, "/").await, before);
}

#[tokio::test]
async fn a_stray_node_or_a_root_nearby_refuses_nothing() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let nodes = zk.client().await;
    let instance = curator_node("web", "i", "192.0.2.1", 80).to_string();
    nodes.put("/team/curator/web/i", &instance).await;
    nodes.put("/team/curator/192.0.2.1:80", "").await;
    nodes.put("/mixed/java/i", &instance).await;
    nodes.put("/mixed/other/192.0.2.1:80", r#"{"address": "192.0.2.1"}"#).await;
    let agent = Agent::start(&zk, "").await;
    for (registry, name) in [
        ("{layout: serverset, root: /team/finagle}", "web"),
        ("{layout: curator, root: /team/curator}", "new"),
        ("{layout: plain, root: /mixed}", "new"),
        ("{layout: plain, root: /mixed}", "other"),
    ] {
        attempt(&agent, &target, registry, name, "registered").await;
    }
}

#[tokio::test]
async fn a_crowded_directory_is_listed_once_however_long_the_refusal_lasts() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let nodes = zk.client().await;
    nodes.register_many("web", 2000).await;
    let proxy = Proxy::start(zk.address).await;
    let agent = Agent::start(&proxy, "").await;
    for (layout, name) in [("plain", "web"), ("nerve", "web"), ("serverset", "web"), ("dubbo", "web"), ("plain", "x")] {
        let key = if layout == "dubbo" { "application_root" } else { "root" };
        let error = attempt(&agent, &target, &format!("{{layout: {layout}, {key}: /services}}"), name, "refused").await;
        assert_contains(error, "the curator layout");
        proxy.reset_counts();
        eventually("more attempts", async || proxy.requests(Opcode::READS) >= 6).await;
        assert!(proxy.largest_reply() < 4000, "{layout}: a reply of {} bytes", proxy.largest_reply());
    }

    nodes.remove("/services/web").await;
    attempt(&agent, &target, "{layout: plain, root: /services}", "web", "registered").await;
}
