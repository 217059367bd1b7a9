//! The JSON Schema of agent.yaml.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::*;
use crate::validator::Validator;

async fn schema() -> Value {
    run(&mut zoocar(&["schema"])).await.json()
}

fn shipped_files(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| match path.file_name().unwrap().to_str().unwrap() {
            "agent.yaml" => vec![path],
            "target" | "node_modules" | ".git" => vec![],
            _ if path.is_dir() => shipped_files(&path),
            _ => vec![],
        })
        .collect()
}

#[tokio::test]
async fn the_copy_in_the_docs_is_current() {
    let printed = run(&mut zoocar(&["schema"])).await.success();
    assert!(
        printed == include_str!("../../docs/agent.schema.json"),
        "run: cargo run -- schema > docs/agent.schema.json"
    );
}

#[tokio::test]
async fn it_accepts_every_shipped_file() {
    let schema = schema().await;
    let files = shipped_files(Path::new(env!("CARGO_MANIFEST_DIR")));
    assert!(files.len() > 1, "{files:?}");
    let mut validator = Validator::start().await;
    for path in files {
        let file: Value = serde_saphyr::from_str(&fs::read_to_string(&path).unwrap()).unwrap();
        assert_eq!(validator.value(&schema, &file).await, Ok(()), "{}", path.display());
    }
}

#[tokio::test]
async fn it_and_the_agent_agree_on_good_and_bad_files() {
    let schema = schema().await;
    let agent = Agent::new("127.0.0.1:1", "").env("PORT", 80);
    let mut validator = Validator::start().await;
    for (is_good, settings) in [
        (true, r#"services: [{name: a, port: "80", weight: "5", drained: "yes", metadata: {v: 2.10, on: true}}]"#),
        (
            true,
            r#"services: [{name: a, port: "${PORT}", warm_up: "${WARM:-1m 30s}", checks: [{tcp: 80, rise: "${PORT}"}]}]"#,
        ),
        (true, r#"{log: {level: DEBUG, format: "${FORMAT:-json}"}, dns: {ttl: 0}, zone: "", shutdown_grace: ""}"#),
        (true, r#"zookeeper: {servers: ["127.0.0.1:1", "127.0.0.1:2"]}"#),
        (false, "zookeeper: null"),
        (false, "zookeeper: {servers: null}"),
        (false, "servces: []"),
        (false, "http: {lisen: 127.0.0.1:1}"),
        (false, "log: {level: loud}"),
        (false, "registries: [{layout: curater}]"),
        (false, "shutdown_grace: 30"),
        (false, "shutdown_grace: soon"),
        (false, "services: [{name: a}]"),
        (false, "services: [{name: a, port: 65536}]"),
        (false, "services: [{name: a, port: http}]"),
        (false, "services: [{name: a, port: 80, drained: maybe}]"),
        (false, "services: [{name: a, port: 80, lease: 1m}]"),
        (false, "services: [{name: a, port: 80, checks: [{interval: 1s}]}]"),
        (false, "services: [{name: a, port: 80, checks: [{tcp: 80, http: /}]}]"),
        (false, "templates: [{source: a}]"),
    ] {
        agent.configure(settings);
        let by_agent = agent.cli(&["validate", "--config", "etc/agent.yaml"]).await;
        assert_eq!(by_agent.code == Some(0), is_good, "{settings}: {by_agent}");
        let by_schema = validator.value(&schema, &serde_saphyr::from_str(&agent.render(settings)).unwrap()).await;
        assert_eq!(by_schema.is_ok(), is_good, "{settings}: {by_schema:?}");
    }
}

#[tokio::test]
async fn that_of_a_service_file_is_current_and_agrees_with_the_agent() {
    let printed = run(&mut zoocar(&["schema", "--service-file"])).await.success();
    assert!(
        printed == include_str!("../../docs/service.schema.json"),
        "run: cargo run -- schema --service-file > docs/service.schema.json"
    );
    let schema = serde_json::from_str(&printed).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut validator = Validator::start().await;
    for (is_good, text) in [
        (true, "{name: a, port: 80, checks: [{http: /}], watch: [b]}"),
        (true, "{services: [{name: a, port: 80}], watch: [b]}"),
        (true, "services: []"),
        (false, "{}"),
        (false, "name: a"),
        (false, "{name: a, port: 80, lease: 1m}"),
        (false, "{name: a, port: 80, services: []}"),
        (false, "services: [{name: a, port: 80, watch: [b]}]"),
    ] {
        fs::write(&file, text).unwrap();
        let by_agent = run(zoocar(&["validate"]).arg(file.path())).await;
        assert_eq!(by_agent.code == Some(0), is_good, "{text}: {by_agent}");
        let by_schema = validator.value(&schema, &serde_saphyr::from_str(text).unwrap()).await;
        assert_eq!(by_schema.is_ok(), is_good, "{text}: {by_schema:?}");
    }
}
