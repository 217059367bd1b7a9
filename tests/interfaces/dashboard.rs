//! The dashboard in real browsers.

use std::path::Path;

use tempfile::TempDir;
use zookeeper_client::{Acl, Acls, AuthId, CreateMode, Permission};

use crate::browser::Browsers;
use crate::extras;
use crate::support::nginx::nginx;
use crate::support::*;

const IDS: &str = "#instances .id code";
const FITS: &str = "document.documentElement.scrollWidth <= innerWidth";
const TO_THE_END: &str = "scrollTo(0, document.body.scrollHeight)";

fn link_to(service: &str) -> String {
    format!("#services a[href='#service={service}']")
}

/// A target's service under another id.
fn instance(target: &Target, name: &str, id: &str) -> Value {
    let mut service = target.service(name);
    service["id"] = id.into();
    service
}

#[tokio::test]
async fn it_follows_instances_checks_outages_and_a_restart_behind_a_token() {
    let (zk, mut browsers) = tokio::join!(Zookeeper::start(), Browsers::start());
    let nodes = zk.client().await;
    let link = Proxy::start(zk.address).await;
    let far_link = Proxy::start(zk.address).await;
    let target = Target::start().await;
    nodes.register("cart", "a", "192.0.2.1", 80).await;
    nodes.register("deleted", "d", "192.0.2.4", 80).await;
    nodes.put("/far/unused", "").await;
    let fallback = json!({"name": "dc2", "ensemble": "far", "root": "/far/unused", "priority": 2, "register": false});
    let mut config = json!({
        "http": {"token": "s3cret"},
        "services": [target.service("orders")],
        "ensembles": {"far": {"servers": far_link.to_string()}},
        "registries": [{"name": "home"}, fallback],
    });
    let mut agent = Agent::start(link.address, &config).await;
    for path in ["/", "/dashboard/main.js", "/dashboard/events", "/dashboard/events?page=agents"] {
        agent.http.get(path).await.expect(401);
    }
    browsers.open(&agent.http.url("/"), json!({"password": "s3cret"})).await;
    browsers.lists(IDS, &["a", "d", "orders-1"]).await;
    browsers.shows("#facts", &agent.connected().await).await;
    browsers.lists("#local .badge, #connection", &["Live", "registered"]).await;

    // An update leaves alone what the user has selected.
    browsers.run(&format!("getSelection().selectAllChildren(document.querySelector('{IDS}'))")).await;
    nodes.register("billing", "b", "192.0.2.2", 80).await;
    nodes.remove("/services/deleted").await;
    target.set(Behaviour::Body(503, "the database is down".into()));
    browsers.lists(IDS, &["b", "a"]).await;
    browsers.shows("#local .problem", "the database is down").await;
    browsers.shows("#local .history .fail", "").await;
    browsers.gives("String(getSelection()).trim()", "a").await;

    // No list rests on the fallback once the empty one has gone.
    nodes.remove("/services/orders").await;
    far_link.cut();
    browsers.lists("#connection, #freshness", &["Degraded", "Ensemble far is out of reach."]).await;
    far_link.heal();
    nodes.register_many("many", 60).await;
    browsers.lists("#connection, #catalog-count", &["Live", "3 services, 62 instances"]).await;
    browsers.run(TO_THE_END).await;
    link.cut();
    browsers.shows("#freshness", "Ensemble zookeeper is out of reach. Serving 3 stale lists").await;
    browsers.lists("#connection", &["Stale"]).await;
    browsers.has_in_view("#freshness").await;
    browsers.counts("#instances .badge", 62).await;
    link.heal();
    browsers.lists("#connection, #freshness, #notices > *, #instances .badge", &["Live"]).await;
    browsers.assert_no_complaints().await;

    agent.stop(Signal::SIGTERM).await;
    browsers.shows("#freshness", "does not answer").await;
    browsers.has_in_view("#freshness").await;
    nodes.remove("/services/billing").await;
    agent.launch().await;
    browsers.lists("#connection, #catalog-count", &["Live", "2 services, 61 instances"]).await;

    config["http"]["token"] = "another".into();
    agent.reload(&config).await;
    browsers.lists("#connection", &["Refused"]).await;
    eventually_eq(0.0, async || agent.metric("zoocar_http_waiting_requests", &[]).await).await;
}

