//! `zoocar validate`.

use std::fs;

use crate::support::*;

const HEAD: &str = "zookeeper:\n  servers: [127.0.0.1:1]\nadvertise: 127.0.0.1\n";

async fn validate(text: impl AsRef<[u8]>, variables: &[(&str, &str)]) -> Output {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("agent.yaml"), text).unwrap();
    run(zoocar(&["validate"]).current_dir(&dir).envs(variables.iter().copied())).await
}

#[tokio::test]
async fn the_shipped_example_is_valid() {
    // It takes its address from the default route, which the machine may lack.
    isolated(async {
        sh("ip link add eth0 type veth peer name peer0; ip link set eth0 up; ip link set peer0 up
            ip address add 192.0.2.10/24 dev eth0; ip route add default via 192.0.2.1")
        .await;
        run(zoocar(&["validate"]).current_dir(env!("CARGO_MANIFEST_DIR"))).await.success();
    })
    .await;
}

#[tokio::test]
async fn an_error_gives_its_place_and_a_likely_fix() {
    for (rest, place, fix) in [
        ("servcies: []", "4:1", "did you mean `services`?"),
        ("services:\n  - name: a\n    prot: 80", "6:5", "did you mean `port`?"),
        ("services:\n  - name: a\n    port: 70000", "6:11", "1 to 65535"),
        ("services:\n  - name: a\n    port: ${ZOOCAR_TEST_UNSET}", "6:11", "ZOOCAR_TEST_UNSET is not set"),
        ("services:\n  - {name: a, port: 1}\n  - {name: a, port: 1}", "6:", "line 5"),
        ("shutdown_grace: 5", "4:17", "with a unit"),
        ("zone: a\nzone: b", "5:1", "keep one"),
        ("dns:\n\tttl: 1s", "5:", "spaces only"),
        ("http: { token:hunter2 }", "4:9", "`token:` needs a space"),
        ("http: { writable: [*-batch] }", "4:20", "quote a value that starts with `*`"),
        ("dns:\n  domain: consul\n  ttl:\u{a0}1s\nzone: a", "6:7", "no-break space"),
        ("dns:\n\u{a0}\u{a0}ttl: 1s", "5:1", "no-break space"),
        ("zone: a\u{a0}# a comment", "4:8", "no-break space"),
        ("watch: [a, b\u{200b}]", "4:13", "invisible character"),
        ("services:\n  - name: “a”\n    port: 1", "5:11", "smart quote"),
        ("services:\n  – name: a", "5:3", "long dash"),
    ] {
        let message = validate(format!("{HEAD}{rest}\n"), &[]).await.failure();
        assert_contains(&message, &format!("agent.yaml:{place}"));
        assert_contains(&message, fix);
    }
}

fn with_check(check: &str) -> String {
    format!("{HEAD}services:\n  - name: a\n    port: 80\n    checks: [{{{check}}}]\n")
}

#[tokio::test]
async fn a_check_that_cannot_work_is_an_error() {
    for (check, cause) in [
        ("exec: [./nope]", "is not in this directory"),
        ("exec: [bin/nope]", "is not in this directory"),
        ("exec: [./agent.yaml]", "chmod +x"),
        ("grpc: 127.0.0.1", "no address"),
        ("grpc: localhost/a.B", "no address"),
        ("http: /, headers: {transfer-Encoding: chunked}", "remove `Transfer-Encoding`"),
    ] {
        assert_contains(validate(with_check(check), &[]).await.failure(), cause);
    }
}

#[tokio::test]
async fn a_doubtful_check_is_valid_with_a_warning() {
    for (check, warning) in [
        ("http: 'http://localhost/', port: 81", "`port` has no effect"),
        ("http: 'http://localhost/', tls: true", "`tls` has no effect"),
        ("http: 'http://localhost/', verify: false", "`verify` has no effect"),
        ("http: 'http://localhost/', ca_file: ca.pem", "`ca_file` has no effect"),
        ("grpc: true", "no path or switch"),
        ("grpc: /a.B", "no path or switch"),
    ] {
        let output = validate(with_check(check), &[]).await;
        assert_contains(&output.stderr, "agent.yaml:7:21: ");
        assert_contains(&output.stderr, warning);
        output.success();
    }
    assert_eq!(validate(with_check("http: 'https://localhost/', port: 443, verify: false"), &[]).await.stderr, "");
}

#[tokio::test]
async fn a_check_with_tls_goes_to_the_tls_port() {
    for (check, target) in [
        ("http: /, verify: false", "https://127.0.0.1:443/"),
        ("grpc: a, tls: true", "grpc 127.0.0.1:443/a"),
        ("http: /, tls: true, port: 80", "https://127.0.0.1:80/"),
        ("http: /", "http://127.0.0.1:80/"),
    ] {
        assert_contains(validate(format!("{}    tls_port: 443", with_check(check)), &[]).await.success(), target);
    }
}

#[tokio::test]
async fn a_key_in_place_of_its_path_is_never_quoted() {
    for text in [
        with_check("http: /, key_file: '-----BEGIN PRIVATE KEY----- hunter2'"),
        with_check(&format!("http: /, key_file: MIGHAgEA{}", "hunter2/".repeat(8))),
        with_check("http: /, key_file: LS0tLS1CRUdJTiBQhunter2"),
        with_check("http: /, cert_file: '${KEY}'"),
        format!("{HEAD}http:\n  token_file: |\n    hunter2\n"),
        "advertise: 127.0.0.1\nzookeeper: {servers: zk, tls: {ca_file: '${KEY}'}}".into(),
    ] {
        let message = validate(text, &[("KEY", "a\nhunter2")]).await.failure();
        assert!(message.contains("takes a path") && !message.contains("hunter2"), "{message}");
    }
}

#[tokio::test]
async fn files_load_as_people_write_them() {
    for rest in [
        "watch:\n  # - payments\nhttp:\n  writable:",
        "watch: ['${ZOOCAR_TEST_UNSET:-}']",
        "services:\n  - name: a\n    port: 1\n    tags:\n    metadata:",
        "services: [{ name: a, port: 1, tags: ['${ZOOCAR_TEST_UNSET:-}'] }]",
        "services:\n  - &a { name: a, port: 1, checks: &c [tcp: 2] }\n  - { <<: *a, port: 2, checks: *c }",
        "# “quoted”\u{a0}prose\nzone: the “old” one – for now\nwatch: [\"“a”\u{a0}b\"] # it’s wanted",
    ] {
        validate(format!("{HEAD}{rest}\n"), &[]).await.success();
    }
}

#[tokio::test]
async fn aliases_cannot_multiply_without_bound() {
    let level = |n: usize| format!("      - &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9));
    let levels: String = (1..12).map(level).collect();
    let text = format!("{HEAD}services:\n  - name: a\n    port: 1\n    payload:\n      - &a0 [x]\n{levels}");
    assert_contains(validate(text, &[]).await.failure(), "each use of an alias");
}

#[tokio::test]
async fn a_variable_fills_a_value_and_cannot_add_structure() {
    let text = format!("{HEAD}services:\n  - name: a\n    port: ${{PORT:-80}}\n");
    validate(&text, &[]).await.success();
    validate(&text, &[("PORT", "8080")]).await.success();
    assert_contains(validate(&text, &[("PORT", "80\n    id: extra")]).await.failure(), "agent.yaml:6:11");
}

#[tokio::test]
async fn a_file_that_cannot_be_read_is_named() {
    assert_contains(validate(b"zone: a\n# caf\xe9", &[]).await.failure(), "agent.yaml:2:6: this is not UTF-8");
    let dir = tempfile::tempdir().unwrap();
    let missing = run(zoocar(&["validate", "--config", "missing.yaml"]).current_dir(&dir)).await;
    assert_contains(missing.failure(), "missing.yaml");
}
