//! Which calls reach a provider: Dubbo's tag router, and after it the condition routers.

use std::collections::{BTreeMap, BTreeSet};

use super::provider::Provider;
use super::rules::Rules;
use super::{Dubbo, TAG};
use crate::model::{Instance, Reservation};

/// What routing needs to know of all of a service's providers together.
#[derive(Default, PartialEq)]
pub struct Census {
    /// The tags that a rule gives to some provider.
    given_tags: BTreeSet<Pool>,
    /// The conditions that no provider of a pool meets, each by its node's path and its position there.
    waived: BTreeSet<(Pool, String, usize)>,
}

/// The providers among which one call chooses: those of one group and version that have one tag, or none.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Pool {
    service: String,
    tag: Option<String>,
}

impl Pool {
    fn of(provider: &Provider, tag: Option<&str>) -> Self {
        Self { service: provider.key().text(), tag: tag.map(String::from) }
    }
}

/// Applies the routing rules of one service.
pub struct Router<'a> {
    pub dubbo: &'a Dubbo,
    pub rules: &'a Rules,
}

impl Router<'_> {
    /// Takes the census of a service's enabled providers.
    pub fn census(&self, providers: &[Provider]) -> Census {
        let mut census = Census::default();
        for provider in providers {
            if let Some(rule) = self.rules.tag_rule(self.dubbo, provider) {
                census.given_tags.extend(rule.tags_of(provider).map(|tag| Pool::of(provider, Some(tag))));
            }
        }
        let mut pools = BTreeMap::<Pool, Vec<&Provider>>::new();
        for provider in providers {
            for pool in self.pools(provider, &census) {
                pools.entry(pool).or_default().push(provider);
            }
        }
        for (pool, members) in pools {
            let waived = self.waived_conditions(members);
            census.waived.extend(waived.into_iter().map(|(path, position)| (pool.clone(), path, position)));
        }
        census
    }

    /// Each condition chooses among the providers that the earlier ones have left.
    fn waived_conditions(&self, members: Vec<&Provider>) -> Vec<(String, usize)> {
        let mut remaining = Vec::new();
        let mut nodes = Vec::new();
        for provider in members {
            let routes = self.rules.routes(self.dubbo, provider);
            for node in &routes {
                if !nodes.iter().any(|(path, _)| *path == node.0) {
                    nodes.push(*node);
                }
            }
            remaining.push((provider, Vec::from_iter(routes.into_iter().map(|(path, _)| path))));
        }
        let mut waived = Vec::new();
        for (path, routes) in nodes {
            for (position, condition) in routes.conditions.iter().enumerate() {
                let passes = |(provider, paths): &(&Provider, Vec<&String>)| {
                    !paths.contains(&path) || condition.is_met_by(provider)
                };
                if routes.is_forced || condition.forbids_all() || remaining.iter().any(passes) {
                    remaining.retain(passes);
                } else {
                    waived.push((path.clone(), position));
                }
            }
        }
        waived
    }

    /// Reserves a provider's instance for its tags, and disables it if routes keep all calls from it.
    pub fn route(&self, provider: &Provider, census: &Census, instance: &mut Instance) {
        let mut pools = self.pools(provider, census);
        let is_tagged = pools.iter().all(|pool| pool.tag.is_some());
        let routes = self.rules.routes(self.dubbo, provider);
        let has_pool = !pools.is_empty();
        for (path, routes) in routes {
            for (position, condition) in routes.conditions.iter().enumerate() {
                if !condition.is_met_by(provider) {
                    pools.retain(|pool| census.waived.contains(&(pool.clone(), path.clone(), position)));
                }
            }
        }
        if has_pool && pools.is_empty() {
            instance.enabled = false;
        }
        if is_tagged {
            let tags = pools.into_iter().filter_map(|pool| pool.tag).collect();
            instance.reserve(Reservation { tags, key: TAG.into() });
        }
    }

    /// A provider is in no pool if it has a tag of its own that the rule gives to others instead.
    fn pools(&self, provider: &Provider, census: &Census) -> Vec<Pool> {
        let rule = self.rules.tag_rule(self.dubbo, provider);
        let given = rule.into_iter().flat_map(|rule| rule.tags_of(provider));
        let mut pools = Vec::from_iter(given.map(|tag| Pool::of(provider, Some(tag))));
        let own_tag = provider.get(TAG);
        if own_tag.is_empty() {
            if pools.is_empty() {
                pools.push(Pool::of(provider, None));
            }
            return pools;
        }
        let own = Pool::of(provider, Some(own_tag));
        let is_ruled = rule.is_some_and(|rule| rule.lists_addresses(own_tag)) || census.given_tags.contains(&own);
        if !is_ruled && !pools.contains(&own) {
            pools.push(own);
        }
        pools
    }
}
