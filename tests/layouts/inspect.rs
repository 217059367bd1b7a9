//! `zoocar inspect` on other programs' nodes, and the status's advice on a wrong layout or root.

use crate::dubbo::{GREETER, peer};
use crate::support::inspect::*;
use crate::*;

/// Writes a file of `fixtures/layouts` below `top`.
async fn put_fixture(nodes: &Nodes, top: &str, name: &str) {
    let path = format!("{}/tests/fixtures/layouts/{name}.json", env!("CARGO_MANIFEST_DIR"));
    let fixture: Vec<Value> = serde_json::from_str(&std::fs::read_to_string(path).unwrap()).unwrap();
    for node in fixture {
        nodes.put(&format!("{top}{}", node["path"].as_str().unwrap()), node["data"].as_str().unwrap_or("")).await;
    }
}

#[tokio::test]
async fn the_registries_of_real_curator_spring_and_dubbo_are_found() {
    let zk = Zookeeper::start().await;
    let mut curator = Peer::curator(&zk).await;
    for (name, id) in [("orders", "a"), ("orders", "b"), ("cart", "a")] {
        curator.call(json!({"op": "register", "root": "/prod/discovery", "name": name, "id": id, "port": 81})).await;
    }
    let spring = [&*format!("zookeeper={zk}"), "name=shop"];
    let _peers = tokio::join!(
        Peer::java("spring-zookeeper", &spring),
        peer("DubboProvider", &zk, &[]),
        peer("DubboProvider", &zk, &["registry-group=blue"]),
    );
    let nodes = zk.client().await;
    for directory in ["/services/shop", "/services/greeter", "/blue/greeter", "/dubbo/mapping", "/blue/mapping"] {
        eventually(directory, async || !nodes.children(directory).await.is_empty()).await;
    }

    let report = inspect(&zk, &["--json"]).await.json();
    let mut found = Vec::new();
    for registry in report["registries"].as_array().unwrap() {
        let [layout, root, applications] = ["layout", "root", "application_root"].map(|key| &registry[key]);
        found.push(json!([layout, root, applications, pluck(&registry["services"], "name"), registry["instances"]]));
        assert_eq!(registry["unreadable"], 0, "{registry}");
    }
    found.sort_by_key(ToString::to_string);
    let expected = json!([
        ["curator", "/prod/discovery", null, ["cart", "orders"], 3],
        ["dubbo", "/blue", "/blue", [GREETER, "greeter"], 2],
        ["dubbo", "/dubbo", "/services", [GREETER, "greeter"], 2],
        ["spring", "/services", null, ["shop"], 1],
    ]);
    assert_eq!(json!(found), expected);
    assert_eq!(report["complete"], true);

    let agent = agent_with(&inspect(&zk, &["--yaml"]).await.success(), &[]).await;
    for (name, count) in [("orders", 2), ("cart", 1), ("shop", 1), (GREETER, 1)] {
        agent.counts(name, count).await;
    }
    assert_eq!(
        agent.http.json("/v1/services").await["services"],
        json!(["cart", GREETER, "greeter", "orders", "shop"])
    );
}

#[tokio::test]
async fn an_agent_with_the_printed_file_lists_what_was_reported_of_each_fixture() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let dubbo = "{ layout: dubbo, root: /dubbo, application_root: /services }";
    let fixtures: [(&str, &[&str]); 9] = [
        ("curator", &["{ layout: curator, root: /services }"]),
        ("spring", &["{ layout: spring, root: /services }"]),
        ("plain", &["{ layout: plain, root: /service }"]),
        ("dubbo", &[dubbo]),
        ("dubbo-overridden", &[dubbo]),
        ("dubbo-interface", &["{ layout: dubbo, root: /dubbo, mode: interface }"]),
        (
            "dubbo-application-remote",
            &["{ layout: dubbo, root: /dubbo, application_root: /services, mode: application }"],
        ),
        (
            "published",
            &[
                r#"{ layout: nerve, path: "/namespace/{name}" }"#,
                "{ layout: serverset, root: /gungnir/cluster }",
                "{ layout: spring, root: /services }",
                "{ name: serverset-2, layout: serverset, root: /service }",
            ],
        ),
        (
            "zoocar-0.1",
            &[
                "{ layout: curator, root: /curator }",
                dubbo,
                r#"{ layout: nerve, path: "/encoded/{name}", encode_names: true }"#,
                "{ layout: plain, root: /service }",
                "{ layout: serverset, root: /serversets }",
                "{ layout: spring, root: /spring }",
                r#"{ name: nerve-2, layout: nerve, path: "/nerve/services/{name}/services" }"#,
            ],
        ),
    ];
    for (name, expected) in fixtures {
        put_fixture(&nodes, &format!("/{name}"), name).await;
        let servers = format!("{zk}/{name}");
        let report = agrees_with_an_agent(&servers).await;
        assert_eq!(entries(&report), expected, "{name}");
    }
    let published = format!("{zk}/published");
    let report = inspect(&published, &["--json"]).await.json();
    assert_eq!(pluck(&report["other_programs"], "program"), ["HBase", "HiveServer2", "Solr"]);
    assert_contains(inspect(&published, &["--yaml"]).await.success(), "# These are HBase's own servers");
}