#[tokio::test]
async fn a_new_token_ends_the_streams_and_polls_that_it_would_refuse_and_no_others() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    nodes.register("cart", "a", "192.0.2.1", 80).await;
    let agent = Agent::start(&zk, "").await;
    let paths = ["/dashboard/events", "/dashboard/events?service=cart", "/v1/services/cart/events", "/v1/fleet/events"];
    let mut refused = Vec::new();
    for path in paths {
        refused.push(agent.http.request(hyper::Method::GET, path).send().await.unwrap().error_for_status().unwrap());
    }
    let mut admitted = agent.http.request(hyper::Method::GET, paths[2]).bearer_auth("s3cret").send().await.unwrap();
    let mut trusted = agent.control.events(paths[2]).await;
    let poll = format!("/v1/services/cart?wait=60s&index={}", agent.lookup("cart").await["index"]);
    let health = agent.http.get("/v1/health/service/cart").await.expect(200);
    let consul_poll = format!("/v1/health/service/cart?wait=60s&index={}", health.header("x-consul-index"));
    let change = async {
        eventually_eq(8.0, async || agent.metric("zoocar_http_waiting_requests", &[]).await).await;
        agent.reload(json!({"http": {"token": "s3cret"}})).await;
        for stream in refused {
            promptly("the stream ends", stream.text()).await.unwrap();
        }
        nodes.register("cart", "newcomer", "192.0.2.2", 80).await;
    };
    let (polled, consul_polled, ()) = tokio::join!(agent.http.get(&poll), agent.http.get(&consul_poll), change);
    polled.expect(401);
    consul_polled.expect(401);

    assert_eq!(trusted.next().await.0, "list");
    assert_eq!(trusted.next().await.0, "change");
    let mut text = Vec::new();
    while !String::from_utf8_lossy(&text).contains("newcomer") {
        text.extend(promptly("an event", admitted.chunk()).await.unwrap().expect("the stream has ended"));
    }
}

#[tokio::test]
async fn text_from_znodes_checks_orders_and_the_address_stays_text() {
    const MARKUP: &str = "\"'><img src=x onerror=alert(1)><script>";
    let (zk, mut browsers) = tokio::join!(Zookeeper::start(), Browsers::start());
    let nodes = zk.client().await;
    let target = Target::with(Behaviour::Body(500, MARKUP.into())).await;
    let metadata = json!({MARKUP: MARKUP, "__proto__": "x", "long": "w".repeat(3000), "rtl": "a\u{202e}bc"});
    nodes.register_with(MARKUP, MARKUP, extras(json!({"tags": [MARKUP], "zone": MARKUP, "metadata": metadata}))).await;
    nodes.register_with(MARKUP, "bad", json!({"port": MARKUP})).await;
    nodes.register("__proto__", "constructor", "192.0.2.2", 80).await;
    let agent = Agent::start(&zk, json!({"services": [target.service("orders")]})).await;
    let reason = format!("{MARKUP} `typed`");
    agent.cli(&["drain", "orders", "--reason", &reason]).await.success();
    let policy = agent.http.get("/").await.header("content-security-policy").to_owned();
    assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");

    browsers.open(&agent.http.url("/"), json!({"viewport": {"width": 360, "height": 740}})).await;
    for place in ["#services .name", IDS, ".zone", ".tag", ".meta", ".output", "#notices"] {
        browsers.shows(place, MARKUP).await;
    }
    browsers.shows(".problem", &reason).await;
    browsers.shows(".meta", "rtl=a<U+202E>bc").await;
    browsers.shows(IDS, "constructor").await;
    browsers.gives(FITS, true).await;
    browsers.click("#services a[href*=onerror]").await;
    browsers.lists(&format!("#service-name, {IDS}"), &[MARKUP, MARKUP]).await;
    browsers.gives(FITS, true).await;
    browsers.search("<b>nowhere").await;
    browsers.lists("#instances-empty", &[&format!("No instance of {MARKUP} matches.")]).await;
    browsers.run("location.hash = 'service=orders'").await;
    browsers.shows("#absent", &reason).await;
    browsers.shows("#events", &reason).await;
    browsers.gives(FITS, true).await;
    browsers.counts("main img, main script", 0).await;
    browsers.assert_no_complaints().await;
}

