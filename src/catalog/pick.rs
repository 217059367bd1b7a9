//! Choosing one instance, and hiding those that callers report as failing.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use schemars::JsonSchema;
use serde::Serialize;

use super::filter::Filter;
use super::list::List;
use super::listed::{Instances, Listed, is_same};
use super::parts::Shown;
use super::rendezvous;
use super::rotation::Rotation;
use super::selection::Selection;
use crate::config::tuning::Pick;

/// The most sticky choices, and the most instances with reported errors, that are remembered.
const MAX_REMEMBERED: usize = 10_000;

/// How one instance is chosen from a selection.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Strategy {
    /// The instances take turns, in proportion to their weights.
    #[default]
    RoundRobin,
    Random,
    /// A key keeps its first, random choice on this host for as long as that instance is selected.
    Sticky,
    Weighted,
    /// A key gives the same instance on every host. Instances get keys in proportion to their weights.
    Hash,
}

/// This host's memory of its sticky choices and of reported errors. Both are bounded, and neither outlasts a restart.
#[derive(Default)]
pub struct Picker {
    /// Instance ids. They are found by a hash of the service, filter and key, since callers can make those long.
    sticky: HashMap<u64, String>,
    /// Only services with recent errors have an entry.
    reports: HashMap<Arc<str>, ErrorReports>,
}

/// The recent errors of one service's instances.
#[derive(Default)]
struct ErrorReports {
    by_id: BTreeMap<String, ErrorCount>,
    visible: Option<Visible>,
}

struct ErrorCount {
    count: u32,
    forgotten_at: Instant,
    /// The instance that the errors were reported of.
    listed: Arc<Listed>,
    /// Its [`Listed::registered_in`] at the first error.
    registered_in: i64,
}

/// An instance that this host's picks avoid, because callers reported errors of it.
#[derive(Debug, PartialEq, Serialize, JsonSchema)]
pub struct HiddenInstance {
    pub service: Arc<str>,
    pub id: String,
    pub errors: u32,
    /// How long it stays hidden, unless it registers again.
    pub seconds_left: u64,
}

/// A service's list without its hidden instances.
struct Visible {
    list: List,
    valid_until: Instant,
    settings: Pick,
}

/// What picks attach to a selection.
#[derive(Default)]
struct Attached {
    round_robin: Rotation,
}

impl Picker {
    /// Gives `None` only if no instance passes the filter.
    pub fn pick(
        &mut self,
        list: &List,
        filter: &Filter,
        strategy: Strategy,
        key: &str,
        settings: &Pick,
        now: Instant,
    ) -> Option<Arc<Listed>> {
        let selection = self.candidates(list, filter, settings, now);
        let instances = &selection.instances;
        if instances.is_empty() {
            return None;
        }
        let attached = || selection.attachment::<Attached>();
        let position = match strategy {
            Strategy::RoundRobin => attached().round_robin.advance_by(selection.shares(), (&list.name, filter)),
            Strategy::Random => fastrand::usize(..instances.len()),
            Strategy::Weighted => selection.shares().at(fastrand::u64(..)),
            Strategy::Hash => rendezvous::winner(instances, selection.shares(), key)?,
            Strategy::Sticky => {
                let choice = self.sticky.hasher().hash_one((&list.name, filter, key));
                return self.stick(choice, instances);
            }
        };
        instances.get(position).cloned()
    }

    /// Gives the instances that a pick chooses among. There are none only if no instance passes the filter.
    pub fn candidates(&mut self, list: &List, filter: &Filter, settings: &Pick, now: Instant) -> Arc<Selection> {
        match self.select_visible(list, filter, settings, now) {
            Some(visible) => visible,
            // A doubtful instance is better than none.
            None => select_for_pick(list, filter),
        }
    }

    /// Counts an error against the instance, and says whether picks now avoid it.
    pub fn report_error(&mut self, list: &List, id: &str, settings: &Pick, now: Instant) -> bool {
        for reports in self.reports.values_mut() {
            reports.forget_old(now);
        }
        self.reports.retain(|_, reports| !reports.by_id.is_empty());
        let remembered: usize = self.reports.values().map(|reports| reports.by_id.len()).sum();
        if remembered >= MAX_REMEMBERED {
            return false;
        }
        let Some(listed) = list.original(id) else { return false };
        let reports = self.reports.entry(list.name.clone()).or_default();
        reports.refresh(list, settings, now);
        reports.add(id, listed, settings, now);
        let visible = self.select_visible(list, &Filter::default(), settings, now);
        visible.is_some_and(|visible| visible.instances.find(id).is_none())
    }

    /// The services that have errors on record.
    pub fn reported_services(&self) -> Vec<Arc<str>> {
        let mut names = Vec::from_iter(self.reports.keys().cloned());
        names.sort();
        names
    }

