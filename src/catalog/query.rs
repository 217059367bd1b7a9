//! Filtering, which every front end shares.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use super::list::{Instances, Listed};
use crate::config::Config;
use crate::model::Instance;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Filter {
    /// Disabled instances too, and those with no port.
    pub all: bool,
    pub tags: Vec<String>,
    /// For DNS, where a query's letter case means nothing, and a tag is the only way to name a group or version.
    pub tags_in_any_case: bool,
    pub zone: Option<String>,
    /// An empty value matches a missing key too.
    pub metadata: Vec<(String, String)>,
    pub prefer: Option<ZonePreference>,
}

/// Only this zone, as long as it has `minimum` usable instances.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ZonePreference {
    pub zone: String,
    pub minimum: usize,
}

impl ZonePreference {
    /// `None` for an agent with no zone.
    pub fn of(config: &Config) -> Option<Self> {
        Some(Self { zone: config.placement.zone.clone()?, minimum: config.pick.zone_minimum as usize })
    }
}

impl Filter {
    fn admits(&self, instance: &Instance) -> bool {
        let has_tag = |wanted: &String| match self.tags_in_any_case {
            true => instance.tags.iter().any(|tag| tag.eq_ignore_ascii_case(wanted)) || names_variant(wanted, instance),
            false => instance.tags.contains(wanted),
        };
        (self.all || instance.is_usable())
            && self.tags.iter().all(has_tag)
            && (self.zone.is_none() || self.zone == instance.zone)
            && self.metadata.iter().all(|(key, value)| instance.metadata.get(key).unwrap_or_default() == value)
    }

    fn apply<'a>(&self, instances: &'a [Arc<Listed>]) -> Cow<'a, [Arc<Listed>]> {
        if self.prefer.is_none() && instances.iter().all(|listed| self.admits(&listed.instance)) {
            return instances.into();
        }
        let mut admitted: Vec<_> = instances.iter().filter(|listed| self.admits(&listed.instance)).cloned().collect();
        if let Some(ZonePreference { zone, minimum }) = &self.prefer {
            let is_near = |listed: &Arc<Listed>| listed.instance.zone.as_ref() == Some(zone);
            if admitted.iter().filter(|listed| is_near(listed) && listed.instance.is_usable()).count() >= *minimum {
                admitted.retain(is_near);
            }
        }
        admitted.into()
    }
}

/// Whether `labels` are a Dubbo provider's group, its version, or both in either order.
fn names_variant(labels: &str, instance: &Instance) -> bool {
    let [interface, group, version] = ["interface", "group", "version"].map(|key| instance.metadata.get(key));
    let is = |text: &str, value: Option<&str>| value.is_some_and(|value| value.eq_ignore_ascii_case(text));
    let mut halves = labels.match_indices('.').map(|(dot, _)| (&labels[..dot], &labels[dot + 1..]));
    interface.is_some()
        && (is(labels, group)
            || is(labels, version)
            || halves.any(|(a, b)| is(a, group) && is(b, version) || is(a, version) && is(b, group)))
}

/// The instances that passed a filter, with what each kind of answer needs, worked out on first use.
pub struct Selection {
    pub filter: Filter,
    pub instances: Instances,
    /// For the HTTP front end to fill: a body, and the age that it gives.
    pub reply: ArcSwapOption<(Option<u64>, Bytes)>,
    addresses: OnceLock<Addresses>,
    running_weights: OnceLock<Vec<u64>>,
    id_hashes: OnceLock<Vec<u64>>,
    turns: [AtomicUsize; Rotation::ServicesOverTcp as usize + 1],
}

/// Each goes round by itself, or a resolver that asks for A and AAAA in pairs would always skip an instance. So
/// would one that asks again over TCP after each truncated reply.
#[derive(Clone, Copy)]
pub enum Rotation {
    Picks,
    Ipv4,
    Ipv6,
    Services,
    Ipv4OverTcp,
    Ipv6OverTcp,
    ServicesOverTcp,
}

/// With no repeats, since many instances can share a host.
#[derive(Clone, Default)]
pub struct Addresses {
    /// Sorted, so IPv4 comes first.
    pub ips: Vec<IpAddr>,
    pub host_names: Vec<String>,
}

impl Selection {
    pub fn new(filter: Filter, among: &Instances) -> Self {
        let instances = match filter.apply(among) {
            Cow::Borrowed(_) => among.clone(),
            Cow::Owned(admitted) => admitted.into(),
        };
        // A random start keeps a fleet, and a list that often changes, from favouring the first instance.
        let turns = std::array::from_fn(|_| fastrand::usize(..usize::MAX / 2).into());
        Self {
            filter,
            instances,
            reply: ArcSwapOption::empty(),
            addresses: OnceLock::new(),
            running_weights: OnceLock::new(),
            id_hashes: OnceLock::new(),
            turns,
        }
    }

    /// One more on each call.
    pub fn turn(&self, rotation: Rotation) -> usize {
        self.turns[rotation as usize].fetch_add(1, Relaxed)
    }

    pub fn addresses(&self) -> &Addresses {
        self.addresses.get_or_init(|| {
            let mut addresses = Addresses::default();
            for listed in self.instances.iter() {
                match listed.ip {
                    Some(ip) => addresses.ips.push(ip),
                    None => addresses.host_names.push(listed.instance.address.clone()),
                }
            }
            addresses.ips.sort_unstable();
            addresses.ips.dedup();
            addresses.host_names.sort_unstable();
            addresses.host_names.dedup();
            addresses
        })
    }

    /// For each instance, the sum of the weights up to and including its own.
    pub fn running_weights(&self) -> &[u64] {
        let add = |sum: &mut u64, listed: &Arc<Listed>| {
            *sum += u64::from(listed.instance.weight);
            Some(*sum)
        };
        self.running_weights.get_or_init(|| self.instances.iter().scan(0, add).collect())
    }

    pub fn id_hashes(&self) -> &[u64] {
        self.id_hashes
            .get_or_init(|| self.instances.iter().map(|listed| xxh3_64(listed.instance.id.as_bytes())).collect())
    }
}
