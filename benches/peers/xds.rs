//! Pushing a change to many xDS streams, beside a go-control-plane server that has the same resources.

use std::net::SocketAddr;
use std::time::Instant;

use envoy_types::pb::envoy::config::cluster::v3::Cluster;
use envoy_types::pb::envoy::config::endpoint::v3::ClusterLoadAssignment;
use envoy_types::pb::envoy::config::listener::v3::Listener;
use envoy_types::pb::envoy::service::discovery::v3::DiscoveryResponse;
use hyper::Method;
use prost::Message;

use crate::rivals::Rival;
use crate::seed;
use crate::support::ads::{self, Ads};
use crate::support::{Process, Reply, json};
use crate::table::{megabytes, millis, row, table, times};
use crate::usage::cpu_seconds;

const STREAMS: usize = 1000;
const CHANGES: u32 = 60;

/// The streams to one server, each on a connection of its own, as separate programs would have them.
struct Callers {
    name: String,
    streams: Vec<Ads>,
}

impl Callers {
    /// Also gives the listener, the cluster and the endpoints that the last stream got.
    async fn connect(address: SocketAddr, name: &str) -> (Self, Vec<DiscoveryResponse>) {
        let names = [name];
        let requests = [ads::request::<Listener>, ads::request::<Cluster>, ads::request::<ClusterLoadAssignment>];
        let mut streams = Vec::new();
        let mut responses = Vec::new();
        for _ in 0..STREAMS {
            let mut stream = Ads::open(address).await;
            responses.clear();
            for request in requests {
                stream.send(request(&names));
                let response = stream.next().await;
                stream.send(ads::acknowledgement(&response, &names));
                responses.push(response);
            }
            streams.push(stream);
        }
        (Self { name: name.into(), streams }, responses)
    }

    /// Waits until every stream has one more response, acknowledges them all, and gives the last.
    async fn receive(&mut self) -> DiscoveryResponse {
        let mut last = DiscoveryResponse::default();
        for stream in &mut self.streams {
            last = stream.next().await;
            stream.send(ads::acknowledgement(&last, &[&self.name]));
        }
        last
    }
}

pub async fn run() {
    table(
        "One change, pushed to 1,000 xDS streams and acknowledged",
        &["Instances", "CPU", "go-control-plane's", "Ratio", "Private memory", "go-control-plane's", "Ratio", "Time"],
    );
    let sizes = [10, 1000];
    let (zk, nodes) = seed::sized(&sizes).await;
    for size in sizes {
        let name = format!("s{size}");
        let agent = seed::pinned_agent(&zk, json!({})).await;
        let (mut ours, resources) = Callers::connect(agent.http_address, &name).await;
        let (rival, rival_address) = Rival::go_control_plane().await;
        for response in &resources {
            give(&rival, response).await;
        }
        let (mut theirs, _) = Callers::connect(rival_address, &name).await;

        let servers = [agent.process(), &rival.process];
        let cpu_before = servers.map(|server| cpu_seconds(server.pid()));
        let (path, data) = seed::instance(&name, 10_000);
        let mut seconds = 0.0;
        for change in 0..CHANGES {
            let began = Instant::now();
            if change % 2 == 0 {
                nodes.put(&path, &data).await;
            } else {
                nodes.remove(&path).await;
            }
            let response = ours.receive().await;
            seconds += began.elapsed().as_secs_f64();
            give(&rival, &response).await;
            theirs.receive().await;
        }
        let cpu = [0, 1].map(|n| (cpu_seconds(servers[n].pid()) - cpu_before[n]) / f64::from(CHANGES));
        let memory = servers.map(Process::private_memory);
        row(&[
            &size,
            &millis(cpu[0]),
            &millis(cpu[1]),
            &times(cpu[0] / cpu[1]),
            &megabytes(memory[0]),
            &megabytes(memory[1]),
            &times(memory[0] as f64 / memory[1] as f64),
            &millis(seconds / f64::from(CHANGES)),
        ]);
    }
}

async fn give(rival: &Rival, response: &DiscoveryResponse) {
    Reply::to(rival.http.request(Method::POST, "/").body(response.encode_to_vec())).await.expect(200);
}
