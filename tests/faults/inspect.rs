//! `zoocar inspect` on old, large, secured and unreachable ensembles.

use std::fs;

use futures_util::future::join_all;
use zookeeper_client::Permission;

use crate::support::inspect::*;
use crate::support::scene::*;
use crate::support::*;

const PASSWORD: &str = "correct-horse";
const CURATOR: &str = "{ layout: curator, root: /services }";

async fn last_transaction(zk: &Zookeeper) -> u64 {
    let report = eventually("an answer to srvr", async || zk.command("srvr").await).await;
    let zxid = report.lines().find_map(|line| line.strip_prefix("Zxid: 0x")).unwrap();
    u64::from_str_radix(zxid, 16).unwrap()
}

#[tokio::test]
async fn it_causes_no_transaction_but_its_session_on_any_version() {
    for version in ["3.4.14", "3.5.10", ""] {
        let options = ZookeeperOptions { version: Some(version.into()), ..ZookeeperOptions::default() };
        let zk = Zookeeper::start_with(options).await;
        let nodes = zk.client().await;
        nodes.put("/eu/services/web/a", curator_node("web", "a", "192.0.2.1", 80).to_string()).await;
        nodes.put("/elsewhere/db/192.0.2.1:80", "").await;
        let link = Proxy::start(zk.address).await;

        let before = last_transaction(&zk).await;
        let report = inspect(format!("{link}/eu"), &["--json"]).await.json();
        assert_eq!(entries(&report), [CURATOR], "{version}");
        eventually_eq(before + 2, async || last_transaction(&zk).await).await;
        assert_eq!(link.connections(), 1);
        assert_eq!(link.requests(Opcode::WRITES) + link.requests(&[Opcode::Check, Opcode::AddWatch, Opcode::Sync]), 0);
        assert_eq!(report["used"]["requests"], link.requests(Opcode::READS) + link.requests(Opcode::LISTINGS));
        agrees_with_an_agent(format!("{zk}/eu")).await;
    }
}

async fn put_all(nodes: &Nodes, paths: impl Iterator<Item = String>, data: &[u8]) {
    for batch in Vec::from_iter(paths).chunks(100) {
        join_all(batch.iter().map(|path| nodes.put(path, data))).await;
    }
}

#[tokio::test]
async fn registries_are_found_behind_huge_trees_within_the_limits() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let broker = json!({"host": "kafka1", "port": 9092, "jmx_port": -1, "version": 4});
    nodes.put("/brokers/ids/1", broker.to_string()).await;
    put_all(&nodes, (0..400).map(|n| format!("/brokers/topics/t{}/partitions/{}/state", n / 2, n % 2)), b"{}").await;
    put_all(&nodes, (0..1200).map(|n| format!("/a-queue/item-{n:0200}")), b"").await;
    put_all(&nodes, (0..8).map(|n| format!("/a-store/{n}")), &vec![b'x'; 1_000_000]).await;
    put_all(&nodes, (0..100).map(|n| format!("/a-cache/{n}")), &vec![b'x'; 60_000]).await;
    nodes.put(&"/a".repeat(200), "").await;
    nodes.put("/zz/y/x/web/a", curator_node("web", "a", "192.0.2.1", 80).to_string()).await;
    nodes.put("/zz/y/x/web/huge", vec![b'x'; 1_000_000]).await;
    nodes.put("/zzz/db/live/192.0.2.1:80", "").await;

    let link = Proxy::start(zk.address).await;
    let report = inspect(&link, &["--json", "--max-requests", "4000"]).await.json();
    assert_eq!(
        entries(&report),
        ["{ layout: curator, root: /zz/y/x }", r#"{ layout: plain, path: "/zzz/{name}/live" }"#]
    );
    assert_eq!(report["complete"], false);
    for bound in ["requests", "children"] {
        assert_contains(&report["cut_short_by"], bound);
    }
    assert_contains(&report["unsearched_nodes"], r#"{"path":"/a-queue","limit":"children"}"#);
    assert_contains(&report["registries"], "its data is over the limit");
    assert!(link.requests(Opcode::READS) + link.requests(Opcode::LISTINGS) <= 4000);
    assert!(link.reply_bytes() <= report["limits"]["bytes"].as_u64().unwrap() as usize, "{}", link.reply_bytes());
    assert!(link.largest_reply() < 70_000 && link.most_bytes_in_flight() < 200_000);

    let text = inspect(&zk, &["--max-requests", "4000"]).await.success();
    assert_contains(&text, "the limit of 800 children in a directory cut it short at /a-queue");
    assert_contains(inspect(&zk, &["--yaml", "--max-requests", "4000"]).await.stderr, "warning: the limit of");
}

#[tokio::test]
async fn a_count_that_the_limit_cuts_short_says_so() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    for service in ["a", "b", "c"] {
        nodes.register_many(service, 90).await;
    }
    let report = inspect(&zk, &["--json", "--max-requests", "500"]).await.json();
    let [instances, unread] = ["instances", "unread"].map(|key| report["registries"][0][key].as_u64().unwrap());
    assert!(unread > 0 && instances + unread == 270, "{report}");
    assert_eq!(report["cut_short_by"], json!(["requests"]));
    assert_contains(inspect(&zk, &["--max-requests", "500"]).await.success(), "3 services, at least ");
    assert_contains(inspect(&zk, &[]).await.success(), "3 services, 270 instances");
}

