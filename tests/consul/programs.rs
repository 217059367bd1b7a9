//! Programs that are built on Consul's Go client, unchanged.

use std::fs;

use crate::fleet::*;
use crate::support::*;

#[tokio::test]
async fn the_go_client_follows_the_fleet_and_reports_refusals() {
    let fleet = Fleet::with_token().await;
    let mut peer = Peer::start("go-consul", &mut fleet.client("go-consul/go-consul")).await;
    let reply = peer.call(json!({"op": "instances", "name": "orders"})).await;
    assert_eq!((&reply["instances"][0]["status"], &reply["known_leader"]), (&json!("passing"), &json!(true)));
    follows_the_fleet(&fleet, &mut peer).await;
    assert_contains(&peer.try_call(&json!({"op": "key", "name": "a"})).await["error"], "no key-value store");
    assert_contains(&peer.try_call(&json!({"op": "register", "name": "a"})).await["error"], "only for reading");
}

#[tokio::test]
async fn consul_template_keeps_a_file_current_through_a_restart_of_the_agent() {
    let mut fleet = Fleet::with_token().await;
    let [source, out] = ["source", "out"].map(|name| fleet.agent.path(name));
    let line = "{{.Name}}@{{.Address}}:{{.Port}}*{{.Weights.Passing}} ";
    fs::write(&source, format!("{{{{range services}}}}{{{{range service .Name}}}}{line}{{{{end}}}}{{{{end}}}}"))
        .unwrap();
    let mut command = fleet.client("go-consul/consul-template");
    command.arg(format!("-template={}:{}", source.display(), out.display()));
    let log = Log::new("consul-template");
    let _process = Process::spawn(&mut command, &log);
    let file = async || fs::read_to_string(&out).unwrap_or_default();
    eventually_eq("orders@192.0.2.1:80*100 orders@192.0.2.2:81*7 ", file).await;

    fleet.agent.restart(Signal::SIGUSR2).await;
    fleet.add("cart", "c", "192.0.2.3:80", json!({})).await;
    eventually_eq("cart@192.0.2.3:80*100 orders@192.0.2.1:80*100 orders@192.0.2.2:81*7 ", file).await;
}

#[tokio::test]
async fn traefik_routes_by_tags_and_stops_at_a_drain() {
    let target = Target::with(Behaviour::Body(200, "from web".into())).await;
    let mut service = target.service("web");
    service["tags"] = json!(["traefik.enable=true", "traefik.http.routers.web.rule=PathPrefix(`/shop`)"]);
    let fleet = Fleet::start(json!({"http": {"token": TOKEN}, "services": [service]})).await;
    let entry = free_address();
    let mut command = fleet.client("consul/bin/traefik");
    command.args([
        &format!("--entrypoints.web.address={entry}"),
        "--global.checknewversion=false",
        "--providers.providersthrottleduration=100ms",
        &format!("--providers.consulcatalog.endpoint.address={}", fleet.agent.http_address),
        "--providers.consulcatalog.exposedbydefault=false",
        "--providers.consulcatalog.watch=true",
        "--providers.consulcatalog.refreshinterval=1h",
    ]);
    let log = Log::new("traefik");
    let _process = Process::spawn(&mut command, &log);
    let proxy = Http::tcp(entry);
    let is_routed = async || proxy.try_get("/shop").await.is_ok_and(|reply| reply.text == "from web");
    eventually_eq(true, is_routed).await;
    fleet.agent.cli(&["drain", "web"]).await.success();
    eventually_eq(false, is_routed).await;
    fleet.agent.cli(&["resume", "web"]).await.success();
    eventually_eq(true, is_routed).await;
}

#[tokio::test]
async fn prometheus_discovers_targets_with_their_labels() {
    let fleet = Fleet::with_token().await;
    // Every target is dropped, so that none is scraped. Prometheus still shows what it has discovered.
    let config = json!({"scrape_configs": [{
        "job_name": "fleet",
        "consul_sd_configs": [{"server": fleet.agent.http_address, "token": TOKEN, "refresh_interval": "1s"}],
        "relabel_configs": [{"action": "drop", "source_labels": ["__address__"], "regex": ".*"}],
    }]});
    fs::write(fleet.agent.path("prometheus.yml"), config.to_string()).unwrap();
    let address = free_address();
    let mut command = fleet.client("consul/bin/prometheus");
    command.current_dir(fleet.agent.path("")).arg(format!("--web.listen-address={address}"));
    let log = Log::new("prometheus");
    let _process = Process::spawn(&mut command, &log);
    let prometheus = Http::tcp(address);
    let discovered = async || {
        let Ok(reply @ Reply { status: 200, .. }) = prometheus.try_get("/api/v1/targets").await else {
            return Vec::new();
        };
        let targets = reply.json()["data"]["droppedTargets"].take();
        let describe = |target: &Value| {
            let label = |name: &str| target["discoveredLabels"][name].as_str().unwrap_or("-").to_owned();
            ["__address__", "__meta_consul_health", "__meta_consul_service_metadata_team"].map(label).join(" ")
        };
        let mut lines = Vec::from_iter(targets.as_array().into_iter().flatten().map(describe));
        lines.sort();
        lines
    };
    eventually_eq(["192.0.2.1:80 passing -", "192.0.2.2:81 passing shop"], discovered).await;
    fleet.nodes.remove("/services/orders/a").await;
    eventually_eq(["192.0.2.2:81 passing shop"], discovered).await;
}
