//! The fuzz target for the nodes of the fleet view, and for `fleet/published.json`.

use std::sync::Arc;

use serde_json::json;

use super::command::{Command, Reply, is_call_for};
use super::page::{self, Item, Page, PageName};
use super::publish::Record;
use super::view;
use crate::catalog::list::List;
use crate::catalog::listed::Listed;
use crate::clock::Moment;
use crate::model::Instance;
use crate::state_dir::fuzz::{file, read};

/// The input is taken for a node's name, a command, a reply, and pages with NUL between.
pub fn node(input: &[u8]) {
    let name = String::from_utf8_lossy(input);
    _ = PageName::parse(&name);
    _ = is_call_for(1, &name);
    _ = serde_json::from_slice::<Reply>(input);
    _ = read::<Record>(input);
    if let Ok(command) = Command::decode(input) {
        let now = Moment::now();
        let sent = Command::new(&command.id, &command.order(now), &command.sender, now);
        assert_eq!(Command::decode(page::json(&sent).as_bytes()).expect("the agent's own command"), sent);
    }
    let pages = input.split(|byte| *byte == 0).filter_map(|data| serde_json::from_slice::<Page>(data).ok());
    let pages = Vec::from_iter([1, 1, 2, 2].into_iter().zip(pages.map(Arc::new)));
    for (_, page) in &pages {
        assert_publishable(page);
    }
    let listed = Listed::new(None, Instance::new("1", "h", Some(80)));
    let lists = [Arc::new(List::new("a".into(), 1, None, [listed].into_iter().collect()))];
    let rows = view::instances(&pages, &lists, None);
    assert!(rows.len() >= view::members(&pages).len(), "the view leaves an instance out");
    view::instances(&pages, &lists, Some("A"));
    view::agents(&pages);
}

/// Its instances must come back in order from any number of small pages.
fn assert_publishable(page: &Page) {
    let items = Vec::from_iter(page.instances.iter().map(Item::of));
    let mut members = Vec::new();
    for (_, text) in page::paginate(&page.agent, items.iter(), 300) {
        members.extend(serde_json::from_str::<Page>(&text).expect("the agent's own page").instances);
    }
    assert_eq!(members, page.instances);
}

pub fn seeds() -> Vec<Vec<u8>> {
    let agent = json!({"host": "h", "address": "::1", "version": "1", "zone": "z", "commands": true});
    let absence = json!({"cause": {"state": "drained", "reason": "r", "until": 9, "by": "b"}, "since": 1});
    let present = json!({"id": "1", "service": "a", "aliases": ["b.C"], "address": "h", "port": 80});
    let absent = json!({"id": "2", "service": "A", "address": "h", "port": 80, "absence": absence});
    let roster = json!({"agent": agent, "instances": [present, absent]});
    let chapter = json!({"agent": agent, "instances": [absent]});
    let seeds = [
        format!("{roster}\0{chapter}\0{roster}"),
        json!({"id": "1", "sender": "h", "action": {"set_weight": 5}, "reason": "r", "expires_in_ms": 9}).to_string(),
        json!({"id": "1", "sender": "h", "action": "drain"}).to_string(),
        json!({"outcome": {"refused": "why"}}).to_string(),
        file(&json!({"paths": ["/a/1-0-0-0"], "absences": {"2": absence}})),
        "1f-2-0-a0".into(),
    ];
    seeds.map(Vec::from).into()
}
