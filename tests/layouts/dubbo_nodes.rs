//! Dubbo's layout, with nodes that the test writes.

use crate::dubbo::{GREETER, member_node, override_path, provider_rule};
use crate::*;

const DUBBO: &str = "registries: [{layout: dubbo}]";

fn provider_path(address: &str, query: &str) -> String {
    let url = format!("tri://{address}/{GREETER}?application=greeter&interface={GREETER}&side=provider&{query}");
    format!("/dubbo/{GREETER}/providers/{}", escaped(&url))
}

fn member(class: &str, address: &str) -> String {
    let metadata = json!({"dubbo.metadata.revision": "r1", "dubbo.metadata.storage-type": "local"});
    let payload = json!({"@class": format!("org.{class}.ZookeeperInstance"), "metadata": metadata});
    with(curator_node("greeter", "i", address, 80), json!({"payload": payload})).to_string()
}

#[tokio::test]
async fn lookups_select_by_group_and_version() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let agent = Agent::start(&zk, DUBBO).await;
    for (n, query) in (1..).zip(["", "group=Blue", "version=1.0", "group=Blue&version=1.0", "enabled=false"]) {
        nodes.put(&provider_path(&format!("192.0.2.{n}:80"), query), "").await;
    }
    nodes.put(&provider_path("192.0.2.4:80", "group=Blue&version=2.0"), "").await;
    let ids =
        ["192.0.2.1:80", "192.0.2.2:80::Blue", "192.0.2.3:80:1.0", "192.0.2.4:80:1.0:Blue", "192.0.2.4:80:2.0:Blue"];
    agent.lists(GREETER, &ids).await;
    for (query, expected) in [("group=&version=", 0..1), ("version=1.0", 2..4), ("group=Blue&version=1.0", 3..4)] {
        assert_eq!(agent.ids(&format!("{GREETER}?{query}")).await, ids[expected], "{query}");
    }
    assert_eq!(agent.lookup(&format!("{GREETER}/pick?version=2.0")).await["id"], ids[4]);
    for (labels, hosts) in
        [("blue", &[2, 4][..]), ("1.0", &[3, 4]), ("1.0.blue", &[4]), ("blue.1.0", &[4]), ("red", &[])]
    {
        let expected = Vec::from_iter(hosts.iter().map(|n| format!("192.0.2.{n}")));
        assert_eq!(agent.dns.addresses(&format!("{labels}.{GREETER}")).await, expected, "{labels}");
    }
}

#[tokio::test]
async fn lookups_show_the_token_that_a_call_needs_and_no_credential() {
    let zk = Zookeeper::start().await;
    let query = "token=t&password-policy=strict&db.Password=hunter2&secret_key=hunter2&.secretAccessKey=hunter2\
        &pwd=hunter2&registry=zookeeper://root:hunter2@192.0.2.9";
    zk.client().await.put(&provider_path("root:hunter2@192.0.2.1:80", query), "").await;
    let agent = Agent::start(&zk, DUBBO).await;
    agent.lists(GREETER, &["192.0.2.1:80"]).await;
    let list = agent.lookup(GREETER).await;
    let metadata = &list["instances"][0]["metadata"];
    assert_eq!([&metadata["token"], &metadata["password-policy"]], ["t", "strict"]);
    assert!(!list.to_string().contains("hunter2"), "{list}");
}

#[tokio::test]
async fn a_route_that_is_not_forced_applies_while_any_provider_meets_it() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let rule =
        format!("{{configVersion: v3.0, scope: service, key: {GREETER}, force: false, conditions: ['=> env = gray']}}");
    nodes.put(&format!("/dubbo/config/dubbo/{GREETER}::.condition-router"), rule).await;
    nodes.put(&provider_path("192.0.2.1:80", "env=prod"), "").await;
    let agent = Agent::start(&zk, DUBBO).await;
    agent.lists(GREETER, &["192.0.2.1:80"]).await;

    let gray = ["192.0.2.2:80", "192.0.2.3:80"];
    for address in gray {
        nodes.put(&provider_path(address, "env=gray"), "").await;
    }
    agent.lists(GREETER, &gray).await;
    nodes.remove(&provider_path(gray[0], "env=gray")).await;
    agent.lists(GREETER, &gray[1..]).await;
    nodes.remove(&provider_path(gray[1], "env=gray")).await;
    agent.lists(GREETER, &["192.0.2.1:80"]).await;
}

