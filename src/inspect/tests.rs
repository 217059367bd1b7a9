use std::time::Duration;

use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::store::memory::Memory;

const LIMITS: Limits = Limits { requests: 5000, bytes: 4 << 20, children: 1000, time: Duration::from_secs(30) };
const NERVE: &str = r#"{"host":"192.0.2.1","port":80,"name":"web1"}"#;
const MEMBER: &str = r#"{"serviceEndpoint":{"host":"192.0.2.1","port":80},"status":"ALIVE"}"#;
const URL: &str = "tri%3A%2F%2F192.0.2.1%3A80%2Fa.B%3Fapplication%3Dapp";

fn curator(name: &str, class: Option<&str>) -> String {
    let payload = class.map(|class| json!({"@class": class, "metadata": {}}));
    json!({"name": name, "address": "192.0.2.1", "port": 80, "serviceType": "DYNAMIC", "payload": payload}).to_string()
}

/// Each path gets the data that its last part calls for.
fn tree(paths: &[&str]) -> Memory {
    let memory = Memory::default();
    for path in paths {
        let service = name_of(crate::store::parent(path));
        let data = match name_of(path) {
            "curator" => curator(service, None),
            "nested" => curator(&format!("com/example/{service}"), None),
            "spring" => curator(service, Some("org.springframework.cloud.zookeeper.discovery.ZookeeperInstance")),
            "application" => curator(service, Some("org.apache.dubbo.registry.zookeeper.ZookeeperInstance")),
            "web1_0000000001" | "0" | "database" => NERVE.into(),
            "member_0000000001" => MEMBER.into(),
            "settings" => r#"{"address":"192.0.2.1"}"#.into(),
            _ => String::new(),
        };
        memory.put(&path.replace("URL", URL), data);
    }
    memory
}

fn summary(inspection: &Inspection) -> Vec<String> {
    let line = |(found, census): &(Found, Census)| {
        let services = census.services.iter().map(|(name, counts)| format!("{name}={}", counts.instances));
        format!("{} {}", entry(found), Vec::from_iter(services).join(" "))
    };
    let mut lines = Vec::from_iter(inspection.registries.iter().map(line));
    lines.sort();
    lines
}

