//! A name's endpoints, in a form that no client rejects.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddr};

use envoy_types::pb::envoy::config::core::v3::socket_address::PortSpecifier;
use envoy_types::pb::envoy::config::core::v3::{Address, Locality, SocketAddress, address};
use envoy_types::pb::envoy::config::endpoint::v3::cluster_load_assignment::Policy;
use envoy_types::pb::envoy::config::endpoint::v3::cluster_load_assignment::policy::DropOverload;
use envoy_types::pb::envoy::config::endpoint::v3::lb_endpoint::HostIdentifier;
use envoy_types::pb::envoy::config::endpoint::v3::{ClusterLoadAssignment, Endpoint, LbEndpoint, LocalityLbEndpoints};
use envoy_types::pb::envoy::r#type::v3::FractionalPercent;
use envoy_types::pb::envoy::r#type::v3::fractional_percent::DenominatorType;

use super::resources::number;

/// The weights of one priority must add up to less than 2^32, and Java holds them in signed numbers.
const MAX_TOTAL_WEIGHT: u64 = 1 << 30;

/// One address that takes calls.
#[derive(Clone, Debug, PartialEq)]
pub struct Backend {
    pub address: SocketAddr,
    pub weight: u32,
    pub zone: String,
}

/// `tiers` has the preferred backends first. An address counts only where it first appears.
///
/// gRPC's round robin knows only the weights of localities, so each zone and weight gets one. Its ring hash multiplies
/// the two kinds of weight, so with `is_hashed` the localities weigh the same.
pub fn assignment(name: &str, tiers: Vec<Vec<Backend>>, is_hashed: bool) -> ClusterLoadAssignment {
    // A weight of 0 asks for no calls, which counts for more than the preference for a zone.
    let has_weight = tiers.iter().flatten().any(|backend| backend.weight > 0);
    let mut seen = BTreeSet::new();
    let mut endpoints = Vec::new();
    let mut priority = 0;
    for mut tier in tiers {
        if has_weight {
            tier.retain(|backend| backend.weight > 0);
        }
        tier.retain(|backend| seen.insert(backend.address));
        if !tier.is_empty() {
            endpoints.extend(localities(&tier, priority, is_hashed));
            priority += 1;
        }
    }
    ClusterLoadAssignment { cluster_name: name.into(), endpoints, ..Default::default() }
}

fn localities(backends: &[Backend], priority: u32, is_hashed: bool) -> Vec<LocalityLbEndpoints> {
    let total: u64 = backends.iter().map(|backend| u64::from(backend.weight)).sum();
    let divisor = total.div_ceil(MAX_TOTAL_WEIGHT).max(1);
    let mut groups = BTreeMap::<(&str, u32), Vec<LbEndpoint>>::new();
    for backend in backends {
        let weight = (u64::from(backend.weight) / divisor).max(1) as u32;
        groups.entry((&backend.zone, weight)).or_default().push(endpoint(backend.address, weight));
    }
    let mut localities = Vec::new();
    for ((zone, weight), lb_endpoints) in groups {
        let together = if is_hashed { 1 } else { weight * lb_endpoints.len() as u32 };
        localities.push(LocalityLbEndpoints {
            locality: Some(Locality { zone: zone.into(), sub_zone: format!("weight-{weight}"), ..Default::default() }),
            load_balancing_weight: number(together),
            lb_endpoints,
            priority,
            ..Default::default()
        });
    }
    localities
}

fn endpoint(socket: SocketAddr, weight: u32) -> LbEndpoint {
    let socket_address = SocketAddress {
        address: socket.ip().to_string(),
        port_specifier: Some(PortSpecifier::PortValue(socket.port().into())),
        ..Default::default()
    };
    let address = Some(Address { address: Some(address::Address::SocketAddress(socket_address)) });
    LbEndpoint {
        host_identifier: Some(HostIdentifier::Endpoint(Endpoint { address, ..Default::default() })),
        load_balancing_weight: number(weight),
        ..Default::default()
    }
}

/// gRPC for Java goes on calling its last endpoints when it gets none. So it gets one that takes no call.
pub fn nothing_for_java(name: &str) -> ClusterLoadAssignment {
    let placeholder = Backend { address: (Ipv4Addr::LOCALHOST, 1).into(), weight: 1, zone: String::new() };
    let all = FractionalPercent { numerator: 100, denominator: DenominatorType::Hundred.into() };
    let drop = DropOverload { category: "no instance".into(), drop_percentage: Some(all) };
    let policy = Some(Policy { drop_overloads: vec![drop], ..Default::default() });
    ClusterLoadAssignment { policy, ..assignment(name, vec![vec![placeholder]], false) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn backend() -> impl Strategy<Value = Backend> {
        let weight = prop_oneof![0..3u32, Just(u32::MAX)];
        (1..6u16, weight, "[ab]?").prop_map(|(port, weight, zone)| Backend {
            address: (Ipv4Addr::LOCALHOST, port).into(),
            weight,
            zone,
        })
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_backends_give_what_a_client_would_reject(tiers in prop::collection::vec(prop::collection::vec(backend(), 0..6), 0..3)) {
            let groups = assignment("a", tiers.clone(), false).endpoints;
            prop_assert_eq!(groups.is_empty(), tiers.concat().is_empty());
            let mut addresses = BTreeSet::new();
            let mut localities = BTreeSet::new();
            let mut totals = BTreeMap::<u32, u64>::new();
            for group in &groups {
                let weights = Vec::from_iter(group.lb_endpoints.iter().map(|member| member.load_balancing_weight.unwrap().value));
                prop_assert!(!weights.contains(&0));
                prop_assert_eq!(group.load_balancing_weight.unwrap().value, weights.iter().sum::<u32>());
                *totals.entry(group.priority).or_default() += u64::from(group.load_balancing_weight.unwrap().value);
                let is_new_locality = localities.insert((group.priority, format!("{:?}", group.locality)));
                prop_assert!(is_new_locality);
                for member in &group.lb_endpoints {
                    let is_new_address = addresses.insert(format!("{:?}", member.host_identifier));
                    prop_assert!(is_new_address);
                }
            }
            prop_assert!(totals.keys().copied().eq(0..totals.len() as u32));
            prop_assert!(totals.values().all(|total| *total < 1 << 31));
        }
    }
}
