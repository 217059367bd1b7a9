//! Ports that no other test will take, and private networks.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixDatagram};
use std::sync::Mutex;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::process::{FORK, Process, run_unhurried, sh};

/// These lie below the ephemeral range, so that no outgoing connection takes a port while its server is stopped.
const PORTS: Range<u16> = 12_000..32_000;
/// This variable is set for a test that runs in its own namespaces.
const INSIDE: &str = "ZOOCAR_TEST_ISOLATED";

/// A port that is free for TCP and UDP, and stays reserved until this process exits.
///
/// The reservation is an abstract Unix socket named after the port: binding it is atomic across processes, and the
/// kernel releases it however the process ends.
pub fn free_port() -> u16 {
    static CLAIMS: Mutex<Vec<UnixDatagram>> = Mutex::new(Vec::new());

    // Claims and waiting connections together pass the usual soft limit of 1,024 descriptors.
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, hard.min(65_536), hard).unwrap();

    for _ in 0..PORTS.len() {
        let port = fastrand::u16(PORTS);
        let name = net::SocketAddr::from_abstract_name(format!("zoocar-test-port-{port}")).unwrap();
        let Ok(claim) = UnixDatagram::bind_addr(&name) else { continue };
        if is_unused(port) {
            CLAIMS.lock().unwrap().push(claim);
            return port;
        }
    }
    panic!("no free port in {PORTS:?}");
}

fn is_unused(port: u16) -> bool {
    // A child that another thread is starting would keep the probing sockets open until its exec.
    let _no_fork = FORK.lock().unwrap();
    let address = (Ipv4Addr::LOCALHOST, port);
    TcpListener::bind(address).is_ok() && UdpSocket::bind(address).is_ok()
}

/// A loopback address with a [`free_port`]. Until the test listens there, it refuses connections.
pub fn free_address() -> SocketAddr {
    (Ipv4Addr::LOCALHOST, free_port()).into()
}

/// Runs the body as root of new user, network, mount and host-name namespaces, with only `lo` up.
///
/// The test binary runs the calling test again inside them, so this call must be the whole test.
pub async fn isolated(body: impl Future<Output = ()>) {
    unshared(&["--map-root-user", "--net", "--mount", "--uts"], body).await;
}

/// As [`isolated`], with these arguments for `unshare`.
pub async fn unshared(arguments: &[&str], body: impl Future<Output = ()>) {
    if is_isolated() {
        sh("ip link set lo up").await;
        return body.await;
    }
    let test = std::thread::current().name().expect("a test's thread has the test's name").to_owned();
    let mut command = std::process::Command::new("unshare");
    command.args(arguments).arg(std::env::current_exe().unwrap());
    command.args(["--exact", "--include-ignored", &test]).env(INSIDE, "1");
    if std::env::args().any(|argument| argument == "--nocapture") {
        // A long test shows its progress, so its output is passed on as it comes.
        command.arg("--nocapture");
        let mut process = Process::spawn_as_is(&mut command);
        let status = process.child.wait().unwrap();
        assert!(status.success(), "failed in its own namespaces");
        return;
    }
    let output = run_unhurried(&mut command).await;
    assert!(
        output.code == Some(0) && output.stdout.contains(" 1 passed"),
        "failed in its own namespaces, which need unprivileged user namespaces or root:\n{output}"
    );
}

/// Whether this is the run of a test that [`isolated`] made.
pub fn is_isolated() -> bool {
    std::env::var_os(INSIDE).is_some()
}
