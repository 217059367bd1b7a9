//! The `ensembles` section, and how the ensembles of a reloaded file relate to those in use.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_saphyr::{Location, Spanned};

use super::value::{Problem, Reader};
use super::zookeeper::{Zookeeper, ZookeeperFile};
use crate::model::registry::{EnsembleId, MAIN_ENSEMBLE, Registry};

/// Each costs a session, and a watch for each service in use.
const MAX_ENSEMBLES: usize = 15;
const MAX_NAME_LENGTH: usize = 63;
/// Only a damaged file has a later id, which might leave no room for new ones.
const LAST_INHERITED_ID: usize = usize::MAX / 2;

/// One ensemble that the agent keeps a session with.
#[derive(Clone, Debug, PartialEq)]
pub struct Ensemble {
    pub id: EnsembleId,
    pub name: Arc<str>,
    pub settings: Zookeeper,
}

/// What tells an ensemble from the others, in a form that can be stored. It holds no secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    id: EnsembleId,
    name: Arc<str>,
    servers: Vec<String>,
    chroot: String,
}

/// The `ensembles` section as written.
pub type EnsemblesFile = BTreeMap<String, Spanned<Option<ZookeeperFile>>>;

/// The names of a file's ensembles, `zookeeper` first. A position here is the ensemble's first id.
pub fn names(file: &EnsemblesFile) -> Vec<&str> {
    [MAIN_ENSEMBLE].into_iter().chain(file.keys().map(String::as_str)).collect()
}

/// Gives the ensembles in the order of [`names`].
pub fn resolve_all(
    main: Option<&ZookeeperFile>,
    others: &EnsemblesFile,
    reader: &Reader,
) -> Result<Vec<Ensemble>, Problem> {
    let mut named = Vec::new();
    for (name, section) in others {
        let here = |message: String| Problem::at(section.referenced, message);
        check_name(name).map_err(here)?;
        if named.len() == MAX_ENSEMBLES {
            return Err(here(format!("the limit is {MAX_ENSEMBLES} ensembles beside `zookeeper`")));
        }
        let Some(section) = section.value.as_ref().filter(|section| section.has_servers()) else {
            return Err(here(format!("the ensemble `{name}` has no servers; add `servers: [zk1:2181]`")));
        };
        named.push((name.as_str(), ZookeeperFile::resolve(Some(section), reader)?));
    }
    if main.is_none() && !named.is_empty() {
        return Err(Problem::at_start(
            "`zookeeper` is missing; describe this host's own ensemble there, not in `ensembles`",
        ));
    }
    named.insert(0, (MAIN_ENSEMBLE, ZookeeperFile::resolve(main, reader)?));
    let mut ensembles = Vec::new();
    for (position, (name, settings)) in named.into_iter().enumerate() {
        ensembles.push(Ensemble { id: EnsembleId(position), name: name.into(), settings });
    }
    Ok(ensembles)
}

fn check_name(name: &str) -> Result<(), String> {
    if name == MAIN_ENSEMBLE {
        return Err(format!("`{MAIN_ENSEMBLE}` is the name of the section at the top; choose another name"));
    }
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'));
    if !is_plain || !(1..=MAX_NAME_LENGTH).contains(&name.len()) {
        return Err(format!(
            "{name:?} cannot name an ensemble; use 1 to {MAX_NAME_LENGTH} letters, digits, `-` and `_`"
        ));
    }
    Ok(())
}

/// Where each ensemble's `tls` stands, in the order of [`names`]. It is unknown for one that has none.
pub fn tls_locations(main: Option<&ZookeeperFile>, others: &EnsemblesFile) -> Vec<Location> {
    let sections = [main].into_iter().chain(others.values().map(|section| section.value.as_ref()));
    sections.map(|section| section.map_or(Location::UNKNOWN, ZookeeperFile::tls_location)).collect()
}

/// Refuses a registry that an earlier one repeats under another ensemble's name. Two sessions would compete there.
pub fn check_distinct(registries: &[Registry], locations: &[Location], ensembles: &[Ensemble]) -> Result<(), Problem> {
    for (position, (registry, location)) in registries.iter().zip(locations).enumerate() {
        let own = &ensembles[registry.ensemble.0];
        for earlier in registries[..position].iter().filter(|earlier| earlier.has_place_of(registry)) {
            let other = &ensembles[earlier.ensemble.0];
            if own.identity().has_nodes_of(&other.identity()) {
                let message = format!(
                    "this registry is listed twice, since `{}` and `{}` share a server; keep one",
                    other.name, own.name
                );
                return Err(Problem::at(*location, message));
            }
        }
    }
    Ok(())
}

