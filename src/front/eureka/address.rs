//! Choosing the address at which other hosts reach an app, whose client only guesses at its own.

use std::net::IpAddr;

use super::info::Info;
use crate::config::value::FromText;
use crate::net::advertise::Address;

pub struct ThisHost<'a> {
    /// The kernel's name for it.
    pub name: &'a str,
    pub advertised: Option<&'a str>,
}

/// Gives the native address, and puts it in the place of any host name or IP address that works only on this host.
pub fn make_reachable(info: &mut Info, host: &ThisHost) -> Result<String, String> {
    let given = [info.host_name.trim(), info.ip_addr.trim()];
    // Eureka's clients connect to `hostName`, so an IP address there is the one that is meant.
    let ips = given.into_iter().filter(|text| ip(text).is_some());
    let usable = |text: &str| Address::from_text(text).ok().map(|address| address.0);
    let name = Some(given[0]).filter(|name| !is_own_name(name, host));
    let candidates = ips.chain(name).chain(host.advertised).filter_map(usable);
    // An agent that advertises loopback has its whole fleet on one host.
    let fleet_is_local = host.advertised.is_some_and(is_loopback);
    let address = candidates
        .min_by_key(|address| is_loopback(address) && !fleet_is_local)
        .ok_or("neither `ipAddr` nor `hostName` is an address that can be connected to")?;

    let is_lost = |text: &str| is_loopback(text) && !is_loopback(&address);
    if is_lost(&info.ip_addr) {
        info.ip_addr = address.clone();
    }
    // A certificate is for the name, so an app that uses TLS has seen to it that the name resolves.
    if is_lost(&info.host_name) || is_own_name(&info.host_name, host) && !info.secure_port.enabled {
        let old = std::mem::replace(&mut info.host_name, address.clone());
        let [old, new] =
            [&old, &address].map(|host| if host.contains(':') { format!("[{host}]") } else { host.clone() });
        for url in info.urls() {
            *url = [':', '/']
                .iter()
                .fold(url.clone(), |url, end| url.replacen(&format!("://{old}{end}"), &format!("://{new}{end}"), 1));
        }
    }
    Ok(address)
}

fn ip(text: &str) -> Option<IpAddr> {
    text.trim().trim_matches(['[', ']']).parse().ok()
}

fn is_loopback(host: &str) -> bool {
    ip(host).map_or_else(
        || first_label(host).eq_ignore_ascii_case("localhost"),
        |ip| ip.is_loopback() || ip.is_unspecified(),
    )
}

/// This host's name with no domain that DNS could serve: the default of a client in a pod, a container or a bare VM.
fn is_own_name(name: &str, host: &ThisHost) -> bool {
    let (label, domain) = name.split_once('.').unwrap_or((name, ""));
    label.eq_ignore_ascii_case(first_label(host.name)) && matches!(domain, "" | "local" | "localdomain")
}

fn first_label(name: &str) -> &str {
    name.split_once('.').map_or(name, |(label, _)| label)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Instance;

    #[test]
    fn only_what_other_hosts_cannot_use_is_replaced() {
        const LAN: &str = "192.0.2.10";
        // Advertised, `hostName` and `ipAddr`; then the native address, `hostName` and `ipAddr`.
        for (advertised, given, expected) in [
            (LAN, ["pod-7", "10.0.0.7"], ["10.0.0.7", "10.0.0.7", "10.0.0.7"]),
            (LAN, ["pod-7.localdomain", "127.0.1.1"], [LAN, LAN, LAN]),
            (LAN, ["localhost", "127.0.0.1"], [LAN, LAN, LAN]),
            (LAN, ["pod-7.example.org", "10.0.0.7"], ["10.0.0.7", "pod-7.example.org", "10.0.0.7"]),
            (LAN, ["orders", "10.0.0.7"], ["10.0.0.7", "orders", "10.0.0.7"]),
            (LAN, ["a.example.org", "0.0.0.0"], ["a.example.org", "a.example.org", "a.example.org"]),
            (LAN, ["198.51.100.1", "10.0.0.7"], ["198.51.100.1", "198.51.100.1", "10.0.0.7"]),
            ("127.0.0.1", ["localhost", "127.0.0.2"], ["127.0.0.2", "localhost", "127.0.0.2"]),
            ("127.0.0.1", ["orders", "127.0.0.2"], ["127.0.0.2", "orders", "127.0.0.2"]),
        ] {
            let mut info = Info::of("orders", &Instance::new("i", given[0], Some(80)));
            info.ip_addr = given[1].into();
            let address = make_reachable(&mut info, &ThisHost { name: "pod-7", advertised: Some(advertised) }).unwrap();
            assert_eq!([&address, &info.host_name, &info.ip_addr], expected, "{given:?}");
            assert_eq!(info.home_page_url, Some(format!("http://{}:80/", expected[1])));
        }
    }
}
