//! Lookups per CPU-second.

use crate::load::{Load, compare};
use crate::rivals::Rival;
use crate::seed;
use crate::support::{Dns, Http, json};
use crate::table::{rate, row, table, times};
use crate::usage::memory;

pub async fn http() {
    let sizes = [10, 1000];
    let (zk, _nodes) = seed::sized(&sizes).await;
    let agent = seed::pinned_agent(&zk, json!({})).await;
    let consul = Rival::consul(&sizes).await;
    let columns = [
        "Instances",
        "Reply",
        "zoocar",
        "Consul",
        "nginx",
        "Of Consul",
        "Of nginx",
        "Private memory: zoocar",
        "Consul",
        "nginx",
    ];
    table("HTTP lookups per CPU-second", &columns);
    for size in sizes {
        let our_path = format!("/v1/services/s{size}");
        let consul_path = format!("/v1/health/service/s{size}?passing&cached");
        let body = agent.http.get(&our_path).await.expect(200).text;
        assert_eq!(consul.http.json(&consul_path).await.as_array().unwrap().len(), size as usize);
        let nginx = Rival::nginx("reply", &body).await;
        let servers = [
            (agent.process().pid(), Load::http(agent.http.url(&our_path))),
            (consul.pid(), Load::http(consul.http.url(&consul_path))),
            (nginx.pid(), Load::http(nginx.http.url("/reply"))),
        ];
        let [ours, of_consul, of_nginx] = compare(servers, 2).await;
        row(&[
            &size,
            &format!("{} B", body.len()),
            &rate(ours),
            &rate(of_consul),
            &rate(of_nginx),
            &times(ours / of_consul),
            &times(ours / of_nginx),
            &memory(agent.process()),
            &memory(&consul.process),
            &memory(&nginx.process),
        ]);
    }

    table("Consul's route, per CPU-second", &["Instances", "zoocar", "Reply", "Consul", "Reply", "Of Consul"]);
    for size in sizes {
        let path = format!("/v1/health/service/s{size}?passing&cached");
        let length = async |http: &Http| format!("{} B", http.get(&path).await.expect(200).text.len());
        let [our_length, consuls_length] = [length(&agent.http).await, length(&consul.http).await];
        let servers = [
            (agent.process().pid(), Load::http(agent.http.url(&path))),
            (consul.pid(), Load::http(consul.http.url(&path))),
        ];
        let [ours, of_consul] = compare(servers, 2).await;
        row(&[&size, &rate(ours), &our_length, &rate(of_consul), &consuls_length, &times(ours / of_consul)]);
    }
}

pub async fn dns() {
    let sizes = [3, 10];
    let (zk, _nodes) = seed::sized(&sizes).await;
    let agent = seed::pinned_agent(&zk, json!({})).await;
    let (consul, coredns, nsd) = tokio::join!(Rival::consul(&sizes), Rival::coredns(&sizes), Rival::nsd(&sizes));
    table(
        "DNS A lookups per CPU-second",
        &["Instances", "zoocar", "Consul", "CoreDNS", "NSD", "Of Consul", "Of CoreDNS", "Of NSD"],
    );
    for size in sizes {
        let servers = [
            (agent.process().pid(), agent.dns.address, "zk.internal"),
            (consul.pid(), consul.dns, "consul"),
            (coredns.pid(), coredns.dns, "zk.internal"),
            (nsd.pid(), nsd.dns, "zk.internal"),
        ];
        for (_, server, domain) in servers {
            let addresses = Dns::new(server).dig(&format!("+short s{size}.service.{domain}")).await;
            assert_eq!(addresses.lines().count(), size as usize);
        }
        let loads =
            servers.map(|(pid, server, domain)| (pid, Load::dns(server, format!("s{size}.service.{domain} A"))));
        let [ours, of_consul, of_coredns, of_nsd] = compare(loads, 2).await;
        row(&[
            &size,
            &rate(ours),
            &rate(of_consul),
            &rate(of_coredns),
            &rate(of_nsd),
            &times(ours / of_consul),
            &times(ours / of_coredns),
            &times(ours / of_nsd),
        ]);
    }
}

/// Measures each path beside the plain lookup whose reply has about the same size.
pub async fn other_paths() {
    let (zk, nodes) = seed::sized(&[1, 7, 14, 28, 700, 1400]).await;
    for n in 0..7 {
        nodes.register("named", &format!("i{n}"), "localhost", 8080 + n).await;
    }
    let agent = seed::pinned_agent(&zk, json!({ "zone": "eu-1a" })).await;
    let http = |path: &str| Load::http(agent.http.url(&format!("/v1/services/{path}")));
    let query = |name: &str, kind: &str, tcp, expect| Load::Dns {
        server: agent.dns.address,
        query: format!("{name}.service.zk.internal {kind}"),
        tcp,
        expect,
    };
    let dns = |name: &str, kind: &str| query(name, kind, false, "NOERROR");
    let mut one_instance_paths = Vec::new();
    for strategy in ["round_robin", "random", "sticky", "weighted", "hash&key=user-17"] {
        for size in [7, 1400] {
            let pick = http(&format!("s{size}/pick?strategy={strategy}"));
            one_instance_paths.push((format!("Pick `{strategy}` among {size}"), pick));
        }
    }
    one_instance_paths.push(("Unknown name".into(), http("nowhere")));
    let closing = Load::Http { url: agent.http.url("/v1/services/s7"), headers: vec!["Connection: close"] };
    let groups = [
        ("HTTP, 1 instance", http("s1"), one_instance_paths),
        (
            "HTTP, 7 instances",
            http("s7"),
            vec![("`tag`, 7 of 14".into(), http("s14?tag=odd")), ("A connection per request".into(), closing)],
        ),
        (
            "HTTP, 700 instances",
            http("s700"),
            vec![("`tag`, `zone` and `meta`, 700 of 1,400".into(), http("s1400?tag=odd&zone=eu-1b&meta.version=2.10"))],
        ),
        (
            "DNS A, 1 instance",
            dns("s1", "A"),
            vec![
                ("Unknown name".into(), query("nowhere", "A", false, "NXDOMAIN")),
                ("A, 7 instances by host name".into(), dns("named", "A")),
            ],
        ),
        (
            "DNS A, 7 instances",
            dns("s7", "A"),
            vec![
                ("By tag, 7 of 14".into(), dns("odd.s14", "A")),
                ("Over TCP".into(), query("s7", "A", true, "NOERROR")),
            ],
        ),
        ("DNS A, 28 instances", dns("s28", "A"), vec![("SRV, 7 instances".into(), dns("s7", "SRV"))]),
        (
            "DNS A, 700 instances, cut to 4 KB",
            dns("s700", "A"),
            vec![("SRV, 700 instances, cut to 4 KB".into(), dns("s700", "SRV"))],
        ),
    ];
    table("Other paths, per CPU-second", &["Path", "Rate", "Plain lookup of that size", "Rate", "Ratio"]);
    let measure = async |load: Load| compare([(agent.process().pid(), load)], 1).await[0];
    for (plain_name, plain, paths) in groups {
        let plain = measure(plain).await;
        for (name, load) in paths {
            let own = measure(load).await;
            row(&[&name, &rate(own), &plain_name, &rate(plain), &times(own / plain)]);
        }
    }
}
