//! `zoocar validate`, for a team's own file and for a whole host.

use std::fs;

use crate::host::{make_directory, write};
use crate::support::*;

/// Checks one file in a directory that has no agent.yaml.
async fn validate(name: &str, text: &str, options: &[&str]) -> Output {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join(name), text).unwrap();
    run(zoocar(&["validate", name]).args(options).current_dir(&directory)).await
}

/// The `FILE:LINE` of each error.
fn places(errors: &str) -> Vec<String> {
    let errors = errors.lines().filter_map(|line| line.strip_prefix("error: "));
    let places = errors.map(|error| Vec::from_iter(error.split(':').take(2)).join(":"));
    places.map(|place| place.rsplit('/').next().unwrap().to_owned()).collect()
}

/// Gives the service file that `validate` shows for another program's, after making sure that it is valid.
async fn equivalent(program: &str, name: &str, text: &str) -> (Value, String) {
    let message = validate(name, text, &[]).await.failure();
    assert_contains(&message, &format!("this is a {program} service definition"));
    let (_, yaml) = message.split_once("\n\n").unwrap();
    validate("ours.yaml", yaml, &[]).await.success();
    (serde_saphyr::from_str(yaml).unwrap(), message)
}

#[tokio::test]
async fn a_file_is_checked_alone_with_every_error_at_once() {
    let good = "name: orders\nport: 8080\nregistries: [any]\nchecks: [{exec: [/bin/true]}]\n";
    assert_contains(validate("a.yaml", good, &[]).await.success(), "a.yaml is valid as a trusted file");
    assert_contains(validate("a.yaml", good, &["--untrusted"]).await.failure(), "`exec`");

    let elsewhere = validate("a.yaml", &good.replace("/bin/true", "/opt/only-on-the-host"), &[]).await;
    assert!(elsewhere.code == Some(0) && elsewhere.stderr.contains("does not exist"), "{elsewhere}");

    let bad =
        "name: orders\nport: 80800\nwieght: 5\ntags: v2\nchecks:\n  - http: health\n  - tcp: 1\n    interval: 2\n";
    let errors = validate("a.yaml", bad, &[]).await.failure();
    assert_eq!(places(&errors), ["a.yaml:2", "a.yaml:3", "a.yaml:4", "a.yaml:6", "a.yaml:8"], "{errors}");
    let errors = validate("a.json", "{\"services\": [\n{\"name\": \"a\"},\n{\"port\": 1}]}", &[]).await.failure();
    assert_eq!(places(&errors), ["a.json:2", "a.json:3"], "{errors}");
}

#[tokio::test]
async fn what_only_the_host_has_is_a_warning_and_the_rest_is_checked() {
    let text = "\
services:
- { name: a, port: '${UNSET_1}', checks: [{ exec: ['${UNSET_2}'] }] }
- { name: a, port: '${UNSET_3}', checks: [{ http: /, ca_file: /no/ca.pem, cert_file: /no/a.pem, key_file: /no/a.key }] }
- { name: b, port: 1, address: '${UNSET_4}', payload: ['${UNSET_5}'] }
- { name: b, port: 1 }
";
    let output = validate("a.yaml", text, &[]).await;
    assert!(output.code == Some(0) && output.stderr.contains("warning: a.yaml:2:"), "{output}");
    let errors = validate("a.yaml", &format!("{text}- {{ name: c, port: x }}"), &[]).await.stderr;
    assert_eq!(places(&errors), ["a.yaml:6"], "{errors}");

    let text = "name: a\nport: 1\naddress: 192.0.2.99\nchecks:\n- tcp: 192.0.2.99:1\n";
    let output = validate("a.yaml", text, &["--untrusted"]).await;
    assert!(output.code == Some(0) && output.stderr.contains("192.0.2.99 is not an address"), "{output}");
    let forbidden = format!("{text}- exec: [a]\n- tcp: 22\n- {{ http: /, method: PUT }}\n");
    let errors = validate("a.yaml", &forbidden, &["--untrusted"]).await.stderr;
    assert_eq!(places(&errors), ["a.yaml:6", "a.yaml:7", "a.yaml:8"], "{errors}");
    let errors = validate("a.yaml", "name: a\nport: x\nchecks: [{tcp: 80}]", &["--untrusted"]).await.stderr;
    assert_eq!(places(&errors), ["a.yaml:2"], "{errors}");
}

#[tokio::test]
async fn no_error_is_dropped_in_silence() {
    let text = "services:\n- { name: a, port: 1 }\n- wieght: 1\n  name: a\n  port: 1\n";
    let errors = validate("a.yaml", text, &[]).await.failure();
    assert!(errors.contains("`wieght`") && errors.contains("duplicate id"), "{errors}");
    let keys = String::from_iter((0..210).map(|n| format!("key{n}: 1\n")));
    let errors = validate("a.yaml", &format!("name: a\nport: 1\n{keys}"), &[]).await.failure();
    assert_contains(errors, "stopped early in a.yaml");
}

