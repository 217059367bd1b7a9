//! Which calls reach a provider: Dubbo's tag router, and after it the condition routers.

use std::collections::{BTreeMap, BTreeSet};

use xxhash_rust::xxh3::xxh3_64;

use super::provider::Provider;
use super::rules::Rules;
use super::rules::conditions::Routes;
use super::{Dubbo, TAG};
use crate::model::{Instance, Reservation};

/// What routing needs to know of all of a service's providers together.
#[derive(Default, PartialEq)]
pub struct Census {
    /// The tags that a rule gives to some provider.
    given_tags: BTreeSet<Pool>,
    /// For a pool and a node of routes, whether each condition is waived because no provider there meets it.
    waived: BTreeMap<(Pool, PathHash), Vec<bool>>,
}

/// The providers among which one call chooses: those of one group and version that have one tag, or none.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Pool {
    service_hash: u64,
    tag_hash: Option<u64>,
}

impl Pool {
    fn untagged(provider: &Provider) -> Self {
        Self { service_hash: xxh3_64(provider.key().text().as_bytes()), tag_hash: None }
    }

    fn with_tag(self, tag: &str) -> Self {
        Self { tag_hash: Some(xxh3_64(tag.as_bytes())), ..self }
    }
}

type PathHash = u64;

/// Which conditions of one node a provider meets. This is worked out once, however many pools the provider is in.
struct Verdicts<'a> {
    node: PathHash,
    routes: &'a Routes,
    is_met: Vec<bool>,
}

/// Applies the routing rules of one service.
pub struct Router<'a> {
    pub dubbo: &'a Dubbo,
    pub rules: &'a Rules,
}

impl<'a> Router<'a> {
    /// Takes the census of a service's enabled providers.
    pub fn census(&self, providers: &[Provider]) -> Census {
        let mut census = Census::default();
        let given_tags = Vec::from_iter(providers.iter().map(|provider| self.given_tags(provider)));
        for (provider, tags) in providers.iter().zip(&given_tags) {
            let untagged = Pool::untagged(provider);
            census.given_tags.extend(tags.iter().map(|tag| untagged.with_tag(tag)));
        }
        let verdicts = Vec::from_iter(providers.iter().map(|provider| self.verdicts(provider)));
        let mut pools = BTreeMap::<Pool, Vec<&[Verdicts]>>::new();
        for ((provider, tags), verdicts) in providers.iter().zip(given_tags).zip(&verdicts) {
            for (pool, _) in self.pools(provider, tags, &census) {
                pools.entry(pool).or_default().push(verdicts);
            }
        }
        for (pool, members) in pools {
            for (node, is_waived) in waived_conditions(members) {
                census.waived.insert((pool, node), is_waived);
            }
        }
        census
    }

    /// Reserves a provider's instance for its tags, and disables it if routes keep all calls from it.
    pub fn route(&self, provider: &Provider, census: &Census, instance: &mut Instance) {
        let mut pools = self.pools(provider, self.given_tags(provider), census);
        let is_tagged = pools.iter().all(|(_, tag)| tag.is_some());
        let has_pool = !pools.is_empty();
        for Verdicts { node, is_met, .. } in self.verdicts(provider) {
            pools.retain(|(pool, _)| match census.waived.get(&(*pool, node)) {
                Some(is_waived) => is_met.iter().zip(is_waived).all(|(is_met, is_waived)| *is_met || *is_waived),
                None => !is_met.contains(&false),
            });
        }
        if has_pool && pools.is_empty() {
            instance.enabled = false;
        }
        if is_tagged {
            let tags = pools.into_iter().filter_map(|(_, tag)| tag).map(String::from).collect();
            instance.reserve(Reservation { tags, key: TAG.into() });
        }
    }

    fn given_tags(&self, provider: &Provider) -> Vec<&'a str> {
        self.rules.tag_rule(self.dubbo, provider).map(|rule| rule.tags_of(provider)).unwrap_or_default()
    }

    fn verdicts(&self, provider: &Provider) -> Vec<Verdicts<'a>> {
        let mut verdicts = Vec::new();
        for (path, routes) in self.rules.routes(self.dubbo, provider) {
            let is_met = routes.conditions.iter().map(|condition| condition.is_met_by(provider)).collect();
            verdicts.push(Verdicts { node: xxh3_64(path.as_bytes()), routes, is_met });
        }
        verdicts
    }

    /// Gives each pool with its tag. A provider is in none if it has a tag that the rule gives to others instead.
    fn pools<'t>(
        &self,
        provider: &Provider<'t>,
        mut tags: Vec<&'t str>,
        census: &Census,
    ) -> Vec<(Pool, Option<&'t str>)> {
        let untagged = Pool::untagged(provider);
        let own_tag = provider.get(TAG);
        if own_tag.is_empty() && tags.is_empty() {
            return vec![(untagged, None)];
        }
        let is_listed = self.rules.tag_rule(self.dubbo, provider).is_some_and(|rule| rule.lists_addresses(own_tag));
        let is_ruled = is_listed || census.given_tags.contains(&untagged.with_tag(own_tag));
        if !own_tag.is_empty() && !is_ruled && !tags.contains(&own_tag) {
            tags.push(own_tag);
        }
        tags.into_iter().map(|tag| (untagged.with_tag(tag), Some(tag))).collect()
    }
}

/// Gives the nodes that have a waived condition. Each condition chooses among the members that the earlier ones left.
fn waived_conditions(mut members: Vec<&[Verdicts]>) -> Vec<(PathHash, Vec<bool>)> {
    let mut seen = BTreeSet::new();
    let mut nodes = Vec::new();
    for verdicts in members.iter().copied().flatten() {
        if !verdicts.is_met.is_empty() && seen.insert(verdicts.node) {
            nodes.push((verdicts.node, verdicts.routes));
        }
    }
    let mut waived = Vec::new();
    for (node, routes) in nodes {
        let mut is_waived = Vec::new();
        for (position, condition) in routes.conditions.iter().enumerate() {
            let passes = |member: &&[Verdicts]| member.iter().all(|own| own.node != node || own.is_met[position]);
            let is_applied = routes.is_forced || condition.forbids_all() || members.iter().any(passes);
            if is_applied {
                members.retain(passes);
            }
            is_waived.push(!is_applied);
        }
        if is_waived.contains(&true) {
            waived.push((node, is_waived));
        }
    }
    waived
}
