//! Choosing the address that this host publishes.

use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use serde::Serialize;

use crate::model::is_host_name;

/// The address that this host publishes, and why it was chosen.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Advertised {
    pub address: String,
    pub reason: String,
}

/// Why some text is not an [`Address`] or a [`Wanted`]. The message says what to write instead.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum InvalidAddress {
    #[error("nobody can connect to that; give this host's own address, or leave the setting out")]
    Unreachable,
    #[error("use an IP address or a host name, with no port")]
    Malformed,
    #[error("use a CIDR such as 10.0.0.0/8")]
    MalformedSubnet,
}

/// Why this host has no address to publish. `available` lists those that it has.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum NoAddress {
    #[error("this host has no address {wanted}; it has: {available}")]
    NoMatch { wanted: String, available: String },
    #[error(
        "this host has no default route to take an address from; set `advertise` to an address, an interface \
         or a CIDR (it has: {available})"
    )]
    NoDefaultRoute { available: String },
}

/// The `advertise` setting.
pub enum Wanted {
    Address(Address),
    Subnet(IpNet),
    Interface(String),
}

/// An IP address or a host name that a caller can connect to.
pub struct Address(pub String);

/// This host's interfaces and default route at one moment. The default value is a host with neither.
#[derive(Default)]
pub struct Network {
    /// Each interface's addresses, primary first.
    pub addresses: Vec<(String, IpAddr)>,
    pub default_route: Option<String>,
}

impl Network {
    pub fn of_this_host() -> Self {
        let mut addresses = Vec::new();
        for interface in if_addrs::get_if_addrs().unwrap_or_default() {
            if !interface.is_link_local() {
                addresses.push((interface.name.clone(), interface.ip()));
            }
        }
        // Java fleets prefer IPv4, and so do we.
        addresses.sort_by_key(|(_, ip)| ip.is_ipv6());
        let ipv4_routes = std::fs::read_to_string("/proc/net/route").unwrap_or_default();
        let ipv6_routes = std::fs::read_to_string("/proc/net/ipv6_route").unwrap_or_default();
        Self { addresses, default_route: default_route(&ipv4_routes, &ipv6_routes) }
    }

    fn find(&self, wanted: impl Fn(&str, &IpAddr) -> bool) -> Option<&(String, IpAddr)> {
        self.addresses.iter().find(|(interface, ip)| wanted(interface, ip))
    }

    fn summary(&self) -> String {
        self.addresses.iter().map(|(interface, ip)| format!("{interface} {ip}")).collect::<Vec<_>>().join(", ")
    }
}

/// Whether an interface of this host has the address now.
pub fn is_own(ip: IpAddr) -> bool {
    let ip = ip.to_canonical();
    ip.is_loopback() || own_addresses().is_ok_and(|own| own.contains(&ip))
}

/// The addresses of this host's interfaces, loopback included.
pub fn own_addresses() -> std::io::Result<Vec<IpAddr>> {
    Ok(if_addrs::get_if_addrs()?.iter().map(if_addrs::Interface::ip).collect())
}

/// A default route. Of two routes, the lesser is preferred.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct DefaultRoute<'a> {
    is_ipv6: bool,
    metric: u32,
    interface: &'a str,
}

impl<'a> DefaultRoute<'a> {
    /// Reads one line of the kernel's IPv4 or IPv6 table. Any other route gives `None`.
    fn parse(line: &'a str) -> Option<Self> {
        let is_zero = |field: &str| field.bytes().all(|digit| digit == b'0');
        let fields: Vec<&str> = line.split_whitespace().collect();
        match fields[..] {
            [interface, _, _, _, _, _, metric, mask, _, _, _] if is_zero(mask) => {
                Some(Self { is_ipv6: false, metric: metric.parse().ok()?, interface })
            }
            [_, prefix, _, _, _, metric, _, _, _, interface] if is_zero(prefix) => {
                Some(Self { is_ipv6: true, metric: u32::from_str_radix(metric, 16).ok()?, interface })
            }
            _ => None,
        }
    }
}

/// Returns the interface of the cheapest default route in the kernel's tables, IPv4 first.
pub(super) fn default_route(ipv4: &str, ipv6: &str) -> Option<String> {
    let routes = ipv4.lines().chain(ipv6.lines()).filter_map(DefaultRoute::parse);
    let cheapest = routes.filter(|route| !matches!(route.interface, "lo" | "*")).min()?;
    Some(cheapest.interface.into())
}

