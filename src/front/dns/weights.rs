//! From instances' weights to the shares of their addresses, and to the weights of SRV records.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::OnceLock;

use crate::node::{Selection, Shares};

/// A weight is counted in this many parts, so that the addresses of one host name can divide it among them.
const PARTS: u64 = 840;

/// The addresses of a selection, each with the sum of its instances' weights.
pub struct WeightedAddresses {
    pub ipv4: Family,
    pub ipv6: Family,
}

/// The addresses that one type of record gives.
pub struct Family {
    /// They are sorted, and have no repeats.
    pub ips: Vec<IpAddr>,
    pub shares: Shares,
    /// Whether any of them should get calls.
    pub has_weight: bool,
}

impl WeightedAddresses {
    /// The first call for a selection does the work. The selection must have no host name.
    pub fn of(selection: &Selection) -> &Self {
        selection.attachment::<OnceLock<Self>>().get_or_init(|| Self::resolving(selection, |_, _| ()))
    }

    /// `resolve` adds the addresses of a host name to a list.
    pub fn resolving(selection: &Selection, mut resolve: impl FnMut(&str, &mut Vec<IpAddr>)) -> Self {
        // If every weight is 0, every instance gets calls.
        let least = u32::from(selection.heaviest() == 0);
        let mut weights = BTreeMap::<IpAddr, u64>::new();
        let mut ips = Vec::new();
        for listed in selection.instances.iter() {
            ips.clear();
            match listed.ip {
                Some(ip) => ips.push(ip),
                None => resolve(&listed.instance.address, &mut ips),
            }
            let parts = u64::from(listed.instance.weight.max(least)) * PARTS;
            for ip in &ips {
                let in_family = ips.iter().filter(|other| other.is_ipv4() == ip.is_ipv4()).count();
                *weights.entry(*ip).or_default() += parts.div_ceil(in_family as u64);
            }
        }
        let (ipv4, ipv6) = weights.into_iter().partition(|(ip, _)| ip.is_ipv4());
        Self { ipv4: Family::of(ipv4), ipv6: Family::of(ipv6) }
    }
}

impl Family {
    fn of(weighted: Vec<(IpAddr, u64)>) -> Self {
        Self {
            ips: weighted.iter().map(|(ip, _)| *ip).collect(),
            shares: Shares::of(weighted.iter().map(|(_, weight)| *weight)),
            has_weight: weighted.iter().any(|(_, weight)| *weight > 0),
        }
    }
}

/// An SRV record's weight has 16 bits, so all of a selection's weights shrink alike if the heaviest has more.
pub fn srv_weight(weight: u32, heaviest: u32) -> u16 {
    let limit = u64::from(u16::MAX);
    let scaled = (u64::from(weight) * limit).div_ceil(limit.max(heaviest.into()));
    u16::try_from(scaled).unwrap_or(u16::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::list::List;
    use crate::catalog::list::tests::listed;
    use crate::model::Instance;
    use crate::node::Filter;

    #[test]
    fn instances_add_up_on_an_address_and_a_host_name_divides_its_weight_in_each_family() {
        let instance = |(address, weight)| listed(Instance { weight, ..Instance::new("i", address, Some(1)) });
        let instances = [("192.0.2.1", 3), ("192.0.2.1", 4), ("multihomed", 2), ("unresolved", 50), ("::2", 0)];
        let list = List::new("s".into(), 1, None, instances.map(instance).into());
        let weighted = WeightedAddresses::resolving(&list.select(&Filter::default()), |host, ips| {
            if host == "multihomed" {
                ips.extend(["192.0.2.2", "192.0.2.3", "::1"].map(|ip| ip.parse::<IpAddr>().unwrap()));
            }
        });
        let sums = |family: &Family| match &family.shares {
            Shares::Weighted(sums) => Vec::from_iter(sums.iter().map(|sum| sum / PARTS)),
            Shares::Even(_) => Vec::new(),
        };
        assert_eq!(sums(&weighted.ipv4), [7, 8, 9]);
        assert_eq!(sums(&weighted.ipv6), [2, 2]);
    }

    #[test]
    fn srv_weights_keep_their_ratio_and_only_0_becomes_0() {
        assert_eq!([0, 10, 90].map(|weight| srv_weight(weight, 90)), [0, 10, 90]);
        assert_eq!([0, 1, 100_000, 900_000].map(|weight| srv_weight(weight, 900_000)), [0, 1, 7282, 65535]);
    }
}
