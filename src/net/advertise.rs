//! Choosing the address that this host publishes.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::Serialize;

use crate::config::value::FromText;
use crate::model::is_host_name;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Advertised {
    pub address: String,
    pub reason: String,
}

/// The `advertise` setting.
pub enum Wanted {
    Address(Address),
    Subnet(IpNet),
    Interface(String),
}

/// An IP address or a host name that a caller can connect to.
pub struct Address(pub String);

#[derive(Default)]
pub struct Network {
    /// Each interface's addresses, primary first.
    pub addresses: Vec<(String, IpAddr)>,
    pub default_route: Option<String>,
}

impl Network {
    pub fn of_this_host() -> Self {
        let table = |path| std::fs::read_to_string(path).unwrap_or_default();
        let interfaces =
            if_addrs::get_if_addrs().unwrap_or_default().into_iter().filter(|found| !found.is_link_local());
        let mut addresses: Vec<_> = interfaces.map(|found| (found.name.clone(), found.ip())).collect();
        // Java fleets prefer IPv4, and so do we.
        addresses.sort_by_key(|(_, ip)| ip.is_ipv6());
        Self { addresses, default_route: default_route(&table("/proc/net/route"), &table("/proc/net/ipv6_route")) }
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

/// The interface of the cheapest default route in the kernel's tables, IPv4 first.
fn default_route(ipv4: &str, ipv6: &str) -> Option<String> {
    let is_zero = |field: &str| field.bytes().all(|digit| digit == b'0');
    let routes =
        ipv4.lines().chain(ipv6.lines()).filter_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [interface, _, _, _, _, _, metric, mask, _, _, _] if is_zero(mask) => {
                Some((4, metric.parse().ok()?, interface))
            }
            [_, prefix, _, _, _, metric, _, _, _, interface] if is_zero(prefix) => {
                Some((6, u32::from_str_radix(metric, 16).ok()?, interface))
            }
            _ => None,
        });
    routes.filter(|(.., interface)| !matches!(*interface, "lo" | "*")).min().map(|(.., interface)| interface.into())
}

pub fn choose(wanted: &Wanted, network: &Network) -> Result<Advertised, String> {
    let (found, what) = match wanted {
        Wanted::Address(address) => {
            return Ok(Advertised { address: address.0.clone(), reason: "set by `advertise`".into() });
        }
        Wanted::Subnet(subnet) => (network.find(|_, ip| subnet.contains(ip)), format!("in {subnet}")),
        Wanted::Interface(name) => (network.find(|interface, _| interface == name), format!("on interface {name}")),
    };
    let (_, ip) = found.ok_or_else(|| format!("this host has no address {what}; it has: {}", network.summary()))?;
    Ok(Advertised { address: ip.to_string(), reason: format!("the first address {what}, as `advertise` asks") })
}

/// Never loopback, and never what the host name maps to, which is often loopback too.
pub fn choose_default(network: &Network) -> Result<Advertised, String> {
    let found = network.find(|interface, ip| Some(interface) == network.default_route.as_deref() && !ip.is_loopback());
    let (interface, ip) = found.ok_or_else(|| {
        format!(
            "this host has no default route to take an address from; set `advertise` to an address, an interface \
             or a CIDR (it has: {})",
            network.summary()
        )
    })?;
    Ok(Advertised {
        address: ip.to_string(),
        reason: format!("the address of {interface}, which has the default route"),
    })
}

impl FromText for Address {
    fn from_text(text: &str) -> Result<Self, String> {
        let text = text.trim().trim_matches(['[', ']']);
        match text.parse::<IpAddr>() {
            Ok(ip) if ip.is_unspecified() || ip.is_multicast() => {
                Err("nobody can connect to that; give this host's own address, or leave the setting out".into())
            }
            Ok(ip) => Ok(Self(ip.to_string())),
            // All digits and dots is a mistyped IP address.
            Err(_) if is_host_name(text) && text.bytes().any(|byte| byte.is_ascii_alphabetic()) => {
                Ok(Self(text.to_ascii_lowercase()))
            }
            Err(_) => Err("use an IP address or a host name, with no port".into()),
        }
    }
}

impl FromText for Wanted {
    fn from_text(text: &str) -> Result<Self, String> {
        let text = text.trim();
        // A VLAN interface such as eth0.100 has a dot too, but no host name ends in a number.
        let ends_in_number = text.rsplit('.').next().is_some_and(|last| last.parse::<u16>().is_ok());
        let starts_with_letter = text.starts_with(|c: char| c.is_ascii_alphabetic());
        if text.contains('/') {
            text.parse().map(Self::Subnet).map_err(|_| "use a CIDR such as 10.0.0.0/8".into())
        } else if starts_with_letter
            && text != "localhost"
            && !text.contains(':')
            && (ends_in_number || !text.contains('.'))
        {
            Ok(Self::Interface(text.into()))
        } else {
            Address::from_text(text).map(Self::Address)
        }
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

    #[test]
    fn chooses_by_address_interface_or_subnet() {
        let chosen = |text| Wanted::from_text(text).and_then(|wanted| choose(&wanted, &network())).map(|it| it.address);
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
