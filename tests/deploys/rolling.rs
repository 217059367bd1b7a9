//! A rolling deploy under load.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::process::Command;

use futures_util::future::join_all;

use crate::support::*;
use crate::web_server;

/// A web server with an agent of its own.
struct Host {
    id: String,
    port: u16,
    agent: Agent,
    server: Option<Process>,
    log: Log,
}

impl Host {
    async fn start(zk: &Zookeeper, id: &str) -> Self {
        let port = free_port();
        let config = json!({"services": [{"name": "web", "id": id, "port": port, "checks": [{"http": "/"}]}]});
        let mut host =
            Self { id: id.into(), port, agent: Agent::start(zk, config).await, server: None, log: Log::new(id) };
        host.install("old");
        host
    }

    /// Kills the server, and starts one that answers with its id and this release. It does not wait.
    fn install(&mut self, release: &str) {
        self.server = None;
        let site = self.agent.path(release);
        std::fs::create_dir(&site).unwrap();
        std::fs::write(site.join("index.html"), format!("{} {release}", self.id)).unwrap();
        self.server =
            Some(Process::spawn(web_server(&mut Command::new("python3"), "127.0.0.1", self.port, &site), &self.log));
    }
}

#[tokio::test]
async fn three_instances_are_replaced_in_turn_with_no_failed_call() {
    let zk = Zookeeper::start().await;
    let mut hosts = join_all(["a", "b", "c"].map(|id| Host::start(&zk, id))).await;
    let consumer = Agent::start(&zk, "").await;
    consumer.lists("web", &["a", "b", "c"]).await;

    let answers = RefCell::new(BTreeSet::new());
    let is_done = Cell::new(false);
    // It never retries, so any failure fails the test.
    let client = async |strategy: &str| {
        let http = Http::tcp(consumer.http_address);
        let mut pace = tokio::time::interval(ms(20));
        let web = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        while !is_done.get() {
            pace.tick().await;
            let instance = http.json(&format!("/v1/services/web/pick?strategy={strategy}&key=k")).await;
            let url = format!("http://{}:{}/", instance["address"].as_str().unwrap(), instance["port"]);
            let answer = Reply::to(web.get(url)).await.expect(200).text;
            answers.borrow_mut().insert(answer);
        }
    };
    let answered = async |answer: String| eventually(&answer, async || answers.borrow().contains(&answer)).await;
    let deploy = async {
        for host in &mut hosts {
            answered(format!("{} old", host.id)).await;
            host.agent.cli(&["drain", &host.id, "--reason", "deploy", "--wait", "2s"]).await.success();
            host.install("new");
            host.agent.cli(&["resume", &host.id, "--wait", "25s"]).await.success();
            answered(format!("{} new", host.id)).await;
        }
        is_done.set(true);
    };
    tokio::join!(deploy, join_all(["round_robin", "weighted", "sticky", "hash"].map(client)));
    assert_eq!(answers.borrow().len(), 6);
}
