use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::*;

const LIST: &str = "{% for backend in backends('orders') %}{{ backend.endpoint }} {% endfor %}.";

/// Settings whose reload command appends the file to `reloads`, and fails while `broken` exists.
fn settings(extra: Value) -> Value {
    let reload = ["sh", "-c", "test ! -e broken && cat out/list >>reloads"];
    let mut template = json!({"source": "list.j2", "destination": "../out/list", "reload": reload, "debounce": "10ms"});
    template.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    json!({"templates": [template], "cache": {"idle": "1s", "hold": "0s"}})
}

async fn agent(servers: impl std::fmt::Display, source: &str, extra: Value) -> Agent {
    let mut agent = Agent::new(servers, settings(extra));
    fs::write(agent.path("etc/list.j2"), source).unwrap();
    agent.launch().await;
    agent
}

fn read(agent: &Agent, name: &str) -> String {
    fs::read_to_string(agent.path(name)).unwrap_or_default()
}

/// Waits for the text and its reload.
async fn shows(agent: &Agent, text: &str) {
    eventually_eq(text, async || read(agent, "out/list").trim_end().to_owned()).await;
    is(agent, "current", "").await;
    eventually("the reload", async || !agent.path("out/.list.pending").exists()).await;
}

async fn is(agent: &Agent, state: &str, error: &str) {
    eventually(format!("{state}: {error}"), async || {
        let template = agent.status().await["templates"][0].take();
        let matches = template["state"] == state && template["error"].as_str().unwrap_or_default().contains(error);
        if matches { Ok(()) } else { Err(template) }
    })
    .await;
}

#[tokio::test]
async fn follows_its_services_and_its_source_and_reloads_only_on_a_change() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let mut agent = agent(&zk, LIST, json!({"mode": "0640"})).await;
    shows(&agent, ".").await;
    nodes.register("orders", "a", "192.0.2.1", 80).await;
    shows(&agent, "192.0.2.1:80 .").await;
    assert_eq!(agent.path("out/list").metadata().unwrap().permissions().mode() & 0o777, 0o640);

    // Neither another service, nor a twin, nor a restart changes the text.
    nodes.register("cart", "a", "192.0.2.9", 80).await;
    nodes.register("orders", "twin", "192.0.2.1", 80).await;
    agent.lists("orders", &["a", "twin"]).await;
    agent.restart(Signal::SIGUSR2).await;
    is(&agent, "current", "").await;
    nodes.register("orders", "b", "2001:db8::1", 81).await;
    shows(&agent, "192.0.2.1:80 [2001:db8::1]:81 .").await;
    assert_eq!(read(&agent, "reloads"), ".\n192.0.2.1:80 .\n192.0.2.1:80 [2001:db8::1]:81 .\n");

    let everything = "{% for name in services() %}{{ name }}={{ service(name)|length }} {% endfor %}.";
    fs::write(agent.path("etc/list.j2"), everything).unwrap();
    shows(&agent, "cart=1 orders=3 .").await;
    nodes.register("zebra", "a", "192.0.2.9", 80).await;
    shows(&agent, "cart=1 orders=3 zebra=1 .").await;

    agent.reload("").await;
    eventually_eq(json!([]), async || agent.status().await["templates"].take()).await;
    assert_eq!(fs::read_dir(agent.path("out")).unwrap().count(), 1);
}

#[tokio::test]
async fn a_burst_is_written_together() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let agent = agent(&zk, "{{ service('orders')|length }}", json!({"debounce": "2s"})).await;
    shows(&agent, "0").await;
    for n in 0..30 {
        nodes.register("orders", &n.to_string(), "192.0.2.1", 80).await;
    }
    shows(&agent, "30").await;
    assert!(read(&agent, "reloads").lines().count() <= 5, "{}", read(&agent, "reloads"));
}

#[tokio::test]
async fn an_unknown_list_leaves_the_file_alone() {
    let mut zk = Zookeeper::start().await;
    zk.client().await.register("orders", "a", "192.0.2.1", 80).await;
    let mut agent = agent(&zk, LIST, json!({})).await;
    shows(&agent, "192.0.2.1:80 .").await;

    agent.kill();
    zk.stop();
    fs::remove_dir_all(agent.state_dir()).unwrap();
    agent.launch().await;
    is(&agent, "waiting", "out of reach").await;
    assert_eq!(agent.metric("zoocar_templates", &[("state", "waiting")]).await, 1.0);
    zk.restart().await;
    is(&agent, "current", "").await;
    assert_eq!(read(&agent, "reloads"), "192.0.2.1:80 .\n");
}

