//! Choosing one instance, and hiding those that callers report as failing.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::list::{Instances, List, Listed, find};
use super::query::{Filter, Rotation, Selection};
use crate::config::tuning::Pick;
use crate::config::value::Keyword;

/// The most sticky choices, and the most instances with reported errors, that are remembered.
const MAX_REMEMBERED: usize = 10_000;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Strategy {
    #[default]
    RoundRobin,
    Random,
    Sticky,
    Weighted,
    Hash,
}

impl Keyword for Strategy {
    const WORDS: &[(&str, Self)] = &[
        ("round_robin", Self::RoundRobin),
        ("random", Self::Random),
        ("sticky", Self::Sticky),
        ("weighted", Self::Weighted),
        ("hash", Self::Hash),
    ];
}

/// This host's memory of its picks.
#[derive(Default)]
pub struct Picker {
    /// Instance ids, by a hash of the service, filter and key, which callers can make long.
    sticky: HashMap<u64, String>,
    troubled: HashMap<Arc<str>, Troubled>,
}

#[derive(Default)]
struct Troubled {
    /// By instance id: how many errors, and when they are forgotten.
    errors: BTreeMap<String, (u32, Instant)>,
    /// The service's list without the hidden instances, until when that holds, and under which settings.
    visible: Option<(List, Instant, Pick)>,
}

impl Picker {
    pub fn pick(
        &mut self,
        list: &List,
        filter: &Filter,
        strategy: Strategy,
        key: &str,
        settings: &Pick,
        now: Instant,
    ) -> Option<Arc<Listed>> {
        let visible = self.without_hidden(list, settings, now).map(|visible| visible.select(filter));
        // A doubtful instance is better than none.
        let selection = visible.filter(|visible| !visible.instances.is_empty()).unwrap_or_else(|| list.select(filter));
        let instances = &selection.instances;
        let random = || fastrand::usize(..instances.len());
        let position = match strategy {
            _ if instances.is_empty() => return None,
            Strategy::RoundRobin => selection.turn(Rotation::Picks) % instances.len(),
            Strategy::Random => random(),
            Strategy::Weighted => weighted(&selection).unwrap_or_else(random),
            Strategy::Hash => rendezvous(selection.id_hashes(), xxh3_64(key.as_bytes()))?,
            Strategy::Sticky => {
                return Some(self.stick(self.sticky.hasher().hash_one((&list.name, filter, key)), instances));
            }
        };
        instances.get(position).cloned()
    }

    /// Says whether the instance is hidden now.
    pub fn report_error(&mut self, list: &List, id: &str, settings: &Pick, now: Instant) -> bool {
        self.troubled.retain(|_, troubled| troubled.forget_old(now));
        if self.troubled.values().map(|troubled| troubled.errors.len()).sum::<usize>() >= MAX_REMEMBERED {
            return false;
        }
        let troubled = self.troubled.entry(list.name.clone()).or_default();
        let (count, until) = troubled.errors.entry(id.into()).or_insert((0, now + settings.hide_for));
        *count = count.saturating_add(1);
        if *count == settings.errors {
            (*until, troubled.visible) = (now + settings.hide_for, None);
        }
        let visible = self.without_hidden(list, settings, now).map(|visible| visible.select(&Filter::default()));
        visible.is_some_and(|visible| !visible.instances.is_empty() && find(&visible.instances, id).is_none())
    }

    fn without_hidden(&mut self, list: &List, settings: &Pick, now: Instant) -> Option<&List> {
        let troubled = self.troubled.get_mut(&list.name)?;
        let holds =
            |(visible, until, under): &(List, _, _)| visible.index == list.index && now < *until && under == settings;
        if !troubled.visible.as_ref().is_some_and(holds) {
            if !troubled.forget_old(now) {
                self.troubled.remove(&list.name);
                return None;
            }
            let is_hidden = |listed: &Listed| {
                troubled.errors.get(&listed.instance.id).is_some_and(|(count, _)| *count >= settings.errors)
            };
            let visible = list.instances.iter().filter(|listed| !is_hidden(listed)).cloned().collect();
            let until = troubled.errors.values().map(|(_, until)| *until).min()?;
            troubled.visible = Some((List::new(list.name.clone(), list.index, None, visible), until, *settings));
        }
        self.troubled.get(&list.name)?.visible.as_ref().map(|(visible, ..)| visible)
    }

