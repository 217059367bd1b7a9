//! The IP addresses of a selection, with their weights. They are worked out for each run, and kept with it.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use arc_swap::ArcSwapOption;

use crate::net::resolver::{Glimpse, Resolver};
use crate::node::{Listed, Run, Runs, Selection, Shares, Weighted, heaviest};

/// A weight is counted in this many parts, so that the addresses of one host name can divide it among them.
const PARTS: u64 = 840;

/// The instances' own addresses, and those of their host names.
pub struct Addresses {
    pub ipv4: Family,
    pub ipv6: Family,
    /// Whether some host name's first lookup is about to end.
    pub is_awaited: bool,
    /// The oldest look at the resolver that they rest on, if there is any host name.
    glimpse: Option<Glimpse>,
}

/// The addresses that one type of record gives.
pub struct Family {
    /// Each run is sorted and has no repeats, but two runs can have the same address.
    pub addresses: Runs<Address>,
    pub shares: Shares,
    /// Whether any of them has a weight above 0.
    pub has_weight: bool,
}

pub struct Address {
    pub ip: IpAddr,
    /// The sum of its instances' weights, in [`PARTS`].
    parts: u64,
}

impl Weighted for Address {
    fn weight(&self) -> u64 {
        self.parts
    }
}

/// What a selection or a run last gave.
#[derive(Default)]
struct Remembered(ArcSwapOption<Addresses>);

impl Remembered {
    fn or_make(&self, make: impl FnOnce() -> Addresses) -> Arc<Addresses> {
        if let Some(known) = self.0.load_full().filter(|known| known.is_current()) {
            return known;
        }
        let made = Arc::new(make());
        self.0.store(Some(made.clone()));
        made
    }
}

impl Addresses {
    /// It never waits, but starts the lookups of host names that are due.
    pub fn of(service: &str, selection: &Selection, hosts: &Resolver) -> Arc<Self> {
        let of_run = |run: &Arc<Run<Arc<Listed>>>| {
            let resolve = |host: &str, ips: &mut Vec<IpAddr>| hosts.peek(service, [host], |ip| ips.push(ip));
            run.attachment::<Remembered>().or_make(|| Self::resolving(run.items(), resolve))
        };
        let join = || Self::joining(&Vec::from_iter(selection.instances.runs().map(of_run)));
        selection.attachment::<Remembered>().or_make(join)
    }

    fn is_current(&self) -> bool {
        !self.is_awaited && self.glimpse.is_none_or(Glimpse::is_current)
    }

    /// `resolve` adds the addresses of a host name to a list, and says whether its first lookup is about to end.
    fn resolving(instances: &[Arc<Listed>], mut resolve: impl FnMut(&str, &mut Vec<IpAddr>) -> bool) -> Self {
        let glimpse = instances.iter().any(|listed| listed.ip.is_none()).then(Glimpse::now);
        let mut is_awaited = false;
        let mut weights = BTreeMap::<IpAddr, u64>::new();
        let mut ips = Vec::new();
        for listed in instances {
            ips.clear();
            match listed.ip {
                Some(ip) => ips.push(ip),
                None => is_awaited |= resolve(&listed.instance.address, &mut ips),
            }
            for ip in &ips {
                let in_family = ips.iter().filter(|other| other.is_ipv4() == ip.is_ipv4()).count();
                *weights.entry(*ip).or_default() += (listed.weight() * PARTS).div_ceil(in_family as u64);
            }
        }
        let addresses = weights.into_iter().map(|(ip, parts)| Address { ip, parts });
        let (ipv4, ipv6): (Vec<_>, _) = addresses.partition(|address| address.ip.is_ipv4());
        Self { ipv4: Family::of(Run::of(ipv4)), ipv6: Family::of(Run::of(ipv6)), is_awaited, glimpse }
    }

    fn joining(parts: &[Arc<Self>]) -> Self {
        Self {
            ipv4: Family::of(parts.iter().flat_map(|part| part.ipv4.addresses.runs()).cloned()),
            ipv6: Family::of(parts.iter().flat_map(|part| part.ipv6.addresses.runs()).cloned()),
            is_awaited: parts.iter().any(|part| part.is_awaited),
            glimpse: parts.iter().filter_map(|part| part.glimpse).min(),
        }
    }
}

impl Family {
    fn of(runs: impl IntoIterator<Item = Arc<Run<Address>>>) -> Self {
        let addresses = Runs::join(runs);
        Self { shares: Shares::of(&addresses), has_weight: heaviest(&addresses) > 0, addresses }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::list::tests::listed;
    use crate::model::Instance;

    #[test]
    fn instances_add_up_on_an_address_and_a_host_name_divides_its_weight_in_each_family() {
        let instance = |(address, weight)| listed(Instance { weight, ..Instance::new("i", address, Some(1)) });
        let instances = [("192.0.2.1", 3), ("192.0.2.1", 4), ("multihomed", 2), ("unresolved", 50), ("::2", 0)];
        let found = Addresses::resolving(&instances.map(instance), |host, ips| {
            if host == "multihomed" {
                ips.extend(["192.0.2.2", "192.0.2.3", "::1"].map(|ip| ip.parse::<IpAddr>().unwrap()));
            }
            false
        });
        let weights = |family: &Family| Vec::from_iter(family.addresses.iter().map(|address| address.parts / PARTS));
        assert_eq!(weights(&found.ipv4), [7, 1, 1]);
        assert_eq!(weights(&found.ipv6), [2, 0]);
    }
}
