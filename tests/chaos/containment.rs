//! The rule that services which a fault does not touch are not affected.
//!
//! It holds in rounds that have only host faults. Most of those touch no service at all, and the others say what they
//! touch with a [`Reach`].

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use crate::checker::{Verdict, Violation};
use crate::history::{Event, Instance, Lookup, Protocol, Reach};
use crate::support::secs;

/// The time for an answer, for a change to show everywhere, and for a fault's effects to end after it. Two failed
/// checks take 0.8 s, a write may wait briefly for the disk, and a slow link may have 2 s of large nodes ahead of it.
/// A refused write is tried again within 4 s.
pub const BOUND: Duration = secs(5);

/// What one instance should be from some time on.
struct Change<'a> {
    at: Duration,
    /// When it has to show, in ZooKeeper and at every agent.
    due: Duration,
    instance: &'a Instance,
    serving: bool,
}

#[derive(Default)]
struct Record<'a> {
    rounds: Vec<&'a Range<Duration>>,
    /// These are in order of their starts, and each is longer than its fault by the bound.
    touches: Vec<(Range<Duration>, Reach)>,
    /// These are by service and port, and in order of time.
    changes: BTreeMap<&'static str, BTreeMap<u16, Vec<Change<'a>>>>,
}

/// Gives one verdict on the lookups, and one on ZooKeeper's snapshots.
pub fn check(history: &[(Duration, Event)]) -> (Verdict, Verdict) {
    let record = Record::of(history);
    let mut lookups = Verdict::default();
    let mut snapshots = Verdict::default();
    for (at, event) in history {
        match event {
            Event::Lookup { began, lookup } => lookups.add(*at, record.judge_lookup(lookup, &(*began..*at))),
            Event::Witnessed { began, snapshot } if record.covers(&(*began..*at)) => {
                let held: Vec<_> = snapshot.nodes.iter().map(|node| node.instance.clone()).collect();
                snapshots.add(*at, record.compare(None, snapshot.service, &held, &(*began..*at)));
            }
            _ => {}
        }
    }
    (lookups, snapshots)
}

impl<'a> Record<'a> {
    fn of(history: &'a [(Duration, Event)]) -> Self {
        let mut record = Self::default();
        for (_, event) in history {
            match event {
                Event::HostFaultsOnly(during) => record.rounds.push(during),
                Event::Touched { during, reach } => record.touches.push((during.start..during.end + BOUND, *reach)),
                _ => {}
            }
        }
        record.touches.sort_by_key(|(during, _)| during.start);
        for (at, event) in history {
            if let Event::Changed { agent, instance, serving } = event {
                let due = record.due(*at, *agent, instance.service);
                let ports = record.changes.entry(instance.service).or_default();
                ports.entry(instance.port).or_default().push(Change { at: *at, due, instance, serving: *serving });
            }
        }
        record
    }

    /// A change is put off by each fault that touches it before it is due.
    fn due(&self, at: Duration, agent: Option<usize>, service: &str) -> Duration {
        let mut due = at + BOUND;
        for (during, reach) in &self.touches {
            if during.start < due && touches_changes(*reach, agent, service) {
                due = due.max(during.end);
            }
        }
        due
    }

    fn covers(&self, during: &Range<Duration>) -> bool {
        self.rounds.iter().any(|round| round.start <= during.start && during.end <= round.end)
    }

    fn judge_lookup(&self, lookup: &Lookup, during: &Range<Duration>) -> Vec<Option<Violation>> {
        let is_excuse = |(touched, reach): &(Range<Duration>, Reach)| {
            touched.start < during.end && during.start < touched.end && touches_lookup(*reach, lookup)
        };
        if !self.covers(during) || self.touches.iter().any(is_excuse) {
            return Vec::new();
        }
        let took = during.end - during.start;
        match &lookup.answer {
            Ok(answer) if !answer.stale && took <= BOUND => {
                self.compare(Some(lookup.agent), lookup.service, &answer.instances, during)
            }
            _ => vec![Some(Violation::Degraded { took, lookup: lookup.clone() })],
        }
    }

    /// Gives one entry for each instance whose last change is due: its violation, or `None` if the list is right.
    fn compare(
        &self,
        seen_by: Option<usize>,
        service: &str,
        listed: &[Instance],
        during: &Range<Duration>,
    ) -> Vec<Option<Violation>> {
        let mut findings = Vec::new();
        for (port, changes) in self.changes.get(service).into_iter().flatten() {
            let Some(last) = changes.iter().rfind(|change| change.at <= during.end) else { continue };
            if during.start < last.due {
                continue;
            }
            let expected = last.serving.then(|| last.instance.clone());
            let seen: Vec<_> = listed.iter().filter(|instance| instance.port == *port).cloned().collect();
            let is_wrong = seen != expected.as_slice();
            findings.push(is_wrong.then_some(Violation::Affected { seen_by, expected, seen }));
        }
        findings
    }
}

