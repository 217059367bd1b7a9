//! Crash detection. The checks here run once an hour, so only the kernel's word can explain a removal.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::process::Command;

use socket2::{Domain, Socket, Type};

use crate::support::*;
use crate::{offline, service, web_server};

/// Several of the detector's periods.
const WATCHED: std::time::Duration = ms(700);

fn hourly(name: &str, address: &str, port: u16) -> Value {
    let mut service = service(name, port, json!([{"tcp": port, "interval": "1h", "timeout": "20s"}]));
    service["address"] = address.into();
    service
}

/// Other sockets may share its port. On IPv6 it takes IPv4 too.
pub fn listener(host: &str, port: u16) -> Socket {
    let address = SocketAddr::new(host.parse().unwrap(), port);
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None).unwrap();
    socket.set_reuse_port(true).unwrap();
    // A free port may still have an earlier test's connections in TIME_WAIT.
    socket.set_reuse_address(true).unwrap();
    if address.is_ipv6() {
        socket.set_only_v6(false).unwrap();
    }
    socket.bind(&address.into()).unwrap();
    socket.listen(128).unwrap();
    socket
}

/// A process that owns the socket. Dropping it is a SIGKILL.
pub fn owner(socket: Socket) -> Process {
    Process::spawn_as_is(Command::new("sleep").arg("600").stdin(OwnedFd::from(socket)))
}

pub async fn stays_up(agent: &Agent, id: &str) {
    holds_for(WATCHED, format!("{id} is up"), async || agent.local(id).await["health"] == "up").await;
}

pub async fn is_found_crashed(agent: &Agent, id: &str) {
    agent.judges(id, "down").await;
    assert_eq!(agent.local(id).await["crashed"], true);
}

#[tokio::test]
async fn a_killed_service_leaves_another_agents_lookups_and_its_successor_returns() {
    let zk = Zookeeper::start().await;
    let port = free_port();
    let server = owner(listener("127.0.0.1", port));
    let mut provider = Agent::new(&zk, json!({"services": [hourly("orders", "127.0.0.1", port)]}));
    if nix::unistd::geteuid().is_root() {
        // The one capability lets it reach the test's files.
        let nobody = "setpriv --reuid=65534 --regid=65534 --clear-groups --inh-caps=+dac_override \
                      --ambient-caps=+dac_override";
        provider.wrapper = nobody.split_whitespace().map(String::from).collect();
    }
    provider.launch().await;
    let status = std::fs::read_to_string(format!("/proc/{}/status", provider.process().pid())).unwrap();
    assert!(!status.contains("Uid:\t0\t"), "{status}");
    let consumer = Agent::start(&zk, "").await;
    consumer.lists("orders", &["orders"]).await;

    drop(server);
    consumer.lists("orders", &[]).await;
    provider.logs(&["service is down", "listening socket is gone"]).await;

    let server = owner(listener("127.0.0.1", port));
    consumer.lists("orders", &["orders"]).await;
    drop(server);
    consumer.lists("orders", &[]).await;
}

#[tokio::test]
async fn watching_makes_no_connection() {
    let mut target = Target::start().await;
    let agent = offline(json!({"services": [hourly("orders", "127.0.0.1", target.port())]})).await;
    agent.judges("orders", "up").await;
    eventually_eq(1, async || target.connections()).await;
    holds_for(secs(3), "the first check made the only connection", async || target.connections() == 1).await;
    let held = sh(&format!("ss -Htn state established dport = :{}", target.port())).await;
    assert_eq!(held, "");

    target.stop().await;
    is_found_crashed(&agent, "orders").await;
}

#[tokio::test]
async fn a_service_that_starts_after_the_agent_does_not_wait_for_its_interval() {
    let port = free_port();
    let agent = offline(json!({"services": [hourly("orders", "127.0.0.1", port)]})).await;
    agent.judges("orders", "down").await;
    let _server = owner(listener("127.0.0.1", port));
    agent.judges("orders", "up").await;
}

/// With this many services the agent lists all listeners, instead of asking about each.
#[tokio::test]
async fn among_many_services_a_start_a_crash_and_a_return_are_noticed() {
    let crowd = Target::start().await;
    let port = free_port();
    let mut services = Vec::from_iter((0..40).map(|n| hourly(&format!("other-{n}"), "127.0.0.1", crowd.port())));
    services.push(hourly("orders", "127.0.0.1", port));
    let agent = offline(json!({"services": services})).await;
    agent.judges("orders", "down").await;
    for host in ["127.0.0.1", "::"] {
        let server = owner(listener(host, port));
        agent.judges("orders", "up").await;
        stays_up(&agent, "orders").await;
        drop(server);
        is_found_crashed(&agent, "orders").await;
    }
}

#[tokio::test]
async fn a_crash_ends_a_lease_holders_listing_too() {
    let port = free_port();
    let server = owner(listener("127.0.0.1", port));
    let agent = offline(json!({})).await;
    agent.control.put("/v1/local/cart", json!({"name": "cart", "port": port, "lease": "1h"})).await.expect(200);
    stays_up(&agent, "cart").await;
    drop(server);
    is_found_crashed(&agent, "cart").await;
}

