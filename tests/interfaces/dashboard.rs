//! The dashboard in a real browser.

use std::path::Path;

use crate::browser::Browser;
use crate::extras;
use crate::support::*;

const IDS: &str = "#instances .id code";
const FITS: &str = "document.documentElement.scrollWidth <= innerWidth";

#[tokio::test]
async fn it_follows_instances_checks_an_outage_and_a_restart_behind_a_token() {
    let (zk, mut browser) = tokio::join!(Zookeeper::start(), Browser::start());
    let nodes = zk.client().await;
    let link = Proxy::start(zk.address).await;
    let target = Target::start().await;
    nodes.register("cart", "a", "192.0.2.1", 80).await;
    let mut agent =
        Agent::start(link.address, json!({"http": {"token": "s3cret"}, "services": [target.service("orders")]})).await;
    for path in ["/", "/dashboard/main.js", "/dashboard/events"] {
        agent.http.get(path).await.expect(401);
    }
    browser.open(&agent.http.url("/"), json!({"httpCredentials": {"username": "", "password": "s3cret"}})).await;
    browser.lists(IDS, &["a", "orders-1"]).await;
    browser.shows("#facts", &agent.connected().await).await;
    browser.lists("#local .badge", &["registered"]).await;

    // An update leaves alone what the user has selected.
    browser.evaluate(&format!("getSelection().selectAllChildren(document.querySelector('{IDS}'))")).await;
    nodes.register("billing", "b", "192.0.2.2", 80).await;
    target.set(Behaviour::Body(503, "the database is down".into()));
    browser.lists(IDS, &["b", "a"]).await;
    browser.shows("#local .problem", "the database is down").await;
    browser.shows("#local .history .fail", "").await;
    assert_eq!(browser.evaluate("String(getSelection())").await, "a");

    link.cut();
    browser.shows("#notices", "ZooKeeper is out of reach").await;
    browser.shows("#services .badge", "stale").await;
    link.heal();
    browser.lists("#notices > *", &[]).await;
    assert_eq!(browser.complaints().await, json!([]));

    agent.stop(Signal::SIGTERM).await;
    browser.shows("#lost", "does not answer").await;
    nodes.remove("/services/billing").await;
    agent.launch().await;
    browser.lists(IDS, &["a"]).await;
    browser.lists("#connection, #lost", &["Live"]).await;
}

#[tokio::test]
async fn markup_from_znodes_checks_and_the_address_stays_text() {
    const MARKUP: &str = "\"'><img src=x onerror=alert(1)><script>alert(2)";
    let (zk, mut browser) = tokio::join!(Zookeeper::start(), Browser::start());
    let nodes = zk.client().await;
    let target = Target::with(Behaviour::Body(500, MARKUP.into())).await;
    let metadata = json!({MARKUP: MARKUP, "__proto__": "x", "long": "w".repeat(3000)});
    nodes.register_with(MARKUP, MARKUP, extras(json!({"tags": [MARKUP], "zone": MARKUP, "metadata": metadata}))).await;
    nodes.register_with(MARKUP, "bad", json!({"port": MARKUP})).await;
    nodes.register("__proto__", "constructor", "192.0.2.2", 80).await;
    let agent = Agent::start(&zk, json!({"services": [target.service("orders")]})).await;
    agent.cli(&["drain", "orders", "--reason", MARKUP]).await.success();
    let policy = agent.http.get("/").await.header("content-security-policy").to_owned();
    assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");

    browser.open(&agent.http.url("/"), json!({"viewport": {"width": 360, "height": 740}})).await;
    for place in ["#services .name", IDS, ".zone", ".tag", ".label:not(.tag)", ".problem", ".output", "#notices"] {
        browser.shows(place, MARKUP).await;
    }
    browser.shows(IDS, "constructor").await;
    assert_eq!(browser.evaluate(FITS).await, true);
    browser.click("#services a:has-text('onerror')").await;
    browser.lists(IDS, &[MARKUP]).await;
    browser.search(&format!("{MARKUP} nowhere")).await;
    browser.lists("#instances-empty", &[&format!("No instance of {MARKUP} matches.")]).await;
    assert_eq!(browser.evaluate("document.querySelectorAll('main img, main script').length").await, 0);
    assert_eq!(browser.complaints().await, json!([]));
}

