//! `zoocar services`, `lookup` and `watch`.

use crate::support::*;
use crate::{exits, extras};

#[tokio::test]
async fn services_and_instances_come_as_tables_or_json_and_an_empty_answer_says_why() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let labels = json!({"tags": ["v2", "canary"], "zone": "eu-1a", "weight": 5, "metadata": {"build": "a&b=c"}});
    nodes.register_with("orders", "a", extras(labels)).await;
    nodes.register("orders", "longer-id", "2001:db8::1", 80).await;
    nodes.register_with("orders", "off", json!({"enabled": false, "port": 1})).await;
    nodes.register_with("com.example.Greeter", "g", json!({"enabled": false})).await;
    let agent = Agent::start(&zk, "").await;

    assert_eq!(
        agent.cli(&["services"]).await.success(),
        "SERVICE              USABLE  UNUSABLE  ZONES  TAGS\n\
         com.example.Greeter  0       1         -      -\n\
         orders               2       1         eu-1a  canary,v2\n"
    );
    assert_eq!(agent.cli(&["services", "-q"]).await.success(), "com.example.Greeter\norders\n");
    assert_eq!(agent.cli(&["services", "--json"]).await.json(), agent.http.json("/v1/services").await);
    assert_eq!(
        agent.cli(&["lookup", "orders"]).await.success(),
        "ID         ADDRESS           WEIGHT  ZONE   TAGS       METADATA\n\
         a          192.0.2.1:8080    5       eu-1a  v2,canary  build=a&b=c\n\
         longer-id  [2001:db8::1]:80  100     -      -          -\n"
    );
    assert_eq!(agent.cli(&["lookup", "orders", "--json"]).await.json(), agent.lookup("orders").await);
    assert_contains(agent.cli(&["lookup", "orders", "--all"]).await.success(), "disabled");
    for filter in [["--tag", "v2"], ["--zone", "eu-1a"], ["--meta", "build=a&b=c"]] {
        let list = agent.cli(&[&["lookup", "orders", "--json"], &filter[..]].concat()).await.json();
        assert_eq!(pluck(&list["instances"], "id"), ["a"]);
    }

    for (arguments, why) in [
        (&["ordres"][..], "did you mean `orders`?"),
        (&["greeter"], "did you mean `com.example.Greeter`?"),
        (&["zzz/1 ?"], "`zoocar services` lists them"),
        (&["com.example.Greeter"], "no usable instance"),
        (&["orders", "--tag", "v3"], "2 usable instances, but none passes the filters"),
    ] {
        let output = agent.cli(&[&["lookup"], arguments].concat()).await;
        assert_eq!(output.stdout, "");
        assert_contains(exits(4, output), why);
    }
}

#[tokio::test]
async fn no_znode_can_send_the_terminal_an_escape_or_forge_a_line() {
    const HOSTILE: &str = "x\u{1b}]0;title\u{7}\u{9b}2J\u{7f}\r\nforged\u{202e}";
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let target = Target::with(Behaviour::Body(500, HOSTILE.into())).await;
    let labels = extras(json!({"tags": [HOSTILE], "zone": HOSTILE, "metadata": {HOSTILE: HOSTILE}}));
    nodes.register_with("orders", "a\u{202e}", labels.clone()).await;
    nodes.register_with("orders", "bad", json!({"port": HOSTILE})).await;
    nodes.register("b\u{202e}", "b", "192.0.2.2", 1).await;
    let agent = Agent::start(&zk, json!({"services": [target.service("orders")]})).await;
    agent.judges("orders-1", "down").await;
    agent.cli(&["drain", "orders", "--reason", HOSTILE]).await.success();

    let log = Log::new("watch");
    let _watch = Process::spawn(&mut agent.client(&["watch", "orders"]), &log);
    eventually("the first list", async || log.text().contains("ADDRESS")).await;
    nodes.register_with("orders", "a\u{202e}", extras(json!({"zone": format!("{HOSTILE}2")}))).await;
    eventually("the change", async || log.text().contains(" ~ ")).await;
    let mut shown = vec![log.text()];
    for command in
        ["services", "lookup orders", "lookup orders --json", "status orders", "status --json", "status --check"]
    {
        shown.push(agent.cli(&Vec::from_iter(command.split(' '))).await.to_string());
    }
    for text in shown {
        assert_contains(&text, r"\u001b");
        assert!(!text.contains(|c: char| c.is_control() && c != '\n' || c == '\u{202e}'), "{text:?}");
        assert!(!text.contains("\nforged"), "{text}");
    }
    assert_eq!(agent.cli(&["lookup", "orders", "--json"]).await.json(), agent.lookup("orders").await);
}

#[tokio::test]
async fn watch_shows_each_change_through_an_outage_and_a_restart() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let link = Proxy::start(zk.address).await;
    nodes.register("orders", "a", "192.0.2.1", 80).await;
    let mut agent = Agent::start(link.address, "").await;
    let lines = Log::new("watch");
    let documents = Log::new("watch --json");
    let errors = Log::new("its errors");
    let _people = Process::spawn(&mut agent.client(&["watch", "orders"]), &lines);
    let _script = Process::spawn_as_is(
        agent.client(&["watch", "orders", "--json"]).stdout(documents.writer()).stderr(errors.writer()),
    );
    let shows = async |part: &str| eventually(part, async || lines.text().contains(part)).await;
    shows("a   192.0.2.1:80").await;

    nodes.register("orders", "b", "192.0.2.2", 80).await;
    shows("+ b 192.0.2.2:80").await;
    nodes.register("orders", "b", "192.0.2.2", 81).await;
    shows("~ b 192.0.2.2:81 port=81").await;
    link.cut();
    shows("! stale").await;
    let stale = agent.cli(&["lookup", "orders"]).await;
    assert_contains(&stale.stderr, "this list is stale");
    assert_contains(stale.success(), "192.0.2.2:81");
    link.heal();
    shows("! confirmed").await;

    agent.stop(Signal::SIGTERM).await;
    shows("still trying").await;
    nodes.remove("/services/orders/a").await;
    agent.launch().await;
    shows("- a 192.0.2.1:80").await;
    eventually_eq(Some(vec!["b".to_owned()]), async || {
        let last: Value = serde_json::from_str(documents.text().lines().last()?).ok()?;
        Some(pluck(&last["instances"], "id"))
    })
    .await;
}

#[tokio::test]
async fn with_no_cache_and_no_zookeeper_nothing_is_called_missing() {
    let mut agent = Agent::new(free_address(), "");
    agent.launch().await;
    for command in [&["services"][..], &["lookup", "orders"], &["lookup", "orders", "--json"]] {
        let output = agent.cli(command).await;
        assert_eq!(output.stdout, "");
        exits(5, output);
    }
    assert_contains(agent.cli(&["status", "orders"]).await.success(), "Lookups of orders fail");
}

#[tokio::test]
async fn a_closed_pipe_is_no_error_and_a_full_disk_is() {
    let mut agent = Agent::new(free_address(), "");
    agent.launch().await;
    let log = Log::new("stderr");
    let closed = std::io::pipe().unwrap().1;
    let status = Process::spawn_as_is(agent.client(&["status"]).stdout(closed).stderr(log.writer())).exit().await;
    assert_eq!((status.code(), &*log.text()), (Some(0), ""));
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    let status = Process::spawn_as_is(agent.client(&["status"]).stdout(full).stderr(log.writer())).exit().await;
    assert_eq!(status.code(), Some(1));
}
