use std::path::Path;

use proptest::prelude::*;

use super::*;
use crate::agent::validate;
use crate::model::check::{Check, Probe};

const HEAD: &str = "zookeeper: { servers: zk }\nadvertise: 192.0.2.10\n";

pub fn parse(text: &str) -> Result<Config, Problem> {
    let variables = |name: &str| match name {
        "PORT" => Some("8080".to_owned()),
        "TRICK" => Some("x\nservices: [] # }".to_owned()),
        _ => None,
    };
    validate::parse(text, &Reader::for_file(Path::new("/etc/zoocar"), &variables), &Network::default())
}

/// A config with one server, an address, and `rest`.
pub fn with(rest: &str) -> Config {
    parse(&format!("{HEAD}{rest}")).unwrap()
}

#[test]
fn a_name_and_a_port_are_enough() {
    let config = with("services: [{ name: orders, port: 8080 }]");
    let service = &config.resolve_services().unwrap()[0];
    assert_eq!(service.id(), "orders-192.0.2.10-8080");
    assert_eq!(service.checks, [Check::with_defaults(Probe::Tcp(service.published_endpoints().remove(0)))]);
    assert_eq!(service.registries[0].root, "/services");
    assert_eq!(config.ensembles[0].settings.servers[0].to_string(), "zk:2181");
}

#[test]
fn spellings_of_one_file_agree() {
    let clean =
        "zookeeper:\n  servers: [a:1, b:2/prod]\nadvertise: 192.0.2.10\nservices:\n  - name: o\n    port: 8080\n";
    for variant in [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        clean.replace("8080", "\"8080\""),
        clean.replace("8080", "${PORT}"),
        clean.replace("8080", "'${UNSET:-8080}'"),
        clean.replace("[a:1, b:2/prod]", "a:1, b:2/prod/"),
        format!("---\n{clean}dns:\nzone: ${{UNSET:-}}\n"),
    ] {
        assert_eq!(parse(&variant), parse(clean), "{variant}");
    }
}