#[tokio::test]
async fn with_5000_instances_it_draws_a_page_searches_all_and_is_sent_only_changes() {
    let (zk, mut browsers) = tokio::join!(Zookeeper::start(), Browsers::start());
    let nodes = zk.client().await;
    nodes.register_many("big", 5000).await;
    let metadata = json!({"a": "1", "b": "1", "c": "1", "d": "1", "e": "1", "f": "1", "Version": "2.10", "z": "far"});
    let mut node = extras(json!({"metadata": metadata}));
    node["sslPort"] = 9443.into();
    node["uriSpec"] = json!({"parts": [{"value": "https://shop.example/api", "variable": false}]});
    node["payload"] = json!({"about": "x".repeat(200), "shard": 9007199254740993_u64});
    nodes.register_with("small", "s", node).await;
    let target = Target::start().await;
    let mut local = target.service("mail");
    local["tags"] = json!(["blue"]);
    local["metadata"] = json!({"team": "post"});
    local["drained"] = true.into();
    let agent = Agent::start(&zk, json!({"services": [local]})).await;
    browsers.open(&agent.http.url("/"), json!({})).await;
    browsers.lists("#catalog-count", &["2 services, 5,001 instances"]).await;
    let first_page = Vec::from_iter((0..100).map(|n| format!("i{n}")));
    browsers.lists(IDS, &Vec::from_iter(first_page.iter().map(String::as_str))).await;
    browsers.click("#instances-more").await;
    browsers.counts(IDS, 200).await;

    for (search, found) in [("BIG 198.18.19.134:", "i4998"), ("198.18.0.1", "i1"), ("\"i49\"", "i49")] {
        browsers.run(TO_THE_END).await;
        browsers.search(search).await;
        browsers.lists(IDS, &[found]).await;
        browsers.has_in_view(IDS).await;
    }
    // What a search finds is on show, even deep in a payload or among many labels.
    let long_number = "9007199254740993";
    for (search, shown) in
        [("9443", "TLS 9443"), ("shop.ex", "shop.example/api"), (long_number, long_number), ("z=far", "z=far")]
    {
        browsers.search(search).await;
        browsers.lists(IDS, &["s"]).await;
        browsers.shows("#instances .label", shown).await;
    }
    for search in ["blue", "team=post", "drained"] {
        browsers.search(search).await;
        browsers.lists(&format!("#local strong, #local .label, {IDS}"), &["mail", "blue", "team=post"]).await;
    }
    browsers.search("version=2.10").await;
    browsers.gives("location.hash", "#q=version%3D2.10").await;
    browsers.open(&agent.http.url("/#q=version%3D2.10"), json!({})).await;
    browsers.lists(IDS, &["s"]).await;
    browsers.assert_no_complaints().await;

    let mut feed = agent.http.events("/dashboard/events").await;
    assert_eq!(feed.next().await.1["services"][0]["upserted"].as_array().unwrap().len(), 5000);
    nodes.register("big", "new", "192.0.2.9", 80).await;
    let update =
        eventually("a change", async || Some(feed.next().await.1).filter(|update| update["services"] != json!([])))
            .await;
    assert_eq!(pluck(&update["services"], "name"), ["big"]);
    assert_eq!(pluck(&update["services"][0]["upserted"], "id"), ["new"]);
}

