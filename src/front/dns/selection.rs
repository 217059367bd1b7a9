//! What DNS keeps for each selection.

use std::net::IpAddr;
use std::sync::OnceLock;

use domain::base::iana::Rtype;

use super::wire::Transport;
use crate::front::naming::Choice;
use crate::node::{Rotation, Selection, Shares};

/// What DNS attaches to a selection.
#[derive(Default)]
struct Attached {
    addresses: OnceLock<Addresses>,
    turns: ByTransport,
}

/// What a `pick` name attaches. It goes round by itself, so that other queries take none of its turns.
#[derive(Default)]
struct Picks(ByTransport);

#[derive(Default)]
struct ByTransport {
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
    /// Whether the instances differ in weight.
    pub has_weights: bool,
}

impl Addresses {
    /// The first call for a selection does the work.
    pub fn of(selection: &Selection) -> &Self {
        selection.attachment::<Attached>().addresses.get_or_init(|| Self::collect(selection))
    }

    fn collect(selection: &Selection) -> Self {
        let has_weights = matches!(selection.shares(), Shares::Weighted(_));
        let mut addresses = Self { has_weights, ..Self::default() };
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

/// One kind of answer about a selection. Each kind has its own rotation, which says which record comes first.
#[derive(Clone, Copy)]
pub struct Turn<'a> {
    pub service: &'a str,
    pub selection: &'a Selection,
    pub choice: Choice,
    pub kind: Rtype,
    pub transport: Transport,
}

impl Turn<'_> {
    /// Takes the turn, and gives the position of the first record.
    pub fn take(self, shares: &Shares) -> usize {
        let Self { service, selection, choice, kind, transport } = self;
        let is_pick = choice == Choice::One;
        let turns =
            if is_pick { &selection.attachment::<Picks>().0 } else { &selection.attachment::<Attached>().turns };
        let is_udp = matches!(transport, Transport::Udp);
        let rotations = if is_udp { &turns.over_udp } else { &turns.over_tcp };
        let (rotation, kind) = match kind {
            Rtype::SRV => (&rotations.services, kind),
            Rtype::AAAA => (&rotations.ipv6, kind),
            _ => (&rotations.ipv4, Rtype::A),
        };
        rotation.advance_by(shares, (service, &selection.filter, is_pick, is_udp, kind))
    }
}
