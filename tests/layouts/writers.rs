//! Nodes that other programs write in our layouts.

use crate::dns::{RecordType, srv, texts};
use crate::*;

#[tokio::test]
async fn published_nodes_of_real_fleets_are_listed() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let published: Vec<Value> = serde_json::from_str(include_str!("../fixtures/layouts/published.json")).unwrap();
    for node in &published {
        nodes.put(node["path"].as_str().unwrap(), node["data"].as_str().unwrap()).await;
    }
    let solr = ["mstr3.hdp265.centos7.adsre:8886", "testing-solrcloud-0.testing-solrcloud-headless.default:8983"];
    for (registry, name, ids) in [
        ("layout: spring", "cloud-provider-payment", &["6c24d3fe-6b34-4096-8d97-0ef664843a51"][..]),
        ("layout: nerve, root: /namespace", "service", &["localhost:31047"]),
        ("layout: plain, root: /namespace", "service", &["localhost:31047"]),
        ("layout: serverset, root: /gungnir/cluster", "servers", &["internal-vagrant.genn.ai:7100"]),
        ("layout: serverset, root: /service", "idgenerators", &["liusf-mac:3457"]),
        ("layout: plain, root: /", "hiveserver2_zk", &["bigdata01:10001", "bigdata02:10001"]),
        ("layout: plain, root: /", "live_nodes", &solr),
        ("layout: plain, root: /hbase", "rs", &["osboxes:16020"]),
    ] {
        let agent = Agent::start(&zk, format!("registries: [{{{registry}}}]")).await;
        agent.lists(name, ids).await;
        assert_eq!(agent.status().await["cache"]["skipped"], 0, "{name}");
    }
}

#[tokio::test]
async fn a_node_is_not_served_while_it_says_that_it_is_unavailable() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let report = |available: bool| json!({"available": available, "host": "192.0.2.1", "port": 80}).to_string();
    let agent = Agent::start(&zk, "registries: [{layout: nerve}]").await;
    for available in [true, false, true, false] {
        nodes.put("/nerve/services/web/services/a_0000000001", report(available)).await;
        lists_one(&agent, "web?all=true", json!({"enabled": available})).await;
        assert_eq!(agent.dns.addresses("web").await.len(), usize::from(available));
    }
    // The instance has restarted, and its earlier session is not over yet.
    nodes.put("/nerve/services/web/services/a_0000000002", report(true)).await;
    agent.lists("web", &["192.0.2.1:80"]).await;
}

#[tokio::test]
async fn an_address_with_a_scope_answers_in_dns() {
    let zk = Zookeeper::start().await;
    zk.client().await.register_with("web", "a", json!({"address": "0:0:0:0:0:0:0:1%1", "sslPort": -1})).await;
    let agent = Agent::start(&zk, "").await;
    agent.lists("web", &["a"]).await;
    let reply = agent.dns.query("web.service.zk.internal", RecordType::AAAA).await;
    assert_eq!(texts(&reply.answers), ["::1"]);
    let reply = agent.dns.query("web.service.zk.internal", RecordType::SRV).await;
    assert_eq!(srv(&reply).len(), 1);
}

#[tokio::test]
async fn a_uri_is_the_one_that_curator_renders() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let template =
        "{scheme}://{address}:{port}/{ssl-port}/{name}/{id}/{service-type}/{registration-time-utc}/{[}{x}{]}";
    let mut curator = Peer::curator(&zk).await;
    for kind in ["DYNAMIC", "DYNAMIC_SEQUENTIAL", "STATIC", "PERMANENT"] {
        curator
            .call(json!({"op": "register", "name": "a", "port": 81, "serviceType": kind, "uriSpec": template}))
            .await;
    }
    curator.call(json!({"op": "register", "name": "a", "sslPort": 443, "uriSpec": template})).await;
    for (node, fields) in [
        ("renamed", json!({"name": "other", "id": "an \"id\"", "registrationTimeUTC": "17"})),
        ("nulls", json!({"name": null, "id": null, "serviceType": null, "registrationTimeUTC": null})),
        ("numbers", json!({"id": 7, "port": "80", "sslPort": 443.0, "address": "[fd00::1]"})),
    ] {
        nodes.register_with("a", node, with(fields, json!({"uriSpec": template}))).await;
    }
    let bare = json!({"name": "a", "id": "bare", "address": "h", "port": 1, "uriSpec": template});
    nodes.put("/services/a/bare", bare.to_string()).await;

    let agent = Agent::start(&zk, "").await;
    agent.counts("a", 9).await;
    let mut ours = pluck(&agent.lookup("a").await["instances"], "uri");
    let mut theirs = pluck(&curator.call(json!({"op": "query", "name": "a"})).await["instances"], "uri");
    ours.sort();
    theirs.sort();
    assert_eq!(ours, theirs);
}

#[tokio::test]
async fn a_hidden_instance_is_named_and_is_picked_once_it_registers_again() {
    let zk = Zookeeper::start().await;
    let mut curator = Peer::curator(&zk).await;
    let register = |id: &str| json!({"op": "register", "name": "web", "id": id, "port": 81});
    curator.call(register("a")).await;
    curator.call(register("b")).await;
    let agent = Agent::start(&zk, "pick: {errors: 1, hide_for: 1h}").await;
    agent.lists("web", &["a", "b"]).await;
    let picks_a = async || {
        let picks = [agent.http.get("/v1/services/web/pick").await, agent.http.get("/v1/services/web/pick").await];
        picks.iter().any(|reply| reply.text.contains(r#""id":"a""#))
    };
    for again in [register("a"), with(register("a"), json!({"update": true}))] {
        agent.http.post("/v1/services/web/instances/a/errors", Value::Null).await.expect(200);
        assert!(!picks_a().await);
        assert_eq!(pluck(&agent.status().await["hidden_instances"], "id"), ["a"]);
        assert_contains(agent.cli(&["status"]).await.success(), "a of web: picks avoid it");
        curator.call(again).await;
        eventually("a is picked", picks_a).await;
        assert_eq!(agent.status().await["hidden_instances"], json!([]));
    }
}
