//! Working out which registries some directories of instances belong to.

use std::collections::{BTreeMap, BTreeSet};

use super::name_of;
use super::sighting::Sighting;
use crate::model::registry::{DubboMode, DubboRegistry, EnsembleId, LayoutKind, PLACEHOLDER, Registry};
use crate::store::{Format, below, parent, spelled};

/// A directory with such a name holds a service's instances, and its parent names the service.
const USUAL_TAILS: [&str; 7] = ["services", "instances", "nodes", "live", "providers", "endpoints", "members"];
/// These name roots and environments, so they do not stand where a template has the service's name.
const NO_SERVICE_NAMES: [&str; 10] =
    ["services", "service", "serversets", "discovery", "prod", "production", "staging", "stage", "test", "dev"];
const NERVE_TAIL: &str = "/services";
const MAX_TAIL_PARTS: usize = 3;
/// Aurora has a root for each role and environment. With more than these, they are read as nested names of one.
const MAX_SERVERSET_ROOTS: usize = 8;

/// A registry that would read some of the nodes that were seen.
#[derive(Clone, Debug, PartialEq)]
pub struct Found {
    /// It is named after its layout.
    pub registry: Registry,
    /// The program whose servers these are, if it is one that keeps them for its own clients, such as HBase.
    pub program: Option<&'static str>,
    /// The directories in which its nodes were seen.
    pub(super) directories: BTreeSet<String>,
}

impl Found {
    fn new(layout: LayoutKind, root: &str, tail: Option<&str>) -> Self {
        let registry = Registry {
            name: layout.name().into(),
            ensemble: EnsembleId::default(),
            priority: 1,
            register: true,
            layout,
            root: root.into(),
            tail: tail.map(String::from),
            extras: None,
            encode_names: false,
            dubbo: DubboRegistry { mode: DubboMode::All, application_root: String::new() },
        };
        Self { registry, program: None, directories: BTreeSet::new() }
    }

    /// Its root, or the template of its services' directories.
    pub fn place(&self) -> String {
        match &self.registry.tail {
            Some(tail) => format!("{}/{PLACEHOLDER}{tail}", self.registry.root),
            None => spelled(&self.registry.root).into(),
        }
    }

    /// Whose nodes it has, as in `Nerve's nodes`.
    pub fn nodes(&self) -> &'static str {
        match self.registry.layout {
            LayoutKind::Curator => "Curator's nodes",
            LayoutKind::Spring => "Spring's nodes",
            LayoutKind::Dubbo => "Dubbo's nodes",
            LayoutKind::Plain => "plain host:port nodes",
            LayoutKind::Nerve => "Nerve's nodes",
            LayoutKind::ServerSet => "ServerSet members",
        }
    }
}

/// The registries that account for the sightings. Those with the most directories come first.
pub fn registries(sightings: &[Sighting]) -> Vec<Found> {
    let mut found = dubbo_registries(sightings);
    let mut families = BTreeMap::<_, (LayoutKind, Vec<&Sighting>)>::new();
    for sighting in sightings {
        let layout = match sighting.node.format {
            Format::Curator(_) | Format::Spring => LayoutKind::Curator,
            Format::Plain => LayoutKind::Plain,
            Format::Nerve => LayoutKind::Nerve,
            Format::ServerSet => LayoutKind::ServerSet,
            Format::DubboApplication | Format::DubboInterface => continue,
        };
        families.entry((layout.name(), sighting.node.program)).or_insert((layout, Vec::new())).1.push(sighting);
    }
    for (layout, family) in families.into_values() {
        found.extend(tree_registries(layout, &without_strays(family)));
    }
    found.sort_by_key(|found| std::cmp::Reverse(found.directories.len()));
    found
}

/// Leaves out an instance that lies among services, since it would make their root pass for a service.
fn without_strays(mut family: Vec<&Sighting>) -> Vec<&Sighting> {
    let roots = BTreeSet::from_iter(family.iter().map(|sighting| parent(&sighting.directory)));
    let directories = BTreeSet::from_iter(family.iter().map(|sighting| sighting.directory.as_str()));
    let has_sibling = |directory: &str| {
        let prefix = format!("{}/", parent(directory));
        let mut below_parent = directories.range(prefix.as_str()..).take_while(|other| other.starts_with(&prefix));
        below_parent.any(|other| *other != directory && parent(other) == parent(directory))
    };
    family.retain(|sighting| !roots.contains(sighting.directory.as_str()) || has_sibling(&sighting.directory));
    family
}

