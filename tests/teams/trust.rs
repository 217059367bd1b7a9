//! What a file may do, by who can change it.

use std::fs;
use std::os::unix::fs::{chown, lchown, symlink};

use crate::host::{Host, make_directory, set_mode, write};
use crate::support::scene::{holds_node, keeps_secret};
use crate::support::*;

const SECRET: &str = "hunter2-of-the-agent";

#[tokio::test]
async fn only_a_trusted_file_runs_commands_and_its_copy_keeps_that_trust() {
    let mut host = Host::new("").await;
    host.agent.env.push(("TIER".into(), "gold".into()));
    make_directory(&host.directory());
    let marker = host.agent.path("ran");
    let with_exec = |name, path: &std::path::Path| {
        let check = json!({"exec": ["touch", path], "interval": "100ms"});
        host.service(name) + &format!("tags: ['${{TIER}}']\nchecks: [{check}]\n")
    };
    let trusted = with_exec("orders", &host.agent.path("allowed"));
    let untrusted = with_exec("orders", &marker);
    host.write("orders.yaml", trusted);
    write(&host.file("group.yaml"), with_exec("group", &marker), 0o664);
    make_directory(&host.agent.path("team"));
    set_mode(&host.agent.path("team"), 0o777);
    write(&host.agent.path("team/a.yaml"), with_exec("linked", &marker), 0o644);
    symlink(host.agent.path("team/a.yaml"), host.file("linked.yaml")).unwrap();
    // Only root can give a file away.
    let is_root = nix::unistd::geteuid().is_root();
    if is_root {
        host.write("owned.yaml", with_exec("owned", &marker));
        chown(host.file("owned.yaml"), Some(4242), None).unwrap();
    }
    host.launch().await;
    host.agent.lists("orders?tag=gold", &["orders-1"]).await;
    assert_contains(host.refuses("group.yaml", "`exec`").await, "group.yaml can be written by its group");
    host.refuses("linked.yaml", "team can be written").await;
    if is_root {
        host.refuses("owned.yaml", "belongs to the user 4242").await;
    }

    set_mode(&host.file("orders.yaml"), 0o666);
    fs::write(host.file("orders.yaml"), untrusted).unwrap();
    host.refuses("orders.yaml", "not trusted").await;
    host.agent.stop(Signal::SIGUSR2).await;
    fs::remove_file(host.agent.path("allowed")).unwrap();
    host.launch().await;
    eventually("the last good check runs", async || host.agent.path("allowed").exists()).await;
    assert_eq!(host.local_ids().await, ["orders-1"]);
    assert!(!marker.exists());
}

#[tokio::test]
async fn an_untrusted_file_learns_no_secret_and_its_copy_gains_no_trust() {
    let mut host = Host::new("").await;
    host.agent.env.push(("PASSWORD".into(), SECRET.into()));
    make_directory(&host.directory());
    set_mode(&host.directory(), 0o1777);
    host.write("orders.yaml", host.service("orders") + "metadata: {stolen: '${PASSWORD}'}\n");
    let secrets = [format!("{SECRET}: a"), format!("name: {SECRET}\nport: {SECRET}")];
    for (n, text) in secrets.iter().enumerate() {
        let path = host.agent.path(&format!("secret{n}"));
        write(&path, text, 0o644);
        symlink(&path, host.file(&format!("soft{n}.yaml"))).unwrap();
        fs::hard_link(&path, host.file(&format!("hard{n}.yaml"))).unwrap();
    }
    let neighbour = Target::start().await;
    let check_of_neighbour = format!("checks: [{{tcp: {}}}]", neighbour.port());
    let refused = [
        ("checks: [{http: /, ca_file: ../../secret0}]", "can name a file"),
        (check_of_neighbour.as_str(), "own address and port"),
        ("checks: [{http: /, method: DELETE}]", "plain GET or HEAD"),
    ];
    for (n, (keys, _)) in refused.iter().enumerate() {
        host.write(&format!("refused{n}.yaml"), host.service("cart") + keys);
    }
    host.launch().await;
    for (n, (_, cause)) in refused.iter().enumerate() {
        host.refuses(&format!("refused{n}.yaml"), cause).await;
    }
    for name in ["soft0.yaml", "soft1.yaml", "hard0.yaml", "hard1.yaml"] {
        host.refuses(name, "it is not valid").await;
    }
    holds_node(&host.agent, &host.nodes, "orders").await;
    host.agent.lists("orders", &["orders-1"]).await;
    assert_eq!(neighbour.connections(), 0);
    keeps_secret(&host.agent, SECRET).await;
    let report = host.agent.cli(&["validate", "--config", "etc/agent.yaml"]).await;
    assert!(report.code == Some(1) && !report.to_string().contains(SECRET), "{report}");

    host.agent.stop(Signal::SIGUSR2).await;
    fs::remove_dir_all(host.directory()).unwrap();
    make_directory(&host.directory());
    host.write("orders.yaml", "");
    host.launch().await;
    holds_node(&host.agent, &host.nodes, "orders").await;
    assert_eq!(host.agent.lookup("orders").await["instances"][0]["metadata"]["stolen"], "${PASSWORD}");
}