#[test]
fn an_error_quotes_no_login_from_an_acl_or_a_connect_string() {
    for section in ["{servers: zk, acl: ['digest:ann:hunter2']}", "{servers: 'ann:hunter2@zk:2181'}"] {
        let error = format!("{:?}", parse(&format!("zookeeper: {section}")).unwrap_err());
        assert!(error.contains("is not valid here") && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn values_stay_text() {
    let config = with(
        "registries: [{ extras: true }]\nservices:\n- name: o\n  port: 1\n  metadata:\n    a: 1.10\n    b: 010\n    c: no\n    d: ${TRICK}",
    );
    let values: Vec<_> = config.services[0].metadata.iter().map(|(_, value)| value).collect();
    assert_eq!(values, ["1.10", "010", "no", "x\nservices: [] # }"]);
}

#[test]
fn problems_give_a_place_and_a_fix() {
    for (rest, line, expected) in [
        ("servcies: []", 3, "did you mean `services`?"),
        ("services:\n", 3, "write `services: []`"),
        ("services:\n- name: a\n  port: 70000", 5, "1 to 65535"),
        ("services:\n- name: a\n  port: ${NOPE}", 5, "NOPE is not set"),
        ("services:\n- { name: a, port: 1 }\n- { name: a, port: 1 }", 5, "on line 4"),
        ("services:\n- { name: a, port: 1, tags: x }", 4, "expected a list"),
        ("services:\n- { name: ../a, port: 1 }", 4, "znode name"),
        ("services:\n- { name: a, port: 1, checks: [{ http: health }] }", 4, "such as /health"),
        ("services:\n- { name: a, port: 1, checks: [{ tcp: 1, interval: 2 }] }", 4, "with a unit"),
        ("services:\n- { name: a, port: 1, checks: [{ tcp: 1, body: x }] }", 4, "`body` has no meaning"),
        ("http: { listen: 0.0.0.0:1 }", 3, "http.token"),
        ("zone: a\nzone: b", 4, "twice"),
    ] {
        let problem = parse(&format!("{HEAD}{rest}")).unwrap_err();
        assert!(problem.line == line && problem.message.contains(expected), "{rest}: {problem}");
    }
    assert!(parse("# nothing\n").unwrap_err().message.contains("empty"));
    assert!(parse("zone: a").unwrap_err().message.contains("zookeeper.servers"));
}

#[test]
fn a_key_of_consul_or_nerve_gets_a_pointer_to_ours() {
    for (keys, expected) in [
        ("host: h", "use `address`"),
        ("labels: {}", "use `metadata`"),
        ("Meta: {}", "use `metadata`"),
        ("check: {}", "use `checks`"),
        ("EnableTagOverride: true", "remove it"),
        ("zk_path: /a", "`root`"),
        ("checks: [{ args: [a] }]", "use `exec"),
        ("checks: [{ http: /, expected_status: 200 }]", "use `status`"),
        ("checks: [{ http: /, TLSSkipVerify: true }]", "use `verify: false`"),
        ("checks: [{ tcp: 1, failures_before_critical: 1 }]", "use `fall`"),
        ("checks: [{ tcp: 1, name: a }]", "a check has no name"),
    ] {
        let problem = parse(&format!("{HEAD}services:\n- {{ name: a, port: 1, {keys} }}")).unwrap_err();
        assert!(problem.line == 4 && problem.message.contains(expected), "{keys}: {problem}");
    }
}

#[test]
fn a_key_in_the_wrong_column_is_called_misplaced() {
    for (entry, line, expected) in [
        ("  - name: a\nport: 1", 5, "`port` is misplaced; line it up with `name` on line 4"),
        ("  - name: a\n  port: 1", 5, "`port` is misplaced"),
        ("  - name: a\n   port: 1", 5, "`port` is misplaced"),
        ("  - name: a\n      port: 1", 5, "`port` is misplaced"),
        ("- port: 1\nname: a", 5, "`name` is misplaced"),
        ("- name: a\n  metadata:\n    b: c\n    port: 1", 7, "`port` is misplaced"),
        ("- name: a\n  port: 1\ntags: [b]", 6, "`tags` is misplaced; it is a key of a service"),
        ("  - name: a\n    port: 1\n  tags: [b]", 6, "`tags` is misplaced"),
        ("- name: a\n  port: 1\n  checks:\n  - tcp: 1\n  interval: 1s", 8, "it is a key of a check"),
        ("- name: a\n- name: b\n  port: 1", 4, "`port` is missing"),
        ("- name: a\n- port: 1\n  name: b", 4, "`port` is missing"),
        ("- name: a\n- port: 1", 5, "this dash starts a new entry, so the one on line 4 has no `port`"),
        ("- name: a\n  port: 1\n  metadata: # c\n\n  version: 1", 8, "further than `metadata` on line 6"),
        ("- name: a\n  port: 1\n  checks:\n  - http: /\n    headers:\n    X-Key: k", 9, "further than `headers`"),
    ] {
        let problem = parse(&format!("{HEAD}services:\n{entry}\n")).unwrap_err();
        assert!(problem.line == line && problem.message.contains(expected), "{entry}: {problem}");
    }
}

#[test]
fn listeners_keep_their_running_values() {
    let running = with("http: { listen: 0.0.0.0:1, token: t }");
    let mut next = with("dns: { domain: consul }");
    assert_eq!(next.keep_fixed_settings(&running), ["http.listen", "http.token"]);
    assert_eq!(next.http, running.http);
    assert_eq!(next.dns.domain, "consul");
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_damaged_example_loads_or_names_a_line_of_it(at in 0.0..1.0, cut in 0..40usize, junk in "[ -~\n\t]{0,4}") {
        let mut text: Vec<char> = include_str!("../../agent.yaml").chars().collect();
        let start = (text.len() as f64 * at) as usize;
        text.splice(start..text.len().min(start + cut), junk.chars());
        let text: String = text.into_iter().collect();
        if let Err(problem) = parse(&text) {
            prop_assert!(problem.line as usize <= text.lines().count() + 1 && !problem.message.is_empty());
        }
    }
}

#[test]
fn no_problem_quotes_the_value_of_a_variable() {
    for secret in ["hunter2", " hunter2\"\\x ", "/hunter2"] {
        let variables = |_: &str| Some(secret.to_owned());
        for rest in [
            "services: [{name: a, port: 1, registries: ['${S}']}]",
            "services: [{name: a, port: 1, checks: [{http: /, key_file: 'x${S}y'}]}]",
            "services: [{name: a, port: 1, id: '${S}'}, {name: b, port: 1, id: '${S}'}]",
            "services: [{name: '${S}x', port: 1}, {name: '${S}x/b', port: 1}]",
            "registries: [{layout: dubbo}]\nservices: [{name: a, port: 1, dubbo: {application: '${S},'}}]",
            "http: {token_file: '${S}'}",
            "templates: [{source: '${S}', destination: b}]",
        ] {
            let reader = Reader::for_file(Path::new("/etc/zoocar"), &variables);
            let problem = validate::parse(&format!("{HEAD}{rest}"), &reader, &Network::default()).unwrap_err();
            assert!(problem.message.contains("${S}") && !problem.message.contains("hunter2"), "{rest}: {problem}");
        }
    }
}
