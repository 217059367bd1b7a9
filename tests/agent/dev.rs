//! `zoocar dev`: the whole job with no set-up.

use std::net::SocketAddr;

use tempfile::TempDir;

use crate::support::*;

struct Dev {
    process: Process,
    http: SocketAddr,
    log: Log,
    _home: TempDir,
}

impl Dev {
    fn spawn(extra: &[&str]) -> Self {
        let http = free_address();
        let dns = free_address();
        let home = tempfile::tempdir().unwrap();
        let mut command = zoocar(&["dev", "--http", &http.to_string(), "--dns", &dns.to_string()]);
        command.args(extra).current_dir(&home).env("HOME", home.path()).env_remove("XDG_STATE_HOME");
        let log = Log::new("zoocar dev");
        Self { process: Process::spawn(&mut command, &log), http, log, _home: home }
    }

    /// Runs the first line that it printed for the program, as a user would paste it.
    async fn suggested(&self, program: &str) -> String {
        let find =
            async || self.log.text().lines().map(str::trim).find(|line| line.starts_with(program)).map(String::from);
        let line = eventually(format!("a {program} line"), find).await;
        sh(&format!("export no_proxy='*'; {line}")).await
    }

    async fn sample(&self) -> Value {
        eventually("the sample service", async || {
            let reply = Http::tcp(self.http).try_get("/v1/services/hello").await.ok()?;
            reply.json()["instances"].get(0).cloned()
        })
        .await
    }
}

#[tokio::test]
async fn with_nothing_installed_the_printed_commands_find_a_working_sample() {
    let dev = Dev::spawn(&[]);
    let sample = dev.sample().await;
    assert_eq!(sample["address"], "127.0.0.1");
    assert!(!curl(&format!("http://127.0.0.1:{}/", sample["port"])).await.is_empty());

    assert_contains(dev.suggested("curl ").await, sample["id"].as_str().unwrap());
    assert_contains(dev.suggested("dig ").await, &sample["port"].to_string());

    dev.process.signal(Signal::SIGINT);
    assert_eq!(dev.process.exit().await.code(), Some(0));
}

#[tokio::test]
async fn given_a_zookeeper_it_registers_and_looks_up_there() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    nodes.register("orders", "a", "192.0.2.1", 80).await;
    let dev = Dev::spawn(&["--zookeeper", &zk.to_string()]);

    let sample = dev.sample().await;
    assert_eq!(nodes.children("/services/hello").await, [sample["id"].as_str().unwrap()]);
    assert_eq!(pluck(&Http::tcp(dev.http).json("/v1/services/orders").await["instances"], "id"), ["a"]);

    dev.process.signal(Signal::SIGTERM);
    assert_eq!(dev.process.exit().await.code(), Some(0));
    assert!(nodes.children("/services/hello").await.is_empty());
}
