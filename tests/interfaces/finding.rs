//! How client commands find the agent. They try default places, so these tests run in namespaces of their own.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::exits;
use crate::support::agent::binary;
use crate::support::*;

/// Hides any agent that is installed on this machine, and gives an empty home directory.
async fn bare_host() -> TempDir {
    sh("mount -t tmpfs none /var/lib; [ ! -e /etc/zoocar ] || mount -t tmpfs none /etc/zoocar").await;
    TempDir::new().unwrap()
}

/// A command as a user with no privileges types it in their home directory.
fn typed(home: &Path, line: &str) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--bounding-set=-all", "--inh-caps=-all"]).arg(binary()).args(line.split(' '));
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", home).current_dir(home);
    command
}

#[tokio::test]
async fn commands_work_beside_dev_whatever_the_proxy_variables_and_the_file_at_hand() {
    isolated(async {
        let home = bare_host().await;
        let proxy = Target::start().await;
        let log = Log::new("dev");
        let cli = async |line: &str| {
            let variables = ["http_proxy", "HTTP_PROXY", "ALL_PROXY"].map(|name| (name, proxy.url("")));
            run(typed(home.path(), line).envs(variables)).await
        };
        assert_contains(exits(3, cli("status").await), "http://127.0.0.1:8761");
        let _dev = Process::spawn(&mut typed(home.path(), "dev"), &log);
        eventually("the sample is listed", async || cli("lookup hello").await.code == Some(0)).await;
        assert_contains(cli("services").await.success(), "hello");
        cli("drain hello").await.success();
        assert_contains(cli("status").await.success(), "drained");
        cli("resume hello --wait 30s").await.success();
        for suggested in log.text().lines().filter_map(|line| line.strip_prefix("  zoocar ")) {
            cli(suggested).await.success();
        }

        // The file is some other agent's, so it may be read past, but not changed past.
        fs::write(home.path().join("agent.yaml"), "state_dir: state\nhttp: { listen: 127.0.0.1:1 }\n").unwrap();
        cli("status").await.success();
        exits(3, cli("status --config agent.yaml").await);
        exits(3, cli("drain --all").await);
        assert_contains(exits(1, cli("status --config agnet.yaml").await), "agnet.yaml");
        assert_eq!(proxy.connections(), 0);
    })
    .await;
}

#[tokio::test]
async fn a_user_who_cannot_open_the_socket_reads_over_http_even_while_the_file_is_broken() {
    isolated(async {
        let home = bare_host().await;
        let port = free_port();
        let mut agent =
            Agent::new(free_address(), json!({"http": {"listen": format!("0.0.0.0:{port}"), "token": "s3cret"}}));
        agent.launch().await;
        let file = home.path().join("agent.yaml");
        let token = home.path().join("token");
        let http = format!("http:\n  listen: 0.0.0.0:{port}\n  token_file: token\n  writable: [oops\n");
        fs::write(file, format!("services: [ {{\nstate_dir: {}\n{http}", agent.state_dir().display())).unwrap();
        fs::write(&token, "s3cret\n").unwrap();
        let cli = async |line: &str| run(&mut typed(home.path(), line)).await;
        assert_contains(cli("status").await.success(), "control.sock");

        fs::set_permissions(agent.socket(), Permissions::from_mode(0o000)).unwrap();
        assert_contains(cli("status").await.success(), &format!("asked at http://127.0.0.1:{port}"));
        assert_contains(exits(3, cli("drain --all").await), "sudo");
        fs::set_permissions(token, Permissions::from_mode(0o000)).unwrap();
        assert_contains(exits(3, cli("status").await), "ZOOCAR_TOKEN");
        let variables = [("ZOOCAR_TOKEN", "s3cret"), ("ZOOCAR_URL", &format!("localhost:{port}"))];
        assert_contains(run(typed(home.path(), "status").envs(variables)).await.success(), "asked at http://localhost");
    })
    .await;
}

#[tokio::test]
async fn sudo_finds_the_callers_agent_and_the_systems() {
    isolated(async {
        let roots_home = bare_host().await;
        let callers_home = TempDir::new().unwrap();
        let users = roots_home.path().join("passwd");
        fs::write(&users, format!("caller:x:1000:1000::{}:/bin/sh\n", callers_home.path().display())).unwrap();
        sh(&format!("mount --bind {} /etc/passwd", users.display())).await;
        for state_dir in [callers_home.path().join(".local/state/zoocar"), "/var/lib/zoocar".into()] {
            let mut agent = Agent::new(free_address(), json!({"state_dir": state_dir}));
            agent.spawn();
            let sudo = async |line| run(typed(roots_home.path(), line).env("SUDO_USER", "caller")).await;
            eventually("it is found", async || sudo("status").await.stdout.contains(state_dir.to_str().unwrap())).await;
            sudo("reload").await.success();
        }
    })
    .await;
}

#[tokio::test]
async fn another_program_on_the_port_is_not_taken_for_an_agent() {
    let stranger = Target::with(Behaviour::Body(404, "<html>".into())).await;
    let output = run(&mut zoocar(&["lookup", "orders", "--url", &stranger.url("")])).await;
    assert_contains(exits(3, output), "is not zoocar");
}
