//! Dead host names and a silent resolver cost only the services that have no other address.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use hickory_proto::op::MessageType;
use tempfile::NamedTempFile;
use tokio::net::UdpSocket;
use tokio_util::task::AbortOnDropHandle;

use crate::support::dns::{Message, RData, Record, RecordType, ResponseCode};
use crate::support::scene::*;
use crate::support::*;

/// The name server of an [`isolated`] test. It never answers for a name with `dead` in it, gives 127.0.0.1 for one
/// that begins with `live`, and knows no other.
pub struct NameServer {
    is_silent: Arc<AtomicBool>,
    _files: [NamedTempFile; 3],
    _task: AbortOnDropHandle<()>,
}

impl NameServer {
    pub async fn start() -> Self {
        Self::answering_after(Duration::ZERO).await
    }

    async fn answering_after(delay: Duration) -> Self {
        let files = [
            replace("/etc/resolv.conf", "nameserver 127.0.0.1\noptions timeout:30 attempts:5\n").await,
            replace("/etc/hosts", "127.0.0.1 localhost\n127.0.0.7 listed.test\n").await,
            replace("/etc/nsswitch.conf", "hosts: files dns\n").await,
        ];
        let socket = UdpSocket::bind("127.0.0.1:53").await.unwrap();
        let is_silent = Arc::new(AtomicBool::new(false));
        let task = AbortOnDropHandle::new(tokio::spawn(serve(Arc::new(socket), is_silent.clone(), delay)));
        Self { is_silent, _files: files, _task: task }
    }

    pub fn set_silent(&self, is_silent: bool) {
        self.is_silent.store(is_silent, Relaxed);
    }
}

async fn replace(path: &str, text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    sh(&format!("mount --bind {} {path}", file.path().display())).await;
    file
}

async fn serve(socket: Arc<UdpSocket>, is_silent: Arc<AtomicBool>, delay: Duration) {
    let mut packet = [0; 2048];
    loop {
        let (length, peer) = socket.recv_from(&mut packet).await.unwrap();
        let mut reply = Message::from_vec(&packet[..length]).unwrap();
        let asked = reply.queries[0].clone();
        let name = asked.name().to_ascii();
        if is_silent.load(Relaxed) || name.contains("dead") {
            continue;
        }
        reply.metadata.message_type = MessageType::Response;
        reply.metadata.recursion_available = true;
        if !name.starts_with("live") {
            reply.metadata.response_code = ResponseCode::NXDomain;
        } else if asked.query_type() == RecordType::A {
            reply.add_answer(Record::from_rdata(asked.name().clone(), 30, RData::A(Ipv4Addr::LOCALHOST.into())));
        }
        let socket = socket.clone();
        tokio::spawn(async move {
            tokio::time::sleep(delay).await;
            socket.send_to(&reply.to_vec().unwrap(), peer).await.unwrap();
        });
    }
}

fn threads(agent: &Agent) -> usize {
    std::fs::read_dir(format!("/proc/{}/task", agent.process().pid())).unwrap().count()
}

#[tokio::test]
async fn the_dead_names_of_many_services_delay_no_other_name() {
    isolated(async {
        let _names = NameServer::start().await;
        let zk = Zookeeper::start().await;
        let nodes = zk.client().await;
        let broken = Vec::from_iter((0..8).map(|number| format!("broken{number}")));
        for service in &broken {
            for id in 0..24 {
                nodes.register(service, &id.to_string(), &format!("dead{id}.{service}.test"), 80).await;
            }
        }
        nodes.register("orders", "a", "live.test", 80).await;
        nodes.register("cart", "a", "listed.test", 80).await;
        let agent = Agent::start(&zk, "").await;
        let names = Vec::from_iter(broken.iter().map(|service| format!("{service}.service.zk.internal")));
        let replies = futures_util::future::join_all(names.iter().map(|name| agent.dns.query(name, RecordType::A)));
        assert!(replies.await.iter().all(|reply| reply.metadata.response_code == ResponseCode::ServFail));

        assert_eq!(agent.dns.addresses("orders").await, ["127.0.0.1"]);
        assert_eq!(agent.dns.addresses("cart").await, ["127.0.0.7"]);
        assert!(threads(&agent) < 50, "{}", threads(&agent));
        agent.shows_fault("resolver").await;
        eventually_eq(json!(broken), async || agent.faults("resolver").await[0]["services"].take()).await;
    })
    .await;
}