#[tokio::test]
async fn a_provider_or_a_rule_costs_one_read() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let proxy = Proxy::start(zk.address).await;
    let yaml = format!("/dubbo/config/dubbo/{GREETER}::.configurators");
    for n in 1..=50 {
        nodes.put(&provider_path(&format!("192.0.2.{n}:80"), ""), "").await;
    }
    nodes.put(&format!("/dubbo/{GREETER}/configurators"), "").await;
    nodes.put("/dubbo/config/dubbo", "").await;
    let agent = Agent::start(&proxy, unpublished(DUBBO)).await;
    assert_eq!(agent.ids(GREETER).await.len(), 50);

    let lookup = &format!("{GREETER}?all=true&meta.new=1");
    for (path, data, fields) in [
        (provider_path("192.0.2.99:80", "new=1&weight=7"), String::new(), json!({"weight": 7})),
        (override_path("0.0.0.0", "weight=8"), String::new(), json!({"weight": 8})),
        (yaml.clone(), provider_rule("192.0.2.99:80", "disabled: true"), json!({"weight": 8, "enabled": false})),
        (yaml.clone(), provider_rule("192.0.2.99:80", "disabled: false"), json!({"weight": 8, "enabled": true})),
    ] {
        proxy.reset_counts();
        nodes.put(&path, data).await;
        lists_one(&agent, lookup, fields).await;
        assert_eq!((proxy.requests(Opcode::READS), proxy.requests(Opcode::LISTINGS)), (1, 0), "{path}");
    }
}

#[tokio::test]
async fn an_interface_is_found_through_its_mapping() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let agent = Agent::start(&zk, DUBBO).await;
    let mapping = format!("/dubbo/mapping/{GREETER}");
    for (application, address) in [("one", "192.0.2.1"), ("two", "192.0.2.2")] {
        nodes
            .put(&format!("/services/{application}/{address}:80"), member("apache.dubbo.registry.zookeeper", address))
            .await;
    }
    for (applications, ids) in
        [("one", &["192.0.2.1:80"][..]), ("one,two", &["192.0.2.1:80", "192.0.2.2:80"]), ("two", &["192.0.2.2:80"])]
    {
        nodes.put(&mapping, applications).await;
        agent.lists(GREETER, ids).await;
    }
    assert_eq!(agent.http.json("/v1/services").await["services"], json!([GREETER, "one", "two"]));
}

#[tokio::test]
async fn shared_nodes_keep_what_others_wrote_and_are_repaired() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let nodes = zk.client().await;
    let mapping = "/dubbo/mapping/a.One";
    nodes.put(mapping, "java").await;
    let start = async |application: &str| {
        let service = with(target.service(application), json!({"dubbo": {"interfaces": ["a.One", "a.Two"]}}));
        Agent::start(&zk, json!({"registries": [{"layout": "dubbo"}], "services": [service]})).await
    };
    let (mut go, _node) = tokio::join!(start("go"), start("node"));
    let mapped = async |path| {
        let data = nodes.node(path).await.map(|node| String::from_utf8(node.data).unwrap()).unwrap_or_default();
        std::collections::BTreeSet::from_iter(data.split(',').map(String::from)).into_iter().collect::<Vec<_>>()
    };
    eventually_eq(["go", "java", "node"], async || mapped(mapping).await).await;
    eventually_eq(["go", "node"], async || mapped("/dubbo/mapping/a.Two").await).await;

    let document = format!("/dubbo/metadata/go/{}", nodes.children("/dubbo/metadata/go").await.concat());
    nodes.remove(&document).await;
    nodes.put(mapping, "other").await;
    eventually("the document is back", async || nodes.node(&document).await).await;
    eventually_eq(["go", "node", "other"], async || mapped(mapping).await).await;

    go.stop(Signal::SIGTERM).await;
    assert_eq!(nodes.children("/services/go").await, [""; 0]);
    assert!(nodes.node(&document).await.is_some() && mapped(mapping).await.len() == 3, "other hosts may need them");
}

