//! One name's provider nodes, and the instances that were last emitted for them.
//!
//! Several nodes can speak of one host and port, so instances are worked out place by place. After a change, that is
//! done again only for the places that the change bears on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::context::Context;
use super::profiles::{Place, Profiles};
use super::provider::{Provider, ProviderNode};
use super::routing::{Census, Router};
use super::{APPLICATION, listing};
use crate::layout::{Emit, Record, check_tags};
use crate::model::authority;

/// Further nodes that speak of one host and port are not looked at, since a change to one has all worked out again.
const MAX_NODES_PER_PLACE: usize = 1024;

/// The nodes, by the hash of their path, which is far shorter than a URL.
#[derive(Default)]
pub struct Nodes {
    nodes: BTreeMap<u64, Entry>,
    /// How many providers they stand for in all.
    providers: usize,
    /// Each place with each node that speaks of it.
    by_place: BTreeSet<(Place, u64)>,
    /// The keys that were emitted for each place.
    emitted: BTreeMap<Place, Box<[Arc<str>]>>,
    /// The keys under which members' faults were emitted.
    faults: BTreeMap<u64, Arc<str>>,
    changed_nodes: BTreeSet<u64>,
    changed_places: BTreeSet<Place>,
    have_rules_changed: bool,
    /// It is empty unless there are rules that compare providers.
    profiles: Profiles,
    census: Census,
}

struct Entry {
    node: ProviderNode,
    places: Box<[Place]>,
    /// How many providers the node stands for.
    providers: usize,
}

fn place_at(host: &str, port: u16) -> Place {
    xxh3_64_with_seed(host.as_bytes(), port.into())
}

impl Nodes {
    pub fn get(&self, hash: u64) -> Option<&ProviderNode> {
        self.nodes.get(&hash).map(|entry| &entry.node)
    }

    /// Call [`Self::remove`] first.
    pub fn insert(&mut self, hash: u64, node: ProviderNode) {
        self.nodes.insert(hash, Entry { node, places: Box::default(), providers: 0 });
        self.changed_nodes.insert(hash);
    }

    pub fn remove(&mut self, hash: u64) -> Option<ProviderNode> {
        self.set_places(hash, Box::default());
        let entry = self.nodes.remove(&hash)?;
        self.providers -= entry.providers;
        self.changed_nodes.insert(hash);
        Some(entry.node)
    }

    /// Notes that the context may give these nodes another meaning.
    pub fn reconsider(&mut self, hashes: impl Iterator<Item = u64>) {
        self.changed_nodes.extend(hashes);
    }

    pub fn note_changed_rules(&mut self) {
        self.have_rules_changed = true;
    }

    pub fn reconsider_members(&mut self) {
        let members = self.nodes.iter().filter(|(_, entry)| entry.node.member.is_some());
        self.changed_nodes.extend(members.map(|(hash, _)| hash));
    }

    /// Emits all that may have changed since the last call.
    pub fn emit_changes(&mut self, context: &mut Context, emit: Emit) {
        for hash in std::mem::take(&mut self.changed_nodes) {
            self.locate(hash, context, emit);
        }
        self.have_rules_changed |= context.rules.fit(self.providers);
        if std::mem::take(&mut self.have_rules_changed) {
            self.reconsider_places();
        }
        if self.changed_places.is_empty() {
            return;
        }
        let router = Router { dubbo: &context.dubbo, rules: &context.rules };
        let census = self.take_census(context, &router);
        if census != self.census {
            self.census = census;
            self.reconsider_places();
        }
        for place in std::mem::take(&mut self.changed_places) {
            self.emit_place(place, context, &router, emit);
        }
    }

    fn reconsider_places(&mut self) {
        self.changed_places.extend(self.by_place.iter().map(|(place, _)| place));
    }

    /// Finds the places that a node speaks of, or reports why it cannot be listed.
    fn locate(&mut self, hash: u64, context: &Context, emit: Emit) {
        if let Some(key) = self.faults.remove(&hash) {
            emit(key, Ok(None));
        }
        let Some(Entry { node, providers, .. }) = self.nodes.get_mut(&hash) else { return };
        let mut places = BTreeSet::new();
        self.providers -= *providers;
        *providers = 0;
        match node.check_growth(context.listed_exports(node)) {
            Ok(()) => {
                let claims = context.claims(node, |_| true);
                *providers = claims.len();
                self.providers += claims.len();
                places.extend(claims.iter().map(|claim| place_at(&node.host, claim.provider().port)));
            }
            Err(error) => {
                let directory = context.dubbo.applications.directory(node.get(APPLICATION));
                let key: Arc<str> = format!("{directory}/{}", authority(&node.host, node.port)).into();
                emit(key.clone(), Err(error.into()));
                self.faults.insert(hash, key);
            }
        }
        self.set_places(hash, places.into_iter().collect());
    }

    fn set_places(&mut self, hash: u64, places: Box<[Place]>) {
        let Some(entry) = self.nodes.get_mut(&hash) else { return };
        for place in &entry.places {
            self.by_place.remove(&(*place, hash));
        }
        self.by_place.extend(places.iter().map(|place| (*place, hash)));
        self.changed_places.extend(entry.places.iter().chain(&places));
        entry.places = places;
    }

    fn providers_at<'a>(&'a self, place: Place, context: &'a Context) -> Vec<Provider<'a>> {
        let mut claims = Vec::new();
        for (_, hash) in self.by_place.range((place, 0)..=(place, u64::MAX)).take(MAX_NODES_PER_PLACE) {
            if let Some(node) = self.get(*hash) {
                claims.extend(context.claims(node, |port| place_at(&node.host, port) == place));
            }
        }
        context.providers(claims)
    }

    /// A change to the rules has every place count as changed, so no profile is out of date after this.
    fn take_census(&mut self, context: &Context, router: &Router) -> Census {
        let mut profiles = std::mem::take(&mut self.profiles);
        if !context.rules.compare_providers() {
            return Census::default();
        }
        for place in &self.changed_places {
            let enabled = self.providers_at(*place, context).into_iter().filter(Provider::is_enabled);
            profiles.set(*place, enabled.map(|provider| router.profile(&provider)));
        }
        self.profiles = profiles;
        self.profiles.census()
    }

    /// An instance's key is its id, so keys sort as lists do, which spares each change a full sort.
    fn emit_place(&mut self, place: Place, context: &Context, router: &Router, emit: Emit) {
        let instances = listing::instances(&self.providers_at(place, context), router, &self.census);
        let keys: Box<[Arc<str>]> = instances.iter().map(|instance| instance.id.as_str().into()).collect();
        let current = BTreeSet::from_iter(&keys);
        for old in self.emitted.remove(&place).unwrap_or_default() {
            if !current.contains(&old) {
                emit(old, Ok(None));
            }
        }
        for (key, instance) in keys.iter().zip(instances) {
            match check_tags(&instance) {
                Ok(()) => emit(key.clone(), Ok(Some(Record::new(None, instance)))),
                Err(error) => emit(key.clone(), Err(error.into())),
            }
        }
        if !keys.is_empty() {
            self.emitted.insert(place, keys);
        }
    }
}
