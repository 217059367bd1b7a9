//! What leases, single changes and idling cost an agent with few and with many local services.

use std::net::TcpListener;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tokio::time::{interval, sleep};

use crate::support::{Agent, Behaviour, Http, Signal, Target, Value, Zookeeper, free_address, json, ms, secs};
use crate::table::{millis, percentile, row, table};
use crate::usage::bytes_written;

const RENEWAL_PERIOD: Duration = secs(10);
const LEASE_SECONDS: u64 = 30;
const MEASURED_ROUNDS: u32 = 3;
/// Each kind of change is made this often.
const REPEATS: u32 = 20;
/// What a change sets off, as in the fleet view, has this long to end.
const AFTERMATH: Duration = ms(250);

#[derive(Clone, Copy, Debug)]
enum Protocol {
    Native,
    Eureka,
}

/// What an agent has used up to one moment.
pub struct Meter {
    pid: u32,
    began: Instant,
    cpu_seconds: f64,
    bytes: u64,
}

/// What it has used since.
pub struct Used {
    seconds: f64,
    cpu_seconds: f64,
    bytes: f64,
}

impl Meter {
    pub fn start(agent: &Agent) -> Self {
        let pid = agent.process().pid();
        Self { pid, began: Instant::now(), cpu_seconds: exact_cpu_seconds(pid), bytes: bytes_written(pid) }
    }

    pub fn read(&self) -> Used {
        Used {
            seconds: self.began.elapsed().as_secs_f64(),
            cpu_seconds: exact_cpu_seconds(self.pid) - self.cpu_seconds,
            bytes: (bytes_written(self.pid) - self.bytes) as f64,
        }
    }
}

impl Used {
    pub fn cores(&self) -> f64 {
        self.cpu_seconds / self.seconds
    }

    fn share_of_core(&self) -> String {
        format!("{:.2}% of a core", 100.0 * self.cores())
    }
}

/// The clock ticks of `/proc/PID/stat` are too coarse for these costs.
fn exact_cpu_seconds(pid: u32) -> f64 {
    let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(pid as i32)).unwrap();
    Duration::from(clock.now().unwrap()).as_secs_f64()
}

/// Each run has its own server, since an agent would follow the removal of the directories that the last one left.
pub async fn run() {
    table("Leases of 30 s, renewed every 10 s", &["Leases", "Protocol", "Written", "CPU"]);
    for count in [100, 1000] {
        for protocol in [Protocol::Native, Protocol::Eureka] {
            leases(&Zookeeper::start().await, count, protocol).await;
        }
    }
    table("One change among many local services", &["Services", "Change", "Until the reply", "CPU", "Written"]);
    for count in [1000, 10_000] {
        changes(&Zookeeper::start().await, count).await;
    }
    table("An idle agent, with services on default checks", &["Services", "CPU"]);
    for count in [10, 100] {
        idle(&Zookeeper::start().await, count).await;
    }
}

async fn until_nodes(zk: &Zookeeper, at_least: u32) {
    let began = Instant::now();
    while zk.figure("zk_ephemerals_count").await < u64::from(at_least) {
        assert!(began.elapsed() < secs(600), "the services were never registered");
        sleep(ms(200)).await;
    }
}

/// Each holder has a listener of its own, so the cost includes crash detection.
async fn leases(zk: &Zookeeper, count: u32, protocol: Protocol) {
    let listeners = Vec::from_iter((0..count).map(|_| TcpListener::bind(free_address()).unwrap()));
    let mut agent = Agent::start(zk, json!({ "http": { "writable": ["*"] } })).await;
    let mut beat = interval(RENEWAL_PERIOD / count);
    let mut holders = JoinSet::new();
    for (n, listener) in listeners.iter().enumerate() {
        beat.tick().await;
        holders.spawn(hold(agent.http.clone(), protocol, n, listener.local_addr().unwrap().port()));
    }
    until_nodes(zk, count).await;
    sleep(2 * RENEWAL_PERIOD).await;
    let meter = Meter::start(&agent);
    sleep(MEASURED_ROUNDS * RENEWAL_PERIOD).await;
    let used = meter.read();
    assert!(holders.try_join_next().is_none(), "a lease was lost");
    holders.shutdown().await;
    let written = format!("{:.1} KB/s", used.bytes / used.seconds / 1000.0);
    row(&[&count, &format!("{protocol:?}"), &written, &used.share_of_core()]);
    agent.stop(Signal::SIGTERM).await;
}

/// Registers one instance, and renews its lease for ever.
async fn hold(http: Http, protocol: Protocol, n: usize, port: u16) {
    let mut beat = interval(RENEWAL_PERIOD);
    beat.tick().await;
    let path = register(&http, protocol, n, port).await;
    loop {
        beat.tick().await;
        http.put(&path, Value::Null).await.expect(200);
    }
}