#[tokio::test]
async fn a_restart_of_the_agent_brings_no_dead_lease_holder_back() {
    let mut agent = offline(json!({})).await;
    let [before, during, alive] = ["before", "during", "alive"].map(|id| {
        let port = free_port();
        (id, port, owner(listener("127.0.0.1", port)))
    });
    for (id, port, _) in [&before, &during, &alive] {
        let leased = json!({"name": "cart", "port": port, "lease": "1h"});
        agent.control.put(&format!("/v1/local/{id}"), leased).await.expect(200);
    }
    stays_up(&agent, "alive").await;
    drop(before);
    is_found_crashed(&agent, "before").await;
    agent.stop(Signal::SIGUSR2).await;
    drop(during);
    agent.launch().await;

    assert_ne!(agent.local("before").await["health"], "up");
    is_found_crashed(&agent, "during").await;
    stays_up(&agent, "alive").await;
}

#[tokio::test]
async fn ipv6_wildcard_and_named_listeners_are_seen() {
    isolated(async {
        let cases = [
            ("six", "::1", "::1"),
            ("any-four", "0.0.0.0", "127.0.0.1"),
            ("any-six", "::", "::1"),
            ("dual-stack", "::", "127.0.0.1"),
            ("mapped", "::ffff:127.0.0.1", "127.0.0.1"),
            ("named", "127.0.0.1", "localhost"),
        ]
        .map(|(id, bound, address)| (id, bound, address, free_port()));
        let servers = cases.map(|(_, bound, _, port)| owner(listener(bound, port)));
        let agent = offline(json!({"services": cases.map(|(id, _, address, port)| hourly(id, address, port))})).await;
        for (id, ..) in cases {
            agent.judges(id, "up").await;
        }
        stays_up(&agent, "named").await;
        for ((id, ..), server) in cases.into_iter().zip(servers) {
            assert_eq!(agent.local(id).await["health"], "up", "{id}");
            drop(server);
            is_found_crashed(&agent, id).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_socket_that_is_handed_over_or_shared_does_not_flap() {
    let handed = free_port();
    let shared = free_port();
    let mut socket = Some(listener("127.0.0.1", handed));
    let generation = |socket: &Option<Socket>| {
        [owner(socket.as_ref().unwrap().try_clone().unwrap()), owner(listener("127.0.0.1", shared))]
    };
    let mut servers = generation(&socket);
    let services = [hourly("handed", "127.0.0.1", handed), hourly("shared", "127.0.0.1", shared)];
    let agent = offline(json!({"services": services})).await;
    agent.judges("handed", "up").await;
    agent.judges("shared", "up").await;
    for _ in 0..20 {
        drop(std::mem::replace(&mut servers, generation(&socket)));
        holds_for(ms(60), "nothing goes down", async || !agent.log().contains("service is down")).await;
    }
    socket.take();
    stays_up(&agent, "handed").await;
    assert!(!agent.log().contains("service is down"));

    drop(servers);
    is_found_crashed(&agent, "handed").await;
    is_found_crashed(&agent, "shared").await;
}

#[tokio::test]
async fn of_a_listener_in_another_namespace_the_checks_decide() {
    isolated(async {
        let log = Log::new("container");
        let directory = tempfile::tempdir().unwrap();
        let container = Process::spawn(Command::new("unshare").args(["--net", "sleep", "600"]), &log);
        let pid = container.pid();
        let namespace = |of: &str| std::fs::read_link(format!("/proc/{of}/ns/net")).unwrap();
        eventually("it has its own network", async || namespace(&pid.to_string()) != namespace("self")).await;
        sh(&format!(
            "ip link add outer type veth peer name inner netns {pid}
             ip address add 192.0.2.1/24 dev outer; ip link set outer up
             nsenter -t {pid} -n sh -ec 'ip address add 192.0.2.2/24 dev inner; ip link set inner up'"
        ))
        .await;
        let mut python = Command::new("nsenter");
        python.args(["-t", &pid.to_string(), "-n", "python3"]);
        let server = Process::spawn(web_server(&mut python, "192.0.2.2", 8080, directory.path()), &log);
        eventually("it serves", async || tokio::net::TcpStream::connect("192.0.2.2:8080").await).await;

        // An unrelated local listener on the same port must not be taken for it.
        let namesake = owner(listener("0.0.0.0", 8080));
        let mut quick = hourly("quick", "192.0.2.2", 8080);
        quick["checks"][0]["interval"] = "200ms".into();
        let agent = offline(json!({"services": [hourly("slow", "192.0.2.2", 8080), quick]})).await;
        agent.judges("slow", "up").await;
        agent.judges("quick", "up").await;
        stays_up(&agent, "quick").await;

        drop((server, namesake));
        agent.judges("quick", "down").await;
        assert_eq!(agent.local("quick").await["crashed"], false);
        stays_up(&agent, "slow").await;
    })
    .await;
}