    /// The instances of the list that have enough errors to be hidden.
    pub fn hidden(&mut self, list: &List, settings: &Pick, now: Instant) -> Vec<HiddenInstance> {
        let Some(reports) = self.reports.get_mut(&list.name) else { return Vec::new() };
        reports.refresh(list, settings, now);
        let hidden = reports.by_id.iter().filter(|(_, errors)| errors.count >= settings.errors);
        let describe = |(id, errors): (&String, &ErrorCount)| HiddenInstance {
            service: list.name.clone(),
            id: id.clone(),
            errors: errors.count,
            seconds_left: (errors.forgotten_at - now).as_secs(),
        };
        hidden.map(describe).collect()
    }

    /// Selects among the instances that are not hidden. Gives `None` if none is left, or the service has no errors.
    fn select_visible(
        &mut self,
        list: &List,
        filter: &Filter,
        settings: &Pick,
        now: Instant,
    ) -> Option<Arc<Selection>> {
        let reports = self.reports.get_mut(&list.name)?;
        reports.refresh(list, settings, now);
        let Some(visible) = &reports.visible else {
            self.reports.remove(&list.name);
            return None;
        };
        let selection = select_for_pick(&visible.list, filter);
        if selection.instances.is_empty() { None } else { Some(selection) }
    }

    /// `instances` must not be empty.
    fn stick(&mut self, choice: u64, instances: &Instances) -> Option<Arc<Listed>> {
        if let Some(id) = self.sticky.get(&choice)
            && let Some(kept) = instances.find(id)
        {
            return Some(kept.clone());
        }
        if self.sticky.len() >= MAX_REMEMBERED {
            // A random sixteenth of the choices makes room.
            self.sticky.retain(|_, _| fastrand::u8(..) > 15);
        }
        let chosen = instances.get(fastrand::usize(..instances.len()))?;
        self.sticky.insert(choice, chosen.instance.id.clone());
        Some(chosen.clone())
    }
}

impl ErrorReports {
    fn add(&mut self, id: &str, listed: &Arc<Listed>, settings: &Pick, now: Instant) {
        let forgotten_at = now + settings.hide_for;
        let first =
            ErrorCount { count: 0, forgotten_at, listed: listed.clone(), registered_in: listed.registered_in() };
        let errors = self.by_id.entry(id.into()).or_insert(first);
        errors.count = errors.count.saturating_add(1);
        if errors.count == settings.errors {
            // The instance is hidden for the whole time, counted from this error.
            errors.forgotten_at = forgotten_at;
            self.visible = None;
        }
    }

    fn forget_old(&mut self, now: Instant) {
        self.by_id.retain(|_, errors| now < errors.forgotten_at);
    }

    /// Forgets the errors of instances that have left, changed or registered again. They say nothing of a successor.
    fn forget_replaced(&mut self, list: &List) {
        self.by_id.retain(|id, errors| {
            let Some(present) = list.original(id) else { return false };
            let is_kept = is_same(present, &errors.listed) && present.registered_in() == errors.registered_in;
            // The list's own copy is the one that shows a later registration.
            errors.listed = present.clone();
            is_kept
        });
    }

    /// Brings `visible` up to date. Afterwards it is `None` only if all errors are forgotten.
    fn refresh(&mut self, list: &List, settings: &Pick, now: Instant) {
        if let Some(visible) = &self.visible
            && visible.list.index == list.index
            && now < visible.valid_until
            && visible.settings == *settings
            && self.by_id.values().all(|errors| errors.listed.registered_in() == errors.registered_in)
        {
            return;
        }
        self.forget_old(now);
        self.forget_replaced(list);
        self.visible = self.without_hidden(list, settings);
    }

    fn without_hidden(&self, list: &List, settings: &Pick) -> Option<Visible> {
        let valid_until = self.by_id.values().map(|errors| errors.forgotten_at).min()?;
        let hidden = self.by_id.iter().filter(|(_, errors)| errors.count >= settings.errors);
        let list =
            list.without(hidden.map(|(id, errors)| Shown { id: id.clone(), listed: errors.listed.clone() }).collect());
        Some(Visible { list, valid_until, settings: *settings })
    }
}

