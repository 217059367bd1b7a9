//! Who sent a datagram, and to which of our addresses.
//!
//! On a wildcard address the kernel picks a reply's source by route, and a client drops a reply from an address that
//! it did not ask. Such a socket therefore learns each query's destination, and names it in the reply.

use std::io::IoSlice;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;

use nix::libc::{in_pktinfo, in6_pktinfo};
use nix::sys::socket::sockopt::{Ipv4PacketInfo, Ipv6RecvPacketInfo};
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, RecvMsg, SockaddrStorage, sendmsg, setsockopt};

/// The sender of a query, with all that a reply needs to reach it.
#[derive(Clone, Copy)]
pub struct Peer {
    pub address: SockaddrStorage,
    /// It is known only on a wildcard socket.
    destination: Option<Destination>,
}

/// The address of ours to which a query was sent.
#[derive(Clone, Copy)]
enum Destination {
    V4(in_pktinfo),
    V6(in6_pktinfo),
}

/// Call it before binding, so that every datagram comes with its destination.
pub fn learn_destinations(socket: &socket2::Socket, address: SocketAddr) -> nix::Result<()> {
    match address.ip() {
        ip if !ip.is_unspecified() => Ok(()),
        IpAddr::V4(_) => setsockopt(socket, Ipv4PacketInfo, &true),
        IpAddr::V6(_) => setsockopt(socket, Ipv6RecvPacketInfo, &true),
    }
}

/// Room for a destination, if this socket gives them.
pub fn destination_buffer(socket: &UdpSocket) -> Option<Vec<u8>> {
    let address = socket.local_addr().ok()?;
    if address.ip().is_unspecified() { Some(nix::cmsg_space!(in6_pktinfo)) } else { None }
}

impl Peer {
    pub fn of(message: &RecvMsg<SockaddrStorage>) -> Option<Self> {
        // The way back may be through another interface, so only the address is kept.
        let destination = message.cmsgs().into_iter().flatten().find_map(|control| match control {
            ControlMessageOwned::Ipv4PacketInfo(info) => Some(Destination::V4(in_pktinfo { ipi_ifindex: 0, ..info })),
            ControlMessageOwned::Ipv6PacketInfo(info) => Some(Destination::V6(in6_pktinfo { ipi6_ifindex: 0, ..info })),
            _ => None,
        });
        Some(Self { address: message.address?, destination })
    }

    pub fn ip(&self) -> Option<IpAddr> {
        if let Some(v4) = self.address.as_sockaddr_in() {
            return Some(v4.ip().into());
        }
        let v6 = self.address.as_sockaddr_in6()?;
        Some(v6.ip().into())
    }

    /// The address to which the query was sent, if the socket is a wildcard.
    pub fn asked_at(&self) -> Option<IpAddr> {
        match self.destination? {
            Destination::V4(info) => Some(info.ipi_spec_dst.s_addr.to_ne_bytes().into()),
            Destination::V6(info) => Some(info.ipi6_addr.s6_addr.into()),
        }
    }

    /// A batch of replies shares one source, so only those that name none can join it.
    pub fn fits_a_batch(&self) -> bool {
        self.destination.is_none()
    }

    /// It never blocks. A reply that cannot be sent is lost, and the client asks again.
    pub fn send(&self, socket: &UdpSocket, reply: &[u8]) {
        let source = self.destination.as_ref().map(|destination| match destination {
            Destination::V4(info) => ControlMessage::Ipv4PacketInfo(info),
            Destination::V6(info) => ControlMessage::Ipv6PacketInfo(info),
        });
        let reply = [IoSlice::new(reply)];
        _ = sendmsg(socket.as_raw_fd(), &reply, source.as_slice(), MsgFlags::MSG_DONTWAIT, Some(&self.address));
    }
}
