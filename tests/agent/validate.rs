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
        ("services:\n  - {name: a, port: 1, tags: [x]}", "5:", "extras: true"),
        ("shutdown_grace: 5", "4:17", "with a unit"),
        ("zone: a\nzone: b", "5:1", "keep one"),
        ("dns:\n\tttl: 1s", "5:", "spaces only"),
    ] {
        let message = validate(format!("{HEAD}{rest}\n"), &[]).await.failure();
        assert_contains(&message, &format!("agent.yaml:{place}"));
        assert_contains(&message, fix);
    }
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
    assert_contains(validate(b"\xff\xfe\x00", &[]).await.failure(), "agent.yaml");
    let dir = tempfile::tempdir().unwrap();
    let missing = run(zoocar(&["validate", "--config", "missing.yaml"]).current_dir(&dir)).await;
    assert_contains(missing.failure(), "missing.yaml");
}