/// A weight of 0 asks for no calls, which counts for more than the preference for a zone.
fn select_for_pick(list: &List, filter: &Filter) -> Arc<Selection> {
    let selection = list.select(filter);
    if filter.prefer.is_some() && selection.heaviest() == 0 {
        let everywhere = list.select(&Filter { prefer: None, ..filter.clone() });
        if everywhere.heaviest() > 0 {
            return everywhere;
        }
    }
    selection
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::catalog::filter::ZonePreference;
    use crate::catalog::list::tests::listed;
    use crate::model::Instance;

    const SETTINGS: Pick = Pick { zone_minimum: 1, errors: 2, hide_for: Duration::from_secs(30) };

    /// Each instance is in a zone of its own name.
    fn weighted_list(ids: &str, weights: &[u32]) -> List {
        let instance = |(weight, id): (&u32, char)| {
            listed(Instance { weight: *weight, zone: Some(id.into()).into(), ..Instance::new(id, "h", Some(1)) })
        };
        List::new("s".into(), ids.len() as u64, None, weights.iter().zip(ids.chars()).map(instance).collect())
    }

    fn list(ids: &str) -> List {
        weighted_list(ids, &[100; 4])
    }

    fn picks(picker: &mut Picker, list: &List, filter: &Filter, strategy: Strategy, now: Instant) -> String {
        (0..12_000)
            .map(|key| {
                picker.pick(list, filter, strategy, &key.to_string(), &SETTINGS, now).unwrap().instance.id.clone()
            })
            .collect()
    }

    #[test]
    fn each_strategy_spreads_as_promised() {
        fastrand::seed(7);
        for (strategy, weights, expected, slack) in [
            (Strategy::RoundRobin, [7; 4], [3000; 4], 0),
            (Strategy::RoundRobin, [0; 4], [3000; 4], 0),
            (Strategy::RoundRobin, [0, 1, 2, 3], [0, 2000, 4000, 6000], 6),
            (Strategy::Random, [0, 1, 2, 3], [3000; 4], 200),
            (Strategy::Hash, [7; 4], [3000; 4], 200),
            (Strategy::Hash, [0, 1, 2, 3], [0, 2000, 4000, 6000], 200),
            (Strategy::Weighted, [0; 4], [3000; 4], 200),
            (Strategy::Weighted, [0, 1, 2, 3], [0, 2000, 4000, 6000], 200),
        ] {
            let list = weighted_list("abcd", &weights);
            let picked = picks(&mut Picker::default(), &list, &Filter::default(), strategy, Instant::now());
            let counts = ['a', 'b', 'c', 'd'].map(|id| picked.matches(id).count());
            assert!(
                counts.iter().zip(expected).all(|(count, expected)| count.abs_diff(expected) <= slack),
                "{strategy:?}: {counts:?}"
            );
        }
    }

    #[test]
    fn a_pick_leaves_a_zone_that_has_no_weight_while_another_has() {
        let near = Filter { prefer: Some(ZonePreference { zone: "a".into(), minimum: 1 }), ..Filter::default() };
        for (weights, avoided) in [([0, 1], 'a'), ([0, 0], 'b'), ([1, 100], 'b')] {
            let list = weighted_list("ab", &weights);
            let picked = picks(&mut Picker::default(), &list, &near, Strategy::RoundRobin, Instant::now());
            assert!(!picked.contains(avoided), "{weights:?}");
        }
    }

    #[test]
    fn a_change_moves_only_that_instances_keys() {
        let by_key =
            |ids| picks(&mut Picker::default(), &list(ids), &Filter::default(), Strategy::Hash, Instant::now());
        assert!(
            by_key("abcd").chars().zip(by_key("abd").chars()).all(|(before, after)| before == after || before == 'c')
        );
    }

    #[test]
    fn an_instance_that_registers_again_is_no_longer_hidden() {
        let mut picker = Picker::default();
        let list = list("ab");
        let now = Instant::now();
        assert_eq!([0, 1].map(|_| picker.report_error(&list, "a", &SETTINGS, now)), [false, true]);
        let hidden = HiddenInstance { service: "s".into(), id: "a".into(), errors: 2, seconds_left: 30 };
        assert_eq!(picker.hidden(&list, &SETTINGS, now), [hidden]);
        list.instances.get(0).unwrap().set_registered_in(7);
        assert!(picks(&mut picker, &list, &Filter::default(), Strategy::RoundRobin, now).contains('a'));
        assert!(!picker.report_error(&list, "a", &SETTINGS, now));
        assert_eq!(picker.hidden(&list, &SETTINGS, now), []);
    }

    #[test]
    fn errors_hide_an_instance_for_a_time_but_never_the_last() {
        let mut picker = Picker::default();
        let list = list("ab");
        let now = Instant::now();
        let near = Filter { prefer: Some(ZonePreference { zone: "a".into(), minimum: 1 }), ..Filter::default() };
        let mut after_errors = |ids: &[&str], now| {
            for id in ids {
                picker.report_error(&list, id, &SETTINGS, now);
            }
            picks(&mut picker, &list, &near, Strategy::RoundRobin, now)
        };
        assert!(!after_errors(&["a"], now).contains('b'));
        assert!(!after_errors(&["a"], now).contains('a'));
        assert!(!after_errors(&[], now + SETTINGS.hide_for).contains('b'));
        assert!(!after_errors(&["a", "a", "b", "b"], now + SETTINGS.hide_for).is_empty());
    }
}