#[tokio::test]
async fn a_refused_text_never_stays_and_a_failed_reload_is_made_up_for() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    // The first check is shown the draft, and the second reads the file in its place.
    for file in ["{file}", "out/list"] {
        let check = ["sh", "-c", "! grep :666 \"$0\"", file];
        let mut agent = agent(&zk, LIST, json!({"check": check})).await;
        shows(&agent, ".").await;
        nodes.register("orders", "a", "192.0.2.1", 666).await;
        is(&agent, "failed", "the check command failed: exit status: 1 192.0.2.1:666").await;
        eventually_eq(".\n", async || read(&agent, "out/list")).await;
        assert!(agent.metric("zoocar_template_updates_total", &[("result", "failed")]).await >= 1.0);

        fs::write(agent.path("broken"), "").unwrap();
        nodes.register("orders", "a", "192.0.2.1", 80).await;
        is(&agent, "failed", "the reload command failed").await;
        agent.restart(Signal::SIGKILL).await;
        is(&agent, "failed", "the reload command failed").await;
        fs::remove_file(agent.path("broken")).unwrap();
        shows(&agent, "192.0.2.1:80 .").await;
        // The new process may first have rendered the empty list that the disk cache still had.
        let mut reloads = Vec::from_iter(read(&agent, "reloads").lines().map(String::from));
        reloads.dedup_by(|a, b| a == "." && b == ".");
        assert_eq!(reloads, [".", "192.0.2.1:80 ."]);
        nodes.remove("/services/orders").await;
    }
}

#[tokio::test]
async fn instances_can_be_filtered_and_printed_as_json() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let nodes = zk.client().await;
    nodes.register_with("orders", "off", json!({"enabled": false, "payload": {"note": "a \"b\"\n"}})).await;
    let mut service = target.service("orders");
    service["tags"] = json!(["v2"]);
    let provider = Agent::start(&zk, json!({"services": [service], "zone": "eu"})).await;
    provider.lists("orders", &["orders-1"]).await;
    let source = "{{ [service('orders', all=true), service('orders', tag='v2', zone='eu'), backends('orders', tag='v1')]|tojson }}";
    let agent = agent(&zk, source, json!({})).await;
    is(&agent, "current", "").await;
    let listed = async |query| agent.lookup(query).await["instances"].take();
    let printed: Value = serde_json::from_str(&read(&agent, "out/list")).unwrap();
    assert_eq!(printed, json!([listed("orders?all=true").await, listed("orders").await, []]));
}

#[tokio::test]
async fn mistakes_are_explained_and_runaways_are_stopped() {
    let agent = agent(free_address(), "fine", json!({})).await;
    shows(&agent, "fine").await;
    for (source, extra, error) in [
        ("\n{{ nothing }}", json!({}), "list.j2:2"),
        ("{{ service('orders', tga='x') }}", json!({}), "tga"),
        ("{% for a in range(9999) %}{{ ('x' * 99999)|safe }}{% endfor %}", json!({}), "16 MiB"),
        ("slow", json!({"check": ["sh", "-c", "sleep 60", "{file}"], "timeout": "50ms"}), "no result within 50ms"),
        ("lost", json!({"destination": "list.j2/below"}), "cannot write"),
    ] {
        fs::write(agent.path("etc/list.j2"), source).unwrap();
        agent.reload(settings(extra)).await;
        is(&agent, "failed", error).await;
        assert_eq!(read(&agent, "out/list"), "fine\n");
    }
    for (source, extra, error) in [
        ("{% for %}", json!({}), "syntax error"),
        ("", json!({}), "is empty"),
        ("fine", json!({"destination": "list.j2"}), "already in use"),
        ("fine", json!({"reload": "nginx -s reload"}), "expected a list"),
    ] {
        fs::write(agent.path("etc/list.j2"), source).unwrap();
        agent.configure(settings(extra));
        assert_contains(agent.control.post("/v1/reload", Value::Null).await.error(422), error);
    }
}

#[tokio::test]
async fn new_directories_let_in_whoever_may_read_the_file_whatever_the_umask() {
    let zk = Zookeeper::start().await;
    let cases = [("0644", 0o755), ("0640", 0o750), ("0600", 0o700)];
    let template = |mode| json!({"source": "list.j2", "destination": format!("../own/{mode}/deep/list"), "mode": mode});
    let mut agent = Agent::new(&zk, json!({"templates": cases.map(|(mode, _)| template(mode))}));
    agent.wrapper = ["sh", "-c", "umask 077 && exec \"$@\"", "sh"].map(Into::into).into();
    fs::write(agent.path("etc/list.j2"), LIST).unwrap();
    fs::create_dir(agent.path("own")).unwrap();
    fs::set_permissions(agent.path("own"), fs::Permissions::from_mode(0o710)).unwrap();
    agent.launch().await;

    let mode_of = |path: &str| agent.path(path).metadata().unwrap().permissions().mode() & 0o777;
    for (mode, expected) in cases {
        eventually("the file is written", async || agent.path(&format!("own/{mode}/deep/list")).exists()).await;
        assert_eq!([mode_of(&format!("own/{mode}")), mode_of(&format!("own/{mode}/deep"))], [expected; 2], "{mode}");
    }
    assert_eq!(mode_of("own"), 0o710);
}
