//! The routes, their indexes and their refusals.

use crate::fleet::*;
use crate::support::*;

fn index_of(reply: &Reply) -> u64 {
    reply.header("x-consul-index").parse().unwrap()
}

#[tokio::test]
async fn no_route_shows_a_disabled_instance() {
    let target = Target::start().await;
    let mut off = target.service("idle");
    off["enabled"] = false.into();
    let fleet = Fleet::start(json!({"services": [target.service("web"), off]})).await;
    let http = &fleet.agent.http;
    eventually_eq(json!({"orders": ["v2"], "web": []}), async || http.json("/v1/catalog/services").await).await;
    assert_eq!(ids(&http.json("/v1/health/service/ORDERS?passing=false").await), ["a", "b"]);
    assert_eq!(pluck(&http.json("/v1/catalog/service/orders").await, "ServiceID"), ["a", "b"]);
    assert_eq!(pluck(&http.json("/v1/health/checks/orders").await, "ServiceID"), ["a", "b"]);
    assert_eq!(pluck(&http.json("/v1/health/state/any").await, "ServiceID"), ["a", "b", "web-1"]);
    assert_eq!(http.json("/v1/health/state/critical").await, json!([]));
    let local = async || Vec::from_iter(http.json("/v1/agent/services").await.as_object().unwrap().keys().cloned());
    eventually_eq(["web-1"], local).await;
}

#[tokio::test]
async fn a_nested_name_needs_no_escape() {
    let fleet = Fleet::start("").await;
    fleet.add("com/example/a/b/cart", "c", "192.0.2.3:80", json!({})).await;
    eventually_eq(["c"], async || ids(&fleet.agent.http.json("/v1/health/service/com/example/a/b/cart").await)).await;
}

#[tokio::test]
async fn an_index_rises_with_each_change_and_across_a_restart() {
    let mut fleet = Fleet::start("").await;
    for path in ["/v1/health/service/future", "/v1/catalog/services", "/v1/health/state/any"] {
        let before = fleet.agent.http.get(path).await.expect(200);
        let index = index_of(&before);
        let timed_out = fleet.agent.http.get(&format!("{path}?index={index}&wait=150ms")).await.expect(200);
        assert_eq!(timed_out.text, before.text);

        fleet.add("future", "f", "192.0.2.4:80", json!({})).await;
        let differs = async || Some(fleet.agent.http.get(path).await).filter(|reply| reply.text != before.text);
        let with_it = index_of(&eventually(path, differs).await);
        fleet.nodes.remove("/services/future/f").await;
        let without_it = fleet.agent.http.get(&format!("{path}?index={with_it}")).await;
        assert_eq!(without_it.text, before.text);
        fleet.agent.restart(Signal::SIGKILL).await;
        let restarted = index_of(&fleet.agent.http.get(path).await.expect(200));
        assert!(0 < index && index < with_it && with_it < index_of(&without_it) && index_of(&without_it) < restarted);
        fleet.agent.connected().await;
        eventually_eq("true", async || fleet.agent.http.get(path).await.header("x-consul-knownleader").to_owned())
            .await;
    }
}

#[tokio::test]
async fn the_list_of_names_keeps_its_index_while_only_instances_change() {
    let fleet = Fleet::start("").await;
    let index = index_of(&fleet.agent.http.get("/v1/catalog/services").await);
    fleet.add("orders", "c", "192.0.2.3:80", json!({"tags": ["v2"]})).await;
    fleet.agent.counts("orders", 3).await;
    assert_eq!(index_of(&fleet.agent.http.get("/v1/catalog/services").await), index);
    fleet.add("orders", "d", "192.0.2.4:80", json!({"tags": ["v3"]})).await;
    assert_eq!(
        fleet.agent.http.json(&format!("/v1/catalog/services?index={index}")).await["orders"],
        json!(["v2", "v3"])
    );
}

#[tokio::test]
async fn an_outage_serves_the_last_list_as_a_server_without_a_leader_would() {
    let mut fleet = Fleet::start("").await;
    fleet.zk.stop();
    let get = async |query: &str| fleet.agent.http.get(&format!("/v1/health/service/orders{query}")).await;
    let reply = eventually("it is stale", async || {
        Some(get("").await).filter(|reply| reply.header("x-consul-lastcontact") != "0")
    })
    .await;
    assert_eq!((ids(&reply.json()), reply.header("x-consul-knownleader")), (vec!["a".into(), "b".into()], "false"));
    get("?consistent").await.expect(503);
}

#[tokio::test]
async fn a_datacenter_is_a_registry() {
    let fleet = Fleet::start("registries: [{name: home}, {name: dc2, layout: plain, priority: 2}]").await;
    fleet.nodes.put("/service/orders/192.0.2.7:80", "").await;
    fleet.nodes.put("/service/spare/192.0.2.8:80", "").await;
    let http = &fleet.agent.http;
    assert_eq!(http.json("/v1/catalog/datacenters").await, json!(["dc1", "home", "dc2"]));
    eventually_eq(json!({"orders": [], "spare": []}), async || http.json("/v1/catalog/services?dc=dc2").await).await;
    assert_eq!(http.json("/v1/catalog/services?dc=home").await, json!({"orders": ["v2"]}));
    let remote = http.json("/v1/health/service/orders?dc=dc2").await;
    assert_eq!((ids(&remote), &remote[0]["Node"]["Datacenter"]), (vec!["192.0.2.7:80".into()], &json!("dc2")));
    assert_eq!(ids(&http.json("/v1/health/service/orders?dc=dc1").await), ["a", "b"]);
    assert_eq!(ids(&http.json("/v1/health/service/spare").await), ["192.0.2.8:80"]);
    assert_contains(http.get("/v1/health/service/orders?dc=dc3").await.expect(500).text, "No path to datacenter");
}

