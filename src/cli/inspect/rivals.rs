//! Telling which of the found registries must not be in one agent.yaml, whose lookups would merge them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::document::Registry;

/// Each row has the names of one environment, as they are found in paths.
const ENVIRONMENTS: [&[&str]; 7] = [
    &["prod", "production", "prd"],
    &["preprod"],
    &["staging", "stage", "stg"],
    &["uat"],
    &["qa"],
    &["test", "testing"],
    &["dev", "devel", "development"],
];

/// For the name of each registry that has to be left out, it gives the one that is kept in its place.
///
/// The first registry is kept. Of two rivals among the others, that one is kept whose root is nearer to the first's.
pub fn find(registries: &[Registry]) -> BTreeMap<&str, &Registry> {
    let mut candidates = Vec::from_iter(registries);
    candidates.sort_by_cached_key(|registry| Reverse(shared_parts(&registry.root, &registries[0].root)));
    let mut kept = Vec::<&Registry>::new();
    let mut rivals = BTreeMap::new();
    for candidate in candidates {
        match kept.iter().find(|other| are_rivals(other, candidate)) {
            Some(rival) => _ = rivals.insert(candidate.name.as_str(), *rival),
            None => kept.push(candidate),
        }
    }
    rivals
}

fn shared_parts(one: &str, other: &str) -> usize {
    one.split('/').zip(other.split('/')).take_while(|(one, other)| one == other).count()
}

/// One name in two layouts is usually a fleet on its way from one to the other, so only the paths can tell those apart.
fn are_rivals(one: &Registry, other: &Registry) -> bool {
    let environments = environment(one).zip(environment(other));
    let names_two_environments = environments.is_some_and(|(one, other)| one != other);
    names_two_environments || (family(one) == family(other) && share_a_service(one, other))
}

fn environment(registry: &Registry) -> Option<usize> {
    let place = registry.place().to_ascii_lowercase();
    let mut words = place.split(|c: char| !c.is_ascii_alphabetic());
    words.find_map(|word| ENVIRONMENTS.iter().position(|names| names.contains(&word)))
}

/// Spring's nodes are Curator's with a payload.
fn family(registry: &Registry) -> &str {
    if registry.layout == "spring" { "curator" } else { registry.layout }
}

/// The services of each are sorted by name.
fn share_a_service(one: &Registry, other: &Registry) -> bool {
    one.services.iter().any(|service| other.services.binary_search_by(|own| own.name.cmp(&service.name)).is_ok())
}