fn touches_lookup(reach: Reach, lookup: &Lookup) -> bool {
    match reach {
        Reach::Lists { agent, service } => {
            agent.is_none_or(|agent| agent == lookup.agent) && service.is_none_or(|service| service == lookup.service)
        }
        Reach::Connections { agent } => agent == lookup.agent && lookup.protocol != Protocol::DnsOverUdp,
        Reach::ChangesOfService(_) | Reach::ChangesOnAgent(_) => false,
    }
}

fn touches_changes(reach: Reach, agent: Option<usize>, service: &str) -> bool {
    match reach {
        Reach::ChangesOfService(touched) => touched == service,
        Reach::ChangesOnAgent(touched) => Some(touched) == agent,
        Reach::Lists { .. } | Reach::Connections { .. } => false,
    }
}

mod tests {
    use super::*;
    use crate::history::examples::{answered, instance};
    use crate::history::{Answer, Snapshot};

    type Entry = (Duration, Event);

    fn changed(at: u64, serving: bool) -> Entry {
        (secs(at), Event::Changed { agent: Some(1), instance: instance(1), serving })
    }

    fn touched(from: u64, to: u64, reach: Reach) -> Entry {
        (secs(to), Event::Touched { during: secs(from)..secs(to), reach })
    }

    fn lists(at: u64, instances: &[Instance]) -> Entry {
        answered(at, Ok(Answer { instances: instances.into(), stale: false }))
    }

    /// Instance 1 of agent 1 serves from the start, and the round lasts from 10 s to 60 s. Agent 0 is asked.
    fn violations(events: &[Entry]) -> Vec<Violation> {
        let round = (secs(60), Event::HostFaultsOnly(secs(10)..secs(60)));
        let (lookups, snapshots) = check(&[&[changed(0, true)], events, &[round]].concat());
        [lookups.without_times(), snapshots.without_times()].concat()
    }

    #[test]
    fn an_untouched_service_stays_listed_during_a_round_of_host_faults() {
        let missing = Violation::Affected { seen_by: Some(0), expected: Some(instance(1)), seen: vec![] };
        assert_eq!(violations(&[lists(20, &[instance(1)])]), []);
        assert_eq!(violations(&[lists(20, &[])]), [missing]);
        assert_eq!(violations(&[lists(9, &[]), lists(61, &[])]), []);
        assert_eq!(violations(&[touched(15, 25, Reach::ChangesOnAgent(1)), lists(20, &[])]).len(), 1);
    }

    #[test]
    fn an_untouched_service_stays_fresh_and_is_answered_in_time() {
        let stale = answered(20, Ok(Answer { instances: vec![instance(1)], stale: true }));
        let mut slow = lists(14, &[instance(1)]);
        slow.0 = secs(20);
        for lookup in [stale, slow, answered(20, Err("503".into()))] {
            assert!(matches!(violations(&[lookup])[..], [Violation::Degraded { .. }]));
        }
    }

    #[test]
    fn a_change_reaches_the_agents_and_zookeeper_within_the_bound() {
        let kept = Violation::Affected { seen_by: Some(0), expected: None, seen: vec![instance(1)] };
        assert_eq!(violations(&[changed(20, false), lists(24, &[instance(1)])]), []);
        assert_eq!(violations(&[changed(20, false), lists(25, &[instance(1)])]), [kept]);
        let snapshot = Snapshot { service: "orders", directory: None, changes: 0, nodes: Vec::new() };
        let empty = |at| (secs(at), Event::Witnessed { began: secs(at), snapshot: snapshot.clone() });
        let found = violations(&[changed(20, false), empty(26), changed(30, true), empty(34), empty(35)]);
        assert_eq!(found, [Violation::Affected { seen_by: None, expected: Some(instance(1)), seen: vec![] }]);
    }

    #[test]
    fn only_a_fault_that_touches_a_change_puts_it_off() {
        let is_late = |touch, at| !violations(&[changed(20, false), touch, lists(at, &[instance(1)])]).is_empty();
        for reach in [Reach::ChangesOnAgent(1), Reach::ChangesOfService("orders")] {
            assert!(!is_late(touched(22, 30, reach), 34));
            assert!(is_late(touched(22, 30, reach), 35));
            assert!(is_late(touched(26, 40, reach), 30));
        }
        assert!(is_late(touched(15, 30, Reach::ChangesOnAgent(0)), 25));
        assert!(is_late(touched(15, 30, Reach::ChangesOfService("cart")), 25));
    }

    #[test]
    fn only_a_fault_that_touches_a_lookup_excuses_it() {
        let is_excused = |reach, at| violations(&[touched(15, 25, reach), answered(at, Err("503".into()))]).is_empty();
        assert!(is_excused(Reach::Lists { agent: None, service: Some("orders") }, 29));
        assert!(is_excused(Reach::Lists { agent: Some(0), service: None }, 20));
        assert!(is_excused(Reach::Connections { agent: 0 }, 20));
        assert!(!is_excused(Reach::Lists { agent: None, service: Some("orders") }, 30));
        assert!(!is_excused(Reach::Lists { agent: None, service: Some("cart") }, 20));
        assert!(!is_excused(Reach::Lists { agent: Some(1), service: None }, 20));
        assert!(!is_excused(Reach::Connections { agent: 1 }, 20));
    }
}
