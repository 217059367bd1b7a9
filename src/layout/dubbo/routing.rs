//! Which calls reach a provider: Dubbo's tag router, and after it the condition routers.

use std::collections::{BTreeMap, BTreeSet};

use xxhash_rust::xxh3::xxh3_64;

use super::provider::Provider;
use super::rules::Rules;
use super::{Dubbo, TAG};
use crate::model::{Instance, Reservation};
use crate::store::PathHash;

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

/// All that routing goes by in one provider. The providers of a service have only a few different ones.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Profile {
    untagged: Pool,
    /// The tag in its own parameters. It is empty if there is none.
    own_tag: String,
    /// Whether a rule lists the addresses that have that tag.
    is_own_tag_listed: bool,
    given_tags: Vec<String>,
    verdicts: Vec<Verdicts>,
}

/// How a provider stands to each condition of one node.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Verdicts {
    node: PathHash,
    conditions: Vec<Verdict>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Verdict {
    is_met: bool,
    /// Whether the condition applies even if no provider meets it.
    is_forced: bool,
}

/// Applies the routing rules of one service.
pub struct Router<'a> {
    pub dubbo: &'a Dubbo,
    pub rules: &'a Rules,
}

impl Router<'_> {
    pub fn profile(&self, provider: &Provider) -> Profile {
        let own_tag = provider.get(TAG);
        let tag_rule = self.rules.tag_rule(self.dubbo, provider);
        let given_tags = tag_rule.map(|rule| rule.tags_of(provider)).unwrap_or_default();
        let mut verdicts = Vec::new();
        for (path, routes) in self.rules.routes(self.dubbo, provider) {
            let conditions = routes.conditions.iter().map(|condition| Verdict {
                is_met: condition.is_met_by(provider),
                is_forced: routes.is_forced || condition.forbids_all(),
            });
            verdicts.push(Verdicts { node: PathHash::of(path), conditions: conditions.collect() });
        }
        Profile {
            untagged: Pool::untagged(provider),
            own_tag: own_tag.into(),
            is_own_tag_listed: tag_rule.is_some_and(|rule| rule.lists_addresses(own_tag)),
            given_tags: given_tags.into_iter().map(String::from).collect(),
            verdicts,
        }
    }

    /// Reserves a provider's instance for its tags, and disables it if routes keep all calls from it.
    pub fn route(&self, provider: &Provider, census: &Census, instance: &mut Instance) {
        let profile = self.profile(provider);
        let mut pools = profile.pools(census);
        let is_tagged = pools.iter().all(|(_, tag)| tag.is_some());
        let has_pool = !pools.is_empty();
        for Verdicts { node, conditions } in &profile.verdicts {
            pools.retain(|(pool, _)| match census.waived.get(&(*pool, *node)) {
                Some(waived) => conditions.iter().zip(waived).all(|(verdict, is_waived)| verdict.is_met || *is_waived),
                None => conditions.iter().all(|verdict| verdict.is_met),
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
}

impl Census {
    /// Takes the profiles of a service's enabled providers. How many providers have each makes no difference.
    pub fn of<'a>(profiles: impl Iterator<Item = &'a Profile> + Clone) -> Self {
        let mut census = Self::default();
        for profile in profiles.clone() {
            census.given_tags.extend(profile.given_tags.iter().map(|tag| profile.untagged.with_tag(tag)));
        }
        let mut pools = BTreeMap::<Pool, Vec<&[Verdicts]>>::new();
        for profile in profiles {
            for (pool, _) in profile.pools(&census) {
                pools.entry(pool).or_default().push(&profile.verdicts);
            }
        }
        for (pool, members) in pools {
            for (node, is_waived) in waived_conditions(members) {
                census.waived.insert((pool, node), is_waived);
            }
        }
        census
    }
}

impl Profile {
    /// Gives each pool with its tag. A provider is in none if it has a tag that the rule gives to others instead.
    fn pools(&self, census: &Census) -> Vec<(Pool, Option<&str>)> {
        let Self { untagged, own_tag, given_tags, .. } = self;
        if own_tag.is_empty() && given_tags.is_empty() {
            return vec![(*untagged, None)];
        }
        let is_ruled = self.is_own_tag_listed || census.given_tags.contains(&untagged.with_tag(own_tag));
        let keeps_own_tag = !own_tag.is_empty() && !is_ruled && !given_tags.contains(own_tag);
        let tags = given_tags.iter().chain(keeps_own_tag.then_some(own_tag));
        tags.map(|tag| (untagged.with_tag(tag), Some(tag.as_str()))).collect()
    }
}

/// Gives the nodes that have a waived condition. Each condition chooses among the members that the earlier ones left.
fn waived_conditions(mut members: Vec<&[Verdicts]>) -> Vec<(PathHash, Vec<bool>)> {
    let mut seen = BTreeSet::new();
    let mut nodes = Vec::new();
    for verdicts in members.iter().copied().flatten() {
        if !verdicts.conditions.is_empty() && seen.insert(verdicts.node) {
            nodes.push(verdicts);
        }
    }
    let mut waived = Vec::new();
    for Verdicts { node, conditions } in nodes {
        let mut is_waived = Vec::new();
        for (position, condition) in conditions.iter().enumerate() {
            let passes =
                |member: &&[Verdicts]| member.iter().all(|own| own.node != *node || own.conditions[position].is_met);
            let is_applied = condition.is_forced || members.iter().any(passes);
            if is_applied {
                members.retain(passes);
            }
            is_waived.push(!is_applied);
        }
        if is_waived.contains(&true) {
            waived.push((*node, is_waived));
        }
    }
    waived
}
