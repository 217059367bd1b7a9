//! The ways in which other programs spell the nodes of our layouts. The rows follow those programs' sources.

use proptest::prelude::*;

use super::*;
use crate::config::tests::with;
use crate::model::authority;

const GUID: &str = "_c_4f5f98c4-8e71-41e3-8c8d-1c9a1f5f5df9-";

/// Decodes one node of the service `s`.
fn decoded(layout: &str, name: &str, data: &str) -> Decoded {
    let config = with(&format!("registries: [{{layout: {layout}, root: /r}}]"));
    let node = Znode { data: data.into(), owner: 1, ..Znode::default() };
    let mut outcome = Ok(None);
    let mut decoder = of(&config.placement.registries[0]).decoder("s");
    decoder.read(format!("/r/s/{name}").into(), Some(&node), &mut |_, decoded| outcome = decoded);
    outcome
}

/// What callers get from a node: its endpoint, or else `disabled`, `skipped` or `ignored`.
fn served(layout: &str, name: &str, data: &str) -> String {
    match decoded(layout, name, data) {
        Err(_) => "skipped".into(),
        Ok(None) => "ignored".into(),
        Ok(Some(Record { instance, .. })) if !instance.is_usable() => "disabled".into(),
        Ok(Some(Record { instance, .. })) => {
            let tls = instance.tls_port.map(|port| format!(" tls {port}")).unwrap_or_default();
            authority(&instance.address, instance.port.unwrap()) + &tls
        }
    }
}

fn instance(layout: &str, name: &str, data: &str) -> Instance {
    decoded(layout, name, data).unwrap().unwrap().instance
}

