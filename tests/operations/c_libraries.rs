//! Lookups by the real musl and glibc, through an agent that is their only name server.

use std::fs;
use std::path::PathBuf;

use crate::resolver::{Manner, Resolver};
use crate::shipped::{self, command};
use crate::support::*;

/// A host in the test's namespaces, with one lookup program for each library.
struct Host {
    agent: Agent,
    nodes: Nodes,
    programs: [PathBuf; 2],
    _zk: Zookeeper,
}

impl Host {
    /// The agent forwards to `127.0.0.10`. `settings` are the lines of resolv.conf after the name server.
    async fn start(settings: &str) -> Self {
        let zk = Zookeeper::start().await;
        let nodes = zk.client().await;
        let agent = Agent::start(&zk, "dns: {listen: '127.0.0.1:53', forward: [127.0.0.10]}").await;
        let programs = [agent.path("musl"), agent.path("glibc")];
        for (compiler, program) in ["musl-gcc", "cc"].into_iter().zip(&programs) {
            let mut compile = command(format!("{compiler} -Wall -Wextra -Werror -o"));
            run(compile.arg(program).arg(shipped::path("tests/clients/resolve.c"))).await.success();
        }
        for (name, text) in
            [("resolv.conf", format!("nameserver 127.0.0.1\n{settings}\n")), ("nsswitch.conf", "hosts: dns\n".into())]
        {
            fs::write(agent.path(name), text).unwrap();
            run(command("mount --bind").arg(agent.path(name)).arg(format!("/etc/{name}"))).await.success();
        }
        Self { agent, nodes, programs, _zk: zk }
    }

    async fn both_resolve(&self, name: &str, address: &str) {
        for program in &self.programs {
            let output = run(std::process::Command::new(program).arg(name)).await;
            assert_eq!(output.stdout.trim(), address, "{} {name}: {output}", program.display());
        }
    }
}

async fn cluster_resolver(manner: Manner) -> Resolver {
    Resolver::at("127.0.0.10:53".parse().unwrap(), manner).await
}

#[tokio::test]
async fn a_search_goes_on_past_a_service_that_lacks_the_tag() {
    isolated(async {
        let _cluster = cluster_resolver(Manner::Honest).await;
        let host = Host::start("search service.zk.internal svc.cluster.local\noptions ndots:5").await;
        host.nodes.register_with("default", "a", json!({"address": "192.0.2.7", "zoocar": {"tags": ["v2"]}})).await;
        host.agent.counts("default", 1).await;

        host.both_resolve("default", "192.0.2.7").await;
        host.both_resolve("v2.default", "192.0.2.7").await;
        host.both_resolve("zookeeper.default", "127.0.0.1").await;
        host.both_resolve("v3.default", "").await;
    })
    .await;
}

#[tokio::test]
async fn the_shipped_pod_resolves_the_clusters_names_and_needs_no_cluster_for_ours() {
    isolated(async {
        let patch: Value = serde_saphyr::from_str(&shipped::adapted("k8s/dns/resolver.yaml", &[])).unwrap();
        let settings = &patch["spec"]["template"]["spec"]["dnsConfig"];
        let searches: Vec<String> = serde_json::from_value(settings["searches"].clone()).unwrap();
        let dots = settings["options"][0]["value"].as_str().unwrap();
        let cluster = cluster_resolver(Manner::Honest).await;
        let host = Host::start(&format!("search {}\noptions ndots:{dots}", searches.join(" "))).await;
        host.nodes.register_with("orders", "a", json!({"address": "192.0.2.7", "zoocar": {"tags": ["v2"]}})).await;
        host.agent.counts("orders", 1).await;

        for name in [
            "orders.pick.zk.internal",
            "orders.service.zk.internal",
            "v2.orders.near.zk.internal",
            "c0000207.addr.zk.internal",
        ] {
            host.both_resolve(name, "192.0.2.7").await;
        }
        assert_eq!(cluster.queries(), 0);
        for name in [
            "zookeeper",
            "kafka-0.brokers.kafka",
            "kafka-0.brokers.kafka.svc",
            "kafka-0.brokers.kafka.svc.cluster.local",
        ] {
            host.both_resolve(name, "127.0.0.1").await;
        }
    })
    .await;
}

#[tokio::test]
async fn the_pick_name_balances_where_glibc_sorts_a_full_answer() {
    isolated(async {
        // Both instances have a route, and the canary's address is the more like the host's own.
        sh("ip address add 192.0.2.1/24 dev lo && ip route add 198.51.100.0/24 dev lo src 192.0.2.1").await;
        // glibc reads the lengths of the host's prefixes only if the host has an IPv6 address.
        sh("ip address add 2001:db8::1/64 dev lo").await;
        let host = Host::start("").await;
        let canary = "192.0.2.2";
        host.nodes.register_with("orders", "a", json!({"address": canary, "zoocar": {"weight": 10}})).await;
        host.nodes.register_with("orders", "b", json!({"address": "198.51.100.1", "zoocar": {"weight": 90}})).await;
        host.agent.counts("orders", 2).await;

        let firsts_of_canary = async |program: &PathBuf, name: &str| {
            let mut count = 0;
            for _ in 0..100 {
                let addresses = run(std::process::Command::new(program).arg(name)).await.success();
                count += i32::from(addresses.lines().next() == Some(canary));
            }
            count
        };
        let [_, glibc] = &host.programs;
        assert_eq!(firsts_of_canary(glibc, "orders.service.zk.internal").await, 100);
        for program in &host.programs {
            let picked = firsts_of_canary(program, "orders.pick.zk.internal").await;
            assert!((7..=13).contains(&picked), "{}: {picked}", program.display());
        }
    })
    .await;
}
