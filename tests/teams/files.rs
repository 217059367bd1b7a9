//! Service files as they come, change, break and go.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;

use crate::host::{Host, make_directory, write};
use crate::support::scene::{ORDERS, gone, holds_node};
use crate::support::*;

#[tokio::test]
async fn files_and_their_directory_come_and_go_live() {
    let mut host = Host::new("").await;
    host.launch().await;
    make_directory(&host.directory());
    host.write("orders.yaml", host.service("orders"));
    host.write("cart.json", json!({"services": [host.target.service("cart")]}).to_string());
    host.write("mail.yml", format!("\u{feff}{}", host.service("mail").replace('\n', "\r\n")));
    for name in
        [".a.yaml", ".#a.yaml", "#a.yaml#", "a.yaml~", ".a.yaml.swp", "a.yaml.dpkg-new", "a.yaml.rpmsave", "4913"]
    {
        host.write(name, host.service("stray"));
    }
    eventually_eq(["cart-1", "mail-1", "orders-1"], async || host.local_ids().await).await;
    holds_node(&host.agent, &host.nodes, "orders").await;
    assert!(host.agent.faults("source").await.is_empty());

    let path = host.file("orders.yaml").display().to_string();
    let local = host.agent.local("orders-1").await;
    assert_eq!((&local["source"], &local["origin"]), (&json!("file"), &json!(path)));
    assert_contains(host.agent.cli(&["status", "orders"]).await.success(), &format!("declared by {path}"));
    assert_contains(host.agent.control.delete("/v1/local/orders-1").await.error(409), &path);

    host.write("orders.yaml", host.service("orders") + "tags: [v2]\n");
    host.agent.lists("orders?tag=v2", &["orders-1"]).await;
    fs::remove_file(host.file("cart.json")).unwrap();
    eventually_eq(["mail-1", "orders-1"], async || host.local_ids().await).await;

    fs::rename(host.directory(), host.agent.path("away")).unwrap();
    gone(&host.nodes, ORDERS).await;
    fs::rename(host.agent.path("away"), host.directory()).unwrap();
    holds_node(&host.agent, &host.nodes, "orders").await;
}

#[tokio::test]
async fn a_config_map_is_followed_through_its_swaps() {
    let host = Host::start("").await;
    let swap = |version: &str, files: &[(&str, String)]| {
        make_directory(&host.file(version));
        for (name, text) in files {
            write(&host.file(version).join(name), text, 0o644);
        }
        symlink(version, host.file("..data_tmp")).unwrap();
        fs::rename(host.file("..data_tmp"), host.file("..data")).unwrap();
    };
    swap("..v1", &[("orders.yaml", host.service("orders")), ("cart.yaml", host.service("cart"))]);
    for name in ["orders.yaml", "cart.yaml"] {
        symlink(format!("..data/{name}"), host.file(name)).unwrap();
    }
    holds_node(&host.agent, &host.nodes, "orders").await;
    holds_node(&host.agent, &host.nodes, "cart").await;
    let before = host.nodes.node(ORDERS).await.unwrap().stat;

    swap("..v2", &[("orders.yaml", host.service("orders")), ("mail.yaml", host.service("mail"))]);
    symlink("..data/mail.yaml", host.file("mail.yaml")).unwrap();
    fs::remove_file(host.file("cart.yaml")).unwrap();
    fs::remove_dir_all(host.file("..v1")).unwrap();
    eventually_eq(["mail-1", "orders-1"], async || host.local_ids().await).await;
    assert_eq!(host.nodes.node(ORDERS).await.unwrap().stat, before);
    assert!(!host.agent.log().contains("is refused"));
}