#[test]
fn curator_nodes() {
    for (fields, expected) in [
        (r#""port":8082,"sslPort":-1"#, "h:8082"),
        (r#""port":-1,"sslPort":8282"#, "h:8282 tls 8282"),
        (r#""port":-1,"sslPort":-1"#, "skipped"),
        (r#""port":" 80 ","sslPort":"""#, "h:80"),
        (r#""port":80.0,"sslPort":0"#, "h:80"),
        (r#""port":0"#, "disabled"),
        (r#""port":80,"enabled":1"#, "h:80"),
        (r#""port":80,"enabled":"True""#, "h:80"),
        (r#""port":80,"enabled":0"#, "disabled"),
        (r#""port":80,"name":null,"id":7,"serviceType":1,"registrationTimeUTC":"x","uriSpec":[]"#, "h:80"),
        (r#""port":80,"payload":{"metadata":{"instance_status":"OUT_OF_SERVICE"}}"#, "disabled"),
    ] {
        assert_eq!(served("curator", "i", &format!(r#"{{"address":"h",{fields}}}"#)), expected, "{fields}");
    }
    assert_eq!(served("spring", "i", "\u{feff}{\"address\":\"h\",\"port\":80}\0"), "h:80");
}

#[test]
fn every_layout_drops_the_scope_of_an_address() {
    for host in ["0:0:0:0:0:0:0:1%1", "[0:0:0:0:0:0:0:1%eth0]"] {
        let endpoint = format!(r#"{{"host":"{host}","port":80}}"#);
        for (layout, name, data) in [
            ("curator", "i", format!(r#"{{"address":"{host}","port":80,"uriSpec":"http://{{address}}:{{port}}"}}"#)),
            ("nerve", "i_0000000001", endpoint.clone()),
            ("serverset", "member_1", format!(r#"{{"serviceEndpoint":{endpoint}}}"#)),
            ("plain", &format!("{host}:80"), String::new()),
        ] {
            let read = instance(layout, name, &data);
            assert_eq!((&*read.address, read.port, read.uri), ("0:0:0:0:0:0:0:1", Some(80), None), "{layout}");
        }
    }
}

#[test]
fn a_node_that_says_it_is_unavailable_is_disabled_in_any_layout_that_can_read_it() {
    for (field, expected) in [
        (r#""available":false"#, "disabled"),
        (r#""available":"false""#, "disabled"),
        (r#""available":0"#, "disabled"),
        (r#""enabled":false"#, "disabled"),
        (r#""healthcheckStatus":"unhealthy""#, "disabled"),
        (r#""status":"down""#, "disabled"),
        (r#""haproxy_server_options":"check disabled""#, "disabled"),
        (r#""available":true"#, "h:80"),
        (r#""available":null"#, "h:80"),
        (r#""healthcheckStatus":"healthy""#, "h:80"),
        (r#""status":0"#, "h:80"),
        (r#""haproxy_server_options":null"#, "h:80"),
    ] {
        for layout in ["nerve", "plain"] {
            assert_eq!(served(layout, "h:80", &format!(r#"{{"host":"h","port":80,{field}}}"#)), expected, "{field}");
        }
    }
}

#[test]
fn nerve_nodes() {
    let read = |fields: &str| instance("nerve", "i_0000000001", &format!(r#"{{"host":"h","port":"80",{fields}}}"#));
    for (weight, expected) in [("null", 100), (r#""""#, 100), (r#""7""#, 7), ("7.0", 7), ("0", 0)] {
        assert_eq!(read(&format!(r#""weight":{weight},"labels":null,"name":null"#)).weight, expected);
    }
    assert_eq!(read(r#""name":7,"labels":[]"#).metadata.get("name"), Some("7"));
    let ranger = read(r#""nodeData":{"environment":"stage","tags":[]},"portScheme":"https""#);
    assert_eq!((ranger.metadata.get("environment"), ranger.tls_port), (Some("stage"), Some(80)));
    let encoded = "base64_30_eyJob3N0IjoiaCIsInBvcnQiOjgwfQ_0000000001";
    assert_eq!(served("nerve", encoded, ""), "h:80");
    assert_eq!(served("nerve", encoded, r#"{"available":false}"#), "disabled");
}

#[test]
fn a_nerve_node_has_a_weight_only_if_the_service_sets_one() {
    for (setting, warmed_up_to, expected) in [("", 100, None), ("", 10, None), ("weight: 100", 100, Some(100))] {
        let config = with(&format!("registries: [{{layout: nerve}}]\nservices: [{{name: s, port: 1, {setting}}}]"));
        let mut registration = config.resolve_services().unwrap()[0].registration.clone();
        registration.instance.weight = warmed_up_to;
        let node = sample_nodes(&*of(&config.placement.registries[0]), &registration).remove(0);
        let data = String::from_utf8(node.data).unwrap();
        assert_eq!(crate::json::parse(&data).unwrap().get("weight").map(|weight| weight.as_u64().unwrap()), expected);
        assert_eq!(instance("nerve", "i_0000000001", &data).weight, warmed_up_to);
    }
}

#[test]
fn serverset_members() {
    let member = |fields: &str| format!(r#"{{"serviceEndpoint":{{"host":"h","port":"80"}},{fields}}}"#);
    let alive = member(r#""status":"ALIVE""#);
    for (name, expected) in [
        (format!("{GUID}member_0000000001"), "h:80"),
        (format!("{}member_0000000001", &GUID[3..]), "h:80"),
        (format!("{GUID}singleton_candidate_0000000001"), "ignored"),
        ("nonmember_0000000001".into(), "skipped"),
    ] {
        assert_eq!(served("serverset", &name, &alive), expected, "{name}");
    }
    for fields in [r#""status":"STOPPING""#, r#""status":null"#, r#""status":0"#, r#""shard":1"#] {
        assert_eq!(served("serverset", "member_1", &member(fields)), "disabled", "{fields}");
    }
    for fields in [
        r#""additionalEndpoints":null,"shard":null,"metadata":null"#,
        r#""additionalEndpoints":[],"shard":-1,"metadata":[]"#,
        r#""additionalEndpoints":{"https":{"host":"h","port":-1},"admin":null,"x":{"host":"h"}}"#,
    ] {
        let data = member(&format!(r#""status":"ALIVE",{fields}"#));
        assert_eq!(instance("serverset", "member_1", &data), Instance::new("h:80", "h", Some(80)), "{fields}");
    }
}

#[test]
fn plain_names() {
    for (name, expected) in [
        ("solr_1:8983_solr", "solr_1:8983"),
        ("h:8983_", "h:8983"),
        ("h:8983_search%2Fsolr", "h:8983"),
        ("[::1]:8983_solr", "[::1]:8983"),
        ("2001:470:1::2:8983_solr", "[2001:470:1::2]:8983"),
        ("serviceUri=h:10009;version=1.8.0;ui=other:4040;sequence=0000000001", "h:10009"),
        ("h,16020,1700000000", "h:16020"),
        ("2001:db8:0:0:0:0:0:1,16020,1700000000", "[2001:db8:0:0:0:0:0:1]:16020"),
        ("h:80800000000012", "h:8080"),
        ("h:8080-0000000012", "h:8080"),
        ("h:8080:1", "h:8080"),
        ("orders@h:8080#7", "h:8080"),
        (&format!("{GUID}h:8080"), "h:8080"),
        ("_c_0123456789abcdef0123456789abcdef-h:80800000000012", "h:8080"),
        ("lock-0000000001", "skipped"),
        ("h:http", "skipped"),
        ("h:70000_solr", "skipped"),
        ("2024-01-01T10:30:00", "skipped"),
        ("fd00:470:1::2", "skipped"),
        ("12:30:00", "skipped"),
        ("orders:10.0.0.1", "skipped"),
    ] {
        assert_eq!(served("plain", name, ""), expected, "{name}");
    }
    let hive = instance("plain", "serverUri=h:10000;version=4.0.1;sequence=0000000003", "");
    assert_eq!((&*hive.id, Vec::from_iter(hive.metadata.iter())), ("h:10000", vec![("version", "4.0.1")]));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn what_surrounds_an_address_in_a_plain_name_does_not_change_it(
        before in "|[a-zA-Z]{1,9}[=@]",
        host in "[a-z][a-z0-9_.-]{0,9}|192\\.0\\.2\\.1|\\[fd00::1\\]",
        port in 1..=u16::MAX,
        after in "|[0-9]{10}|[_;,#-][a-z0-9=.é]{0,9}",
    ) {
        prop_assert_eq!(served("plain", &format!("{before}{host}:{port}{after}"), ""), format!("{host}:{port}"));
    }
}
