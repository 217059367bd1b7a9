//! From a history to the promises that it breaks.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use crate::history::{Answer, Event, Instance, Lookup, Node, Observation, Protocol, Reach};
use crate::{containment, freshness};

#[derive(Clone, Debug, PartialEq)]
pub enum Violation {
    /// A running agent gave no list of a service that it has had.
    Failed(Lookup),
    /// An answer has an instance that never existed.
    Invented {
        agent: usize,
        instance: Instance,
    },
    /// An answer lacks an instance that was healthy throughout, and whose session cannot have expired.
    Vanished {
        agent: usize,
        instance: Instance,
    },
    BadExit {
        agent: usize,
        status: String,
    },
    /// A list that says `stale: false` lacks an instance that ZooKeeper has held for longer than the bound.
    FreshButLacks {
        agent: usize,
        instance: Instance,
    },
    /// A list that says `stale: false` has an instance that ZooKeeper has not held within the bound.
    FreshButKeeps {
        agent: usize,
        instance: Instance,
    },
    /// The lookup of a service that no fault touches failed, was slow, or gave a stale list.
    Degraded {
        took: Duration,
        lookup: Lookup,
    },
    /// An instance that no fault touches is not as it should be. `seen_by` is an agent, or `None` for ZooKeeper.
    Affected {
        seen_by: Option<usize>,
        expected: Option<Instance>,
        seen: Vec<Instance>,
    },
    // The rest apply after healing.
    FaultRemains {
        agent: usize,
        fault: String,
    },
    NoSession {
        agent: usize,
    },
    WrongView {
        expected: Vec<Instance>,
        seen: Lookup,
    },
    MissingNode {
        path: String,
    },
    StrayNode(Node),
    WrongData {
        expected: Instance,
        seen: Node,
    },
    WrongOwner {
        expected: Option<String>,
        seen: Node,
    },
}

/// What one rule found, and how much it had to go on.
#[derive(Default)]
pub struct Verdict {
    /// The number of lists on which the rule could decide anything.
    pub judged: usize,
    pub violations: Vec<(Duration, Violation)>,
}

impl Verdict {
    /// Takes the findings on one list, in which `None` is a point that was decided in the agent's favour.
    pub fn add(&mut self, at: Duration, findings: Vec<Option<Violation>>) {
        self.judged += usize::from(!findings.is_empty());
        self.violations.extend(findings.into_iter().flatten().map(|violation| (at, violation)));
    }

    pub fn without_times(self) -> Vec<Violation> {
        self.violations.into_iter().map(|(_, violation)| violation).collect()
    }
}