#[tokio::test]
async fn the_config_is_checked_with_its_directory() {
    let agent = Agent::new("127.0.0.1:1", "services: [{name: a, id: a, port: 1}]");
    make_directory(&agent.path("etc/services.d"));
    let put = |name: &str, text: &str| write(&agent.path("etc/services.d").join(name), text, 0o644);
    put("good.yaml", "name: b\nport: 2\n");
    for arguments in [&["validate", "etc/agent.yaml"][..], &["validate", "--config", "etc/agent.yaml"]] {
        assert_contains(agent.cli(arguments).await.success(), "good.yaml is valid\n  b at 127.0.0.1:2");
    }

    put("clash.yaml", "\nname: c\nid: a\nport: 3\n");
    put("typos.yaml", "name: d\nprot: 4\nregistries: [none]\n");
    let errors = agent.cli(&["validate", "etc/agent.yaml"]).await.stderr;
    assert_eq!(places(&errors), ["clash.yaml:2", "typos.yaml:2", "typos.yaml:3"], "{errors}");
    let against_config = agent.cli(&["validate", "etc/services.d/typos.yaml", "--config", "etc/agent.yaml"]).await;
    assert_contains(against_config.failure(), "no registry is named");

    agent.write_config("zookeeper: {servers: 'zk:x'}\nadvertise: 127.0.0.1\nzoen: a\n");
    let errors = agent.cli(&["validate", "etc/agent.yaml"]).await.stderr;
    assert_eq!(places(&errors), ["agent.yaml:1", "agent.yaml:3", "typos.yaml:2", "typos.yaml:3"], "{errors}");
}

#[tokio::test]
async fn a_definition_of_consuls_gets_its_equivalent() {
    let ours = json!({
        "name": "web", "port": 8080, "tags": ["v2"], "metadata": {"team": "shop"}, "weight": 5,
        "checks": [
            {"http": "https://localhost:8080/health", "headers": {"X-A": "b, c"}, "verify": false, "interval": "10s", "fall": 2},
            {"exec": ["/bin/true"], "interval": "1m"},
        ],
    });
    let config_file = json!({"service": {
        "id": "web1", "name": "web", "port": 8080, "address": "", "tags": ["v2"], "meta": {"team": "shop"},
        "weights": {"passing": 5, "warning": 1}, "enable_tag_override": false, "token": "hunter2",
        "checks": [
            {"name": "up", "http": "https://localhost:8080/health", "header": {"X-A": ["b", "c"]},
             "tls_skip_verify": true, "interval": "10s", "failures_before_critical": 2},
            {"args": ["/bin/true"], "interval": "1m"},
        ],
    }});
    let (shown, message) = equivalent("Consul", "web.json", &config_file.to_string()).await;
    assert_eq!(shown, ours);
    assert!(message.contains("\"token\" has no equivalent") && !message.contains("hunter2"), "{message}");

    let hcl = r#"
        # The shop's front end.
        service {
          name = "web"
          port = 8080
          tags = ["v2"]
          meta = { team = "shop" }
          weights { passing = 5, warning = 1 } // Version 1 of HCL allows this line and the next.
          connect { sidecar_service {} }
          check {
            http = "https://localhost:8080/health"
            header = { X-A = ["b", "c"] }
            tls_skip_verify = true
            interval = "10s"
            failures_before_critical = 2
          }
          check {
            args = ["/bin/true"]
            interval = "1m"
          }
        }"#;
    assert_eq!(equivalent("Consul", "web.hcl", hcl).await.0, ours);

    let body = json!({"Name": "api", "Port": 90, "Check": {"GRPC": "localhost:91/a.B", "GRPCUseTLS": true}});
    let (shown, _) = equivalent("Consul", "body.json", &body.to_string()).await;
    assert_eq!(shown, json!({"name": "api", "port": 90, "checks": [{"grpc": "a.B", "port": 91, "tls": true}]}));
    let several = json!({"services": [{"name": "a", "port": 1, "check": {"ttl": "5s"}}, {"name": "b", "port": 2}]});
    let (shown, _) = equivalent("Consul", "all.json", &several.to_string()).await;
    assert_eq!(
        shown,
        json!({"services": [{"name": "a", "port": 1, "checks": [{"ttl": "5s"}]}, {"name": "b", "port": 2}]})
    );
}

#[tokio::test]
async fn a_definition_of_nerves_gets_its_equivalent() {
    let service = json!({
        "host": "192.0.2.4", "port": 3000, "reporter_type": "zookeeper", "zk_hosts": ["zk1:2181"],
        "zk_path": "/nerve/services/orders/services", "check_interval": 2, "labels": {"az": "a"},
        "checks": [{"type": "http", "uri": "/health", "timeout": 0.2, "rise": 3, "fall": 2}, {"type": "redis"}],
    });
    let ours = json!({
        "name": "orders", "address": "192.0.2.4", "port": 3000, "metadata": {"az": "a"},
        "checks": [
            {"http": "/health", "interval": "2s", "timeout": "200ms", "rise": 3, "fall": 2},
            {"tcp": 3000, "interval": "2s"},
        ],
    });
    for file in [json!({"instance_id": "web1", "services": {"orders_3000": service}}), service] {
        let (shown, message) = equivalent("Nerve", "nerve.conf.json", &file.to_string()).await;
        assert_eq!(shown, ours);
        assert_contains(message, "path: \"/nerve/services/{name}/services\"");
    }
    let slip = validate("a.yaml", "name: a\nport: 1\nhost: b\nmeta: {}\n", &[]).await.failure();
    assert_eq!(places(&slip), ["a.yaml:3", "a.yaml:4"], "{slip}");
}