#[tokio::test]
async fn among_260_services_it_keeps_the_users_place_clicks_and_focus() {
    let (zk, mut browsers) = tokio::join!(Zookeeper::start(), Browsers::start());
    let nodes = zk.client().await;
    nodes.register_many("big", 250).await;
    for n in 1..260 {
        nodes.register(&format!("s{n}"), "only", "192.0.2.1", 80).await;
    }
    let agent = Agent::start(&zk, "").await;
    browsers.open(&agent.http.url("/#service=S250"), json!({})).await;
    browsers.lists(&format!("#service-name, {IDS}"), &["s250", "only"]).await;
    browsers.lists("#services [aria-current] .name", &["s250"]).await;
    browsers.has_in_view("#services [aria-current]").await;

    // The whole list of services is one stop for Tab, and the first stop skips even that.
    browsers
        .gives("[...document.querySelectorAll('#services a')].filter((link) => link.tabIndex === 0).length", 1)
        .await;
    browsers.run("document.getElementById('skip').focus()").await;
    browsers.press("Enter").await;
    browsers.gives("document.activeElement.id", "instances-panel").await;
    browsers.run("document.querySelector('#services a').focus()").await;
    browsers.press("ArrowDown").await;
    browsers.press("Enter").await;
    browsers.lists("#service-name", &["big"]).await;

    // The count changes between the press and the release.
    browsers.hold(&link_to("s2")).await;
    nodes.register("s2", "second", "192.0.2.2", 80).await;
    browsers.lists(&format!("{} .tally", link_to("s2")), &["2"]).await;
    browsers.release().await;
    browsers.lists("#service-name", &["s2"]).await;
    browsers.run(&format!("getSelection().selectAllChildren(document.querySelector('{IDS}'))")).await;
    nodes.register("s2", "only", "192.0.2.3", 81).await;
    nodes.register("s2", "first", "192.0.2.4", 80).await;
    browsers.lists("#instances .address", &["192.0.2.4:80", "192.0.2.3:81", "192.0.2.2:80"]).await;
    browsers
        .gives("[document.activeElement.hash, String(getSelection()).trim()]", json!(["#service=s2", "only"]))
        .await;

    browsers.click(&link_to("big")).await;
    browsers.click("#instances-more").await;
    browsers.counts(IDS, 200).await;
    browsers.run("scrollTo(0, 5000)").await;
    browsers.click(&link_to("s3")).await;
    browsers.lists("#service-name", &["s3"]).await;
    browsers.has_in_view("#service-name").await;
    browsers.has_in_view(IDS).await;
    browsers.run("history.back()").await;
    browsers.counts(IDS, 200).await;
    browsers.gives("Math.round(scrollY)", 5000).await;
    browsers.assert_no_complaints().await;
}

