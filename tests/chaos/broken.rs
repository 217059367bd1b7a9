//! The checker catches agents that are broken on purpose. They are broken from outside: the binary is the real one.

use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::spawn_local;

use crate::checker::{Violation, check};
use crate::history::Event;
use crate::host::Host;
use crate::support::{Proxy, Signal, eventually, secs};
use crate::world::{RECOVERY, World, in_namespaces};

#[tokio::test]
async fn the_checker_catches_each_broken_agent() {
    in_namespaces(break_agents_in_turn()).await;
}

async fn break_agents_in_turn() {
    let world = World::start().await;
    world.recover(RECOVERY).await;
    assert_eq!(check(&world.history.events()), []);

    // It keeps no cache on disk, and restarts during an outage.
    let links = || world.hosts[2].links.iter().chain([&world.hosts[2].far_link]);
    links().for_each(Proxy::cut);
    restart_after(&world.hosts[2], "rm -r state/cache").await;
    caught(&world, |violation| matches!(violation, Violation::Failed(lookup) if lookup.agent == 2)).await;
    links().for_each(Proxy::heal);

    // It registers its instances under another service's name.
    let steady = world.hosts[0].services[0].instance();
    restart_after(&world.hosts[0], r#"sed -i 's/"name":"orders"/"name":"search"/g' etc/agent.yaml"#).await;
    caught(
        &world,
        |violation| matches!(violation, Violation::Invented { instance, .. } if instance.port == steady.port),
    )
    .await;
    caught(&world, |violation| matches!(violation, Violation::Vanished { instance, .. } if *instance == steady)).await;

    // It forgets its predecessor's session, and so takes no node over.
    let inherited = world.hosts[1].services[1].path();
    restart_after(&world.hosts[1], "rm state/sessions.json").await;
    world.hosts[1].agent.lock().await.connected().await;
    world.converge(&[], secs(2)).await;
    caught(&world, |violation| matches!(violation, Violation::WrongOwner { seen, .. } if seen.path == inherited)).await;
    caught(&world, |violation| matches!(violation, Violation::StrayNode(node) if node.path.contains("search/host0")))
        .await;
    caught(&world, |violation| matches!(violation, Violation::MissingNode { path } if path.contains("orders/host0")))
        .await;
}

#[tokio::test]
async fn the_checker_catches_an_agent_whose_watches_are_dead() {
    in_namespaces(deafen_an_agent()).await;
}

async fn deafen_an_agent() {
    let world = World::start().await;
    assert!(world.converge(&[], RECOVERY).await);
    // A patient agent, because a reconnection would make it read everything again.
    let deaf = &world.hosts[0];
    for (link, server) in deaf.links.iter().zip(&world.servers.addresses) {
        link.point_to(without_watch_events(*server).await);
    }
    deaf.restart(Signal::SIGUSR2, secs(0), true).await;
    assert!(world.converge(&[], RECOVERY).await);

    assert!(!world.recover(secs(5)).await);
    caught(&world, |violation| {
        let Violation::WrongView { expected, seen } = violation else { return false };
        let lacks_the_marker = seen.answer.as_ref().is_ok_and(|answer| !answer.instances.contains(&expected[0]));
        seen.agent == 0 && lacks_the_marker
    })
    .await;
    caught(
        &world,
        |violation| matches!(violation, Violation::MissingNode { path } if *path == deaf.services[0].path()),
    )
    .await;

    // An instance fails on another agent, and the deaf one goes on listing it as fresh.
    let began = world.history.now();
    let failing = world.hosts[1].services[1].instance();
    world.hosts[1].flip_health(0).await;
    caught(&world, |violation| *violation == Violation::FreshButKeeps { agent: 0, instance: failing.clone() }).await;
    world.history.record(Event::HostFaultsOnly(began..world.history.now()));
    let affected = Violation::Affected { seen_by: Some(0), expected: None, seen: vec![failing] };
    caught(&world, |violation| *violation == affected).await;
}

/// Restarts the agent with SIGUSR2, through a shell that runs the script in its directory first.
async fn restart_after(host: &Host, script: &str) {
    host.agent.lock().await.wrapper = ["sh", "-ec", &format!("{script}; exec \"$@\""), "sh"].map(String::from).into();
    host.restart(Signal::SIGUSR2, secs(0), true).await;
}

#[track_caller]
fn caught(world: &World, is_expected: impl Fn(&Violation) -> bool) -> impl Future<Output = ()> {
    eventually("the checker reports it", async move || {
        check(&world.history.events()).iter().any(|(_, violation)| is_expected(violation))
    })
}

/// The address of a relay to the server that passes on everything else.
async fn without_watch_events(server: SocketAddr) -> SocketAddr {
    let listener = TcpListener::bind((server.ip(), 0)).await.unwrap();
    let address = listener.local_addr().unwrap();
    spawn_local(async move {
        loop {
            spawn_local(relay(listener.accept().await.unwrap().0, server));
        }
    });
    address
}

async fn relay(mut client: TcpStream, server: SocketAddr) -> io::Result<()> {
    const EVENT_XID: [u8; 4] = (-1_i32).to_be_bytes();
    let mut server = TcpStream::connect(server).await?;
    let (mut from_client, mut to_client) = client.split();
    let (mut from_server, mut to_server) = server.split();
    let replies = async {
        loop {
            let length = from_server.read_u32().await?;
            let mut frame = vec![0; length as usize];
            from_server.read_exact(&mut frame).await?;
            if !frame.starts_with(&EVENT_XID) {
                to_client.write_all(&[&length.to_be_bytes()[..], &frame].concat()).await?;
            }
        }
    };
    tokio::select! {
        result = tokio::io::copy(&mut from_client, &mut to_server) => result.map(drop),
        result = replies => result,
    }
}