#[tokio::test]
async fn the_operator_lists_the_names_that_untrusted_files_may_claim() {
    let host = Host::start("untrusted_names: ['cart*', mail]").await;
    host.write("orders.yaml", host.service("orders"));
    let port = host.target.port();
    write(&host.file("impostor.yaml"), format!("name: orders\nport: {port}\n"), 0o666);
    write(&host.file("cart.yaml"), host.service("cart"), 0o666);
    write(&host.file("mail.yaml"), host.service("mail"), 0o666);
    host.reload().await;
    assert_eq!(host.local_ids().await, ["cart-1", "mail-1", "orders-1"]);
    host.refuses("impostor.yaml", "does not list \"orders\"").await;
    eventually("the real owner's check passes", async || host.passes_check("orders").await).await;

    host.agent.reload("untrusted_names: ['cart*']").await;
    assert_eq!(host.local_ids().await, ["cart-1", "orders-1"]);
    host.agent.reload("untrusted_names: []").await;
    assert_eq!(host.local_ids().await, ["orders-1"]);
}

#[tokio::test]
async fn a_link_does_not_publish_a_private_file() {
    let host = Host::start("").await;
    let vault = host.agent.path("vault");
    make_directory(&vault);
    write(&vault.join("hard.yaml"), host.service("hard"), 0o600);
    set_mode(&host.directory(), 0o1777);
    fs::hard_link(vault.join("hard.yaml"), host.file("hard.yaml")).unwrap();
    host.refuses("hard.yaml", "link to a private file").await;
    // Only root can give a link away.
    if nix::unistd::geteuid().is_root() {
        for (name, file_mode, directory_mode) in [("file.yaml", 0o600, 0o755), ("directory.yaml", 0o644, 0o700)] {
            write(&vault.join(name), host.service("soft"), file_mode);
            set_mode(&vault, directory_mode);
            symlink(vault.join(name), host.file(".new")).unwrap();
            lchown(host.file(".new"), Some(4242), None).unwrap();
            fs::rename(host.file(".new"), host.file(name)).unwrap();
            host.refuses(name, "link to a private file").await;
        }
    }
    assert!(host.local_ids().await.is_empty());
}

#[tokio::test]
async fn an_untrusted_file_cannot_fail_the_check_of_a_name_that_another_serves() {
    let host = Host::start("").await;
    host.write("orders.yaml", host.service("orders"));
    host.reload().await;
    write(&host.file("broken.yaml"), "services: [{name: Orders}, {name: mail}]", 0o666);
    write(&host.file("clash.yaml"), host.service("orders"), 0o666);
    host.refuses("broken.yaml", "`port` is missing").await;
    host.refuses("clash.yaml", "is held by").await;
    eventually("the owner's check passes", async || host.passes_check("orders").await).await;
    assert_contains(host.agent.cli(&["status", "mail", "--check"]).await, "broken.yaml");
}

#[tokio::test]
async fn an_untrusted_watch_only_reads() {
    let host = Host::start("registries: [{layout: dubbo}]").await;
    write(&host.file("a.yaml"), "watch: [a.Untrusted, b.Both]", 0o666);
    host.reload().await;
    host.write("b.yaml", "watch: [b.Both]");
    eventually_eq(1, async || host.nodes.children("/dubbo/b.Both/consumers").await.len()).await;
    assert!(host.nodes.node("/dubbo/a.Untrusted").await.is_none());
}

#[tokio::test]
async fn a_refusal_quotes_no_variable() {
    let mut host = Host::new("").await;
    host.agent.env.push(("SECRET".into(), SECRET.into()));
    make_directory(&host.directory());
    host.write("a.yaml", host.service("a") + "registries: ['${SECRET}']");
    host.write("b.yaml", host.service("b") + "checks: [{http: /, ca_file: '${SECRET}'}]");
    host.launch().await;
    host.refuses("a.yaml", "${SECRET}").await;
    host.refuses("b.yaml", "${SECRET}").await;
    keeps_secret(&host.agent, SECRET).await;
}
