//! The rule that a list which says `stale: false` is right within a bounded time.
//!
//! Snapshots leave gaps, so the rule uses only what ZooKeeper's own counters prove to have been so all through a gap.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use crate::checker::{Verdict, Violation};
use crate::history::{Event, Instance, Lookup, Protocol, Snapshot, Stored};
use crate::support::secs;

/// An isolated server answers from old data for 2.5 s, and an agent may need 4 s more to notice that its link has
/// fallen silent. The rest is for a busy machine. A paused agent gets no extra time, since it can read its clock.
pub const BOUND: Duration = secs(8);

/// A snapshot, and how far back each part of it is known to hold.
struct Evidence<'a> {
    snapshot: &'a Snapshot,
    /// The snapshot is no older than this.
    began: Duration,
    /// When a snapshot last ended before which a node may have come and gone unseen.
    complete_since: Duration,
    /// By port, when a snapshot last ended that differed there from the one before.
    changed: BTreeMap<u16, Duration>,
}

pub fn check(history: &[(Duration, Event)]) -> Verdict {
    let mut evidence = BTreeMap::<&str, Vec<Evidence>>::new();
    for (at, event) in history {
        if let Event::Witnessed { began, snapshot } = event {
            let series = evidence.entry(snapshot.service).or_default();
            series.push(Evidence::new(snapshot, *began..*at, series.last()));
        }
    }

    let mut verdict = Verdict::default();
    for (at, event) in history {
        let Event::Lookup { began, lookup } = event else { continue };
        let Ok(answer) = &lookup.answer else { continue };
        if lookup.protocol != Protocol::Http || answer.stale {
            continue;
        }
        let Some(series) = evidence.get(lookup.service) else { continue };
        let Some(next) = series.get(series.partition_point(|evidence| evidence.began < *at)) else { continue };
        let Some(window_start) = began.checked_sub(BOUND) else { continue };
        verdict.add(*at, next.compare(lookup, &answer.instances, window_start));
    }
    verdict
}

impl<'a> Evidence<'a> {
    fn new(snapshot: &'a Snapshot, taken: Range<Duration>, previous: Option<&Self>) -> Self {
        let mut evidence = Self { snapshot, began: taken.start, complete_since: taken.end, changed: BTreeMap::new() };
        let mut earlier_nodes: &[Stored] = &[];
        if let Some(previous) = previous {
            earlier_nodes = &previous.snapshot.nodes;
            evidence.changed = previous.changed.clone();
            if shows_every_change(previous.snapshot, snapshot) {
                evidence.complete_since = previous.complete_since;
            }
        }
        for node in earlier_nodes.iter().chain(&snapshot.nodes) {
            if earlier_nodes.contains(node) != snapshot.nodes.contains(node) {
                evidence.changed.insert(node.instance.port, taken.end);
            }
        }
        evidence
    }

    /// Gives one entry for each instance that the evidence decides: its violation, or `None` if the answer is right.
    fn compare(&self, lookup: &Lookup, listed: &[Instance], window_start: Duration) -> Vec<Option<Violation>> {
        let is_settled = |port| self.changed.get(&port).is_none_or(|changed| *changed <= window_start);
        let held: Vec<_> = self.snapshot.nodes.iter().map(|node| &node.instance).collect();
        let agent = lookup.agent;
        let mut findings = Vec::new();
        for &instance in held.iter().filter(|instance| is_settled(instance.port)) {
            let is_missing = listed.iter().all(|listed| listed.port != instance.port);
            findings.push(is_missing.then(|| Violation::FreshButLacks { agent, instance: instance.clone() }));
        }
        if self.complete_since <= window_start {
            for instance in listed.iter().filter(|instance| is_settled(instance.port)) {
                let is_gone = !held.contains(&instance);
                findings.push(is_gone.then(|| Violation::FreshButKeeps { agent, instance: instance.clone() }));
            }
        }
        findings
    }
}

/// Whether the differences between the snapshots account for every node that came or went between them.
fn shows_every_change(earlier: &Snapshot, later: &Snapshot) -> bool {
    if earlier.directory.is_none() || earlier.directory != later.directory {
        return false;
    }
    let has_stayed = |node: &&Stored| later.nodes.iter().any(|other| other.created == node.created);
    let stayed = earlier.nodes.iter().filter(has_stayed).count();
    let came_or_went = earlier.nodes.len() + later.nodes.len() - 2 * stayed;
    later.changes - earlier.changes == came_or_went as i32
}

