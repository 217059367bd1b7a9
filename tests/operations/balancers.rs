//! The examples, with the real nginx and HAProxy in front of real backends.

use std::collections::BTreeSet;
use std::fs;
use std::net::SocketAddr;

use nix::sys::signal::kill;
use nix::unistd::Pid;

use crate::shipped::{self, command};
use crate::support::*;

/// Addresses that would add a directive, or would mean something other than a host.
const HOSTILE: [&str; 6] = [
    "127.0.0.1:1; } server { listen 1; } upstream x { server 127.0.0.1",
    "127.0.0.1:1\n    http-request deny\n    server x 127.0.0.1",
    "unix:/nonexistent",
    "fd@9",
    "${HOME}",
    "0.0.0.0",
];

struct Site {
    zk: Zookeeper,
    agent: Agent,
    front: SocketAddr,
    log: Log,
}

impl Site {
    /// Copies a directory of examples beside the agent's file.
    async fn new(example: &str) -> Self {
        let zk = Zookeeper::start().await;
        let agent = Agent::new(&zk, "").env("PATH", shipped::search_path());
        let site = Self { zk, agent, front: free_address(), log: Log::new(example) };
        let changes = [
            ("/tmp/", site.at("")),
            ("/var/lib/zoocar/", site.at("out/")),
            ("/etc/zoocar/", site.at("")),
            ("/etc/haproxy/", site.at("")),
            ("127.0.0.1:8000", site.front.to_string()),
            ("127.0.0.1:8753", site.agent.dns.address.to_string()),
            ("    user haproxy\n    group haproxy\n", String::new()),
        ];
        for entry in fs::read_dir(shipped::path(&format!("examples/{example}"))).unwrap() {
            let name = entry.unwrap().file_name().into_string().unwrap();
            fs::write(site.at(&name), shipped::adapted(&format!("examples/{example}/{name}"), &changes)).unwrap();
        }
        site
    }

    fn at(&self, name: &str) -> String {
        self.agent.path(name).display().to_string()
    }

    /// Starts the agent on the example's templates, with the signal that `systemctl reload` would send.
    async fn render(&mut self, signal: &str) -> String {
        let example: Value = serde_saphyr::from_str(&fs::read_to_string(self.at("agent.yaml")).unwrap()).unwrap();
        let mut template = example["templates"][0].clone();
        template["reload"] = json!(["sh", "-c", format!("test ! -e pid || kill -{signal} $(cat pid)")]);
        self.agent.configure(json!({"templates": [template]}));
        self.agent.launch().await;
        eventually_eq("current", async || self.agent.status().await["templates"][0]["state"].take()).await;
        template["destination"].as_str().unwrap().into()
    }

    /// Waits until the front gives exactly these bodies, or these statuses where it has no backend.
    async fn serves(&self, expected: &[&str]) {
        eventually_eq(BTreeSet::from_iter(expected.iter().map(|text| text.to_string())), async || {
            let mut seen = BTreeSet::new();
            for _ in 0..6 {
                seen.insert(match Http::tcp(self.front).try_get("/orders/").await {
                    Ok(reply) if reply.status == 200 => reply.text,
                    Ok(reply) => reply.status.to_string(),
                    Err(error) => error.to_string(),
                });
            }
            seen
        })
        .await;
    }

    async fn follows_the_instances(&self, when_empty: &str, hostile: &[&str]) {
        let backend = |name: &str| Target::with(Behaviour::Body(200, name.into()));
        let a = backend("a").await;
        let b = backend("b").await;
        let nodes = self.zk.client().await;
        self.serves(&[when_empty]).await;
        nodes.register("orders", "a", "127.0.0.1", a.port()).await;
        self.serves(&["a"]).await;
        for (n, address) in hostile.iter().enumerate() {
            nodes.register("orders", &format!("{n}; # \" }} {{"), address, 80).await;
        }
        // By host name, as Spring registers.
        nodes.register("orders", "b", "localhost", b.port()).await;
        self.serves(&["a", "b"]).await;
        nodes.remove("/services/orders/a").await;
        self.serves(&["b"]).await;
        nodes.remove("/services/orders/b").await;
        self.serves(&[when_empty]).await;
    }
}

