//! From the providers at one host and port to the instances that lookups show there.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::provider::{Level, Provider};
use super::routing::{Census, Router};
use super::{PROTOCOL, TAG};
use crate::model::{Instance, Reservation};

/// A provider, and what says that it exists.
pub enum Claim<'a> {
    Url(Provider<'a>),
    /// A member's node, with its revision's document if the name is an interface.
    Member(Provider<'a>),
    /// Only the mapping, which is never cleaned up, says that this member has the interface.
    Assumed(Provider<'a>),
}

impl<'a> Claim<'a> {
    pub fn provider(&self) -> &Provider<'a> {
        let (Self::Url(provider) | Self::Member(provider) | Self::Assumed(provider)) = self;
        provider
    }
}

/// The providers that some claims on one host and port amount to. A URL stands in for its member, since it says more.
pub fn providers<'a>(claims: Vec<Claim<'a>>) -> Vec<Provider<'a>> {
    let has_url = claims.iter().any(|claim| matches!(claim, Claim::Url(_)));
    let mut urls = Vec::new();
    let mut members = Vec::new();
    for claim in claims {
        match claim {
            Claim::Url(provider) => urls.push(provider),
            Claim::Assumed(_) if has_url => {}
            Claim::Member(provider) | Claim::Assumed(provider) => members.push(provider),
        }
    }
    let identity = |provider: &Provider<'a>| (provider.key(), provider.get(PROTOCOL));
    let of_members = BTreeSet::from_iter(members.iter().map(identity));
    let of_urls = BTreeSet::from_iter(urls.iter().map(identity));
    for url in &mut urls {
        if of_members.contains(&identity(url)) {
            url.level = Level::Both;
        }
    }
    members.retain(|member| !of_urls.contains(&identity(member)));
    urls.extend(members);
    urls
}

/// One instance for each group, version and protocol among the providers of one host and port, sorted by id.
pub fn instances(providers: &[Provider], router: &Router, census: &Census) -> Vec<Instance> {
    let mut candidates = Vec::new();
    for provider in providers {
        let mut instance = provider.instance();
        router.route(provider, census, &mut instance);
        candidates.push((instance, provider));
    }
    // A provider with `dynamic=false` leaves its old URLs behind. Consumers call it as long as any of them is enabled.
    candidates.sort_by_cached_key(|(instance, provider)| {
        (instance.id.clone(), provider.get(PROTOCOL), !instance.enabled, Reverse(provider.timestamp))
    });
    let mut instances: Vec<Instance> = Vec::new();
    for same_id in candidates.chunk_by(|(a, _), (b, _)| a.id == b.id) {
        let by_protocol = same_id.chunk_by(|(_, a), (_, b)| a.get(PROTOCOL) == b.get(PROTOCOL));
        for (position, twins) in by_protocol.enumerate() {
            let (newest, provider) = &twins[0];
            let mut instance = newest.clone();
            for (older, _) in twins[1..].iter().filter(|(older, _)| older.enabled) {
                take_calls_of(older, &mut instance);
            }
            if position > 0 {
                instance.id = format!("{}@{}", instance.id, provider.get(PROTOCOL));
            }
            instances.push(instance);
        }
    }
    instances
}

/// Lets an instance have the calls that an older URL of the same provider brings it.
fn take_calls_of(older: &Instance, instance: &mut Instance) {
    let is_open = older.reserved.is_none() || instance.reserved.is_none();
    let reservations = instance.reserved.iter().chain(&older.reserved);
    let mut tags = Vec::from_iter(reservations.flat_map(|reservation| reservation.tags.iter().cloned()));
    tags.sort();
    tags.dedup();
    instance.reserve(Reservation { tags, key: TAG.into() });
    if is_open {
        instance.reserved = None;
    }
}
