//! Asking the kernel about this host's TCP sockets, through an unprivileged `sock_diag` query.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use bytes::{Buf, BufMut};
use nix::libc;
use socket2::{Socket, Type};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const TCP_LISTEN: u8 = 10;
const REQUEST_BYTES: usize = 72;
const HEADER_BYTES: usize = 16;
/// The kernel puts no more than this into one datagram of a list.
const DATAGRAM_BYTES: usize = 32 << 10;
const ANY_STATE: u32 = u32::MAX;
/// These are offsets into a reply, which is an `nlmsghdr` and an `inet_diag_msg`.
const TYPE_AT: usize = 4;
const FAMILY_AT: usize = 16;
const STATE_AT: usize = 17;
const PORT_AT: usize = 20;
const ADDRESS_AT: usize = 24;
const USER_AT: usize = 80;
const INODE_AT: usize = 84;

/// A listening socket.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Listener {
    /// The address that it is bound to, which may be a wildcard.
    pub address: IpAddr,
    pub port: u16,
    /// The id of the user who opened it.
    pub user: u32,
    /// It tells the socket from any that takes its place.
    pub inode: u32,
}

/// A netlink socket. Only one thread may use it, since a query is a write followed by a read.
pub struct SockDiag(Socket);

impl SockDiag {
    pub fn open() -> io::Result<Self> {
        let kind = Type::DGRAM.nonblocking();
        Socket::new(libc::AF_NETLINK.into(), kind, Some(libc::NETLINK_SOCK_DIAG.into())).map(Self)
    }

    /// Finds the listener that a connection would reach, so wildcard and dual-stack sockets count.
    pub fn listener(&self, address: SocketAddr) -> io::Result<Option<Listener>> {
        let no_peer = (Ipv6Addr::UNSPECIFIED, 0).into();
        self.query(address, no_peer, listener_in)
    }

    /// Gives the id of the user whose open socket at `address` is connected to `peer`.
    pub fn owner(&self, address: SocketAddr, peer: SocketAddr) -> io::Result<Option<u32>> {
        self.query(address, peer, owner_in)
    }

    /// Gives `None` for an error message, which is how the kernel says that there is no such socket.
    fn query<T>(&self, address: SocketAddr, peer: SocketAddr, read: fn(&[u8]) -> Option<T>) -> io::Result<Option<T>> {
        let mut reply = [0; 256];
        (&self.0).write_all(&request(address, peer, 0, ANY_STATE))?;
        let length = (&self.0).read(&mut reply)?;
        let reply = &reply[..length];
        let is_found = reply.get(TYPE_AT..TYPE_AT + 2) == Some(&SOCK_DIAG_BY_FAMILY.to_ne_bytes());
        Ok(if is_found { read(reply) } else { None })
    }

    /// Adds the listeners of the address family of `wildcard`. After an error, replies may be left in the socket.
    fn list(&self, wildcard: SocketAddr, listeners: &mut Vec<Listener>) -> io::Result<()> {
        let mut datagram = vec![0; DATAGRAM_BYTES];
        (&self.0).write_all(&request(wildcard, wildcard, libc::NLM_F_DUMP, 1 << TCP_LISTEN))?;
        loop {
            let length = (&self.0).read(&mut datagram)?;
            let is_last = read_listeners(&datagram[..length], listeners).ok_or(io::ErrorKind::InvalidData)?;
            if is_last {
                return Ok(());
            }
        }
    }
}

/// Lists the listeners on all ports and addresses.
pub fn all_listeners() -> io::Result<Vec<Listener>> {
    let kernel = SockDiag::open()?;
    let mut listeners = Vec::new();
    kernel.list((Ipv4Addr::UNSPECIFIED, 0).into(), &mut listeners)?;
    kernel.list((Ipv6Addr::UNSPECIFIED, 0).into(), &mut listeners)?;
    Ok(listeners)
}

/// Says whether the datagram ends its list. Gives `None` if it has an error.
pub(super) fn read_listeners(mut datagram: &[u8], listeners: &mut Vec<Listener>) -> Option<bool> {
    loop {
        let length = u32::from_ne_bytes(*datagram.first_chunk()?) as usize;
        let (message, rest) = datagram.split_at_checked(length.next_multiple_of(4))?;
        let kind = message.get(TYPE_AT..)?.try_get_u16_ne().ok()?;
        if i32::from(kind) == libc::NLMSG_DONE {
            let error = message.get(HEADER_BYTES..)?.try_get_i32_ne().ok()?;
            return (error >= 0).then_some(true);
        }
        if kind != SOCK_DIAG_BY_FAMILY {
            return None;
        }
        listeners.push(listener_in(message)?);
        if rest.is_empty() {
            return Some(false);
        }
        datagram = rest;
    }
}