#[tokio::test]
async fn dead_names_delay_no_other_name_of_a_slow_resolver() {
    isolated(async {
        let _names = NameServer::answering_after(ms(600)).await;
        let zk = Zookeeper::start().await;
        let nodes = zk.client().await;
        let broken = Vec::from_iter((0..30).map(|number| format!("broken{number}")));
        for service in &broken {
            for id in 0..8 {
                nodes.register(service, &id.to_string(), &format!("dead{id}.{service}.test"), 80).await;
            }
        }
        nodes.register("orders", "a", "live.test", 80).await;
        let agent = Agent::start(&zk, "").await;
        let names = Vec::from_iter(broken.iter().map(|service| format!("{service}.service.zk.internal")));
        futures_util::future::join_all(names.iter().map(|name| agent.dns.query(name, RecordType::A))).await;

        within(secs(5), "the healthy name resolves", async || {
            agent.dns.query("orders.service.zk.internal", RecordType::A).await.answers.len() == 1
        })
        .await;
    })
    .await;
}

#[tokio::test]
async fn a_silent_resolver_deregisters_only_what_has_died() {
    isolated(async {
        let names = NameServer::start().await;
        let zk = Zookeeper::start().await;
        let nodes = zk.client().await;
        let target = Target::start().await;
        let mut doomed = Target::start().await;
        let service = |name: &str, port: u16, kind: &str, value: String| {
            let check = json!({kind: value, "interval": "100ms", "timeout": "1s", "fall": 1});
            json!({"name": name, "id": format!("{name}-1"), "port": port, "checks": [check]})
        };
        let services = [
            service("orders", target.port(), "http", "/health".into()),
            service("cart", target.port(), "tcp", format!("live-other.test:{}", target.port())),
            service("doomed", doomed.port(), "tcp", doomed.port().to_string()),
            service("mistyped", target.port(), "tcp", format!("missing.test:{}", target.port())),
        ];
        let servers = format!("live-zk.test:{}", zk.address.port());
        let mut agent = Agent::start(servers, json!({"advertise": "live.test", "services": services})).await;
        for name in ["orders", "cart", "doomed"] {
            holds_node(&agent, &nodes, name).await;
        }
        agent.judges("mistyped-1", "down").await;
        let saved = async || std::fs::read_to_string(agent.state_dir().join("hosts.json")).unwrap_or_default();
        eventually_eq(3, async || saved().await.matches("live").count()).await;

        names.set_silent(true);
        let are_listed =
            async || nodes.node(ORDERS).await.is_some() && nodes.node("/services/cart/cart-1").await.is_some();
        holds_for(secs(2), "the nodes stay", are_listed).await;
        agent.restart(Signal::SIGUSR2).await;
        holds_for(secs(3), "the nodes stay", are_listed).await;
        agent.judges("cart-1", "up").await;
        holds_node(&agent, &nodes, "orders").await;
        assert_contains(&agent.local("mistyped-1").await["problems"], "no verdict: missing.test cannot be resolved");
        doomed.stop().await;
        gone(&nodes, "/services/doomed/doomed-1").await;

        names.set_silent(false);
        agent.judges("mistyped-1", "down").await;
    })
    .await;
}

#[tokio::test]
async fn services_register_under_an_advertised_name_that_was_never_resolved() {
    isolated(async {
        let names = NameServer::start().await;
        let zk = Zookeeper::start().await;
        names.set_silent(true);
        let target = Target::start().await;
        let service = |number| json!({"name": "orders", "id": format!("o{number}"), "port": target.port()});
        let services = Vec::from_iter((0..200).map(service));
        let agent = Agent::start(&zk, json!({"advertise": "live.test", "services": services})).await;
        agent.counts("orders", 200).await;
        assert!(threads(&agent) < 50, "{}", threads(&agent));
        assert_eq!(agent.shows_fault("resolver").await["services"], json!(["orders"]));
        names.set_silent(false);
        agent.recovers_from("resolver").await;
    })
    .await;
}

#[tokio::test]
async fn inspect_waits_for_a_slow_name_server() {
    isolated(async {
        let _names = NameServer::answering_after(secs(3)).await;
        let zk = Zookeeper::start().await;
        let report = inspect::inspect(format!("live.test:{}", zk.address.port()), &["--timeout", "50s"]).await;
        assert_contains(report.success(), "Read live.test");
    })
    .await;
}