mod tests {
    use super::*;
    use crate::history::examples::{answered, instance};
    use crate::history::{Answer, Revision};

    fn revision(zxid: i64) -> Revision {
        Revision { zxid, time: 0 }
    }

    fn node(port: u16, zxid: i64) -> Stored {
        Stored { instance: instance(port), created: revision(zxid), modified: revision(zxid) }
    }

    fn witnessed(at: u64, changes: i32, nodes: &[Stored]) -> (Duration, Event) {
        let snapshot = Snapshot { service: "orders", directory: Some(revision(0)), changes, nodes: nodes.into() };
        (secs(at), Event::Witnessed { began: secs(at), snapshot })
    }

    /// Judges one answer at 20 s, whose window therefore starts at 12 s.
    fn judge(snapshots: &[(Duration, Event)], instances: &[Instance], stale: bool) -> Verdict {
        let mut history = snapshots.to_vec();
        history.push(answered(20, Ok(Answer { instances: instances.into(), stale })));
        check(&history)
    }

    fn violations(snapshots: &[(Duration, Event)], instances: &[Instance]) -> Vec<Violation> {
        judge(snapshots, instances, false).without_times()
    }

    #[test]
    fn a_fresh_list_has_what_zookeeper_held_throughout_the_bound() {
        let arrives_at = |at| [witnessed(1, 0, &[]), witnessed(at, 1, &[node(1, 1)]), witnessed(21, 1, &[node(1, 1)])];
        assert_eq!(violations(&arrives_at(12), &[]), [Violation::FreshButLacks { agent: 0, instance: instance(1) }]);
        assert_eq!(violations(&arrives_at(13), &[]), []);
        let right = judge(&arrives_at(12), &[instance(1)], false);
        assert_eq!((right.judged, right.without_times()), (1, vec![]));
    }

    #[test]
    fn a_fresh_list_has_nothing_that_was_gone_throughout_the_bound() {
        let leaves_at = |at| [witnessed(1, 1, &[node(1, 1)]), witnessed(at, 2, &[]), witnessed(21, 2, &[])];
        let kept = Violation::FreshButKeeps { agent: 0, instance: instance(1) };
        assert_eq!(violations(&leaves_at(12), &[instance(1)]), [kept]);
        assert_eq!(violations(&leaves_at(13), &[instance(1)]), []);
    }

    #[test]
    fn an_old_weight_is_wrong_too() {
        let snapshots = [witnessed(1, 1, &[node(1, 1)]), witnessed(21, 1, &[node(1, 1)])];
        let old = Instance { weight: 7, ..instance(1) };
        let found = violations(&snapshots, std::slice::from_ref(&old));
        assert_eq!(found, [Violation::FreshButKeeps { agent: 0, instance: old }]);
    }

    #[test]
    fn a_stale_list_is_not_judged_and_nor_is_one_that_no_snapshot_follows() {
        let snapshots = [witnessed(1, 1, &[node(1, 1)]), witnessed(21, 1, &[node(1, 1)])];
        assert_eq!(judge(&snapshots, &[], true).judged, 0);
        assert_eq!(judge(&snapshots[..1], &[], false).judged, 0);
    }

    #[test]
    fn what_may_have_happened_between_two_snapshots_is_allowed() {
        let replaced = [witnessed(1, 1, &[node(1, 1)]), witnessed(21, 3, &[node(1, 2)])];
        assert_eq!(violations(&replaced, &[]), []);
        let came_and_went = [witnessed(1, 0, &[]), witnessed(21, 2, &[])];
        assert_eq!(violations(&came_and_went, &[instance(1)]), []);
    }

    #[test]
    fn a_change_to_another_instance_is_no_excuse() {
        let snapshots = [witnessed(1, 1, &[node(1, 1)]), witnessed(21, 2, &[node(1, 1), node(2, 2)])];
        let found = violations(&snapshots, &[instance(3)]);
        assert!(matches!(found[..], [Violation::FreshButLacks { .. }, Violation::FreshButKeeps { .. }]), "{found:?}");
    }
}