/// Without such a connection the kernel offers a listener on the port. A closed socket has no inode, and shows as root's.
pub(super) fn owner_in(reply: &[u8]) -> Option<u32> {
    let inode = reply.get(INODE_AT..)?.try_get_u32_ne().ok()?;
    if *reply.get(STATE_AT)? == TCP_LISTEN || inode == 0 {
        return None;
    }
    reply.get(USER_AT..)?.try_get_u32_ne().ok()
}

fn listener_in(reply: &[u8]) -> Option<Listener> {
    let octets = reply.get(ADDRESS_AT..)?;
    let address = if i32::from(*reply.get(FAMILY_AT)?) == libc::AF_INET {
        IpAddr::from(*octets.first_chunk::<4>()?)
    } else {
        IpAddr::from(*octets.first_chunk::<16>()?).to_canonical()
    };
    let user = reply.get(USER_AT..)?.try_get_u32_ne().ok()?;
    let port = reply.get(PORT_AT..)?.try_get_u16().ok()?;
    let inode = reply.get(INODE_AT..)?.try_get_u32_ne().ok()?;
    Some(Listener { address, port, user, inode })
}

/// Builds an `nlmsghdr` and an `inet_diag_req_v2`. `states` has a bit for each state of TCP.
fn request(address: SocketAddr, peer: SocketAddr, flags: i32, states: u32) -> [u8; REQUEST_BYTES] {
    let family = if address.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let mut request = [0; REQUEST_BYTES];
    let mut out = &mut request[..];
    out.put_u32_ne(REQUEST_BYTES as u32);
    out.put_u16_ne(SOCK_DIAG_BY_FAMILY);
    out.put_u16_ne((libc::NLM_F_REQUEST | flags) as u16);
    out.put_bytes(0, 8); // sequence and port id
    out.put_slice(&[family as u8, libc::IPPROTO_TCP as u8, 0, 0]);
    out.put_u32_ne(states);
    out.put_u16(address.port());
    out.put_u16(peer.port());
    out.put_slice(&padded(address.ip()));
    out.put_slice(&padded(peer.ip()));
    out.put_bytes(0, 4); // any interface
    out.put_bytes(0xff, 8); // no cookie
    request
}

fn padded(address: IpAddr) -> [u8; 16] {
    let mut octets = [0; 16];
    match address {
        IpAddr::V4(ip) => octets[..4].copy_from_slice(&ip.octets()),
        IpAddr::V6(ip) => octets = ip.octets(),
    }
    octets
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_open_connection_has_an_owner() {
        let kernel = SockDiag::open().unwrap();
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let server = listener.local_addr().unwrap();
        let stream = std::net::TcpStream::connect(server).unwrap();
        let client = stream.local_addr().unwrap();
        stream.shutdown(std::net::Shutdown::Write).unwrap();
        assert_eq!(kernel.owner(client, server).unwrap(), Some(nix::unistd::geteuid().as_raw()));
        assert_eq!(kernel.owner(server, ([127, 0, 0, 1], 1).into()).unwrap(), None);
        drop(stream);
        assert_eq!(kernel.owner(client, server).unwrap(), None);
    }

    #[test]
    fn sees_a_listener_come_and_go() {
        let kernel = SockDiag::open().unwrap();
        let listener = std::net::TcpListener::bind("127.0.0.77:0").unwrap();
        let address = listener.local_addr().unwrap();
        let ours = kernel.listener(address).unwrap().unwrap();
        assert_eq!((SocketAddr::new(ours.address, ours.port), ours.user), (address, nix::unistd::geteuid().as_raw()));
        assert_eq!(kernel.listener(([127, 0, 0, 78], address.port()).into()).unwrap(), None);
        drop(listener);
        assert_eq!(kernel.listener(address).unwrap(), None);
    }

    /// A list may skip a listener while others come and go, and other tests run meanwhile.
    #[test]
    fn a_list_of_several_datagrams_has_the_listeners_that_queries_find() {
        let kernel = SockDiag::open().unwrap();
        let sockets = Vec::from_iter((0..400).map(|_| std::net::TcpListener::bind("127.0.0.79:0").unwrap()));
        let query = |socket: &std::net::TcpListener| kernel.listener(socket.local_addr().unwrap()).unwrap().unwrap();
        let mut missing = Vec::from_iter(sockets.iter().map(query));
        for _ in 0..3 {
            let listed = all_listeners().unwrap();
            missing.retain(|listener| !listed.contains(listener));
        }
        assert_eq!(missing, []);
    }
}