#[tokio::test]
async fn with_5000_instances_it_draws_a_page_searches_all_and_is_sent_only_changes() {
    let (zk, mut browser) = tokio::join!(Zookeeper::start(), Browser::start());
    let nodes = zk.client().await;
    nodes.register_many("big", 5000).await;
    nodes.register_with("small", "s", extras(json!({"metadata": {"Version": "2.10"}}))).await;
    let agent = Agent::start(&zk, "").await;
    browser.open(&agent.http.url("/"), json!({})).await;
    browser.lists("#catalog-count", &["2 services, 5,001 instances"]).await;
    assert_eq!(browser.texts(IDS).await, Vec::from_iter((0..100).map(|n| format!("i{n}"))));
    browser.click("#instances-more").await;
    assert_eq!(browser.texts(IDS).await.len(), 200);
    for (search, found) in [("i4999", "i4999"), ("BIG 198.18.19.134:", "i4998"), ("version=2.10", "s")] {
        browser.search(search).await;
        browser.lists(IDS, &[found]).await;
    }
    let shared = browser.evaluate("location.href").await;
    browser.open(shared.as_str().unwrap(), json!({})).await;
    browser.lists(IDS, &["s"]).await;
    assert_eq!(browser.complaints().await, json!([]));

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
async fn it_does_not_call_the_catalog_empty_when_it_cannot_know() {
    let mut agent = Agent::new(free_address(), "");
    let mut browser = Browser::start().await;
    agent.launch().await;
    browser.open(&agent.http.url("/"), json!({})).await;
    browser.shows("#instances-empty", "has not been able to load").await;
}

/// It leaves its screenshots in `target/tmp`. `docs/dashboard.png` is the light one.
#[tokio::test]
async fn it_fits_wide_and_narrow_screens_in_light_and_dark() {
    let (zk, mut browser) = tokio::join!(Zookeeper::start(), Browser::start());
    let nodes = zk.client().await;
    let healthy = Target::start().await;
    let sick = Target::start().await;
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
            nodes
                .register_with(name, &format!("{name}-{}", n + usize::from(["orders", "search"].contains(name))), node)
                .await;
        }
    }
    let agent =
        Agent::start(&zk, json!({"zone": "eu-1a", "services": [healthy.service("orders"), sick.service("search")]}))
            .await;
    sick.receives(24).await;
    sick.set(Behaviour::Body(503, "index is not loaded".into()));
    let mut backgrounds = Vec::new();
    for (name, scheme, width, height) in
        [("light", "light", 1200, 760), ("dark", "dark", 1200, 760), ("narrow", "light", 360, 1400)]
    {
        let options = json!({"colorScheme": scheme, "viewport": {"width": width, "height": height}});
        browser.open(&agent.http.url("/"), options).await;
        browser.lists("#local .badge", &["down", "registered"]).await;
        browser.lists("#catalog-count", &["5 services, 18 instances"]).await;
        assert_eq!(browser.evaluate(FITS).await, true, "{name}");
        backgrounds.push(browser.evaluate("getComputedStyle(document.body).backgroundColor").await);
        browser.screenshot(&Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("dashboard-{name}.png"))).await;
    }
    assert_ne!(backgrounds[0], backgrounds[1]);
    assert_eq!(browser.complaints().await, json!([]));
}

#[tokio::test]
async fn it_shows_where_a_service_comes_from_and_a_file_that_is_refused() {
    let (zk, mut browser) = tokio::join!(Zookeeper::start(), Browser::start());
    let target = Target::start().await;
    let agent = Agent::start(&zk, json!({"services": [target.service("orders")]})).await;
    std::fs::create_dir(agent.path("etc/services.d")).unwrap();
    std::fs::write(agent.path("etc/services.d/cart.json"), target.service("cart").to_string()).unwrap();
    std::fs::write(agent.path("etc/services.d/mail.yaml"), "name: mail\nprot: 25\n").unwrap();
    browser.open(&agent.http.url("/"), json!({})).await;
    browser.shows("#local", "from agent.yaml").await;
    browser.shows("#local", "services.d/cart.json").await;
    browser.shows(".notice", "mail.yaml:2:1").await;
    assert_eq!(browser.complaints().await, json!([]));
}
