//! The state directory.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Instant;

use crate::support::scene::*;
use crate::support::*;

/// The cache file that has this text, once there is one.
async fn file_with(agent: &Agent, text: &str) -> PathBuf {
    eventually(format!("{text} is on disk"), async || {
        let mut files = fs::read_dir(agent.state_dir().join("cache")).ok()?.flatten().map(|entry| entry.path());
        files.find(|file| {
            file.extension().is_some_and(|ending| ending == "json")
                && fs::read_to_string(file).is_ok_and(|content| content.contains(text))
        })
    })
    .await
}

/// An agent that had `orders` and `cart` cached when it was killed, and whose ZooKeeper is gone.
async fn crashed() -> Agent {
    let Scene { mut agent, nodes, link: _link, target: _target, zk: _zk } = Scene::start(secs(60)).await;
    nodes.register("cart", "cart-1", "192.0.2.1", 80).await;
    for name in ["orders", "cart"] {
        agent.lists(name, &[&format!("{name}-1")]).await;
        file_with(&agent, &format!("{name}-1")).await;
    }
    file_with(&agent, r#"["cart","orders"]"#).await;
    agent.kill();
    agent
}

async fn answers_from_disk(agent: &Agent) {
    assert_eq!(view(agent, "orders").await, stale(&["orders-1"]));
    assert_eq!(agent.dns.addresses("orders").await, ["127.0.0.1"]);
}

#[tokio::test]
async fn the_first_lookup_after_a_crash_is_answered_from_disk_and_the_age_goes_on() {
    let mut agent = crashed().await;
    agent.launch().await;
    answers_from_disk(&agent).await;
    eventually("an age of 3 s", async || agent.lookup("orders").await["age_seconds"].as_u64() >= Some(3)).await;
    agent.restart(Signal::SIGKILL).await;
    answers_from_disk(&agent).await;
    assert!(agent.lookup("orders").await["age_seconds"].as_u64() >= Some(3));
}

#[tokio::test]
async fn a_damaged_file_costs_a_warning_and_only_its_own_content() {
    let mut agent = crashed().await;
    let cart = file_with(&agent, "cart-1").await;
    let whole = fs::read_to_string(&cart).unwrap();
    let damages = [
        (cart.clone(), &whole[..whole.len() / 2]),
        (cart.clone(), r#"{"version":99,"data":[]}"#),
        (agent.state_dir().join("cache/names.json"), ""),
        (agent.state_dir().join("sessions.json"), "\0\0\0\0"),
        (agent.state_dir().join("local.json"), r#"{"version":1,"data":7}"#),
    ];
    for ((file, content), warnings) in damages.iter().zip(1..) {
        fs::write(file, content).unwrap();
        agent.launch().await;
        answers_from_disk(&agent).await;
        // An empty list would be a wrong answer.
        agent.http.get("/v1/services/cart").await.error(503);
        agent.logs(&["cannot use this state file", file.to_str().unwrap()]).await;
        assert_eq!(agent.log().matches("cannot use this state file").count(), warnings);
        agent.kill();
    }
    assert_contains(agent.log(), "version 99, is from a later release");
}

#[tokio::test]
async fn a_read_only_directory_is_read_and_costs_only_persistence() {
    isolated(async {
        let mut agent = crashed().await;
        let state = agent.state_dir().display().to_string();
        sh(&format!("mount --bind {state} {state}; mount -o remount,bind,ro {state}")).await;
        agent.spawn();
        agent.http = Http::tcp(agent.http_address);
        eventually("the agent listens", async || agent.http.try_get("/healthz").await).await;
        answers_from_disk(&agent).await;
        agent.logs(&["cannot write to the state directory"]).await;

        let zk = Zookeeper::start().await;
        let target = Target::start().await;
        agent.configure(json!({"zookeeper": {"servers": zk.to_string()}, "services": [target.service("billing")]}));
        agent.lists("billing", &["billing-1"]).await;
        assert!(agent.stop(Signal::SIGTERM).await.success());
        sh(&format!("umount {state}")).await;
    })
    .await;
}

#[tokio::test]
async fn the_cache_of_another_root_or_chroot_is_not_used() {
    let mut agent = crashed().await;
    let chrooted = json!({"zookeeper": {"servers": format!("{}/staging", free_address())}});
    for config in [json!({"registries": [{"root": "/other"}]}), chrooted] {
        agent.configure(config);
        agent.launch().await;
        agent.http.get("/v1/services/orders").await.error(503);
        agent.http.get("/v1/services").await.error(503);
        agent.stop(Signal::SIGTERM).await;
    }
    // A mistake in the file has not destroyed it either.
    agent.configure("");
    agent.launch().await;
    answers_from_disk(&agent).await;
}

#[tokio::test]
async fn files_are_private_whole_and_not_rewritten_for_every_change() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let nodes = zk.client().await;
    let mut agent = Agent::new(&zk, json!({"services": [target.service("orders")]}));
    agent.wrapper = ["sh", "-c", r#"umask 0; exec "$@""#, "sh"].map(Into::into).into();
    agent.launch().await;
    agent.lists("orders", &["orders-1"]).await;
    let file = file_with(&agent, "orders-1").await;

    let began = Instant::now();
    let mut versions = BTreeSet::new();
    for port in 20_001..=20_060 {
        nodes.register("orders", "moving", "192.0.2.1", port).await;
        eventually("the change shows", async || agent.lookup("orders").await["instances"][0]["port"] == port).await;
        versions.insert(serde_json::from_slice::<Value>(&fs::read(&file).unwrap()).unwrap().to_string());
    }
    assert!(versions.len() as u64 <= began.elapsed().as_secs() + 3, "{} versions", versions.len());
    file_with(&agent, ":20060").await;

    let mode = |path: PathBuf| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    let inside = |name: &str| mode(agent.state_dir().join(name));
    assert_eq!(["", "cache"].map(inside), [0o700; 2]);
    assert_eq!(["sessions.json", "local.json", "cache/names.json"].map(inside), [0o600; 3]);
    assert_eq!(mode(file), 0o600);
}

/// Every later release must open this directory. Add a new fixture for a new format, and leave this one as it is.
#[tokio::test]
async fn the_state_directory_of_version_0_1_still_opens() {
    let mut zk = Zookeeper::stopped(ZookeeperOptions::default());
    let service = json!({"name": "orders", "id": "orders-1", "port": free_port(), "checks": [{"ttl": "1h"}]});
    let mut agent = Agent::new(&zk, json!({"services": [service]}));
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/state-0.1");
    sh(&format!("cp -r '{fixture}' {}", agent.state_dir().display())).await;
    agent.launch().await;

    assert_eq!(view(&agent, "cart").await, stale(&["cart-1"]));
    let cart = agent.lookup("cart").await["instances"][0].take();
    let expected = json!({
        "address": "192.0.2.7", "port": 8080, "weight": 30, "zone": "eu-1a", "tags": ["v2"],
        "metadata": {"version": "2.10"}, "enabled": true,
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(cart[key], *value, "{key}");
    }
    assert_eq!(view(&agent, "unheard-of").await, stale(&[]));
    assert_eq!(agent.local("orders-1").await["drain"]["reason"], "disk swap");
    assert_eq!(agent.local("cart-1").await["source"], "runtime");

    let sessions = || {
        let journal: Value =
            serde_json::from_slice(&fs::read(agent.state_dir().join("sessions.json")).unwrap()).unwrap();
        journal["data"]["sessions"].as_array().unwrap().clone()
    };
    let predecessor = sessions();
    zk.restart().await;
    eventually("the journal is continued", async || sessions().len() > 1 && sessions().starts_with(&predecessor)).await;
    assert!(!agent.log().contains("cannot use this state file"));
}

#[tokio::test]
async fn a_dubbo_credential_that_version_0_1_stored_is_not_served() {
    let zk = Zookeeper::stopped(ZookeeperOptions::default());
    let mut agent = Agent::new(&zk, json!({"registries": [{"layout": "dubbo"}]}));
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/state-0.1-dubbo");
    sh(&format!("cp -r '{fixture}' {}", agent.state_dir().display())).await;
    agent.launch().await;
    let metadata = agent.lookup("com.example.Greeter").await["instances"][0]["metadata"].take();
    assert_eq!([&metadata["token"], &metadata["password"]], [&json!("t"), &Value::Null]);
}

/// The size and modification time of each service's files.
fn list_files(agent: &Agent) -> BTreeSet<(PathBuf, u64, std::time::SystemTime)> {
    let entries = fs::read_dir(agent.state_dir().join("cache")).unwrap().flatten();
    let lists = entries.filter(|entry| !entry.file_name().to_string_lossy().starts_with("names."));
    lists
        .map(|entry| (entry.path(), entry.metadata().unwrap()))
        .map(|(path, facts)| (path, facts.len(), facts.modified().unwrap()))
        .collect()
}

#[tokio::test]
async fn neither_a_change_nor_a_cut_rewrites_a_large_list_and_a_crash_loses_no_change() {
    let Scene { mut agent, nodes, link, target: _target, zk: _zk } = Scene::start(secs(60)).await;
    nodes.register_many("big", 1200).await;
    agent.counts("big", 1200).await;
    let whole = file_with(&agent, "\"i1199\"").await;
    let written = fs::read(&whole).unwrap();
    for number in 0..100 {
        nodes.remove(&format!("/services/big/i{number}")).await;
    }
    for id in ["early", "late"] {
        nodes.register("big", id, "192.0.2.1", 80).await;
        file_with(&agent, &format!("\"{id}\"")).await;
    }
    let expected = agent.ids("big").await;
    assert_eq!(expected.len(), 1102);
    assert_eq!(fs::read(&whole).unwrap(), written);

    let before_the_cut = list_files(&agent);
    link.cut();
    let stem = whole.file_name().unwrap().to_str().unwrap();
    assert!(file_with(&agent, stem).await.ends_with("names.json"));
    eventually("an age of 3 s", async || agent.lookup("big").await["age_seconds"].as_u64() >= Some(3)).await;
    assert_eq!(list_files(&agent), before_the_cut);
    agent.restart(Signal::SIGKILL).await;
    assert_eq!(agent.ids("big").await, expected);
    assert!(agent.lookup("big").await["age_seconds"].as_u64() >= Some(2));
}

/// An agent that was killed with 400 instances in the whole list of `big`, and the removal of one among the changes.
async fn crashed_with_changes() -> (Scene, PathBuf) {
    let mut scene = Scene::start(secs(60)).await;
    scene.nodes.register_many("big", 400).await;
    scene.agent.counts("big", 400).await;
    let whole = file_with(&scene.agent, "\"i399\"").await;
    scene.nodes.remove("/services/big/i0").await;
    file_with(&scene.agent, "\"removed\":[[0,null,\"i0\"]]").await;
    scene.agent.kill();
    (scene, whole)
}

#[tokio::test]
async fn the_changes_to_a_list_are_kept_while_it_cannot_be_written_again() {
    let (Scene { mut agent, link, nodes: _nodes, target: _target, zk: _zk }, whole) = crashed_with_changes().await;
    agent.wrapper = ["prlimit", "--fsize=20000"].map(String::from).into();
    agent.launch().await;
    eventually("the list is fresh", async || agent.lookup("big").await["stale"] == false).await;
    agent.shows_fault("state_directory").await;
    holds_for(secs(3), "the changes are there", async || whole.with_extension("1.json").exists()).await;
    link.cut();
    agent.restart(Signal::SIGKILL).await;
    assert_eq!(agent.ids("big").await.len(), 399);
}

#[tokio::test]
async fn a_list_whose_changes_are_damaged_is_as_old_as_its_own_file() {
    let (Scene { mut agent, link, nodes: _nodes, target: _target, zk: _zk }, whole) = crashed_with_changes().await;
    link.cut();
    fs::write(whole.with_extension("1.json"), "").unwrap();
    let an_hour_ago = std::time::SystemTime::now() - secs(3600);
    fs::File::open(&whole).unwrap().set_modified(an_hour_ago).unwrap();
    agent.launch().await;
    assert_eq!(agent.ids("big").await.len(), 400);
    assert!(agent.lookup("big").await["age_seconds"].as_u64() >= Some(3599));
}