/// A root, and what follows a service's name.
type Place<'a> = (&'a str, &'a str);

fn tree_registries(layout: LayoutKind, family: &[&Sighting]) -> Vec<Found> {
    let mut sharing = BTreeMap::<Place, BTreeSet<&str>>::new();
    for sighting in family {
        for place in possible_places(&sighting.directory) {
            sharing.entry(place).or_default().insert(&sighting.directory);
        }
    }
    let mut places = BTreeMap::<Place, Vec<&Sighting>>::new();
    for sighting in family {
        let place = match layout {
            LayoutKind::Curator => (curator_root(sighting), ""),
            _ if sighting.node.program.is_some() => (parent(&sighting.directory), ""),
            _ => likeliest_place(&sighting.directory, &sharing),
        };
        places.entry(place).or_default().push(sighting);
    }
    if layout == LayoutKind::ServerSet && places.len() > MAX_SERVERSET_ROOTS {
        for (root, tail) in Vec::from_iter(places.keys().copied()) {
            places.entry((first_part(root), tail)).or_default();
        }
    }
    if layout == LayoutKind::Nerve {
        join_both_kinds_of_nerve_directory(&mut places);
    }
    let is_for_own_clients = family.iter().any(|sighting| sighting.node.program.is_some());
    let places = if is_for_own_clients { places } else { with_nested_roots_folded(layout, places) };
    places.into_iter().map(|(place, sightings)| tree_registry(layout, place, &sightings)).collect()
}

fn tree_registry(layout: LayoutKind, (root, tail): Place, sightings: &[&Sighting]) -> Found {
    // Both layouts read all of Curator's JSON, so the choice decides only what the agent writes.
    let of_spring = sightings.iter().filter(|sighting| sighting.node.format == Format::Spring).count();
    let layout = if 2 * of_spring >= sightings.len() { LayoutKind::Spring } else { layout };
    // Given only a root, the `nerve` layout reads directories with and without its usual tail, and writes the former.
    let has_nerve_tail = sightings.iter().any(|sighting| sighting.directory.ends_with(NERVE_TAIL));
    let is_template = !tail.is_empty() || (layout == LayoutKind::Nerve && !has_nerve_tail);
    let mut found = Found::new(layout, root, is_template.then_some(tail));
    found.registry.encode_names = sightings.iter().any(|sighting| sighting.node.has_encoded_name);
    found.program = sightings.iter().find_map(|sighting| sighting.node.program);
    found.registry.register = found.program.is_none();
    found.directories = sightings.iter().map(|sighting| sighting.directory.clone()).collect();
    found
}

/// Curator's JSON has the service's name, which tells how many parts of the path that takes.
fn curator_root(sighting: &Sighting) -> &str {
    let name = sighting.node.service.as_deref().unwrap_or_default().trim_matches('/');
    let before_name = sighting.directory.strip_suffix(name).and_then(|rest| rest.strip_suffix('/'));
    before_name.unwrap_or(parent(&sighting.directory))
}

/// Each way to split a directory around one part that would be the service's name, from the shortest tail on.
fn possible_places(directory: &str) -> impl Iterator<Item = Place<'_>> {
    let services = std::iter::successors(Some(directory), |service| Some(parent(service)));
    let services = services.take_while(|service| !service.is_empty()).take(1 + MAX_TAIL_PARTS);
    services.map(|service| (parent(service), &directory[service.len()..]))
}

/// `sharing` has the directories that each place would account for.
fn likeliest_place<'a>(directory: &'a str, sharing: &BTreeMap<Place, BTreeSet<&str>>) -> Place<'a> {
    let flat = (parent(directory), "");
    let count = |place: Place| sharing.get(&place).map_or(0, BTreeSet::len);
    for place @ (root, tail) in possible_places(directory).skip(1) {
        let name = &directory[root.len() + 1..directory.len() - tail.len()];
        let has_usual_tail = USUAL_TAILS.contains(&&tail[1..]) && count(place) >= count(flat);
        let has_shared_tail = count(flat) == 1 && count(place) > 1 && !root.is_empty();
        let passes_a_root = NO_SERVICE_NAMES.contains(&name) || parent(tail).contains("/serv");
        if has_usual_tail || (has_shared_tail && !passes_a_root) {
            return place;
        }
    }
    flat
}