#[tokio::test]
async fn behind_nginx_it_shows_who_is_down_and_why_the_events_and_the_agents() {
    let (zk, mut browsers) = tokio::join!(Zookeeper::start(), Browsers::start());
    let (healthy, sick, resting) = tokio::join!(Target::start(), Target::start(), Target::start());
    let services =
        [instance(&sick, "orders", "sick"), instance(&resting, "orders", "resting"), resting.service("mail")];
    let (agent, other) = tokio::join!(
        Agent::start(&zk, json!({"zone": "east", "services": [healthy.service("orders")]})),
        Agent::start(&zk, json!({"zone": "west", "services": services})),
    );
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap().trim().to_owned();

    // These are nginx's defaults: it buffers replies, and does not pass Host on.
    let address = free_address();
    let directory = TempDir::new().unwrap();
    let server = format!("server {{ listen {address}; location /ops/zk/ {{ proxy_pass {}; }} }}", agent.http.url("/"));
    let _nginx = nginx(&server, directory.path(), &Log::new("nginx"));
    let proxy = Http::tcp(address);
    eventually("nginx listens", async || proxy.try_get("/ops/zk/healthz").await).await;
    browsers.open(&proxy.url("/ops/zk#service=orders"), json!({})).await;
    browsers.lists(IDS, &["orders-1", "resting", "sick"]).await;
    browsers.shows("#instances .host", &host).await;

    sick.set(Behaviour::Body(503, String::new()));
    other.cli(&["drain", "resting", "--reason", "a new disk"]).await.success();
    other.cli(&["drain", "mail"]).await.success();
    agent.cli(&["weight", "orders-1", "10"]).await.success();
    browsers.lists("#absent .badge, #absent .id", &["drained", "resting", "down", "sick"]).await;
    browsers.lists("#absent .host", &[&host, &host]).await;
    browsers.shows("#absent .reason", "a new disk").await;
    browsers.shows("#absent .reason", "check").await;
    browsers.counts("#absent .since time", 2).await;
    browsers.lists("#service-marks .badge", &["1 usable", "1 down", "1 drained"]).await;
    browsers.shows("#local .override", "Weight overridden to 10, from 100").await;
    browsers.shows("#events", "instance removed").await;
    browsers.shows("#events", "weight set").await;
    browsers.shows("#history-count", "only while it has that service loaded").await;
    browsers.gives("document.getElementById('events').innerText.includes('mail')", false).await;

    browsers.click("#tabs a[href*=agents]").await;
    browsers.counts("#agents tr", 2).await;
    browsers.lists("#absent .id strong", &["mail", "orders", "orders"]).await;
    browsers.lists("#agents .owned .badge", &["1 down", "2 drained"]).await;
    browsers.search("east").await;
    browsers.lists("#agents .id .badge, #agents .zone", &["this agent", "east"]).await;
    browsers.click("#tabs a[href*=events]").await;
    browsers.shows("#events", "connected").await;
    browsers.lists("#connection", &["Live"]).await;
    // Each browser keeps only the feed of the catalog once it has left the other pages.
    browsers.click("#tabs a").await;
    eventually_eq(2.0, async || agent.metric("zoocar_http_waiting_requests", &[]).await).await;
    browsers.assert_no_complaints().await;
}

#[tokio::test]
async fn it_reads_only_the_part_of_the_fleet_view_that_is_open() {
    let zk = Zookeeper::start().await;
    let with_drained =
        |name| json!({"services": [{"name": name, "port": 1, "drained": true, "checks": [{"ttl": "1h"}]}]});
    let (_orders, _mail, agent) = tokio::join!(
        Agent::start(&zk, with_drained("orders")),
        Agent::start(&zk, with_drained("mail")),
        Agent::start(&zk, "")
    );
    // Each agent has a node, and another if it has a service that is not registered.
    let nodes = zk.client().await;
    eventually_eq(5, async || nodes.children("/zoocar/agents").await.len()).await;
    for (query, held) in [("", 0.0), ("?page=events", 0.0), ("?service=orders", 2.0), ("?page=agents", 5.0)] {
        let mut stream = agent.http.events(&format!("/dashboard/events{query}")).await;
        stream.next().await;
        eventually_eq(held, async || agent.metric("zoocar_fleet_cached_nodes", &[]).await).await;
    }
    agent.http.get("/dashboard/events?page=nowhere").await.expect(400);
}

#[tokio::test]
async fn any_text_in_the_address_gets_the_page_of_a_service_without_instances() {
    let zk = Zookeeper::start().await;
    let agent = Agent::start(&zk, "").await;
    for name in ["%2F", "..", "a%2F%2Fb", "%00", "%FF", &"n".repeat(3000)] {
        let mut stream = agent.http.events(&format!("/dashboard/events?service={name}")).await;
        assert_eq!(stream.next().await.1["fleet"]["absent"], json!([]), "{name}");
    }
}

