//! What DNS keeps for each selection.

use std::net::IpAddr;
use std::sync::OnceLock;

use domain::base::iana::Rtype;

use super::wire::Transport;
use crate::node::{Rotation, Selection};

/// What DNS attaches to a selection.
#[derive(Default)]
struct Attached {
    addresses: OnceLock<Addresses>,
    over_udp: Rotations,
    over_tcp: Rotations,
}

/// Each record type goes round by itself, or a resolver that asks for A and AAAA in pairs would always skip an
/// instance. So does each transport, for a resolver that asks again over TCP after each truncated reply.
#[derive(Default)]
struct Rotations {
    ipv4: Rotation,
    ipv6: Rotation,
    services: Rotation,
}

/// The hosts of a selection. Each appears once, although many instances can share a host.
#[derive(Default)]
pub struct Addresses {
    /// They are sorted, so IPv4 comes first.
    pub ips: Vec<IpAddr>,
    pub host_names: Vec<String>,
}

impl Addresses {
    /// The first call for a selection does the work.
    pub fn of(selection: &Selection) -> &Self {
        selection.attachment::<Attached>().addresses.get_or_init(|| Self::collect(selection))
    }

    fn collect(selection: &Selection) -> Self {
        let mut addresses = Self::default();
        for listed in selection.instances.iter() {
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
    }
}

/// The counter that says which record comes first in this kind of answer.
pub fn rotation(selection: &Selection, kind: Rtype, transport: Transport) -> &Rotation {
    let attached = selection.attachment::<Attached>();
    let rotations = match transport {
        Transport::Udp => &attached.over_udp,
        Transport::Tcp => &attached.over_tcp,
    };
    match kind {
        Rtype::SRV => &rotations.services,
        Rtype::AAAA => &rotations.ipv6,
        _ => &rotations.ipv4,
    }
}
