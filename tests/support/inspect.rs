//! `zoocar inspect`, and an agent that runs with the file that it prints.

use std::collections::BTreeMap;
use std::fmt::Display;

use super::*;

pub async fn inspect(servers: impl Display, more: &[&str]) -> Output {
    run(zoocar(&["inspect", &servers.to_string()]).args(more)).await
}

/// The entries for agent.yaml in a report, sorted.
pub fn entries(report: &Value) -> Vec<String> {
    pluck(&report["registries"], "entry")
}

/// Starts an agent with the printed file, once `zoocar validate` has accepted that as it is.
pub async fn agent_with(yaml: &str, env: &[(&str, &str)]) -> Agent {
    let mut agent = Agent::new("", "");
    agent.env.extend(env.iter().map(|(name, value)| (name.to_string(), value.to_string())));
    agent.write_config(yaml);
    agent.cli(&["validate", "--config", agent.config_path().to_str().unwrap()]).await.success();
    let own_ports = agent.render(json!({"zookeeper": null, "registries": null}));
    agent.write_config(&format!("{yaml}{own_ports}"));
    agent.launch().await;
    agent.connected().await;
    agent
}

/// Checks that an agent with the printed file lists what the report does, and gives the report.
pub async fn agrees_with_an_agent(servers: impl Display) -> Value {
    let report = inspect(&servers, &["--json"]).await.json();
    let mut reported = BTreeMap::new();
    for registry in report["registries"].as_array().unwrap() {
        for service in registry["services"].as_array().unwrap() {
            // A name that is in several registries has the same instances in each.
            let count = reported.entry(service["name"].as_str().unwrap().to_owned()).or_default();
            *count = service["instances"].as_u64().unwrap().max(*count);
        }
    }
    let agent = agent_with(&inspect(&servers, &["--yaml"]).await.success(), &[]).await;
    eventually_eq(reported, async || {
        let mut listed = BTreeMap::new();
        for name in agent.http.json("/v1/services").await["services"].as_array().unwrap() {
            let name = name.as_str().unwrap();
            let escaped = percent_encoding::utf8_percent_encode(name, percent_encoding::NON_ALPHANUMERIC);
            listed.insert(name.to_owned(), agent.ids(&format!("{escaped}?all=true")).await.len() as u64);
        }
        listed
    })
    .await;
    report
}