#[tokio::test]
async fn it_marks_a_fallback_and_a_refused_service_and_opens_at_its_faults() {
    let (zk, mut browser) = tokio::join!(Zookeeper::start(), Browsers::of(&["chromium"]));
    let nodes = zk.client().await;
    nodes.put("/far/moved/m", curator_node("moved", "m", "192.0.2.1", 80).to_string()).await;
    nodes.put("/services/moved", "").await;
    let write_only = [Acl::new(Permission::WRITE, AuthId::anyone())];
    let unreadable = CreateMode::Persistent.with_acls(Acls::new(&write_only));
    nodes.create("/services/secret", b"", &unreadable).await.unwrap();
    let fallback = json!({"name": "dc2", "root": "/far", "priority": 2, "register": false});
    let ghost = json!({"name": "ghost", "id": "ghost-1", "port": 1, "drained": true, "checks": [{"ttl": "1h"}]});
    let agent = Agent::start(&zk, json!({"registries": [{"name": "home"}, fallback], "services": [ghost]})).await;
    browser.open(&agent.http.url("/"), json!({"viewport": {"width": 1200, "height": 300}})).await;
    browser.shows(&link_to("secret"), "not loaded").await;
    browser.shows(&link_to("moved"), "fallback").await;
    browser.gives("scrollY", 0).await;
    nodes.register("moved", "m", "192.0.2.1", 80).await;
    browser.counts(&format!("{} .badge", link_to("moved")), 0).await;
    for name in ["secret", "secret/nested"] {
        browser.run(&format!("location.hash = 'service={name}'")).await;
        browser.lists("#service-name", &[name]).await;
        browser.shows("#instances-empty", "has not been able to load").await;
    }
    browser.run("location.hash = 'q=ghost-1'").await;
    browser.shows(".hint", "down and drained").await;
    browser.run("document.querySelector('.hint a').click()").await;
    browser.lists("#absent .id code", &["ghost-1"]).await;
    browser.assert_no_complaints().await;
}

#[tokio::test]
async fn it_names_what_is_wrong_where_it_belongs() {
    let (zk, mut browsers) = tokio::join!(Zookeeper::start(), Browsers::start());
    let nodes = zk.client().await;
    // These fill the room that the status has for such nodes.
    for n in 0..21 * 11 {
        nodes.put(&format!("/services/noisy{}/bad{}", n / 11, n % 11), "?").await;
    }
    nodes.put("/services/quiet/garbled", "?").await;
    let link = Proxy::start(zk.address).await;
    link.cut();
    let mut agent = Agent::new(link.address, "");
    agent.launch().await;
    browsers.open(&agent.http.url("/"), json!({})).await;
    browsers.shows("#instances-empty", "has not been able to load").await;
    link.heal();

    browsers.shows("#notices", "Skipped 232 nodes").await;
    browsers.lists(&format!("{} .badge", link_to("quiet")), &["1 skipped"]).await;
    browsers.click(&link_to("quiet")).await;
    browsers.lists("#service-notices code", &["/services/quiet/garbled"]).await;
    browsers.click(&link_to("noisy20")).await;
    browsers.shows("#service-notices", "Skipped 11 nodes").await;
    browsers.click("#tabs a").await;

    let target = Target::start().await;
    let mut half_open = target.service("orders");
    half_open["tls_port"] = free_port().into();
    std::fs::write(agent.path("etc/source"), "text").unwrap();
    std::fs::create_dir(agent.path("etc/services.d")).unwrap();
    std::fs::write(agent.path("etc/services.d/cart.json"), target.service("cart").to_string()).unwrap();
    let template = json!({"source": "source", "destination": "../upstreams.conf", "check": ["false"]});
    agent.reload(json!({"services": [half_open], "templates": [template]})).await;
    std::fs::write(agent.path("etc/services.d/mail.yaml"), "name: mail\nprot: 25\n").unwrap();
    browsers.shows("#local", "from agent.yaml").await;
    browsers.shows("#local", "services.d/cart.json").await;
    browsers.shows("#local .warning", "on this host listens at").await;
    browsers.shows(".notice", "mail.yaml:2:1").await;
    browsers.shows(".notice", "upstreams.conf").await;

    agent.configure(json!({"zome": "east"}));
    agent.signal(Signal::SIGHUP);
    browsers.shows(".notice", "The config file is not in force").await;
    browsers.shows(".notice .message code", "zome").await;
    let is_inline = "(code) => getComputedStyle(code).display === 'inline'";
    browsers.gives(&format!("[...document.querySelectorAll('.notice code')].every({is_inline})"), true).await;
    browsers.gives("document.body.innerText.includes('`')", false).await;
    browsers.assert_no_complaints().await;
}