#[tokio::test]
async fn each_watched_name_gets_a_consumer_entry() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let config = format!("{DUBBO}\nwatch: [{GREETER}]");
    let (one, _two) = tokio::join!(Agent::start(&zk, &config), Agent::start(&zk, &config));
    let entries = async || nodes.children(&format!("/dubbo/{GREETER}/consumers")).await;
    eventually_eq(2, async || entries().await.len()).await;
    assert_contains(
        &entries().await[0],
        &escaped(&format!("consumer://127.0.0.1/{GREETER}?application=zoocar&category=consumers")),
    );
    one.reload(DUBBO).await;
    eventually_eq(1, async || entries().await.len()).await;
}

#[tokio::test]
async fn no_node_is_written_beside_those_of_the_other_framework() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let nodes = zk.client().await;
    let dubbo = "apache.dubbo.registry.zookeeper";
    let spring = "springframework.cloud.zookeeper.discovery";
    for (name, layout, class, more) in [
        ("a", "dubbo", spring, json!({})),
        ("b", "spring", dubbo, json!({})),
        ("c", "curator", dubbo, json!({})),
        ("d", "curator", spring, json!({"payload": {"k": "v"}})),
        ("e", "spring", "example", json!({})),
    ] {
        let directory = format!("/services/{name}");
        let id = format!("{name}-1");
        nodes.put(&format!("{directory}/java"), member(class, "192.0.2.1")).await;
        let config = json!({"registries": [{"layout": layout}], "services": [with(target.service(name), more)]});
        let agent = Agent::start(&zk, config).await;
        eventually_eq("refused", async || agent.local(&id).await["registration"]["state"].take()).await;
        assert_contains(&agent.local(&id).await["registration"]["error"], &format!("{directory}/java "));
        assert_eq!(nodes.children(&directory).await, ["java"]);
        assert_eq!(nodes.node(&format!("/dubbo/mapping/{name}")).await, None);
        nodes.remove(&format!("{directory}/java")).await;
        eventually_eq("registered", async || agent.local(&id).await["registration"]["state"].take()).await;
    }
}

#[tokio::test]
async fn each_protocol_of_a_provider_is_listed_once_at_its_own_port() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let agent = Agent::start(&zk, DUBBO).await;
    for query in ["dynamic=false&enabled=false&timestamp=1500000000000", "timestamp=1600000000000&weight=1"] {
        nodes.put(&provider_path("192.0.2.1:80", query), "").await;
    }
    nodes.put(&provider_path("192.0.2.1:80", "timestamp=1700000000000&weight=2"), "").await;
    lists_one(&agent, GREETER, json!({"id": "192.0.2.1:80", "weight": 2})).await;

    nodes.put(&provider_path("192.0.2.1:80", "").replace("/tri", "/dubbo"), "").await;
    lists_one(&agent, &format!("{GREETER}?meta.protocol=dubbo"), json!({"id": "192.0.2.1:80"})).await;
    lists_one(&agent, &format!("{GREETER}?meta.protocol=tri"), json!({"id": "192.0.2.1:80@tri", "port": 80})).await;

    let endpoints = json!([{"port": 20888, "protocol": "dubbo"}, {"port": 20889, "protocol": "tri"}]);
    let metadata = json!({"dubbo.metadata.revision": "r", "dubbo.endpoints": endpoints.to_string()});
    let (name, data) = member_node("both", "192.0.2.2", 20888, metadata);
    nodes.put(&format!("/services/{name}"), data).await;
    nodes.put("/dubbo/mapping/a.Both", "both").await;
    for service in ["both", "a.Both"] {
        lists_one(&agent, &format!("{service}?meta.protocol=dubbo"), json!({"port": 20888})).await;
        lists_one(&agent, &format!("{service}?meta.protocol=tri"), json!({"port": 20889})).await;
    }
}

