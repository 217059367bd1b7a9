use proptest::prelude::*;

use super::*;
use crate::source::containers::container::Inspection;
use crate::source::containers::reply;

const ID: &str = "0123456789abcdef";
const HOST: &str = "192.0.2.1";

/// A running container with these labels and `80/tcp` at 8080. `extra` replaces parts of the engine's reply.
fn inspect(labels: &str, extra: &[(&str, Value)]) -> Inspection {
    let labels = Map::from_iter(labels.split(' ').filter_map(|label| {
        let (key, value) = label.split_once('=')?;
        Some((key.to_owned(), value.into()))
    }));
    let mut reply = json!({
        "Name": "/web",
        "State": { "Status": null, "Running": true, "Paused": false, "Restarting": false, "Health": null },
        "Config": { "Labels": labels, "Env": [], "ExposedPorts": { "80/tcp": {} } },
        "HostConfig": { "NetworkMode": "bridge" },
        "NetworkSettings": { "Ports": { "80/tcp": on("", 8080) }, "Networks": { "a": { "IPAddress": "10.88.0.2" } } },
    });
    for (pointer, value) in extra {
        *reply.pointer_mut(pointer).unwrap() = value.clone();
    }
    Inspection::of(ID, serde_json::from_value(reply::inspection(&reply)).unwrap()).unwrap()
}

fn on(address: &str, port: u16) -> Value {
    json!([{ "HostIp": address, "HostPort": port.to_string() }])
}

