//! Cutting the engine's replies down to the fields in use, before bollard reads them.
//!
//! Bollard refuses a whole reply for one value that its model lacks, and engines differ in many that the agent never reads.

use bollard::models::{ContainerStateStatusEnum, ContainerSummaryStateEnum, HealthStatusEnum, PortBinding};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::labels::asks_for_service;

/// Of the labels, it keeps only the names of those that ask for a service.
pub fn list(reply: &Value) -> Value {
    let Some(entries) = reply.as_array() else { return Value::Null };
    let cut = |entry: &Value| {
        let labels = entry["Labels"].as_object().into_iter().flat_map(Map::keys);
        let labels = labels.filter(|label| asks_for_service(label)).map(|label| (label.clone(), json!("")));
        json!({
            "Id": entry["Id"].as_str(),
            "State": fitting::<ContainerSummaryStateEnum>(&entry["State"]),
            "Labels": Map::from_iter(labels),
        })
    };
    entries.iter().map(cut).collect()
}

/// Labels or an environment in the wrong form still spoil the reply, since a part of them could give a wrong service.
pub fn inspection(reply: &Value) -> Value {
    let state = &reply["State"];
    // Podman had another name for it before version 4.
    let health = state.get("Health").unwrap_or(&state["Healthcheck"]);
    let config = &reply["Config"];
    let network = &reply["NetworkSettings"];
    let cut_config = json!({
        "Labels": config["Labels"],
        "Env": config["Env"],
        "ExposedPorts": each(&config["ExposedPorts"], |_| json!({})),
    });
    json!({
        "Name": reply["Name"].as_str(),
        "State": {
            "Status": fitting::<ContainerStateStatusEnum>(&state["Status"]),
            "Running": state["Running"].as_bool(),
            "Paused": state["Paused"].as_bool(),
            "Restarting": state["Restarting"].as_bool(),
            "Health": { "Status": fitting::<HealthStatusEnum>(&health["Status"]) },
        },
        "Config": config.is_object().then_some(cut_config),
        "HostConfig": { "NetworkMode": reply["HostConfig"]["NetworkMode"].as_str() },
        "NetworkSettings": {
            "Ports": each(&network["Ports"], |bindings| json!(fitting::<Vec<PortBinding>>(bindings))),
            "Networks": each(&network["Networks"], |joined| json!({
                "IPAddress": joined["IPAddress"].as_str(),
                "GlobalIPv6Address": joined["GlobalIPv6Address"].as_str(),
            })),
        },
    })
}

/// Older engines give only `status` and `id`.
pub fn event(reply: &Value) -> Value {
    json!({
        "Action": reply["Action"].as_str().or(reply["status"].as_str()),
        "Actor": { "ID": reply["Actor"]["ID"].as_str().or(reply["id"].as_str()) },
    })
}

/// Gives the value only if bollard can read it as a `T`.
fn fitting<T: DeserializeOwned>(value: &Value) -> Option<&Value> {
    T::deserialize(value).is_ok().then_some(value)
}

fn each(object: &Value, cut: impl Fn(&Value) -> Value) -> Option<Map<String, Value>> {
    Some(object.as_object()?.iter().map(|(key, value)| (key.clone(), cut(value))).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn health_is_read_under_either_name() {
        for key in ["Health", "Healthcheck"] {
            let cut = inspection(&json!({"State": {key: {"Status": "unhealthy"}}}));
            assert_eq!(cut["State"]["Health"]["Status"], "unhealthy", "{key}");
        }
    }
}