#[tokio::test]
async fn a_tagged_provider_is_left_out_of_every_front_end_even_from_the_disk() {
    let mut zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    for (n, query) in (1..).zip(["", "dubbo.tag=gray", ""]) {
        nodes.put(&provider_path(&format!("192.0.2.{n}:80"), query), "").await;
    }
    let rule = "key: greeter\ntags:\n- name: gray\n  addresses: ['192.0.2.2:80', '192.0.2.3:80']\n";
    nodes.put("/dubbo/config/dubbo/greeter.tag-router", rule).await;
    let directory = tempfile::tempdir().unwrap();
    let (source, rendered) = (directory.path().join("in.j2"), directory.path().join("out"));
    std::fs::write(&source, format!("{{% for i in service('{GREETER}') %}}{{{{ i.address }}}} {{% endfor %}}"))
        .unwrap();
    let config =
        json!({"registries": [{"layout": "dubbo"}], "templates": [{"source": source, "destination": rendered}]});
    let mut agent = Agent::start(&zk, config).await;

    for is_from_the_disk in [false, true] {
        if is_from_the_disk {
            agent.stop(Signal::SIGTERM).await;
            zk.stop();
            std::fs::remove_file(&rendered).unwrap();
            agent.launch().await;
        }
        agent.lists(GREETER, &["192.0.2.1:80"]).await;
        for filter in ["tag=gray", "meta.dubbo.tag=gray"] {
            assert_eq!(agent.ids(&format!("{GREETER}?{filter}")).await, ["192.0.2.2:80", "192.0.2.3:80"]);
        }
        assert_eq!(agent.ids(&format!("{GREETER}?all=true")).await.len(), 3);
        for _ in 0..3 {
            assert_eq!(agent.lookup(&format!("{GREETER}/pick")).await["id"], "192.0.2.1:80");
        }
        assert_eq!(agent.dns.addresses(GREETER).await, ["192.0.2.1"]);
        assert_eq!(agent.dns.addresses(&format!("GRAY.{GREETER}")).await, ["192.0.2.2", "192.0.2.3"]);
        eventually_eq("192.0.2.1 ", async || std::fs::read_to_string(&rendered).unwrap_or_default()).await;
        for path in [format!("/v1/prometheus/targets?service={GREETER}"), format!("/eureka/apps/{GREETER}")] {
            let reply = agent.http.get_with(&path, &[("accept", "application/json")]).await.json().to_string();
            assert_eq!([1, 2, 3].map(|n| reply.contains(&format!("192.0.2.{n}"))), [true, false, false], "{reply}");
        }
    }
}

#[tokio::test]
async fn eureka_knows_no_application_whose_providers_are_all_tagged() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    nodes.put(&provider_path("192.0.2.1:80", "dubbo.tag=gray"), "").await;
    let agent = Agent::start(&zk, DUBBO).await;
    assert_eq!(agent.ids(&format!("{GREETER}?tag=gray")).await, ["192.0.2.1:80"]);
    agent.http.get(&format!("/eureka/apps/{GREETER}")).await.expect(404);

    nodes.put(&provider_path("192.0.2.2:80", ""), "").await;
    agent.lists(GREETER, &["192.0.2.2:80"]).await;
    agent.http.get(&format!("/eureka/apps/{GREETER}/192.0.2.2:80")).await.expect(200);
    agent.http.get(&format!("/eureka/apps/{GREETER}/192.0.2.1:80")).await.expect(404);
}

