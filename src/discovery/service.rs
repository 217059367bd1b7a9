//! One cached service: its nodes as read, and what to believe of them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use tokio::time::Instant;
use tracing::{debug, info, warn};

use super::nodes::{NodeKey, Nodes};
use crate::catalog::list::{Difference, Instances, Listed};
use crate::metrics::METRICS;
use crate::model::Timestamp;

/// Sessions that are cut off together expire within a tick or two of each other.
const AT_ONCE: Duration = Duration::from_secs(5);
/// A parser's complaint can quote the node.
const MAX_REASON_CHARS: usize = 200;

/// Each with the reason.
type Skipped = BTreeMap<NodeKey, String>;

pub enum Reading {
    Instance(Arc<Listed>),
    Skipped(String),
    /// Skipped because ZooKeeper refuses to show it.
    Unreadable(String),
    Nothing,
}

#[derive(Clone, Copy)]
pub struct Policy {
    pub hold: Duration,
    /// Whether the hold also covers most instances vanishing at once.
    pub protected: bool,
}

#[derive(Default)]
pub struct CachedService {
    nodes: Nodes,
    skipped: Skipped,
    /// What ZooKeeper showed last, sorted by key.
    present: Instances,
    /// Missing from ZooKeeper but still listed, each until its deadline.
    held: Vec<(Arc<Listed>, Instant)>,
    /// What left a protected service lately, and when.
    departed: Vec<(Arc<Listed>, Instant)>,
    /// Whether the session that read `present` is still connected.
    pub confirmed: bool,
    /// Whether an outage has cost the session since `present` was read.
    pub suspect: bool,
    pub stale_since: Option<Timestamp>,
    /// Whether there is any list to serve.
    pub has_list: bool,
}

impl CachedService {
    pub fn from_disk(present: Vec<Arc<Listed>>, stale_since: Timestamp) -> Self {
        Self { present: sorted(present), stale_since: Some(stale_since), has_list: true, ..Self::default() }
    }

    pub fn load(&mut self, readings: Vec<(NodeKey, Reading)>, policy: Policy, now: Instant) {
        let known_bad = std::mem::take(&mut self.skipped);
        self.nodes = Nodes::default();
        let before = self.take_in(readings, &known_bad);
        if std::mem::take(&mut self.suspect) {
            // Providers that lost their sessions too are probably on their way back.
            let missing = Difference::between(&before, &self.present).removed.into_iter().cloned();
            let all: Vec<_> = missing.chain(self.held.drain(..).map(|(listed, _)| listed)).collect();
            self.held = all.into_iter().map(|listed| (listed, now + policy.hold)).collect();
        } else {
            self.guard(&before, policy, now);
        }
        (self.confirmed, self.has_list) = (true, true);
        self.release(now);
    }

    pub fn change(&mut self, readings: Vec<(NodeKey, Reading)>, policy: Policy, now: Instant) {
        let before = self.take_in(readings, &Skipped::new());
        self.guard(&before, policy, now);
        self.release(now);
    }

    /// Gives what was present before. Nodes in `known_bad` have been counted already.
    fn take_in(&mut self, readings: Vec<(NodeKey, Reading)>, known_bad: &Skipped) -> Instances {
        let skipped = &mut self.skipped;
        self.nodes.apply(readings.into_iter().map(|(key, reading)| {
            let is_news = skipped.remove(&key).is_none() && !known_bad.contains_key(&key);
            match reading {
                Reading::Instance(listed) => return (key, Some(listed)),
                Reading::Nothing => {}
                Reading::Skipped(why) | Reading::Unreadable(why) => {
                    if is_news {
                        METRICS.skipped_nodes.inc();
                        // One line per service: a fleet of bad nodes must not flood the log.
                        match skipped.is_empty() {
                            true => warn!(path = &*key.1, why, "skipped a node"),
                            false => debug!(path = &*key.1, why, "skipped a node"),
                        }
                    }
                    skipped.insert(key.clone(), why.chars().take(MAX_REASON_CHARS).collect());
                }
            }
            (key, None)
        }));
        std::mem::replace(&mut self.present, self.nodes.merged().into())
    }

    /// Holds what left a protected service, once that is most of it.
    fn guard(&mut self, before: &[Arc<Listed>], policy: Policy, now: Instant) {
        if !policy.protected {
            return;
        }
        self.departed
            .extend(Difference::between(before, &self.present).removed.into_iter().map(|listed| (listed.clone(), now)));
        self.departed.retain(|(_, time)| now - *time < AT_ONCE);
        drop_returned(&mut self.departed, &self.present);
        let joins_a_hold =
            self.held.iter().map(|(_, until)| *until).min().filter(|until| *until + AT_ONCE > now + policy.hold);
        if joins_a_hold.is_some() || self.departed.len() > self.present.len().max(1) {
            if joins_a_hold.is_none() {
                info!(
                    instances = self.departed.len(),
                    "most of a protected service vanished at once; holding its instances"
                );
            }
            self.held
                .extend(self.departed.drain(..).map(|(listed, _)| (listed, joins_a_hold.unwrap_or(now + policy.hold))));
        }
    }