#[tokio::test]
async fn each_arrangement_gives_its_registries() {
    let cases: &[(&[&str], &[&str])] = &[
        (&["/a/curator"], &["{ layout: curator, root: / } a=1"]),
        (&["/s/a/curator", "/s/empty", "/s/curator"], &["{ layout: curator, root: /s } a=1 curator=0 empty=0"]),
        (&["/s/com/example/a/nested"], &["{ layout: curator, root: /s } com/example/a=1"]),
        (&["/s/a/curator", "/s/a~disabled/nested"], &["{ layout: curator, root: /s } a=2"]),
        (
            &["/prod/d/a/curator", "/test/d/a/spring"],
            &["{ layout: curator, root: /prod/d } a=1", "{ layout: spring, root: /test/d } a=1"],
        ),
        (&["/n/a/services/web1_0000000001"], &[r#"{ layout: nerve, path: "/n/{name}/services" } a=1"#]),
        (&["/n/a/services/web1_0000000001", "/n/b/web1_0000000001"], &["{ layout: nerve, root: /n } a=1 b=1"]),
        (&["/s/a/curator", "/s/test/a/curator"], &["{ layout: curator, root: /s } a=1 test/a=1"]),
        (
            &["/p/old/curator", "/p/d/a/curator", "/p/d/b/curator"],
            &["{ layout: curator, root: /p } d/a=1 d/b=1 old=1", "{ layout: curator, root: /p/d } a=1 b=1"],
        ),
        (&["/n/a/web1_0000000001"], &[r#"{ layout: nerve, path: "/n/{name}" } a=1"#]),
        (&["/x/a/eu/up/h1:80", "/x/b/eu/up/h1:80"], &[r#"{ layout: plain, path: "/x/{name}/eu/up" } a=1 b=1"#]),
        (
            &["/x/prod/a/h1:80", "/x/test/a/h1:80"],
            &["{ layout: plain, root: /x/prod } a=1", "{ layout: plain, root: /x/test } a=1"],
        ),
        (&["/x/a/h1:80", "/x/b/h1:80", "/x/b/c/h1:80"], &["{ layout: plain, root: /x } a=1 b=1 b/c=1"]),
        (&["/aurora/web/prod/a/member_0000000001"], &["{ layout: serverset, root: /aurora/web/prod } a=1"]),
        (&["/dubbo/a.B/providers/URL"], &["{ layout: dubbo, root: /dubbo, mode: interface } a.B=1"]),
        (
            &["/g/a.B/providers/URL", "/g/app/application"],
            &["{ layout: dubbo, root: /g, application_root: /g } a.B=1 app=1"],
        ),
        (
            &["/eu/dubbo/a.B/providers/URL", "/eu/services/app/application", "/eu/services/web/spring"],
            &[
                "{ layout: dubbo, root: /eu/dubbo, application_root: /eu/services } a.B=1 app=1",
                "{ layout: spring, root: /eu/services } web=1",
            ],
        ),
        (
            &["/dubbo/mapping", "/dubbo/metadata", "/apps/app/application"],
            &["{ layout: dubbo, root: /dubbo, application_root: /apps, mode: application } app=1"],
        ),
        (&["/brokers/ids/0", "/app/conf/database", "/app/conf/settings", "/jobs/order:4711", "/at/12:30"], &[]),
        (&["/app/mapping", "/app/config"], &[]),
    ];
    for (paths, expected) in cases {
        let inspection = inspect(&tree(paths), LIMITS).await.unwrap();
        assert_eq!(summary(&inspection), *expected, "{paths:?}");
        assert!(inspection.gaps.is_empty(), "{paths:?}");
    }
}

#[tokio::test]
async fn a_usual_root_is_found_below_a_directory_that_cannot_be_listed() {
    let memory = tree(&["/services/a/curator", "/services/b/curator"]);
    memory.set_readable("", false);
    memory.set_readable("/services/b/curator", false);
    let inspection = inspect(&memory, LIMITS).await.unwrap();
    assert_eq!(summary(&inspection), ["{ layout: curator, root: /services } a=1 b=0"]);
    assert_eq!(Vec::from_iter(&inspection.registries[0].1.refused), ["/services/b/curator"]);
    assert_eq!(inspection.gaps[""], Gap::Refused);
}

#[tokio::test]
async fn a_registry_too_large_for_the_search_is_still_counted_whole() {
    let paths = Vec::from_iter((0..400).map(|number| format!("/s/{number}/curator")));
    let inspection = inspect(&tree(&Vec::from_iter(paths.iter().map(String::as_str))), LIMITS).await.unwrap();
    let census = &inspection.registries[0].1;
    assert_eq!(census.services.values().filter(|counts| counts.instances == 1).count(), 400);
    assert!(inspection.gaps.is_empty() && census.bounds.is_empty());
}

#[tokio::test]
async fn a_chain_is_followed_only_as_deep_as_an_agent_reads() {
    let inspection = inspect(&tree(&[&"/a".repeat(200)]), LIMITS).await.unwrap();
    assert_eq!(Vec::from_iter(inspection.gaps), [("/a".repeat(32), Gap::Bound(Bound::Depth))]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_server_gets_no_more_time_and_a_lost_one_is_an_error() {
    let memory = tree(&["/a/b/c/d/e/f/g/h/curator"]);
    memory.delay(Duration::from_secs(2));
    let began = tokio::time::Instant::now();
    let inspection = inspect(&memory, LIMITS).await.unwrap();
    assert!(began.elapsed() <= LIMITS.time);
    assert_eq!(Vec::from_iter(inspection.gaps.into_values()), [Gap::Bound(Bound::Time)]);
    memory.cut();
    assert!(matches!(inspect(&memory, LIMITS).await, Err(StoreError::Disconnected)));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, ..crate::seeded() })]

    /// No name helps the search here, and the other trees hold several times what it may read.
    #[test]
    fn a_registry_is_found_among_larger_trees_and_no_limit_is_passed(
        root in "(/[a-c]{2}){1,3}",
        others in prop::collection::vec(("/[d-z]{3}", 2..40_usize, prop::sample::select(&[0, 200, 60_000][..])), 1..5),
    ) {
        let memory = tree(&[&format!("{root}/orders/curator")]);
        for (top, width, bytes) in others {
            for number in 0..400_usize {
                let path = format!("{top}/{}/{}/{number}", number % width, number / width % width);
                memory.put(&path, vec![b'x'; bytes]);
            }
        }
        let limits = Limits { requests: 1500, bytes: 1 << 20, ..LIMITS };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let inspection = runtime.block_on(inspect(&memory, limits)).unwrap();
        prop_assert_eq!(summary(&inspection), [format!("{{ layout: curator, root: {root} }} orders=1")]);
        prop_assert_eq!(memory.traffic().requests, inspection.spent.requests);
        prop_assert!(inspection.spent.requests <= limits.requests && memory.traffic().bytes <= limits.bytes);
        prop_assert!(!inspection.gaps.is_empty());
    }
}
