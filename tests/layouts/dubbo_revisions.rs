//! Providers that keep their metadata to themselves, which is Dubbo's default, and have to be asked.

use crate::dubbo::{GREETER, member_node, peer};
use crate::*;

const DUBBO: &str = "registries: [{layout: dubbo}]";

/// The reasons of the status's notices, in one text.
async fn notices(agent: &Agent) -> String {
    pluck(&agent.status().await["cache"]["notices"], "reason").join("\n")
}

/// Registers a member on loopback that says it tells its metadata at its own port.
async fn register(nodes: &Nodes, application: &str, port: u16, protocol: &str) {
    let metadata = json!({
        "dubbo.metadata.revision": "r1",
        "dubbo.metadata.storage-type": "local",
        "dubbo.metadata-service.url-params": json!({"port": port.to_string(), "protocol": protocol}).to_string(),
    });
    let (name, data) = member_node(application, "127.0.0.1", port, metadata);
    nodes.put(&format!("/services/{name}"), data).await;
}

#[tokio::test]
async fn a_provider_tells_its_group_version_and_tag_and_what_it_has_dropped() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let properties = ["dubbo.application.register-mode=instance", "group=g", "version=1.0", "weight=300", "tag=gray"];
    let java = peer("DubboProvider", &zk, &properties).await;
    let address = loopback(&java.details["port"]);
    nodes.put("/dubbo/mapping/com.example.Dropped", "greeter").await;
    let member = format!("/services/greeter/{address}");
    let mut data = eventually("the provider registers", async || nodes.node(&member).await).await.json();

    // Without `meta-v`, the node is that of a provider with only the first version of the metadata service.
    for has_version_2 in [true, false] {
        if !has_version_2 {
            data["payload"]["metadata"].as_object_mut().unwrap().remove("meta-v").unwrap();
            nodes.put(&member, data.to_string()).await;
        }
        let agent = Agent::start(&zk, DUBBO).await;
        let fields = json!({"id": format!("{address}:1.0:g"), "weight": 300});
        lists_one(&agent, &format!("{GREETER}?group=g&version=1.0&tag=gray"), fields).await;
        assert_eq!(agent.ids(GREETER).await, [""; 0]);
        assert_eq!(agent.ids("com.example.Dropped?all=true").await, [""; 0]);
        assert_eq!(notices(&agent).await, "");
    }
}

#[tokio::test]
async fn silent_providers_hold_up_no_list_and_the_status_says_what_is_unknown() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    // The kernel accepts the connections, and nothing ever reads them.
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = silent.local_addr().unwrap().port();
    let applications = Vec::from_iter((0..20).map(|n| format!("silent{n}")));
    for application in &applications {
        register(&nodes, application, port, "tri").await;
    }
    nodes.put("/dubbo/mapping/a.Silent", applications.join(",")).await;
    let other = Target::start().await;
    register(&nodes, "old", other.port(), "dubbo").await;
    nodes.put("/dubbo/mapping/a.Old", "old").await;
    let agent = Agent::start(&zk, DUBBO).await;

    let first = agent.lookup("a.Silent").await;
    assert_eq!((pluck(&first["instances"], "id"), &first["stale"]), (vec![loopback(port)], &json!(true)));
    let mut connections = Vec::new();
    while let Ok(accepted) = tokio::time::timeout(ms(300), silent.accept()).await {
        connections.push(accepted.unwrap());
    }
    assert!(connections.len() <= 4, "{} calls at once", connections.len());
    assert_eq!(agent.ids("a.Old").await, [loopback(other.port())]);
    eventually_eq(false, async || agent.lookup("a.Silent").await["stale"].take()).await;

    assert_contains(notices(&agent).await, "asking a provider failed");
    assert_contains(agent.cli(&["status", "a.Old"]).await.success(), "do not tell it over Triple");
    assert_eq!(other.connections(), 0);
    agent.cli(&["status", "--check"]).await.success();
}

#[tokio::test]
async fn a_document_is_found_and_written_where_dubbo_go_keeps_it() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let metadata = json!({"dubbo.metadata.revision": "7", "dubbo.metadata.storage-type": "remote"});
    let (name, data) = member_node("go", "192.0.2.1", 20000, metadata);
    nodes.put(&format!("/services/{name}"), data).await;
    nodes.put(&format!("/dubbo/mapping/{GREETER}"), "go").await;
    let target = Target::start().await;
    let agent =
        Agent::start(&zk, json!({"registries": [{"layout": "dubbo"}], "services": [target.service("ours")]})).await;
    agent.lists(GREETER, &["192.0.2.1:20000"]).await;
    assert_contains(notices(&agent).await, "its document is not in ZooKeeper");

    let entry = json!({"name": GREETER, "version": "2", "protocol": "tri", "path": GREETER});
    nodes.put("/dubbo/go/7", json!({"app": "go", "services": {"x": entry}}).to_string()).await;
    agent.lists(GREETER, &["192.0.2.1:20000:2"]).await;
    assert_eq!(notices(&agent).await, "");

    agent.counts("ours", 1).await;
    let revision =
        eventually("the document is written", async || nodes.children("/dubbo/metadata/ours").await.pop()).await;
    let for_java = nodes.node(&format!("/dubbo/metadata/ours/{revision}")).await.unwrap();
    let for_go = eventually("it is copied", async || nodes.node(&format!("/dubbo/ours/{revision}")).await).await;
    assert_eq!(for_go.data, for_java.data);
}

/// Answers each HTTP/2 request with a document in which `interface` has the tag `gray`, and gives its port.
async fn tagged_provider(interface: &str) -> u16 {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let document = json!({"services": {"k": {"name": interface, "params": {"dubbo.tag": "gray"}}}}).to_string();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let response = hyper::Response::new(document.clone());
            let reply = hyper::service::service_fn(|_| std::future::ready(Ok::<_, hyper::Error>(response.clone())));
            let server = hyper::server::conn::http2::Builder::new(hyper_util::rt::TokioExecutor::new());
            _ = server.serve_connection(hyper_util::rt::TokioIo::new(stream), reply).await;
        }
    });
    port
}

#[tokio::test]
async fn a_first_lookup_waits_for_a_member_that_answers() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let interfaces = Vec::from_iter((0..4).map(|n| format!("a.Gray{n}")));
    for interface in &interfaces {
        let application = interface.to_lowercase();
        // Nothing listens on the first three.
        for port in [1, 2, 3, tagged_provider(interface).await] {
            register(&nodes, &application, port, "tri").await;
        }
        nodes.put(&format!("/dubbo/mapping/{interface}"), application).await;
    }
    let agent = Agent::start(&zk, DUBBO).await;
    for interface in &interfaces {
        assert_eq!(agent.ids(interface).await, [""; 0]);
        assert_eq!(agent.ids(&format!("{interface}?tag=gray")).await.len(), 4);
    }
}