/// Gives the path at which the lease is renewed.
async fn register(http: &Http, protocol: Protocol, n: usize, port: u16) -> String {
    let name = format!("app{}", n / 10);
    let id = format!("{name}-{n}.host.example:{port}");
    match protocol {
        Protocol::Native => {
            let body = json!({ "name": name, "port": port, "lease": format!("{LEASE_SECONDS}s") });
            http.put(&format!("/v1/local/{id}"), body).await.expect(200);
            format!("/v1/local/{id}/heartbeat")
        }
        Protocol::Eureka => {
            let application = name.to_uppercase();
            let instance = json!({
                "instanceId": id, "app": application, "hostName": "127.0.0.1", "ipAddr": "127.0.0.1", "status": "UP",
                "port": { "$": port, "@enabled": "true" }, "vipAddress": name, "dataCenterInfo": { "name": "MyOwn" },
                "leaseInfo": { "durationInSecs": LEASE_SECONDS }, "metadata": { "management.port": port.to_string() },
                "healthCheckUrl": format!("http://127.0.0.1:{port}/actuator/health"), "lastDirtyTimestamp": "1",
            });
            http.post(&format!("/eureka/apps/{application}"), json!({ "instance": instance })).await.expect(204);
            format!("/eureka/apps/{application}/{id}?status=UP&lastDirtyTimestamp=1")
        }
    }
}

/// The checks run once an hour, since their steady cost would hide that of a change. What is left of it is included.
async fn changes(zk: &Zookeeper, count: u32) {
    let target = Target::start().await;
    let flapping = Target::start().await;
    let port = target.port();
    let hourly = json!({ "tcp": port, "interval": "1h" });
    let service = |n| json!({ "name": format!("s{n}"), "id": format!("s{n}"), "port": port, "checks": [hourly] });
    let mut services = Vec::from_iter((1..count).map(service));
    let check = json!({ "http": "/", "interval": "250ms", "rise": 1, "fall": 1 });
    services.push(json!({ "name": "flapping", "id": "flapping", "port": flapping.port(), "checks": [check] }));
    let mut agent = Agent::new(zk, json!({ "services": services }));
    agent.spawn();
    until_nodes(zk, count).await;
    sleep(secs(10)).await;

    let control = &agent.control;
    let path = |n: u32, rest: &str| format!("/v1/local/s{}/{rest}", 1 + n * (count / REPEATS));
    measure(&agent, count, "Drain", async |n| _ = control.put(&path(n, "drain"), json!({})).await.expect(200)).await;
    measure(&agent, count, "Resume", async |n| _ = control.delete(&path(n, "drain")).await.expect(200)).await;
    let weigh = async |n| _ = control.put(&path(n, "weight"), json!({ "weight": 7 })).await.expect(200);
    measure(&agent, count, "Weight", weigh).await;
    let body = json!({ "name": "added", "port": port, "lease": "1h" });
    let add = async |n| _ = control.put(&format!("/v1/local/added-{n}"), body.clone()).await.expect(200);
    measure(&agent, count, "Registration", add).await;
    health_changes(zk, &agent, count, &flapping).await;
    agent.stop(Signal::SIGTERM).await;
}

async fn measure(agent: &Agent, count: u32, name: &str, change: impl AsyncFn(u32)) {
    let meter = Meter::start(agent);
    let mut waits = Vec::new();
    for n in 0..REPEATS {
        let began = Instant::now();
        change(n).await;
        waits.push(began.elapsed().as_secs_f64());
        sleep(AFTERMATH).await;
    }
    change_row(count, name, &millis(percentile(&waits, 50)), &meter.read(), REPEATS);
}

/// A service that flaps has to pass for ever longer, so there are only a few of these.
async fn health_changes(zk: &Zookeeper, agent: &Agent, count: u32, target: &Target) {
    const STATUSES: [u16; 4] = [503, 200, 503, 200];
    let nodes = zk.client().await;
    let meter = Meter::start(agent);
    for status in STATUSES {
        target.set(Behaviour::Status(status));
        while nodes.node("/services/flapping/flapping").await.is_some() != (status == 200) {
            sleep(ms(20)).await;
        }
        sleep(AFTERMATH).await;
    }
    change_row(count, "Health", "", &meter.read(), STATUSES.len() as u32);
}

fn change_row(count: u32, name: &str, wait: &str, used: &Used, changes: u32) {
    let changes = f64::from(changes);
    let written = format!("{:.0} KB", used.bytes / changes / 1000.0);
    row(&[&count, &name, &wait, &millis(used.cpu_seconds / changes), &written]);
}

pub async fn idle_targets(count: u32) -> Vec<Target> {
    let mut targets = Vec::new();
    for _ in 0..count {
        targets.push(Target::start().await);
    }
    targets
}

/// A config with a service for each target.
pub fn on_default_checks(targets: &[Target]) -> Value {
    let service = |target: &Target| json!({ "name": format!("s{}", target.port()), "port": target.port() });
    json!({ "services": Vec::from_iter(targets.iter().map(service)) })
}

async fn idle(zk: &Zookeeper, count: u32) {
    let targets = idle_targets(count).await;
    let mut agent = Agent::start(zk, on_default_checks(&targets)).await;
    until_nodes(zk, count).await;
    sleep(secs(5)).await;
    let meter = Meter::start(&agent);
    sleep(secs(30)).await;
    row(&[&count, &meter.read().share_of_core()]);
    agent.stop(Signal::SIGTERM).await;
}