/// What the agents owe, given the events so far.
#[derive(Default)]
struct Obligations {
    offered: BTreeSet<Instance>,
    /// Agents and services.
    cached: BTreeSet<(usize, &'static str)>,
    on_disk: BTreeSet<(usize, &'static str)>,
    /// The agents that have started with no state, and may not have read both ensembles yet.
    cold: BTreeSet<usize>,
    steady: Vec<Instance>,
    steady_during: Range<Duration>,
    /// The times at which an agent may be unable to accept a connection.
    shortages: Vec<(usize, Range<Duration>)>,
}

/// Gives the violations of all rules, in order of time.
pub fn check(history: &[(Duration, Event)]) -> Vec<(Duration, Violation)> {
    let mut obligations = Obligations::default();
    for (_, event) in history {
        if let Event::Touched { during, reach: Reach::Connections { agent } } = event {
            obligations.shortages.push((*agent, during.clone()));
        }
    }
    let mut violations = Vec::new();
    for (at, event) in history {
        violations.extend(obligations.step(*at, event).into_iter().map(|violation| (*at, violation)));
    }
    let (lookups, snapshots) = containment::check(history);
    for verdict in [freshness::check(history), lookups, snapshots] {
        violations.extend(verdict.violations);
    }
    violations.sort_by_key(|(at, _)| *at);
    violations
}

impl Obligations {
    fn step(&mut self, at: Duration, event: &Event) -> Vec<Violation> {
        match event {
            Event::Offered(instance) => _ = self.offered.insert(instance.clone()),
            Event::AtRisk { port } => self.steady.retain(|instance| instance.port != *port),
            Event::Started { agent, with_state } => {
                self.cold.extend(Some(*agent).filter(|_| !with_state));
                self.on_disk.retain(|(owner, _)| owner != agent || *with_state);
                self.cached.retain(|entry| entry.0 != *agent || self.on_disk.contains(entry));
            }
            Event::Rested { steady, until } => {
                self.cold.clear();
                (self.on_disk, self.steady, self.steady_during) = (self.cached.clone(), steady.clone(), at..*until);
            }
            Event::BadExit { agent, status } => {
                return vec![Violation::BadExit { agent: *agent, status: status.clone() }];
            }
            Event::Lookup { began, lookup } => return self.judge(lookup, *began..at),
            Event::Healed(observation) => return differences(observation),
            Event::Changed { .. } | Event::Witnessed { .. } | Event::HostFaultsOnly(_) | Event::Touched { .. } => {}
        }
        Vec::new()
    }

    fn judge(&mut self, lookup: &Lookup, during: Range<Duration>) -> Vec<Violation> {
        let agent = lookup.agent;
        let service = lookup.service;
        let is_cold = self.cold.contains(&agent);
        let Ok(Answer { instances, stale }) = &lookup.answer else {
            let is_owed = self.cached.contains(&(agent, service)) && !is_cold && !self.meets_shortage(lookup, &during);
            return Vec::from_iter(is_owed.then(|| Violation::Failed(lookup.clone())));
        };
        // An empty list may only mean that the name is unknown, and then nothing is cached.
        if !instances.is_empty() {
            self.cached.insert((agent, service));
        }
        let invented = instances.iter().filter(|instance| !self.offered.contains(instance));
        let is_covered = self.steady_during.contains(&during.start) && self.steady_during.contains(&during.end);
        // An ensemble whose list is unknown counts as empty, which only HTTP can admit.
        let may_be_partial = is_cold && (*stale || lookup.protocol != Protocol::Http);
        let owed = self.steady.iter().filter(|steady| is_covered && !may_be_partial && steady.service == service);
        let vanished = owed.filter(|steady| instances.iter().all(|instance| instance.port != steady.port));
        invented
            .map(|instance| Violation::Invented { agent, instance: instance.clone() })
            .chain(vanished.map(|instance| Violation::Vanished { agent, instance: instance.clone() }))
            .collect()
    }

    fn meets_shortage(&self, lookup: &Lookup, during: &Range<Duration>) -> bool {
        let is_met = |(agent, shortage): &(usize, Range<Duration>)| {
            *agent == lookup.agent && shortage.start < during.end && during.start < shortage.end
        };
        lookup.protocol != Protocol::DnsOverUdp && self.shortages.iter().any(is_met)
    }
}

/// Where ZooKeeper and the agents are not as they should be.
pub fn differences(Observation { truth, nodes, sessions, views, faults }: &Observation) -> Vec<Violation> {
    let unconnected = (0..sessions.len()).filter(|agent| sessions[*agent].is_none());
    let mut found: Vec<_> = unconnected.map(|agent| Violation::NoSession { agent }).collect();
    for (agent, fault) in faults {
        found.push(Violation::FaultRemains { agent: *agent, fault: fault.clone() });
    }
    let mut strays = nodes.clone();
    for desired in truth {
        let Some(node) = strays.iter().position(|node| desired.is(node)).map(|found| strays.remove(found)) else {
            found.push(Violation::MissingNode { path: desired.path.clone() });
            continue;
        };
        if node.instance.as_ref() != Some(&desired.instance) {
            found.push(Violation::WrongData { expected: desired.instance.clone(), seen: node.clone() });
        }
        let owner = desired.agent.and_then(|agent| sessions[agent].clone());
        if node.owner != owner {
            found.push(Violation::WrongOwner { expected: owner, seen: node.clone() });
        }
    }
    found.extend(strays.into_iter().map(Violation::StrayNode));
    for view in views {
        let all = truth.iter().map(|desired| desired.instance.clone());
        let mut expected: Vec<_> = all.filter(|instance| instance.service == view.service).collect();
        expected.sort();
        expected.dedup();
        if !view.answer.as_ref().is_ok_and(|answer| answer.instances == expected && !answer.stale) {
            found.push(Violation::WrongView { expected, seen: view.clone() });
        }
    }
    found
}

mod tests {
    use super::*;
    use crate::history::Desired;
    use crate::history::examples::instance;
    use crate::support::secs;

    fn lookup(agent: usize, answer: Result<Vec<Instance>, &str>) -> Lookup {
        let answer = answer.map(|instances| Answer { instances, stale: false }).map_err(String::from);
        Lookup { agent, service: "orders", protocol: Protocol::Http, answer }
    }

    fn lists(agent: usize, instances: &[Instance]) -> Event {
        Event::Lookup { began: Duration::MAX, lookup: lookup(agent, Ok(instances.into())) }
    }

    fn fails(agent: usize) -> Event {
        Event::Lookup { began: Duration::MAX, lookup: lookup(agent, Err("503")) }
    }

    fn rested(until: u64) -> Event {
        Event::Rested { steady: vec![instance(1)], until: secs(until) }
    }

    /// Instance 1 is offered at 0 s, and the events follow a second apart. A lookup takes no time unless it says so.
    fn violations<const N: usize>(events: [Event; N]) -> Vec<Violation> {
        let mut history: Vec<_> =
            (0..).map(secs).zip([Event::Offered(instance(1))].into_iter().chain(events)).collect();
        for (at, event) in &mut history {
            if let Event::Lookup { began, .. } = event {
                *began = (*began).min(*at);
            }
        }
        check(&history).into_iter().map(|(_, violation)| violation).collect()
    }

    #[test]
    fn a_lookup_may_fail_only_until_that_agent_has_listed_the_service() {
        assert_eq!(violations([fails(0), lists(0, &[]), fails(0), lists(1, &[instance(1)]), fails(0)]), []);
        assert_eq!(violations([lists(0, &[instance(1)]), fails(0)]), [Violation::Failed(lookup(0, Err("503")))]);
    }

    #[test]
    fn a_shortage_of_descriptors_excuses_only_that_agents_lookups_over_tcp_while_it_lasts() {
        let shortage = |agent, to| Event::Touched { during: secs(0)..secs(to), reach: Reach::Connections { agent } };
        let listed = || lists(0, &[instance(1)]);
        assert_eq!(violations([listed(), fails(0), shortage(0, 3)]), []);
        assert_eq!(violations([listed(), fails(0), shortage(1, 3)]).len(), 1);
        assert_eq!(violations([listed(), shortage(0, 2), fails(0)]).len(), 1);
        let lookup = Lookup { protocol: Protocol::DnsOverUdp, ..lookup(0, Err("SERVFAIL")) };
        assert_eq!(violations([listed(), Event::Lookup { began: secs(2), lookup }, shortage(0, 3)]).len(), 1);
    }

    #[test]
    fn a_restart_excuses_only_what_cannot_be_on_the_disk() {
        let listed = || lists(0, &[instance(1)]);
        let started = |agent, with_state| Event::Started { agent, with_state };
        let failed = [Violation::Failed(lookup(0, Err("503")))];
        assert_eq!(violations([listed(), started(0, true), fails(0)]), []);
        assert_eq!(violations([listed(), rested(9), started(0, false), started(0, true), fails(0)]), []);
        assert_eq!(violations([listed(), rested(9), started(0, true), started(0, true), fails(0)]), failed);
        assert_eq!(violations([listed(), started(1, false), fails(0)]), failed);
    }

    #[test]
    fn an_instance_must_have_been_offered_before_and_exactly_so() {
        let one = || instance(1);
        for instance in [
            instance(2),
            Instance { weight: 7, ..one() },
            Instance { service: "cart", ..one() },
            Instance { address: "127.0.0.2".into(), ..one() },
        ] {
            let answer = || lists(0, &[one(), instance.clone()]);
            let found = violations([answer(), Event::Offered(instance.clone()), answer()]);
            assert_eq!(found, [Violation::Invented { agent: 0, instance }]);
        }
    }

    #[test]
    fn a_steady_instance_is_in_every_answer_until_something_puts_it_at_risk() {
        let vanished = [Violation::Vanished { agent: 0, instance: instance(1) }];
        assert_eq!(violations([rested(9), lists(0, &[])]), vanished);
        assert_eq!(violations([rested(9), Event::AtRisk { port: 2 }, lists(0, &[])]), vanished);
        assert_eq!(violations([rested(9), Event::AtRisk { port: 1 }, lists(0, &[])]), []);
        assert_eq!(violations([rested(2), lists(0, &[])]), []);
        assert_eq!(violations([rested(9), Event::Lookup { began: secs(0), lookup: lookup(0, Ok(vec![])) }]), []);
        let reweighted = Instance { weight: 7, ..instance(1) };
        assert_eq!(violations([rested(9), Event::Offered(reweighted.clone()), lists(0, &[reweighted])]), []);
    }

    #[test]
    fn an_agent_must_exit_cleanly() {
        let found = violations([Event::BadExit { agent: 1, status: "101".into() }]);
        assert_eq!(found, [Violation::BadExit { agent: 1, status: "101".into() }]);
    }

    fn after_healing(damage: impl FnOnce(&mut Observation)) -> Vec<Violation> {
        let mut observation = Observation {
            truth: vec![Desired { path: "/1".into(), instance: instance(1), agent: Some(0) }],
            nodes: vec![Node { path: "/1".into(), instance: Some(instance(1)), owner: Some("0xa".into()) }],
            sessions: vec![Some("0xa".into()), Some("0xb".into())],
            views: vec![lookup(0, Ok(vec![instance(1)])), lookup(1, Ok(vec![instance(1)]))],
            faults: Vec::new(),
        };
        damage(&mut observation);
        violations([Event::Healed(observation)])
    }

    #[test]
    fn after_healing_zookeeper_has_exactly_the_desired_nodes_in_their_agents_sessions() {
        assert_eq!(after_healing(|_| {}), []);
        assert_eq!(after_healing(|seen| seen.sessions[1] = None), [Violation::NoSession { agent: 1 }]);
        let moved = after_healing(|seen| seen.nodes[0].path = "/2".into());
        assert!(matches!(moved[..], [Violation::MissingNode { .. }, Violation::StrayNode(_)]), "{moved:?}");
        let numbered = |node: &Node| Node { path: "/10000000007".into(), ..node.clone() };
        assert_eq!(after_healing(|seen| seen.nodes[0] = numbered(&seen.nodes[0])), []);
        let doubled = after_healing(|seen| seen.nodes.push(numbered(&seen.nodes[0])));
        assert!(matches!(doubled[..], [Violation::StrayNode(_)]), "{doubled:?}");
        let unreadable = after_healing(|seen| seen.nodes[0].instance = None);
        assert!(matches!(unreadable[..], [Violation::MissingNode { .. }, Violation::StrayNode(_)]), "{unreadable:?}");
        let outdated = after_healing(|seen| seen.nodes[0].instance = Some(Instance { weight: 7, ..instance(1) }));
        assert!(matches!(outdated[..], [Violation::WrongData { .. }]), "{outdated:?}");
        for owner in [None, Some("0xb".into()), Some("0xdead".into())] {
            assert!(matches!(after_healing(|seen| seen.nodes[0].owner = owner)[..], [Violation::WrongOwner { .. }]));
        }
    }

    #[test]
    fn after_healing_no_agent_shows_a_fault() {
        let found = after_healing(|seen| seen.faults.push((1, "log".into())));
        assert_eq!(found, [Violation::FaultRemains { agent: 1, fault: "log".into() }]);
    }

    #[test]
    fn after_healing_every_view_is_the_truth_and_fresh() {
        let answer =
            |ports: &[u16], stale| Ok(Answer { instances: ports.iter().copied().map(instance).collect(), stale });
        for wrong in
            [answer(&[], false), answer(&[1, 1], false), answer(&[1, 2], false), answer(&[1], true), Err("503".into())]
        {
            let found = after_healing(|seen| seen.views[1].answer = wrong);
            assert!(matches!(&found[..], [Violation::WrongView { seen, .. }] if seen.agent == 1), "{found:?}");
        }
    }
}