#[tokio::test]
async fn unreadable_nodes_are_counted_and_no_name_reaches_the_terminal_or_breaks_the_file() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let root = "/a: b #\"${HOME}' \u{202e}\u{2028}[x]";
    let service = "w\u{202e}eb";
    let instance = curator_node(service, "a", "192.0.2.1", 80).to_string();
    nodes.put(&format!("{root}/{service}/a"), &instance).await;
    nodes.put(&format!("{root}/{service}/broken\u{202e}"), "\u{1b}[2J").await;
    let no_reading = [scene::anyone(zookeeper_client::Permission::WRITE)];
    scene::create_with(&nodes, &format!("{root}/{service}/hidden"), &instance, &no_reading).await;
    nodes.put("/padded /web/a", &instance).await;

    let report = inspect(&zk, &["--json"]).await.json();
    let registry = report["registries"].as_array().unwrap().iter().find(|registry| registry["root"] == root).unwrap();
    let counts = json!({"name": service, "instances": 1, "disabled": 0, "unreadable": 2, "unread": 0});
    assert_eq!(registry["services"], json!([counts]));
    assert_eq!(pluck(&registry["unreadable_nodes"], "reason")[0], "an ACL hides it");
    for format in [&[][..], &["--json"], &["--yaml"]] {
        let text = inspect(&zk, format).await.success();
        assert!(text.is_ascii() && !text.contains('\u{1b}'), "{text}");
    }
    assert_contains(inspect(&zk, &[]).await.success(), "1 service, 1 instance, 2 unreadable nodes");
    let yaml = inspect(&zk, &["--yaml"]).await.success();
    assert_contains(&yaml, "# An agent cannot be configured with this path.");
    agent_with(&yaml, &[]).await.lists("w%E2%80%AEeb", &["a"]).await;
}

#[tokio::test]
async fn an_empty_ensemble_and_one_with_too_many_roots_still_give_a_valid_file() {
    let zk = Zookeeper::start().await;
    assert_contains(inspect(&zk, &[]).await.success(), "No registry was found");
    agrees_with_an_agent(&zk).await;
    let nodes = zk.client().await;
    for team in 0..20 {
        let name = format!("web{team}");
        nodes.put(&format!("/team{team}/{name}/a"), curator_node(&name, "a", "192.0.2.1", 80).to_string()).await;
    }
    let yaml = inspect(&zk, &["--yaml"]).await.success();
    assert_eq!(yaml.matches("# A file takes at most 16 registries").count(), 4, "{yaml}");
    agent_with(&yaml, &[]).await.lists("web0", &["a"]).await;
}

#[tokio::test]
async fn the_printed_file_merges_no_two_environments_and_has_no_fault() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    for (root, name, id) in [
        ("/prod/services", "cart", "cart"),
        ("/prod/services", "web", "prod"),
        ("/blue/services", "web", "blue"),
        ("/staging/services", "only-staged", "staging"),
    ] {
        nodes.put(&format!("{root}/{name}/{id}"), curator_node(name, id, "192.0.2.1", 80).to_string()).await;
    }
    nodes.put("/prod/plain/web/192.0.2.2:80", "").await;
    nodes.put("/dev/plain/web/192.0.2.3:80", "").await;

    let output = inspect(&zk, &["--yaml"]).await;
    assert_contains(&output.stderr, "there seem to be several environments, and the file has that of /prod/");
    let yaml = output.success();
    assert_eq!(yaml.matches("# This seems to be of another environment").count(), 3, "{yaml}");
    let agent = agent_with(&yaml, &[]).await;
    agent.lists("web", &["192.0.2.2:80", "prod"]).await;
    assert_eq!(agent.http.json("/v1/services").await["services"], json!(["cart", "web"]));

    let at_the_top = inspect(format!("{zk}/prod/services"), &["--yaml"]).await.success();
    assert_contains(&at_the_top, "fleet: { publish: false }");
    let agent = agent_with(&at_the_top, &[]).await;
    agent.lists("web", &["prod"]).await;
    assert_eq!(agent.status().await["faults"], json!([]));

    assert_contains(inspect(format!("{zk}/stagin"), &[]).await.failure(), "does not exist; /staging/services has");
}

