//! Which record comes first in an answer.

use domain::base::iana::Rtype;

use super::wire::Transport;
use crate::front::naming::Choice;
use crate::node::{Rotation, Selection, Shares};

/// What the other names attach to a selection.
#[derive(Default)]
struct Lists(ByTransport);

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
        let turns = if is_pick { &selection.attachment::<Picks>().0 } else { &selection.attachment::<Lists>().0 };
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