    fn stick(&mut self, choice: u64, instances: &Instances) -> Arc<Listed> {
        if let Some(kept) = self.sticky.get(&choice).and_then(|id| find(instances, id)) {
            return kept.clone();
        }
        if self.sticky.len() >= MAX_REMEMBERED {
            self.sticky.retain(|_, _| fastrand::u8(..) > 15);
        }
        let chosen = &instances[fastrand::usize(..instances.len())];
        self.sticky.insert(choice, chosen.instance.id.clone());
        chosen.clone()
    }
}

impl Troubled {
    /// Says whether any errors remain.
    fn forget_old(&mut self, now: Instant) -> bool {
        self.errors.retain(|_, (_, until)| now < *until);
        !self.errors.is_empty()
    }
}

/// `None` when every weight is 0.
fn weighted(selection: &Selection) -> Option<usize> {
    let sums = selection.running_weights();
    let point = fastrand::u64(..*sums.last().filter(|total| **total > 0)?);
    Some(sums.partition_point(|sum| *sum <= point))
}

/// Highest random weight: the winner depends only on the key and the ids, so all agents agree, and a change moves
/// only the changed instance's keys. Agents of different releases must agree too, so the score is fixed for good.
fn rendezvous(id_hashes: &[u64], key_hash: u64) -> Option<usize> {
    let score = |id_hash: u64| {
        let product = u128::from(id_hash ^ key_hash) * 0x9e37_79b9_7f4a_7c15;
        ((product >> 64) as u64 ^ product as u64).wrapping_mul(0xbf58_476d_1ce4_e5b9)
    };
    id_hashes.iter().enumerate().max_by_key(|(_, id_hash)| score(**id_hash)).map(|(position, _)| position)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::catalog::list::tests::listed;
    use crate::catalog::query::ZonePreference;
    use crate::model::Instance;

    const SETTINGS: Pick = Pick { zone_minimum: 1, errors: 2, hide_for: Duration::from_secs(30) };

    /// Each instance is in a zone of its own name, and weighs as much as its position.
    fn list(ids: &str) -> List {
        let instance = |(weight, id): (u32, char)| {
            listed(Instance { weight, zone: Some(id.into()), ..Instance::new(id, "h", Some(1)) })
        };
        List::new("s".into(), ids.len() as u64, None, (0..).zip(ids.chars()).map(instance).collect())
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
        for (strategy, expected, slack) in [
            (Strategy::RoundRobin, [3000; 4], 0),
            (Strategy::Random, [3000; 4], 200),
            (Strategy::Hash, [3000; 4], 200),
            (Strategy::Weighted, [0, 2000, 4000, 6000], 200),
        ] {
            let picked = picks(&mut Picker::default(), &list("abcd"), &Filter::default(), strategy, Instant::now());
            let counts = ['a', 'b', 'c', 'd'].map(|id| picked.matches(id).count());
            assert!(
                counts.iter().zip(expected).all(|(count, expected)| count.abs_diff(expected) <= slack),
                "{strategy:?}: {counts:?}"
            );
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
    fn errors_hide_an_instance_for_a_time_but_never_the_last() {
        let (mut picker, list, now) = (Picker::default(), list("ab"), Instant::now());
        let near = Filter { prefer: Some(ZonePreference { zone: "a".into(), minimum: 1 }), ..Filter::default() };
        let mut after_errors = |ids: &[&str], now| {
            ids.iter().for_each(|id| _ = picker.report_error(&list, id, &SETTINGS, now));
            picks(&mut picker, &list, &near, Strategy::RoundRobin, now)
        };
        assert!(!after_errors(&["a"], now).contains('b'));
        assert!(!after_errors(&["a"], now).contains('a'));
        assert!(!after_errors(&[], now + SETTINGS.hide_for).contains('b'));
        assert!(!after_errors(&["a", "a", "b", "b"], now + SETTINGS.hide_for).is_empty());
    }
}