/// A master process, which takes its workers with it only if it is asked to stop.
struct Master(Process);

impl Master {
    async fn start(site: &Site, line: String) -> Self {
        let master = Self(Process::spawn(&mut command(line), &site.log));
        eventually("the balancer listens", async || Http::tcp(site.front).try_get("/").await).await;
        fs::write(site.at("pid"), master.0.pid().to_string()).unwrap();
        master
    }
}

impl Drop for Master {
    fn drop(&mut self) {
        _ = kill(Pid::from_raw(self.0.pid().cast_signed()), Signal::SIGTERM);
        for _ in 0..1000 {
            if self.0.ended().is_some() {
                return;
            }
            std::thread::sleep(ms(10));
        }
    }
}

#[tokio::test]
async fn nginx_follows_a_template() {
    let mut site = Site::new("nginx").await;
    let upstreams = site.render("HUP").await;
    let empty = fs::read_to_string(&upstreams).unwrap();
    let main = fs::read_to_string(site.at("check.conf")).unwrap().replace(&upstreams, &site.at("site.conf"));
    fs::write(site.at("nginx.conf"), format!("daemon off;\n{}", main.replace(".pid", "-main.pid"))).unwrap();
    let _nginx = Master::start(&site, format!("nginx -e stderr -c {}", site.at("nginx.conf"))).await;
    site.follows_the_instances("502", &HOSTILE).await;
    assert_eq!(fs::read_to_string(upstreams).unwrap(), empty, "the hostile nodes are still there, and leave no trace");
}

#[tokio::test]
async fn haproxy_follows_a_template() {
    let mut site = Site::new("haproxy").await;
    let backends = site.render("USR2").await;
    let empty = fs::read_to_string(&backends).unwrap();
    let _haproxy = Master::start(&site, format!("haproxy -W -db -f {} -f {backends}", site.at("haproxy.cfg"))).await;
    site.follows_the_instances("503", &HOSTILE).await;
    assert_eq!(fs::read_to_string(backends).unwrap(), empty, "the hostile nodes are still there, and leave no trace");
}

#[tokio::test]
async fn haproxy_follows_srv_records() {
    let mut site = Site::new("haproxy").await;
    site.agent.launch().await;
    let _haproxy = Master::start(&site, format!("haproxy -db -f {}", site.at("srv.cfg"))).await;
    site.follows_the_instances("503", &[]).await;
}

#[tokio::test]
async fn haproxy_gets_every_record_of_a_large_service_over_udp() {
    for (instances, offered) in [(120, 8192), (400, 65_535)] {
        let mut site = Site::new("haproxy").await;
        site.zk.client().await.register_many("orders", instances).await;
        site.agent.launch().await;
        site.agent.counts("orders", instances.into()).await;
        let mut config = fs::read_to_string(site.at("srv.cfg")).unwrap();
        for (usual, ours) in [
            ("tcp@", String::new()),
            ("accepted_payload_size 65535", format!("accepted_payload_size {offered}")),
            ("orders 50", format!("orders {instances}")),
            // The front shows the state of the servers, and so never connects to one.
            ("default_backend orders", "stats uri /".into()),
        ] {
            assert_contains(&config, usual);
            config = config.replace(usual, &ours);
        }
        fs::write(site.at("srv.cfg"), config).unwrap();
        let _haproxy = Master::start(&site, format!("haproxy -db -f {}", site.at("srv.cfg"))).await;

        let in_use = async || {
            let table = Http::tcp(site.front).get("/;csv").await.text;
            table.lines().filter(|row| row.starts_with("orders,") && row.contains(",no check,")).count()
        };
        eventually_eq(usize::from(instances), in_use).await;
        holds_for(secs(3), "no server is dropped", async || in_use().await == usize::from(instances)).await;
    }
}