#[tokio::test]
async fn what_is_not_served_is_refused_with_the_reason() {
    let fleet = Fleet::start("").await;
    let http = &fleet.agent.http;
    for (reply, reason) in [
        (http.put("/v1/agent/service/register", json!({"Name": "a"})).await, "only for reading"),
        (http.put("/v1/kv/a", json!(1)).await, "only for reading"),
        (http.get("/v1/kv/config/?recurse").await, "no key-value store"),
        (http.get("/v1/health/service/orders?filter=Service.Port==80").await, "`filter` is not supported"),
        (http.get("/v1/catalog/services?node-meta=rack:1").await, "`node-meta` is not supported"),
        (http.get("/v1/health/connect/orders").await, "does not serve this route"),
        (http.get("/v1/query/orders/execute").await, "does not serve this route"),
        (http.get("/v1/health/service/").await, "name is missing"),
    ] {
        assert_eq!(reply.header("content-type"), "text/plain; charset=utf-8");
        assert_contains(reply.expect(400).text, reason);
    }
}

#[tokio::test]
async fn the_token_comes_as_consuls_clients_send_it() {
    let fleet = Fleet::with_token().await;
    let http = &fleet.agent.http;
    for path in ["/v1/health/service/orders", "/v1/agent/self", "/v1/kv/a"] {
        http.get(path).await.expect(401);
        http.get_with(path, &[("x-consul-token", "wrong")]).await.expect(401);
    }
    http.get_with("/v1/agent/self", &[("x-consul-token", TOKEN)]).await.expect(200);
    http.get(&format!("/v1/agent/self?token={TOKEN}")).await.expect(200);
    http.get(&format!("/v1/status?token={TOKEN}")).await.expect(401);
}

#[tokio::test]
async fn no_route_shows_an_instance_that_must_not_be_called() {
    let fleet = Fleet::start("").await;
    let http = &fleet.agent.http;
    for (id, endpoint) in [("any", "0.0.0.0:80"), ("socket", "unix:/run/a:80"), ("text", "a;\n}:80")] {
        fleet.add("orders", id, endpoint, json!({"tags": ["odd"]})).await;
    }
    fleet.add("orders", "named", "localhost:80", json!({})).await;
    fleet.add("orders", "weightless", "192.0.2.3:80", json!({"weight": 0, "tags": ["idle"]})).await;
    fleet.agent.counts("orders", 7).await;
    assert_eq!(ids(&http.json("/v1/health/service/orders").await), ["a", "b", "named"]);
    assert_eq!(pluck(&http.json("/v1/health/state/any").await, "ServiceID"), ["a", "b", "named"]);
    assert_eq!(http.json("/v1/catalog/services").await, json!({"orders": ["v2"]}));
    let alone = http.json("/v1/health/service/orders?tag=idle").await;
    assert_eq!(alone[0]["Service"]["Weights"]["Passing"], 1);
}

#[tokio::test]
async fn a_tag_is_found_in_any_letter_case() {
    let fleet = Fleet::start("").await;
    assert_eq!(ids(&fleet.agent.http.json("/v1/health/service/orders?tag=V2").await), ["b"]);
}

#[tokio::test]
async fn an_index_rises_when_a_name_is_forgotten_and_then_blocks() {
    const PATH: &str = "/v1/health/service/shop/cart";
    let fleet = Fleet::start("").await;
    let http = &fleet.agent.http;
    fleet.add("shop/cart", "c", "192.0.2.3:80", json!({})).await;
    eventually_eq(["c"], async || ids(&http.json(PATH).await)).await;
    let full = index_of(&http.get(PATH).await);
    fleet.nodes.remove("/services/shop/cart/c").await;
    let empty = http.get(&format!("{PATH}?index={full}")).await;
    assert_eq!(empty.text, "[]");
    assert!(index_of(&empty) > full);

    // A reply about another service must not keep the next request from waiting.
    fleet.add("orders", "c", "192.0.2.4:80", json!({})).await;
    eventually_eq(["a", "b", "c"], async || ids(&http.json("/v1/health/service/orders").await)).await;
    let blocking = format!("{PATH}?index={}", index_of(&empty));
    let adding = once_waiting(&fleet, fleet.add("shop/cart", "d", "192.0.2.5:80", json!({})));
    let (next, ()) = tokio::join!(http.get(&blocking), adding);
    assert_eq!(ids(&next.json()), ["d"]);
    assert!(index_of(&next) > index_of(&empty));
}

#[tokio::test]
async fn a_fallback_alone_denies_no_service() {
    let fleet = Fleet::start("").await;
    let registries = json!([{"name": "home", "ensemble": "far"}, {"name": "spare", "priority": 2}]);
    let ensembles = json!({"far": {"servers": free_address().to_string()}});
    let agent = Agent::start(&fleet.zk, json!({"ensembles": ensembles, "registries": registries})).await;
    eventually_eq(200, async || agent.http.get("/v1/health/service/orders").await.status).await;
    assert_contains(agent.http.get("/v1/health/service/cart").await.expect(503).text, "preferred registries");
}