/// Finds the address that the `advertise` setting asks for.
pub fn choose(wanted: &Wanted, network: &Network) -> Result<Advertised, NoAddress> {
    let (found, what) = match wanted {
        Wanted::Address(address) => {
            return Ok(Advertised { address: address.0.clone(), reason: "set by `advertise`".into() });
        }
        Wanted::Subnet(subnet) => (network.find(|_, ip| subnet.contains(ip)), format!("in {subnet}")),
        Wanted::Interface(name) => (network.find(|interface, _| interface == name), format!("on interface {name}")),
    };
    let Some((_, ip)) = found else {
        return Err(NoAddress::NoMatch { wanted: what, available: network.summary() });
    };
    Ok(Advertised { address: ip.to_string(), reason: format!("the first address {what}, as `advertise` asks") })
}

/// Takes the address of the default route's interface. The host name is no guide, since it often maps to loopback.
pub fn choose_default(network: &Network) -> Result<Advertised, NoAddress> {
    let found = network.find(|interface, ip| Some(interface) == network.default_route.as_deref() && !ip.is_loopback());
    let Some((interface, ip)) = found else {
        return Err(NoAddress::NoDefaultRoute { available: network.summary() });
    };
    let reason = format!("the address of {interface}, which has the default route");
    Ok(Advertised { address: ip.to_string(), reason })
}

impl FromStr for Address {
    type Err = InvalidAddress;

    fn from_str(text: &str) -> Result<Self, InvalidAddress> {
        let text = text.trim().trim_matches(['[', ']']);
        match text.parse::<IpAddr>() {
            Ok(ip) if ip.is_unspecified() || ip.is_multicast() => Err(InvalidAddress::Unreachable),
            Ok(ip) => Ok(Self(ip.to_string())),
            // A name of only digits and dots is a mistyped IP address.
            Err(_) if is_host_name(text) && text.bytes().any(|byte| byte.is_ascii_alphabetic()) => {
                Ok(Self(text.to_ascii_lowercase()))
            }
            Err(_) => Err(InvalidAddress::Malformed),
        }
    }
}

impl FromStr for Wanted {
    type Err = InvalidAddress;

    fn from_str(text: &str) -> Result<Self, InvalidAddress> {
        let text = text.trim();
        if text.contains('/') {
            text.parse().map(Self::Subnet).map_err(|_| InvalidAddress::MalformedSubnet)
        } else if is_interface_name(text) {
            Ok(Self::Interface(text.into()))
        } else {
            text.parse().map(Self::Address)
        }
    }
}

fn is_interface_name(text: &str) -> bool {
    let starts_with_letter = text.starts_with(|c: char| c.is_ascii_alphabetic());
    if !starts_with_letter || text == "localhost" || text.contains(':') {
        return false;
    }
    match text.rsplit_once('.') {
        // A VLAN interface such as eth0.100 has a dot too, but no host name ends in a number.
        Some((_, last)) => last.parse::<u16>().is_ok(),
        None => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn network() -> Network {
        let addresses =
            [("lo", "127.0.0.1"), ("docker0", "172.17.0.1"), ("eth0", "192.0.2.10"), ("eth0.7", "10.1.2.3")];
        Network {
            addresses: addresses.iter().map(|(name, ip)| (name.to_string(), ip.parse().unwrap())).collect(),
            default_route: Some("eth0".into()),
        }
    }

    fn chosen(text: &str) -> anyhow::Result<String> {
        Ok(choose(&text.parse()?, &network())?.address)
    }

    #[test]
    fn chooses_by_address_interface_or_subnet() {
        assert_eq!(choose_default(&network()).unwrap().address, "192.0.2.10");
        for (text, address) in [
            ("lo", "127.0.0.1"),
            ("eth0.7", "10.1.2.3"),
            ("10.0.0.0/8", "10.1.2.3"),
            ("a.example", "a.example"),
            ("fd00::1", "fd00::1"),
        ] {
            assert_eq!(chosen(text).unwrap(), address);
        }
        for text in ["0.0.0.0", "::", "eth9", "198.51.100.0/24", "10.0.0.256", "10.0.0.1:80"] {
            assert!(chosen(text).is_err(), "{text}");
        }
    }

    #[test]
    fn takes_the_cheapest_default_route() {
        let ipv4 = "Iface Destination Gateway Flags RefCnt Use Metric Mask MTU Window IRTT\n\
                    wlan0 00000000 0100A8C0 0003 0 0 600 00000000 0 0 0\n\
                    eth0 00000000 010200C0 0003 0 0 100 00000000 0 0 0\n\
                    docker0 000011AC 00000000 0001 0 0 0 0000FFFF 0 0 0";
        let ipv6 = "0 00 0 00 0 ffffffff 1 0 00200200 lo\n0 00 0 00 fe80 00000400 1 0 00000003 eth6";
        assert_eq!(default_route(ipv4, ipv6).as_deref(), Some("eth0"));
        assert_eq!(default_route("", ipv6).as_deref(), Some("eth6"));
    }
}