#[tokio::test]
async fn a_server_that_is_absent_or_silent_ends_it_with_the_cause() {
    let absent = inspect(free_address(), &[]).await;
    assert_eq!(absent.code, Some(5), "{absent}");
    assert_contains(absent.stderr, "Connection refused");
    let zk = Zookeeper::start().await;
    assert_contains(inspect(format!("{},{zk}", free_address()), &[]).await.success(), &format!("Read {zk}"));
    zk.pause();
    let silent = inspect(&zk, &["--timeout", "1s"]).await;
    assert_eq!(silent.code, Some(5), "{silent}");
    assert_contains(silent.stderr, "no answer");
}

#[tokio::test]
async fn a_password_comes_from_a_file_a_variable_or_a_config_and_is_never_printed() {
    let zk = Zookeeper::start().await;
    let credentials = format!("agent:{PASSWORD}");
    let owner = client_as(&zk, &credentials).await;
    create_with(&owner, "/services", "", &[digest(&credentials, Permission::ALL).await]).await;
    owner.register("web", "a", "192.0.2.1", 80).await;
    assert_contains(inspect(&zk, &[]).await.success(), "an ACL stopped it at /services");
    assert_eq!(inspect(format!("{zk}/services"), &[]).await.code, Some(5));
    assert_contains(inspect(&zk, &["--username", "agent"]).await.failure(), "set ZOOCAR_ZK_PASSWORD");

    let directory = tempfile::tempdir().unwrap();
    fs::create_dir(directory.path().join("etc")).unwrap();
    let write = |name: &str, text: String| fs::write(directory.path().join(name), text).unwrap();
    let config = |password: &str| format!("zookeeper:\n  servers: {zk}\n  auth:\n    username: agent\n    {password}");
    write("etc/password", format!("{PASSWORD}\r\n"));
    write("etc/with-file.yaml", config("password_file: password\nservices: [broken]"));
    write("etc/in-place.yaml", config(&format!("password: {PASSWORD}\n  acl: ['digest:agent:horse-hash:cdrwa']")));
    write("etc/default.yaml", config(&format!("password: ${{UNSET:-{PASSWORD}}}")));
    write("etc/two.yaml", format!("zookeeper: {{servers: 'x:0'}}\nensembles:\n  old: {{servers: '{zk}'}}"));
    let variable = [("ZOOCAR_ZK_PASSWORD", PASSWORD)];
    for (arguments, needs_variable) in [
        (format!("{zk} --username agent --password-file etc/password"), false),
        (format!("{zk} --username agent"), true),
        ("--config etc/with-file.yaml".into(), false),
        ("--config etc/in-place.yaml".into(), true),
        ("--config etc/default.yaml".into(), true),
        ("--config etc/two.yaml --ensemble old --username agent".into(), true),
    ] {
        let mut command = zoocar(&["inspect", "--yaml"]);
        let output = run(command.args(arguments.split(' ')).envs(variable).current_dir(&directory)).await;
        assert!(!output.to_string().contains("horse"), "{output}");
        let agent = agent_with(&output.success(), if needs_variable { &variable } else { &[] }).await;
        agent.lists("web", &["a"]).await;
    }
}

#[tokio::test]
async fn mutual_tls_is_used_and_goes_into_the_file() {
    let authority = Certificates::create().await;
    let client = authority.issue("client", "DNS:client").await;
    let (zk, port) = crate::tls::secure(&authority, "need").await;
    zk.client().await.register("web", "a", "192.0.2.1", 80).await;
    let server = format!("localhost:{port}");
    assert_contains(inspect(&server, &[]).await.failure(), "the port needs TLS");

    let [ca, cert, key] = [&authority.ca_file, &client.cert_file, &client.key_file].map(|path| path.to_str().unwrap());
    let yaml = inspect(&server, &["--yaml", "--ca-file", ca, "--cert-file", cert, "--key-file", key]).await.success();
    assert!(yaml.contains(CURATOR) && !yaml.contains("BEGIN"), "{yaml}");
    let agent = agent_with(&yaml, &[]).await;
    agent.lists("web", &["a"]).await;
    let again = run(zoocar(&["inspect", "--yaml", "--config"]).arg(agent.config_path())).await;
    assert_eq!(again.success(), yaml);
}