#[tokio::test]
async fn a_broken_file_keeps_its_last_good_version_and_affects_only_itself() {
    let mut host = Host::start("").await;
    host.write("orders.yaml", host.service("orders"));
    holds_node(&host.agent, &host.nodes, "orders").await;
    let before = host.nodes.node(ORDERS).await.unwrap();
    let path = host.file("orders.yaml");

    for (text, cause) in [
        (b"".to_vec(), "orders.yaml:1:1: the file is empty"),
        (b"name: orders\nport: [80".to_vec(), "orders.yaml:2:"),
        (b"name: orders\n# caf\xe9".to_vec(), "orders.yaml:2:6: this is not UTF-8"),
        (vec![b'#'; 2 << 20], "larger than the limit"),
    ] {
        host.write("orders.yaml", text);
        assert_contains(host.reload().await.stderr, cause);
    }
    fs::remove_file(&path).unwrap();
    sh(&format!("mkfifo {}", path.display())).await;
    host.refuses("orders.yaml", "not a regular file").await;
    host.restart().await;
    assert_eq!(host.local_ids().await, ["orders-1"]);
    fs::remove_file(&path).unwrap();
    symlink("nowhere", &path).unwrap();
    host.refuses("orders.yaml", "a link to nothing").await;

    fs::remove_file(&path).unwrap();
    host.write("orders.yaml", host.service("orders") + "wieght: 5\n");
    host.write("cart.yaml", host.service("cart"));
    host.write("new.yaml", "name: mail\nport: smtp\n");
    let error = host.refuses("orders.yaml", "orders.yaml:4:1: unknown key `wieght`").await;
    assert_contains(error, "its last good version stays");
    host.agent.shows_fault("source").await;
    host.agent.logs(&["a service file is refused", "orders.yaml:4:1"]).await;
    host.agent.kill();
    host.launch().await;
    holds_node(&host.agent, &host.nodes, "orders").await;
    assert_eq!(host.nodes.node(ORDERS).await.unwrap().data, before.data);
    eventually("the other team's check passes", async || host.passes_check("cart").await).await;
    assert!(!host.passes_check("orders").await);
    assert_contains(host.agent.cli(&["status", "mail", "--check"]).await, "new.yaml:2:7");

    host.write("orders.yaml", host.service("orders"));
    eventually("the mended file's check passes", async || host.passes_check("orders").await).await;

    // A file that was removed while the agent was down does not come back from its copy.
    host.agent.stop(Signal::SIGUSR2).await;
    fs::remove_file(&path).unwrap();
    host.launch().await;
    assert_eq!(host.local_ids().await, ["cart-1"]);
    gone(&host.nodes, ORDERS).await;
}

#[tokio::test]
async fn neither_half_a_write_nor_a_rename_touches_a_node() {
    let host = Host::start("").await;
    let list =
        |names: &[&str]| String::from_iter(names.iter().map(|name| format!("- {}\n", host.target.service(name))));
    host.write("team.yaml", format!("services:\n{}", list(&["cart", "orders"])));
    holds_node(&host.agent, &host.nodes, "orders").await;
    let before = host.nodes.node(ORDERS).await.unwrap().stat;

    let mut writer = File::create(host.file("team.yaml")).unwrap();
    write!(writer, "services:\n{}", list(&["cart"])).unwrap();
    host.refuses("team.yaml", "still being written").await;
    host.reload().await;
    write!(writer, "{}", list(&["orders", "mail"])).unwrap();
    drop(writer);
    holds_node(&host.agent, &host.nodes, "mail").await;

    fs::rename(host.file("team.yaml"), host.file("renamed.yaml")).unwrap();
    let origin = async || host.agent.local("orders-1").await["origin"].take();
    eventually_eq(json!(host.file("renamed.yaml")), origin).await;
    assert_eq!(host.nodes.node(ORDERS).await.unwrap().stat, before);
}

#[tokio::test]
async fn a_drain_outlasts_a_restart_during_which_the_directory_cannot_be_read() {
    let mut host = Host::start("").await;
    host.write("orders.yaml", host.service("orders"));
    host.reload().await;
    host.agent.cli(&["drain", "orders-1"]).await.success();
    host.agent.stop(Signal::SIGTERM).await;
    fs::rename(host.directory(), host.agent.path("away")).unwrap();
    symlink("unmounted", host.directory()).unwrap();
    host.launch().await;
    host.refuses("services.d", "not followed").await;
    assert!(host.agent.local("orders-1").await["drain"].is_object());
}

#[tokio::test]
async fn a_file_watches_services_and_follows_the_settings() {
    let host = Host::start("").await;
    host.nodes.register("payments", "p1", "192.0.2.1", 80).await;
    host.write("orders.yaml", host.service("orders") + "watch: [payments]\n");
    host.write("cart.yaml", host.service("cart") + "registries: [old]\n");
    eventually_eq(json!(1), async || host.agent.status().await["cache"]["instances"].take()).await;
    host.refuses("cart.yaml", "no registry is named").await;

    host.agent.reload("registries: [{layout: curator}, {name: old, layout: plain, root: /old}]").await;
    assert_eq!(host.local_ids().await, ["cart-1", "orders-1"]);

    make_directory(&host.agent.path("etc/other"));
    write(&host.agent.path("etc/other/mail.yaml"), host.service("mail"), 0o644);
    host.agent.reload("services_dir: other").await;
    assert_eq!(host.local_ids().await, ["mail-1"]);
}

