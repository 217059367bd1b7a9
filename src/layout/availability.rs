//! How a node's data says that its instance must not be called, in the layouts that have no field of their own for it.
//!
//! A writer's nodes can fit several layouts: Ranger's have Nerve's data under a plain name. So all of them heed every key.

use serde::Deserialize;
use serde_json::Value;

use super::parse;

/// These are the states of ServerSets, Spring and Eureka in which an instance takes no calls.
const STATES_OUT_OF_SERVICE: [&str; 6] = ["DEAD", "STARTING", "STOPPING", "STOPPED", "DOWN", "OUT_OF_SERVICE"];

/// A key that is absent or null says nothing.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Keys {
    /// go-nerve keeps the node of a failed instance if `exposeOnUnavailable` is set.
    available: Value,
    enabled: Value,
    /// Ranger's consumers call only the instances that are `healthy`.
    #[serde(rename = "healthcheckStatus")]
    health: Value,
    /// Any program may have a key of this name, so only the known states count.
    status: Value,
    /// Synapse puts these words on the instance's line in HAProxy's configuration.
    haproxy_server_options: Value,
}

/// Whether the data says that its instance is unavailable. Data that is no JSON object says nothing.
pub fn says_unavailable(data: &[u8]) -> bool {
    let Some(keys) = parse::object::<Keys>(data) else { return false };
    let is_switched_off = [&keys.available, &keys.enabled].into_iter().any(|flag| parse::flag(flag) == Some(false));
    let is_unhealthy = keys.health.as_str().is_some_and(|health| !health.eq_ignore_ascii_case("healthy"));
    let status = keys.status.as_str().unwrap_or_default();
    let is_out_of_service = STATES_OUT_OF_SERVICE.iter().any(|state| state.eq_ignore_ascii_case(status));
    let options = keys.haproxy_server_options.as_str().unwrap_or_default();
    let is_in_maintenance = options.split_whitespace().any(|word| word == "disabled");
    is_switched_off || is_unhealthy || is_out_of_service || is_in_maintenance
}
