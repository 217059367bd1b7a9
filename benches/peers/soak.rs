//! Churn, lookups in every front end, reloads and reconnections for a long time, to show that memory and descriptors stay flat.

use std::cell::Cell;
use std::time::Instant;

use envoy_types::pb::envoy::config::endpoint::v3::ClusterLoadAssignment;

use crate::load::Load;
use crate::seed;
use crate::support::ads::Ads;
use crate::support::{Agent, Behaviour, Proxy, Target, eventually_eq, json, secs};
use crate::table::{row, table};
use crate::usage::memory;

pub async fn run() {
    let minutes: u64 = std::env::var("SOAK_MINUTES").map_or(20, |text| text.parse().unwrap());
    let (zk, nodes) = seed::sized(&[10, 1000]).await;
    let target = Target::start().await;
    let proxy = Proxy::start(zk.address).await;
    let files = tempfile::tempdir().unwrap();
    let template = files.path().join("list.j2");
    std::fs::write(&template, "{% for backend in backends('s1000') %}{{ backend.endpoint }}\n{% endfor %}").unwrap();
    let config = |round: u64| {
        let exec = json!({ "name": format!("job{}", round % 7), "port": target.port(), "checks": [{ "exec": ["true"], "interval": "200ms" }] });
        json!({
            "services": [target.service("orders"), exec],
            "cache": { "idle": "5s" },
            "http": { "writable": ["*"] },
            "templates": [{ "source": template, "destination": files.path().join("list") }],
        })
    };
    let agent = Agent::start(&proxy, config(0)).await;
    let changes = Cell::new(0);
    let began = Instant::now();
    let http = |path: &str| Load::http(agent.http.url(path));
    let loads = [
        http("/v1/services/s1000"),
        Load::dns(agent.dns.address, "s1000.service.zk.internal SRV"),
        http("/v1/services/s1000/pick?strategy=hash&key=k&tag=odd"),
        Load::Http { url: agent.http.url("/v1/services/s1000?tag=even"), headers: vec!["Connection: close"] },
        http("/v1/health/service/s1000?passing"),
        http("/v1/prometheus/targets"),
        Load::Http { url: agent.http.url("/eureka/apps/"), headers: vec!["Accept-Encoding: gzip"] },
        Load::Http { url: agent.http.url("/eureka/apps/delta"), headers: vec!["Accept-Encoding: gzip"] },
        http("/v1/fleet?service=orders"),
        http("/v1/events"),
    ];
    table("Soak", &["Minute", "Private memory", "Descriptors", "Lookups", "Changes"]);
    let work = async {
        let mut lookups = 0.0;
        let mut next_row = 1;
        for round in 0.. {
            let _reader = agent.http.events("/v1/services/s1000/events").await;
            let _dashboard = agent.http.events("/dashboard/events").await;
            let mut xds = Ads::open(agent.http_address).await;
            xds.ask::<ClusterLoadAssignment>(&["s1000"]);
            xds.next().await;
            agent.reload(config(round)).await;
            target.set(Behaviour::Status(if round % 2 == 0 { 200 } else { 503 }));
            let leased = json!({ "name": "leased", "port": 1, "lease": "5s" });
            agent.http.put(&format!("/v1/local/lease{round}"), leased).await.expect(200);
            let report = loads[round as usize % loads.len()].apply(3).await;
            lookups += report.answers;
            if round % 7 == 0 {
                proxy.cut();
                eventually_eq(true, async || agent.lookup("s1000").await["stale"].take()).await;
                proxy.heal();
                eventually_eq(false, async || agent.lookup("s1000").await["stale"].take()).await;
            }
            if began.elapsed() >= secs(60 * next_row) {
                row(&[&next_row, &memory(agent.process()), &agent.process().fds(), &lookups, &changes.get()]);
                next_row += 1;
                if next_row > minutes {
                    break;
                }
            }
        }
    };
    tokio::select! {
        () = seed::churn(&nodes, "s1000", 200, &changes) => unreachable!(),
        () = work => {}
    }
}
