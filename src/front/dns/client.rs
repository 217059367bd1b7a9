//! Who asks, and how large a reply it may get.

use std::net::IpAddr;

use super::wire::Transport;
use crate::config::listeners::Dns;

/// The most that a datagram can carry over IPv4. IPv6 allows 20 bytes more.
const WHOLE_DATAGRAM: u16 = 65_507;
/// This is what HAProxy is usually set to take.
const PRIVATE_DATAGRAM: u16 = 8192;
/// This crosses the Internet in one packet.
const PUBLIC_DATAGRAM: u16 = 1232;

/// Who asks, and how.
#[derive(Clone, Copy)]
pub struct Client {
    /// Over UDP, this is only what the packet claims.
    pub ip: Option<IpAddr>,
    /// The address of ours to which the query came.
    pub asked_at: IpAddr,
    pub transport: Transport,
}

impl Client {
    /// The largest reply over UDP, whatever the query offers. A forged query sends its reply to a victim, so the
    /// further a reply could travel, the smaller it is.
    pub fn largest_datagram(&self, settings: &Dns) -> u16 {
        let Some(ip) = self.ip.map(|ip| ip.to_canonical()) else { return PUBLIC_DATAGRAM };
        let is_this_host = ip.is_loopback() || ip == self.asked_at.to_canonical();
        if is_this_host || settings.forward_for.iter().any(|network| network.contains(&ip)) {
            WHOLE_DATAGRAM
        } else if is_private(ip) {
            PRIVATE_DATAGRAM
        } else {
            PUBLIC_DATAGRAM
        }
    }
}

/// Whether the Internet has no route to the address.
fn is_private(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => {
            // Some clusters take their pods' addresses from 100.64.0.0/10.
            let is_shared = matches!(ip.octets(), [100, 64..128, ..]);
            ip.is_private() || ip.is_link_local() || is_shared
        }
        IpAddr::V6(ip) => ip.is_unique_local() || ip.is_unicast_link_local(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_that_could_travel_further_is_smaller() {
        let settings = crate::config::tests::with("dns: { forward_for: [198.51.100.0/24] }").dns;
        for (addresses, size) in [
            ("127.0.0.9 ::1 ::ffff:127.0.0.1 192.0.2.1 198.51.100.7", WHOLE_DATAGRAM),
            ("10.1.2.3 172.16.0.1 ::ffff:192.168.0.1 100.127.0.1 fd00::1 fe80::1", PRIVATE_DATAGRAM),
            ("192.0.2.2 100.128.0.1 2001:db8::1", PUBLIC_DATAGRAM),
        ] {
            for address in addresses.split(' ') {
                let ip = Some(address.parse().unwrap());
                let client = Client { ip, asked_at: [192, 0, 2, 1].into(), transport: Transport::Udp };
                assert_eq!(client.largest_datagram(&settings), size, "{address}");
            }
        }
    }
}