#[tokio::test]
async fn the_status_names_the_routes_that_are_not_applied() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    for n in 1..=3 {
        nodes.put(&provider_path(&format!("192.0.2.{n}:80"), ""), "").await;
    }
    let file = format!("/dubbo/config/dubbo/{GREETER}::.condition-router");
    nodes.put(&file, "conditions:\n- '=> host != 192.0.2.3'\n- method = get* => host = 192.0.2.1\n").await;
    let agent = Agent::start(&zk, DUBBO).await;
    agent.lists(GREETER, &["192.0.2.1:80", "192.0.2.2:80"]).await;
    assert_eq!(pluck(&agent.status().await["cache"]["notices"], "path"), [&*file]);
    assert_contains(agent.cli(&["status", GREETER]).await.success(), "a condition route that depends on the call");

    nodes.remove(&file).await;
    let url = format!("condition://0.0.0.0/{GREETER}?category=routers&rule={}", escaped("=> host != 192.0.2.1"));
    nodes.put(&format!("/dubbo/{GREETER}/routers/{}", escaped(&url)), "").await;
    let noticed = async || pluck(&agent.status().await["cache"]["notices"], "path").concat();
    eventually_eq(format!("/dubbo/{GREETER}/routers"), noticed).await;
    agent.lists(GREETER, &["192.0.2.1:80", "192.0.2.2:80", "192.0.2.3:80"]).await;
}

#[tokio::test]
async fn a_local_provider_keeps_its_last_good_rule() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let nodes = zk.client().await;
    let file = format!("/dubbo/config/dubbo/{GREETER}::.configurators");
    let rule = provider_rule("0.0.0.0", "weight: 7");
    nodes.put(&file, &rule).await;
    let agent =
        Agent::start(&zk, json!({"registries": [{"layout": "dubbo"}], "services": [target.service(GREETER)]})).await;
    lists_one(&agent, GREETER, json!({"weight": 7})).await;

    nodes.put(&file, format!("{rule}- side: [")).await;
    // The node shows this later rule only once the typo has been seen.
    nodes.put(&override_path("0.0.0.0", "dubbo.tag=gray"), "").await;
    let providers = format!("/dubbo/{GREETER}/providers");
    let tagged = async || nodes.children(&providers).await.into_iter().find(|url| url.contains("gray"));
    assert_contains(eventually("the node is tagged", tagged).await, "weight%3D7");
    let skipped = async || pluck(&agent.status().await["cache"]["skipped_nodes"], "reason").concat();
    eventually("the typo is shown", async || skipped().await.contains("its last good version stays")).await;
}

#[tokio::test]
async fn the_copy_for_dubbo_go_is_optional() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let nodes = zk.client().await;
    for path in ["/dubbo/mapping", "/dubbo/metadata", "/dubbo/a.One/providers"] {
        nodes.put(path, "").await;
    }
    nodes.set_acl("/dubbo", &[scene::anyone(zookeeper_client::Permission::READ)], None).await.unwrap();
    let service = with(target.service("go"), json!({"dubbo": {"interface": "a.One"}}));
    let agent =
        Agent::start(&zk, unpublished(json!({"registries": [{"layout": "dubbo"}], "services": [service]}))).await;
    eventually_eq("registered", async || agent.local("go-1").await["registration"]["state"].take()).await;
    agent.counts("a.One", 1).await;
    assert_eq!(nodes.node("/dubbo/go").await, None);
    assert_eq!(agent.status().await["faults"], json!([]));
}

#[tokio::test]
async fn a_directory_of_documents_is_no_interface() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    for path in ["/dubbo/go/7", "/dubbo/go.app/7", "/dubbo/a.One/providers", "/dubbo/plain/providers"] {
        nodes.put(path, "").await;
    }
    let agent = Agent::start(&zk, "registries: [{layout: dubbo, mode: interface}]").await;
    let names = async || agent.http.json("/v1/services").await["services"].take();
    assert_eq!(names().await, json!(["a.One", "plain"]));
    nodes.put("/dubbo/go/providers", "").await;
    eventually_eq(json!(["a.One", "go", "plain"]), names).await;
}
