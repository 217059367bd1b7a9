//! Taking names that differ only in letter case, each in another ensemble, for one service.
//!
//! Letter case matters to a lookup only where an ensemble has both spellings. Without this, adding a fallback that has
//! `orders` would take that name's lookups away from the `Orders` of the preferred ensemble.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::service::Reading;
use super::walk::Readings;
use crate::catalog::directory::hash_without_case;
use crate::catalog::listed::Listed;

/// The names that one ensemble spells otherwise than the catalog does.
#[derive(Clone, Default)]
pub struct Spellings {
    own_by_shown: BTreeMap<Arc<str>, Arc<str>>,
    shown_by_own: BTreeMap<Arc<str>, Arc<str>>,
}

/// The spellings of one name, each with the position of an ensemble that lists it.
type Variants<'a> = Vec<(usize, &'a Arc<str>)>;

impl Spellings {
    /// Gives those of each ensemble. `listed` has the ensembles' names, and `cached` the names that are loaded.
    ///
    /// A loaded name is the one to show, so that its list fails over when its own directory goes.
    pub fn of_all(listed: &[Vec<&Arc<str>>], cached: &[&Arc<str>]) -> Vec<Self> {
        let mut all = vec![Self::default(); listed.len()];
        if listed.len() < 2 {
            return all;
        }
        let contested = spelled_in_several_ways(listed.iter().flatten().chain(cached).copied());
        if contested.is_empty() {
            return all;
        }
        let is_contested = |name: &str| contested.contains(&hash_without_case(name));
        let mut loaded = BTreeMap::<String, Vec<&Arc<str>>>::new();
        for name in cached.iter().filter(|name| is_contested(name)) {
            loaded.entry(name.to_ascii_lowercase()).or_default().push(name);
        }
        for (lower_case, variants) in variants_by_lower_case(listed, is_contested) {
            let loaded = loaded.remove(&lower_case).unwrap_or_default();
            let Some(shown) = spelling_to_show(&variants, &loaded) else { continue };
            for (at, own) in variants.into_iter().filter(|(_, own)| *own != shown) {
                all[at].own_by_shown.insert(shown.clone(), own.clone());
                all[at].shown_by_own.insert(own.clone(), shown.clone());
            }
        }
        all
    }

    /// What the ensemble calls a name of the catalog.
    pub fn own<'a>(&'a self, shown: &'a str) -> &'a str {
        self.own_by_shown.get(shown).map_or(shown, |own| own)
    }

    /// What the catalog calls a name of the ensemble.
    pub fn shown<'a>(&'a self, own: &'a Arc<str>) -> &'a Arc<str> {
        self.shown_by_own.get(own).unwrap_or(own)
    }

    /// Whether the catalog has this name of the ensemble under another spelling.
    pub fn is_respelled(&self, own: &str) -> bool {
        self.shown_by_own.contains_key(own)
    }

    /// The catalog's names for which the two would read different directories.
    pub fn differences(&self, other: &Self) -> BTreeSet<Arc<str>> {
        let respelled = self.own_by_shown.keys().chain(other.own_by_shown.keys());
        respelled.filter(|shown| self.own(shown) != other.own(shown)).cloned().collect()
    }
}

/// Makes the nested names in `readings` start with the catalog's spelling of their top-level name.
pub fn respell(readings: &mut Readings, shown: &str) {
    for (_, reading) in readings {
        if let Reading::Instance(listed) = reading
            && let Some((top, rest)) = listed.nested.as_deref().and_then(|nested| nested.split_once('/'))
            && top != shown
        {
            let respelled = Listed::new(Some(format!("{shown}/{rest}").into()), listed.instance.clone());
            respelled.set_registered_in(listed.registered_in());
            *listed = respelled;
        }
    }
}

/// Gives the [`hash_without_case`] of each such name. Finding these few first spares copying and sorting all the others.
fn spelled_in_several_ways<'a>(names: impl Iterator<Item = &'a Arc<str>>) -> HashSet<u64> {
    let mut first_spellings = HashMap::default();
    let mut contested = HashSet::default();
    for name in names {
        let hash = hash_without_case(name);
        let first = first_spellings.entry(hash).or_insert(name);
        if *first != name {
            contested.insert(hash);
        }
    }
    contested
}

fn variants_by_lower_case<'a>(
    listed: &[Vec<&'a Arc<str>>],
    is_wanted: impl Fn(&str) -> bool,
) -> BTreeMap<String, Variants<'a>> {
    let mut variants = BTreeMap::<String, Variants>::new();
    for (at, names) in listed.iter().enumerate() {
        for name in names.iter().filter(|name| is_wanted(name)) {
            variants.entry(name.to_ascii_lowercase()).or_default().push((at, name));
        }
    }
    variants
}

/// Gives `None` if one ensemble has two of the spellings, which makes them separate services everywhere.
fn spelling_to_show<'a>(variants: &Variants<'a>, loaded: &[&'a Arc<str>]) -> Option<&'a Arc<str>> {
    let is_ambiguous = variants.windows(2).any(|pair| pair[0].0 == pair[1].0 && pair[0].1 != pair[1].1);
    if is_ambiguous {
        return None;
    }
    let listed = || variants.iter().map(|(_, name)| *name);
    let listed_and_loaded = listed().find(|name| loaded.contains(name));
    listed_and_loaded.or(loaded.first().copied()).or(listed().next())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ensembles are separated by `|`. The result has the names that the catalog shows for each.
    fn shown(ensembles: &str, cached: &str) -> String {
        let names = |text: &str| Vec::from_iter(text.split_whitespace().map(Arc::<str>::from));
        let owned = Vec::from_iter(ensembles.split('|').map(names));
        let listed = Vec::from_iter(owned.iter().map(Vec::from_iter));
        let spellings = Spellings::of_all(&listed, &Vec::from_iter(&names(cached)));
        let mut words = Vec::new();
        for (names, spellings) in owned.iter().zip(&spellings) {
            assert!(names.iter().all(|own| spellings.own(spellings.shown(own)) == &**own));
            words.push(Vec::from_iter(names.iter().map(|own| spellings.shown(own).clone())).join(" "));
        }
        words.join("|")
    }

    #[test]
    fn spellings_are_one_service_unless_an_ensemble_has_two() {
        for (ensembles, cached, expected) in [
            ("Api b|api", "", "Api b|Api"),
            ("Api Api|api|API", "api", "api api|api|api"),
            ("|api", "Api", "|Api"),
            ("Api|api", "API api", "api|api"),
            ("Api|API api", "Api", "Api|API api"),
            ("api", "Api", "api"),
        ] {
            assert_eq!(shown(ensembles, cached), expected, "{ensembles} with {cached}");
        }
    }
}