    /// Lets go of held instances that are back or out of time.
    pub fn release(&mut self, now: Instant) {
        self.held.retain(|(_, until)| now < *until);
        drop_returned(&mut self.held, &self.present);
    }

    /// Nothing is released during an outage.
    pub fn next_release(&self) -> Option<Instant> {
        self.held.iter().map(|(_, until)| *until).min().filter(|_| self.confirmed)
    }

    pub fn is_stale(&self) -> bool {
        !self.confirmed || !self.held.is_empty()
    }

    pub fn skipped(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.skipped.iter().map(|((_, path), why)| (&**path, &**why))
    }

    /// What to serve, sorted by key.
    pub fn instances(&self) -> Instances {
        if self.held.is_empty() {
            return self.present.clone();
        }
        sorted(self.present.iter().chain(self.held.iter().map(|(listed, _)| listed)).cloned().collect())
    }
}

/// A provider may come back under a new id, as Spring's do.
fn drop_returned(absent: &mut Vec<(Arc<Listed>, Instant)>, present: &[Arc<Listed>]) {
    if !absent.is_empty() {
        let (keys, endpoints): (HashSet<_>, HashSet<_>) =
            present.iter().map(|listed| (listed.key(), listed.endpoint())).unzip();
        absent.retain(|(listed, _)| !keys.contains(&listed.key()) && !endpoints.contains(&listed.endpoint()));
    }
}

fn sorted(mut instances: Vec<Arc<Listed>>) -> Instances {
    instances.sort_by(|a, b| a.key().cmp(&b.key()));
    instances.dedup_by(|a, b| a.key() == b.key());
    instances.into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::list::tests::listed;
    use crate::model::Instance;

    const HOLD: Duration = Duration::from_secs(30);
    const PLAIN: Policy = Policy { hold: HOLD, protected: false };
    const PROTECTED: Policy = Policy { hold: HOLD, protected: true };

    /// One instance per letter; upper case is the same endpoint under another id.
    fn nodes(registry: usize, ids: &str) -> Vec<(NodeKey, Reading)> {
        let instance = |id: char| listed(Instance::new(id, id.to_ascii_lowercase(), Some(1)));
        ids.chars().map(|id| ((registry, id.to_string().into()), Reading::Instance(instance(id)))).collect()
    }

    fn gone(ids: &str) -> Vec<(NodeKey, Reading)> {
        nodes(0, ids).into_iter().map(|(key, _)| (key, Reading::Nothing)).collect()
    }

    fn loaded(ids: &str, now: Instant) -> CachedService {
        let mut service = CachedService::default();
        service.load(nodes(0, ids), PLAIN, now);
        service
    }

    fn shown(service: &CachedService) -> (String, bool) {
        (service.instances().iter().map(|listed| &*listed.instance.id).collect(), service.is_stale())
    }

    #[test]
    fn an_unbroken_session_is_believed() {
        let now = Instant::now();
        let mut service = loaded("abc", now);
        service.load(nodes(0, "a"), PLAIN, now);
        assert_eq!(shown(&service), ("a".into(), false));
    }

    #[test]
    fn after_a_lost_session_the_missing_stay_until_they_return_or_the_hold_ends() {
        let now = Instant::now();
        let mut service = loaded("abc", now);
        service.suspect = true;
        service.load(Vec::new(), PLAIN, now);
        assert_eq!(shown(&service), ("abc".into(), true));
        service.change(nodes(0, "aB"), PLAIN, now);
        service.change(gone("a"), PLAIN, now);
        assert_eq!(shown(&service), ("Bc".into(), true));
        service.release(service.next_release().unwrap());
        assert_eq!(shown(&service), ("B".into(), false));
    }

    #[test]
    fn a_protected_service_holds_a_mass_departure_but_not_a_slow_one() {
        for (gap, expected) in [(Duration::ZERO, ("abcde".into(), true)), (AT_ONCE, (String::new(), false))] {
            let mut now = Instant::now();
            let mut service = loaded("abcde", now);
            for id in ["a", "b", "c", "d", "e"] {
                now += gap;
                service.change(gone(id), PROTECTED, now);
            }
            assert_eq!(shown(&service), expected);
        }
    }

    #[test]
    fn an_instance_in_two_registries_is_listed_once() {
        let now = Instant::now();
        let mut service = loaded("ab", now);
        service.change(nodes(1, "Bc"), PLAIN, now);
        assert_eq!(shown(&service).0, "abc");
    }
}