/// It leaves its screenshots in `target/tmp`. `docs/dashboard.png` is `dashboard-light-service.png`.
#[tokio::test]
async fn it_fits_wide_and_narrow_screens_in_light_and_dark() {
    let (zk, mut browser) = tokio::join!(Zookeeper::start(), Browsers::of(&["chromium"]));
    let nodes = zk.client().await;
    let link = Proxy::start(zk.address).await;
    let (healthy, sick, resting) = tokio::join!(Target::start(), Target::start(), Target::start());
    for (position, (name, count)) in
        [("billing", 2), ("cart", 3), ("orders", 2), ("payments", 4), ("search", 6)].iter().enumerate()
    {
        for n in 1..=*count {
            let zone = ["eu-1a", "eu-1b"][n % 2];
            let tags = if n == 2 { vec!["v2", "canary"] } else { vec!["v2"] };
            let mut node =
                extras(json!({"zone": zone, "tags": tags, "metadata": {"version": format!("2.{position}.0")}}));
            node["address"] = format!("192.0.2.{}", 10 * position + n + 10).into();
            node["enabled"] = (n != 3).into();
            nodes.register_with(name, &format!("{name}-{n}"), node).await;
        }
    }
    let own = [instance(&healthy, "search", "search-7"), instance(&resting, "payments", "payments-5")];
    let others = [instance(&sick, "orders", "orders-3"), instance(&resting, "orders", "orders-4")];
    let (agent, other) = tokio::join!(
        Agent::start(link.address, json!({"zone": "eu-1a", "services": own})),
        Agent::start(&zk, json!({"zone": "eu-1b", "services": others})),
    );
    agent.counts("orders", 4).await;
    healthy.receives(24).await;
    sick.set(Behaviour::Body(503, "the database is down".into()));
    other.cli(&["drain", "orders-4", "--reason", "replacing a disk"]).await.success();
    agent.cli(&["weight", "search-7", "10", "--reason", "canary"]).await.success();

    let pages = [
        ("all", "#", "#local .override", 1),
        ("service", "#service=orders", "#absent .badge.bad, #absent .badge.warn", 2),
        ("agents", "#page=agents", "#agents tr", 2),
        ("events", "#page=events", "#events", 1),
    ];
    for (look, scheme, width, height, background) in [
        ("light", "light", 1200, 760, "rgb(244, 246, 247)"),
        ("narrow", "light", 360, 1200, "rgb(244, 246, 247)"),
        ("dark", "dark", 1200, 760, "rgb(14, 20, 22)"),
        ("narrow-outage", "dark", 360, 1200, "rgb(14, 20, 22)"),
        ("outage", "light", 1200, 760, "rgb(244, 246, 247)"),
    ] {
        let options = json!({"colorScheme": scheme, "viewport": {"width": width, "height": height}});
        browser.open(&agent.http.url("/"), options).await;
        if look.ends_with("outage") {
            link.cut();
            browser.lists("#connection", &["Stale"]).await;
        }
        for (page, fragment, selector, count) in pages {
            browser.run(&format!("location.hash = '{fragment}'")).await;
            browser.counts(selector, count).await;
            browser.gives(FITS, true).await;
            browser
                .screenshot(&Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("dashboard-{look}-{page}.png")))
                .await;
        }
        browser.gives("getComputedStyle(document.body).backgroundColor", background).await;
    }
    browser.assert_no_complaints().await;
}
