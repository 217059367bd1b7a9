//! The fuzz target for `local.json`.

use serde_json::{Value, json};

use super::resolve_registration;
use super::saved::{Request, Saved};
use super::state_file::amended;
use crate::clock::Calendar;
use crate::fuzz::CONFIG;
use crate::json::{Any, value_of};
use crate::model::Timestamp;
use crate::state_dir::Amended;
use crate::state_dir::fuzz::{file, fixture, read_ledger};

const NOW: u64 = 1_800_000_000_000;

/// An entry that is read must be the same after each later restart.
pub fn state(input: &[u8]) {
    let Some(Amended { content, amendments }) = read_ledger(input) else { return };
    let calendar: Calendar = serde_json::from_value(json!({"boot": 1, "origin": NOW - 60_000})).expect("a calendar");
    let parse = |id: &str, entry: &Value| Saved::parse(id, entry, calendar, calendar.moment(Timestamp(NOW)));
    let store = |saved: &Saved| value_of(&saved.stored(calendar)).expect("well-formed JSON");
    for (id, Any(entry)) in amended(content, amendments) {
        let Ok(saved) = parse(&id, &entry) else { continue };
        if let Some(Request::Described(definition)) = &saved.request {
            _ = resolve_registration(&definition.description, &CONFIG.placement);
        }
        let stored = store(&saved);
        let again = parse(&id, &stored).expect("the agent's own entry");
        assert_eq!(store(&again), stored, "a restart would change the entry");
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let registered = json!({
        "request": {"name": "a", "port": 80, "lease": "9s", "payload": {"a": 1.5}}, "origin": "api", "cancelled": true,
        "drain": {"by": "b", "reason": "c", "until": NOW}, "weight_override": {"weight": 1, "reason": "", "until": NOW},
        "starts_drained": false, "since": 1, "warm_up_since": NOW, "calendar": {"boot": 1, "origin": 1},
        "listeners": [{"endpoint": "[::1]:80", "owner": 0}],
    });
    let declared = json!({"starts_drained": true, "declarer": {"file": "/a.yaml"}, "declared_name": "b"});
    let lines = [
        file(&json!({"a": registered, "c": declared})),
        json!({"entries": {"b": declared, "c": null}}).to_string(),
        json!({"heartbeats": {"a": NOW}}).to_string(),
    ];
    vec![lines.join("\n").into(), fixture("local.json")]
}