#[tokio::test]
async fn a_reload_reads_the_files_even_if_the_config_is_refused() {
    let host = Host::start("").await;
    host.agent.write_config("zookeeper: [");
    host.write("orders.yaml", host.service("orders"));
    host.agent.cli(&["reload"]).await.failure();
    assert_eq!(host.local_ids().await, ["orders-1"]);
    host.write("cart.yaml", host.service("cart"));
    host.agent.signal(Signal::SIGHUP);
    holds_node(&host.agent, &host.nodes, "cart").await;
}

#[tokio::test]
async fn one_change_among_a_thousand_files_touches_no_other_node() {
    let mut host = Host::new("").await;
    make_directory(&host.directory());
    let port = host.target.port();
    let check = "{http: /, interval: 1h, timeout: 1m}";
    let file = |n, weight| format!("name: many\nid: i{n}\nport: {port}\nweight: {weight}\nchecks: [{check}]\n");
    for n in 0..1000 {
        host.write(&format!("{n}.yaml"), file(n, 100));
    }
    host.launch().await;
    within(secs(120), "all nodes", async || host.nodes.children("/services/many").await.len() == 1000).await;
    let versions = async || {
        let mut versions = BTreeMap::new();
        for id in host.nodes.children("/services/many").await {
            let node = host.nodes.node(&format!("/services/many/{id}")).await;
            versions.insert(id, node.unwrap().stat.mzxid);
        }
        versions
    };
    let mut before = versions().await;

    host.write("500.yaml", file(500, 7));
    let weight = async || host.nodes.node("/services/many/i500").await.unwrap().json()["zoocar"]["weight"].take();
    eventually_eq(json!(7), weight).await;
    let mut after = versions().await;
    assert_ne!(before.remove("i500"), after.remove("i500"));
    assert_eq!(before, after);
}

#[tokio::test]
async fn half_a_write_does_not_count_after_a_restart() {
    let mut host = Host::start("").await;
    let entries = ["cart", "orders", "mail"].map(|name| format!("- {}\n", host.target.service(name)));
    let mut writers = Vec::new();
    host.write("team.yaml", format!("services:\n{}{}", entries[0], entries[1]));
    host.write("other.yaml", host.service("other"));
    host.reload().await;
    for (name, half) in [("team.yaml", format!("services:\n{}", entries[0])), ("other.yaml", "services:".into())] {
        let mut writer = File::create(host.file(name)).unwrap();
        write!(writer, "{half}").unwrap();
        host.refuses(name, "still being written").await;
        writers.push(writer);
    }
    host.agent.stop(Signal::SIGUSR2).await;
    // This writer finishes while the agent is down.
    write!(writers.pop().unwrap(), "\n{}", entries[2]).unwrap();
    host.launch().await;
    host.refuses("team.yaml", "still being written").await;
    assert_eq!(host.local_ids().await, ["cart-1", "mail-1", "orders-1"]);

    drop(writers);
    eventually_eq(["cart-1", "mail-1"], async || host.local_ids().await).await;
}

#[tokio::test]
async fn a_file_that_has_gone_costs_only_the_service_that_names_it() {
    let mut host = Host::start("").await;
    host.write("ca.pem", "unused");
    let check = json!({"http": "/", "ca_file": "ca.pem", "verify": false});
    let services = json!([{"name": "cart", "id": "cart-1", "port": host.target.port(), "checks": [check]}, host.target.service("orders")]);
    host.write("team.json", json!({"services": services}).to_string());
    eventually_eq(["cart-1", "orders-1"], async || host.local_ids().await).await;
    fs::remove_file(host.file("ca.pem")).unwrap();
    host.restart().await;
    assert_eq!(host.local_ids().await, ["orders-1"]);
    host.write("ca.pem", "unused");
    eventually_eq(["cart-1", "orders-1"], async || host.local_ids().await).await;
}

#[tokio::test]
async fn a_file_that_is_slow_to_parse_is_accepted_and_kept() {
    let mut host = Host::start("").await;
    // Empty tags take time to parse, and count for nothing after that.
    let text = host.service("big") + &format!("tags: [{}]", "'',".repeat(50_000));
    write(&host.file("big.yaml"), text, 0o666);
    host.write("orders.yaml", host.service("orders"));
    eventually_eq(["big-1", "orders-1"], async || host.local_ids().await).await;
    host.write("big.yaml", "");
    host.restart().await;
    assert_eq!(host.local_ids().await, ["big-1", "orders-1"]);
}