fn ports(ports: Value) -> [(&'static str, Value); 1] {
    [("/NetworkSettings/Ports", ports)]
}

fn services(labels: &str, extra: &[(&str, Value)]) -> Result<Vec<Description>, Invalid> {
    match inspect(labels, extra) {
        Inspection::Labelled(container) => describe(ID, &container, HOST),
        _ => Ok(Vec::new()),
    }
}

/// Each service as `name@address:port`, or the error.
fn outcome(labels: &str, extra: &[(&str, Value)]) -> String {
    let show = |service: &Description| {
        format!("{}@{}:{}", service.name, service.address.as_deref().unwrap_or_default(), service.port.unwrap())
    };
    match services(labels, extra) {
        Ok(services) => Vec::from_iter(services.iter().map(show)).join(" "),
        Err(error) => error.to_string(),
    }
}

#[test]
fn labels_give_what_the_same_body_would() {
    let labels = "zoocar.name=a/b zoocar.tags=x,,y\\,z zoocar.meta.K.1=${HOME} zoocar.weight=5 zoocar.zone= \
                  zoocar.check.http=/up zoocar.check.fall=1 other=1";
    let body = json!({
        "name": "a/b", "id": "a~b-0123456789ab-80", "port": 8080, "tags": ["x", "y,z"], "weight": 5,
        "metadata": { "K.1": "${HOME}" }, "checks": [{ "http": "/up", "fall": 1 }],
    });
    let expected = Description { container: Some(ContainerState::Running), ..body::read(&body).unwrap() };
    assert_eq!(services(labels, &[]), Ok(vec![expected]));
}

#[test]
fn each_way_to_ask_for_tls_gives_the_same_check() {
    let body = json!({ "name": "a", "port": 8080, "checks": [{ "http": "/", "tls": true, "verify": false }] });
    for labels in [
        "zoocar.name=a zoocar.check.https=/ zoocar.check.verify=false",
        "zoocar.name=a zoocar.check.http=/ zoocar.check.tls=true zoocar.check.verify=false",
        "SERVICE_NAME=a SERVICE_CHECK_HTTPS=/ SERVICE_CHECK_TLS_SKIP_VERIFY=1",
    ] {
        assert_eq!(services(labels, &[]).unwrap()[0].checks, body::read(&body).unwrap().checks, "{labels}");
    }
}

#[test]
fn names_go_to_ports_as_each_dialect_says() {
    let several = ports(json!({ "80/tcp": on("", 8080), "443/tcp": on("", 8443), "22/tcp": null }));
    for (labels, expected) in [
        ("", ""),
        ("SERVICE_TAGS=a", ""),
        ("zoocar.name=a", "set `zoocar.port` to one of its ports: [80, 443]"),
        ("zoocar.name=a zoocar.port=443", "a@:8443"),
        ("zoocar.name=a zoocar.443.name=b", "a@:8080 b@:8443"),
        ("zoocar.name=a zoocar.443.ignore=yes SERVICE_NAME=b", "a@:8080"),
        ("zoocar.ignore=true SERVICE_NAME=a SERVICE_80_NAME=b", ""),
        ("SERVICE_NAME=a", "a-80@:8080 a-443@:8443"),
        ("SERVICE_NAME=a SERVICE_443_NAME=b SERVICE_22_NAME=c", "a-80@:8080 b@:8443"),
        ("SERVICE_NAME=a SERVICE_443_IGNORE=false", "a-80@:8080"),
        ("SERVICE_443_name=b", "b@:8443"),
        ("zoocar.name=a SERVICE_80_NAME=image", "image@:8080 a@:8443"),
        ("zoocar.name=a zoocar.port=80 SERVICE_80_NAME=image", "a@:8080"),
        ("zoocar.name=a zoocar.port=80 zoocar.80.ignore=true", ""),
        ("zoocar.ignore=true zoocar.nmae=a SERVICE_80_CHECK_SCRIPT=x", ""),
        ("SERVICE_IGNORE=1 SERVICE_NAME=a SERVICE_CHECK_SCRIPT=x zoocar.port=x", ""),
        ("SERVICE_NAME=a SERVICE_443_IGNORE=1 SERVICE_443_CHECK_SCRIPT=x", "a-80@:8080"),
        (&format!("zoocar.ignore=true zoocar.meta.a={}", "x".repeat(70_000)), ""),
    ] {
        assert_eq!(outcome(labels, &several), expected, "{labels}");
    }
    assert_eq!(outcome("SERVICE_NAME=a", &[]), "a@:8080");
    assert_eq!(outcome("SERVICE_NAME=a", &ports(json!({}))), "");
    let with_udp = ports(json!({ "80/tcp": on("", 8080), "53/udp": on("", 53) }));
    assert_eq!(outcome("SERVICE_NAME=a", &with_udp), "a-80@:8080");
    assert_eq!(outcome("zoocar.name=a", &with_udp), "a@:8080");
}

#[test]
fn our_general_label_outranks_registrators_for_one_port() {
    let service = &services("SERVICE_80_NAME=image SERVICE_80_TAGS=x zoocar.name=mine zoocar.tags=y", &[]).unwrap()[0];
    assert_eq!((&*service.name, &*service.tags[0]), ("mine", "y"));
}

#[test]
fn an_id_for_several_ports_is_numbered() {
    let two = ports(json!({ "80/tcp": on("", 8080), "443/tcp": on("", 8443) }));
    let ids = |labels| Vec::from_iter(services(labels, &two).unwrap().into_iter().filter_map(|service| service.id));
    assert_eq!(ids("SERVICE_NAME=a SERVICE_ID=x"), ["x-80", "x-443"]);
    assert_eq!(ids("SERVICE_NAME=a SERVICE_ID=x SERVICE_443_ID=y"), ["x", "y"]);
}

#[test]
fn a_further_port_on_loopback_is_skipped() {
    let debugged = ports(json!({ "80/tcp": on("", 8080), "5005/tcp": on("127.0.0.1", 5005) }));
    assert_eq!(outcome("SERVICE_NAME=a", &debugged), "a-80@:8080");
    assert_eq!(outcome("SERVICE_80_NAME=a SERVICE_5005_NAME=b", &debugged), "a@:8080");
    assert_eq!(outcome("zoocar.name=a", &debugged), "a@:8080");
    assert!(outcome("SERVICE_5005_NAME=b", &debugged).contains("only on loopback"));
}

#[test]
fn a_service_with_only_heartbeats_gets_no_probe_without_the_engine() {
    let services = services("zoocar.name=a zoocar.check.ttl=5m", &[("/State", json!(null))]).unwrap();
    assert_eq!((services[0].container, services[0].checks.len()), (Some(ContainerState::Unconfirmed), 1));
}

#[test]
fn the_address_is_one_that_other_hosts_can_reach() {
    let both = json!([{ "HostIp": "::", "HostPort": "1" }, { "HostIp": "0.0.0.0", "HostPort": "2" }]);
    let mixed = json!([{ "HostIp": "127.0.0.1", "HostPort": "1" }, { "HostIp": "192.0.2.7", "HostPort": "2" }]);
    assert_eq!(outcome("zoocar.name=a", &ports(json!({ "80/tcp": both }))), "a@:2");
    assert_eq!(outcome("zoocar.name=a", &ports(json!({ "80/tcp": mixed }))), "a@192.0.2.7:2");
    assert!(outcome("zoocar.name=a", &ports(json!({ "80/tcp": on("127.0.0.1", 1) }))).contains("only on loopback"));

    assert_eq!(outcome("zoocar.name=a zoocar.address=container", &[]), "a@10.88.0.2:80");
    let two = [(
        "/NetworkSettings/Networks",
        json!({ "a": { "IPAddress": "10.0.0.1" }, "b": { "IPAddress": "", "GlobalIPv6Address": "fd00::1" } }),
    )];
    assert!(outcome("zoocar.name=a zoocar.address=container", &two).ends_with("its networks: a, b"));
    assert_eq!(outcome("zoocar.name=a zoocar.network=b zoocar.port=9", &two), "a@fd00::1:9");

    let host = [("/HostConfig/NetworkMode", json!("host")), ("/NetworkSettings/Ports", json!({}))];
    assert_eq!(outcome("SERVICE_NAME=a", &host), "a@:80");
    assert_eq!(outcome("zoocar.name=a zoocar.port=9", &host), "a@:9");
    let unexposed = [&host[..], &[("/Config/ExposedPorts", json!(null))]].concat();
    assert!(outcome("SERVICE_NAME=a", &unexposed).ends_with("set `zoocar.port`"));
}

#[test]
fn a_mistake_is_named() {
    let many = Map::from_iter((1..100).map(|port| (format!("{port}/tcp"), on("", port))));
    assert!(outcome("SERVICE_NAME=a", &ports(many.into())).contains("limit is 64 services"));
    assert!(outcome("zoocar.name=a", &ports(json!({}))).contains("publishes no TCP port"));
    for (labels, part) in [
        ("zoocar.nmae=a", "did you mean `zoocar.name`?"),
        ("zoocar.port=80", "no `zoocar.name`"),
        ("zoocar.name=a zoocar.port=http", "`zoocar.port` is \"http\""),
        ("zoocar.name=a zoocar.port=8080", "port 8080 is not published"),
        ("zoocar.name=a zoocar.address=192.0.2.9", "use `host` or `container`"),
        ("zoocar.name=a zoocar.check.exec=true", "no label \"zoocar.check.exec\""),
        ("zoocar.name=a zoocar.check.interval=soon", "\"soon\""),
        ("zoocar.name=..", "`zoocar.name`: \"..\""),
        ("zoocar.name=a zoocar.80.weight=-1", "`zoocar.80.weight`: \"-1\""),
        ("SERVICE_NAME=a SERVICE_CHECK_HTTP=/ SERVICE_CHECK_TIMEOUT=0s", "`SERVICE_CHECK_TIMEOUT`: too small"),
        (&format!("zoocar.name={}", "x".repeat(60_000)), "`zoocar.name` is longer"),
        ("SERVICE_NAME=a SERVICE_CHECK_SCRIPT=true", "asks for a command"),
        (&format!("zoocar.name=a zoocar.meta.a={}", "x".repeat(70_000)), "limit of 64 KiB"),
    ] {
        let outcome = outcome(labels, &[]);
        assert!(outcome.contains(part), "{outcome}");
    }
}

#[test]
fn of_the_environment_only_known_keys_are_kept_and_labels_outrank_them() {
    let environment =
        ["SERVICE_NAME=a", "SERVICE_TAGS=env", "SERVICE_TOKEN=secret", "zoocar.meta.a=secret", "B=secret"];
    let extra = [("/Config/Env", json!(environment))];
    let labels = "SERVICE_TAGS=label SERVICE_80_Region=west";
    assert!(!format!("{:?}", inspect(labels, &extra)).contains("secret"));
    let service = &services(labels, &extra).unwrap()[0];
    assert_eq!((&*service.name, &service.tags[..]), ("a", &["label".to_owned()][..]));
    assert_eq!(Vec::from_iter(service.metadata.iter()), [("region", "west")]);

    let with_command = [("/Config/Env", json!(["SERVICE_NAME=a", "SERVICE_CHECK_CMD=login secret"]))];
    assert!(!format!("{:?}", inspect("", &with_command)).contains("secret"));
}

#[test]
fn the_state_follows_the_engine() {
    for (pointer, value, expected) in [
        ("/State/Health", json!({ "Status": "" }), Some(ContainerState::Running)),
        ("/State/Health", json!({ "Status": "starting" }), Some(ContainerState::Starting)),
        ("/State/Health", json!({ "Status": "unhealthy" }), Some(ContainerState::Unhealthy)),
        ("/State/Health", json!({ "Status": "reset" }), Some(ContainerState::Running)),
        ("/State", json!({ "Status": "running" }), Some(ContainerState::Running)),
        ("/State", json!(null), Some(ContainerState::Unconfirmed)),
        ("/State/Status", json!("paused"), Some(ContainerState::Paused)),
        ("/State/Status", json!("exited"), None),
        ("/State/Paused", json!(true), Some(ContainerState::Paused)),
        ("/State/Restarting", json!(true), None),
        ("/State/Running", json!(false), None),
    ] {
        let services = services("zoocar.name=a", &[(pointer, value)]).unwrap();
        assert_eq!(services.first().and_then(|service| service.container), expected, "{pointer}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn no_labels_give_a_command_or_an_address_that_the_engine_did_not(
        labels in proptest::collection::vec(
            "(zoocar\\.(80\\.)?(name|port|address|network|tags|id|meta\\.a|check\\.(http|tcp|grpc|exec))\
             |SERVICE_(80_)?(NAME|TAGS|CHECK_HTTP|CHECK_CMD|ADDRESS))=(a|80|/|container|true|10\\.0\\.0\\.9|\\PC{0,6})",
            0..5,
        ),
    ) {
        for service in services(&format!("zoocar.name=a {}", labels.join(" ")), &[]).unwrap_or_default() {
            prop_assert!(matches!(service.address.as_deref(), None | Some("10.88.0.2")));
            prop_assert!(!service.checks.is_empty());
            prop_assert!(!service.checks.iter().any(|check| matches!(check.probe, ProbeDescription::Exec(_))));
        }
    }

    #[test]
    fn a_list_is_split_into_what_was_joined(items in proptest::collection::vec("[a,]{1,4}", 0..4)) {
        let escaped = Vec::from_iter(items.iter().map(|item| item.replace(',', "\\,")));
        prop_assert_eq!(split_list(&escaped.join(",")), items);
    }
}