fn join_both_kinds_of_nerve_directory(places: &mut BTreeMap<Place, Vec<&Sighting>>) {
    let flat_roots = Vec::from_iter(places.keys().filter(|(_, tail)| tail.is_empty()).map(|(root, _)| *root));
    for root in flat_roots {
        let with_tail = places.remove(&(root, NERVE_TAIL)).unwrap_or_default();
        places.entry((root, "")).or_default().extend(with_tail);
    }
}

/// An agent lists the services of a root inside another as nested names, so the outer one is enough.
fn with_nested_roots_folded<'a>(
    layout: LayoutKind,
    places: BTreeMap<Place<'a>, Vec<&'a Sighting>>,
) -> BTreeMap<Place<'a>, Vec<&'a Sighting>> {
    let mut folded = BTreeMap::<Place, Vec<&Sighting>>::new();
    // A root sorts before those inside it.
    for ((root, tail), sightings) in places {
        let ancestors = std::iter::successors(Some(parent(root)), |ancestor| Some(parent(ancestor)));
        // Everything lies inside ZooKeeper's own root, so that one takes in no other.
        let mut ancestors = ancestors.take_while(|ancestor| !ancestor.is_empty());
        let outer = ancestors.find(|ancestor| folded.contains_key(&(*ancestor, tail)));
        // Curator's nodes tell their roots, and a few stragglers above a fleet's root must not rename all its services.
        let outer =
            outer.filter(|outer| layout != LayoutKind::Curator || folded[&(*outer, tail)].len() >= sightings.len());
        folded.entry((outer.unwrap_or(root), tail)).or_default().extend(sightings);
    }
    folded
}

fn first_part(path: &str) -> &str {
    path.match_indices('/').nth(1).map_or(path, |(end, _)| &path[..end])
}

/// What was seen of one root of Dubbo's.
#[derive(Default)]
struct DubboRoot<'a> {
    interfaces: BTreeSet<String>,
    has_mappings: bool,
    applications: Option<(&'a str, BTreeSet<String>)>,
}

fn dubbo_registries(sightings: &[Sighting]) -> Vec<Found> {
    let mut roots = BTreeMap::<String, DubboRoot>::new();
    let mut applications = BTreeMap::<&str, BTreeSet<String>>::new();
    for sighting in sightings {
        if let Some(root) = sighting.dubbo_root() {
            let seen = roots.entry(root.into()).or_default();
            if sighting.is_of_mappings() {
                seen.has_mappings = true;
            } else {
                seen.interfaces.insert(sighting.directory.clone());
            }
        } else if sighting.node.format == Format::DubboApplication {
            applications.entry(parent(&sighting.directory)).or_default().insert(sighting.directory.clone());
        }
    }
    for (root, seen) in &mut roots {
        seen.applications = applications.remove_entry(usual_application_root(root).as_str());
    }
    for (application_root, directories) in applications {
        // A registry's `rootPath` moves the applications alone, and in some releases its `group` leaves them behind.
        let beside = parent(application_root);
        let lacks_them = |(root, seen): &(&String, &DubboRoot)| {
            seen.has_mappings && seen.applications.is_none() && below(root, beside).is_some()
        };
        let root = roots.iter().find(lacks_them).map(|(root, _)| root.clone());
        let root = root.unwrap_or_else(|| format!("{beside}/dubbo"));
        let is_taken = roots.get(&root).is_some_and(|seen| seen.applications.is_some());
        let root = if is_taken { application_root.into() } else { root };
        roots.entry(root).or_default().applications = Some((application_root, directories));
    }
    roots.into_iter().filter_map(|(root, seen)| dubbo_registry(&root, seen)).collect()
}

/// The applications lie beside the default root, and inside that of a registry's `group`.
fn usual_application_root(root: &str) -> String {
    if name_of(root) == "dubbo" { format!("{}/services", parent(root)) } else { root.into() }
}

fn dubbo_registry(root: &str, seen: DubboRoot) -> Option<Found> {
    let mode = match (seen.interfaces.is_empty(), seen.applications.is_some()) {
        (true, false) => return None,
        (true, true) => DubboMode::Application,
        (false, false) if !seen.has_mappings => DubboMode::Interface,
        (false, _) => DubboMode::All,
    };
    let mut found = Found::new(LayoutKind::Dubbo, root, None);
    found.registry.dubbo = DubboRegistry { mode, application_root: usual_application_root(root) };
    found.directories = seen.interfaces;
    if let Some((application_root, directories)) = seen.applications {
        found.registry.dubbo.application_root = application_root.into();
        found.directories.extend(directories);
    }
    Some(found)
}
