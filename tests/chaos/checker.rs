//! From a history to the promises that it breaks.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use crate::history::{Answer, Event, Instance, Lookup, Node, Observation};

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
    // The rest apply after healing.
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

/// What the agents owe, given the events so far.
#[derive(Default)]
struct Obligations {
    offered: BTreeSet<Instance>,
    /// Agents and services.
    cached: BTreeSet<(usize, &'static str)>,
    on_disk: BTreeSet<(usize, &'static str)>,
    steady: Vec<Instance>,
    steady_during: Range<Duration>,
}

pub fn check(history: &[(Duration, Event)]) -> Vec<(Duration, Violation)> {
    let mut obligations = Obligations::default();
    let judge = |(at, event): &(Duration, Event)| {
        Vec::from_iter(obligations.step(*at, event).into_iter().map(|violation| (*at, violation)))
    };
    history.iter().flat_map(judge).collect()
}

impl Obligations {
    fn step(&mut self, at: Duration, event: &Event) -> Vec<Violation> {
        match event {
            Event::Offered(instance) => _ = self.offered.insert(instance.clone()),
            Event::AtRisk { port } => self.steady.retain(|instance| instance.port != *port),
            Event::Started { agent, with_state } => {
                self.on_disk.retain(|(owner, _)| owner != agent || *with_state);
                self.cached.retain(|entry| entry.0 != *agent || self.on_disk.contains(entry));
            }
            Event::Rested { steady, until } => {
                (self.on_disk, self.steady, self.steady_during) = (self.cached.clone(), steady.clone(), at..*until);
            }
            Event::BadExit { agent, status } => {
                return vec![Violation::BadExit { agent: *agent, status: status.clone() }];
            }
            Event::Lookup { began, lookup } => return self.judge(lookup, *began..at),
            Event::Healed(observation) => return differences(observation),
        }
        Vec::new()
    }

    fn judge(&mut self, lookup: &Lookup, during: Range<Duration>) -> Vec<Violation> {
        let (agent, service) = (lookup.agent, lookup.service);
        let Ok(Answer { instances, .. }) = &lookup.answer else {
            return Vec::from_iter(self.cached.contains(&(agent, service)).then(|| Violation::Failed(lookup.clone())));
        };
        // An empty list may only mean that the name is unknown, and then nothing is cached.
        if !instances.is_empty() {
            self.cached.insert((agent, service));
        }
        let invented = instances.iter().filter(|instance| !self.offered.contains(instance));
        let is_covered = self.steady_during.contains(&during.start) && self.steady_during.contains(&during.end);
        let owed = self.steady.iter().filter(|steady| is_covered && steady.service == service);
        let vanished = owed.filter(|steady| instances.iter().all(|instance| instance.port != steady.port));
        invented
            .map(|instance| Violation::Invented { agent, instance: instance.clone() })
            .chain(vanished.map(|instance| Violation::Vanished { agent, instance: instance.clone() }))
            .collect()
    }
}

/// Where ZooKeeper and the agents are not as they should be.
pub fn differences(Observation { truth, nodes, sessions, views }: &Observation) -> Vec<Violation> {
    let unconnected = (0..sessions.len()).filter(|agent| sessions[*agent].is_none());
    let mut found: Vec<_> = unconnected.map(|agent| Violation::NoSession { agent }).collect();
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
        if !view.answer.as_ref().is_ok_and(|answer| answer.instances == expected && !answer.stale) {
            found.push(Violation::WrongView { expected, seen: view.clone() });
        }
    }
    found
}

mod tests {
    use super::*;
    use crate::history::{Desired, Protocol};
    use crate::support::secs;

    fn instance(port: u16) -> Instance {
        Instance { service: "orders", address: "127.0.0.1".into(), port, weight: 100 }
    }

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
    fn a_restart_excuses_only_what_cannot_be_on_the_disk() {
        let (listed, started) = (|| lists(0, &[instance(1)]), |agent, with_state| Event::Started { agent, with_state });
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