/// Warns of each ensemble that no registry is in. After a forgotten registry, this host would silently leave it.
pub fn warn_of_unused(others: &EnsemblesFile, registries: &[Registry], reader: &Reader) {
    for (position, (name, section)) in others.iter().enumerate() {
        if !registries.iter().any(|registry| registry.ensemble == EnsembleId(position + 1)) {
            let message =
                format!("nothing is read from `{name}` or written to it; add a registry with `ensemble: {name}`");
            reader.warn(Problem::at(section.referenced, message));
        }
    }
}

impl Ensemble {
    pub fn identity(&self) -> Identity {
        let servers = self.settings.servers.iter().map(ToString::to_string).collect();
        Identity { id: self.id, name: self.name.clone(), servers, chroot: self.settings.chroot.clone() }
    }
}

impl Identity {
    /// Whether the settings show that both lead to the same nodes.
    pub(super) fn has_nodes_of(&self, other: &Self) -> bool {
        self.servers.iter().any(|server| other.servers.contains(server)) && self.chroot == other.chroot
    }
}

/// Gives each of `next` the id of the running ensemble that it continues, or else an unused one.
///
/// Servers count for more than names. A migration moves the old servers from `zookeeper` to `ensembles`, and their
/// session, nodes and cache must stay as they are.
pub fn continued_ids(next: &[Identity], running: &[Identity]) -> Vec<EnsembleId> {
    let rules: [fn(&Identity, &Identity) -> bool; 3] =
        [|a, b| a.name == b.name && a.has_nodes_of(b), Identity::has_nodes_of, |a, b| a.name == b.name];
    let mut ids = vec![None; next.len()];
    let mut unclaimed = Vec::from_iter(running.iter().filter(|ensemble| ensemble.id.0 <= LAST_INHERITED_ID));
    let first_unused = unclaimed.iter().map(|ensemble| ensemble.id.0 + 1).max().unwrap_or_default();
    for continues in rules {
        for (ensemble, id) in next.iter().zip(&mut ids).filter(|(_, id)| id.is_none()) {
            *id = unclaimed.iter().find(|earlier| continues(ensemble, earlier)).map(|earlier| earlier.id);
            // A damaged file may give one id to several ensembles.
            unclaimed.retain(|earlier| Some(earlier.id) != *id);
        }
    }
    ids.into_iter().enumerate().map(|(position, id)| id.unwrap_or(EnsembleId(first_unused + position))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each word is a name, `=`, and one letter for each server.
    fn ensembles(words: &str) -> Vec<Identity> {
        let ensemble = |(position, word): (usize, &str)| {
            let (name, servers) = word.split_once('=').unwrap();
            let servers = servers.chars().map(String::from).collect();
            Identity { id: EnsembleId(position), name: name.into(), servers, chroot: String::new() }
        };
        words.split(' ').enumerate().map(ensemble).collect()
    }

    #[test]
    fn a_damaged_record_gives_no_two_ensembles_one_id() {
        for (stored, next) in
            [([4, 4], "zookeeper=a b=b"), ([0, usize::MAX], "c=c b=b"), ([0, usize::MAX], "zookeeper=a c=c")]
        {
            let mut running = ensembles("zookeeper=a b=b");
            for (ensemble, id) in running.iter_mut().zip(stored) {
                ensemble.id = EnsembleId(id);
            }
            let ids = continued_ids(&ensembles(next), &running);
            assert_ne!(ids[0], ids[1], "{stored:?} to {next}");
        }
    }

    #[test]
    fn an_ensemble_is_known_by_its_servers_and_then_by_its_name() {
        for (running, next, expected) in [
            ("zookeeper=ab", "zookeeper=x", vec![0]),
            ("zookeeper=ab", "zookeeper=x old=bc", vec![1, 0]),
            ("zookeeper=a new=x", "zookeeper=x", vec![1]),
            ("zookeeper=a b=b", "zookeeper=b b=a", vec![1, 0]),
            ("zookeeper=a twin=a", "zookeeper=x twin=a", vec![0, 1]),
            ("zookeeper=a b=b", "zookeeper=a c=c", vec![0, 3]),
        ] {
            let ids = continued_ids(&ensembles(next), &ensembles(running));
            assert_eq!(Vec::from_iter(ids.iter().map(|id| id.0)), expected, "{running} to {next}");
        }
    }
}