#[tokio::test]
async fn credentials_in_an_address_or_in_a_dubbo_url_are_not_shown() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let node = |port: &str| {
        let url = format!("dubbo://root:hunter2@192.0.2.1:{port}/a.B?token=hunter2&side=provider&db.Password=hunter2");
        format!("/dubbo/a.B/providers/{}", String::from_iter(form_urlencoded::byte_serialize(url.as_bytes())))
    };
    nodes.put(&node("1"), "").await;
    nodes.put(&node("none"), "").await;
    scene::create_with(&nodes, &node("2"), "", &[scene::anyone(zookeeper_client::Permission::WRITE)]).await;

    let agent = Agent::start(&zk, "registries: [{layout: dubbo, mode: interface}]").await;
    let status = agent.cli(&["status", "a.B"]).await.success();
    assert!(!agent.log().contains("hunter2"), "{}", agent.log());
    for text in [inspect(&zk, &[]).await.success(), inspect(&zk, &["--json"]).await.success(), status] {
        assert_contains(&text, "***%40192.0.2.1%3Anone%2Fa.B%3Ftoken%3D***%26side%3Dprovider");
        assert!(!text.contains("hunter2"), "{text}");
    }
    for address in ["zookeeper://root:hunter2@127.0.0.1", "root:hunter2@127.0.0.1", "zk://127.0.0.1?password=hunter2"] {
        let message = inspect(address, &[]).await.failure();
        assert!(message.contains("not valid here") && !message.contains("hunter2"), "{message}");
    }
}

#[tokio::test]
async fn the_status_names_the_layout_that_a_service_really_has() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    put_fixture(&nodes, "", "zoocar-0.1").await;
    for (registry, advice) in [
        (
            json!({"layout": "curator", "root": "/nerve/services"}),
            r#"these look like Nerve's nodes, and no registry has that layout; try { layout: nerve, path: "/nerve/services/{name}/services" }"#,
        ),
        (json!({"layout": "nerve", "root": "/curator"}), "these look like Curator's nodes"),
        (json!({"layout": "serverset", "root": "/service"}), "try { layout: plain, root: /service }"),
        (json!({"layout": "spring", "root": "/dubbo"}), "these look like Dubbo's nodes"),
        (json!({"layout": "dubbo", "mode": "application", "root": "/spring"}), "these look like Spring's nodes"),
    ] {
        let agent = Agent::start(&zk, json!({"registries": [registry]})).await;
        assert_contains(agent.cli(&["status", "orders"]).await.success(), advice);
        assert_contains(agent.status().await["cache"]["notices"][0]["reason"].as_str().unwrap(), advice);
    }

    let agent = Agent::start(&zk, json!({"registries": [{"layout": "curator", "root": "/serversets"}]})).await;
    assert_contains(agent.cli(&["status", "orders"]).await.success(), "these look like ServerSet members");
    nodes.remove("/serversets/orders/member_0000000000").await;
    eventually_eq(json!([]), async || agent.status().await["cache"]["notices"].take()).await;
}

#[tokio::test]
async fn the_status_says_where_the_registry_is_after_one_small_search() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    nodes.put("/prod/discovery/web/a", curator_node("web", "a", "192.0.2.1", 80).to_string()).await;
    let topics = Vec::from_iter((0..300).map(|topic| format!("/brokers/topics/t{topic}/partitions/0/state")));
    futures_util::future::join_all(topics.iter().map(|path| nodes.put(path, "{}"))).await;
    let advice = "/prod/discovery has Curator's nodes";

    for (chroot, root) in [("", "/services"), ("/prdo", "/discovery")] {
        let link = Proxy::start(zk.address).await;
        let registries = json!([{"root": root}, {"layout": "plain"}]);
        let agent = Agent::start(format!("{link}{chroot}"), json!({"registries": registries})).await;
        let advises = async || {
            let faults = agent.faults("missing_root").await;
            faults.len() == 2 && faults.iter().all(|fault| fault["error"].as_str().unwrap().contains(advice))
        };
        eventually("both faults have the advice", advises).await;
        assert_contains(agent.cli(&["status"]).await.success(), advice);
        let requests = link.requests(Opcode::READS) + link.requests(Opcode::LISTINGS);
        assert!(requests < 350, "{requests}");

        link.cut();
        scene::cannot_connect(&agent, "").await;
        link.reset_counts();
        link.heal();
        agent.connected().await;
        eventually("the advice is back", advises).await;
        assert!(link.requests(Opcode::LISTINGS) < 10);
    }
    assert_contains(inspect(format!("{zk}/prdo"), &[]).await.failure(), &format!("/prdo does not exist; {advice}"));
}
