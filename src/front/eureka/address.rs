//! Choosing the address at which other hosts reach an app, whose client only guesses at its own.

use std::net::IpAddr;

use super::info::Info;
use crate::net::advertise::Address;

/// What the agent knows of the host that it shares with the app.
pub struct ThisHost<'a> {
    /// The kernel's name for the host.
    pub name: &'a str,
    pub advertised: Option<&'a str>,
}

#[derive(Debug, thiserror::Error)]
#[error("neither `ipAddr` nor `hostName` is an address that can be connected to")]
pub struct NoAddress;

/// Gives the native address, and puts it in the place of any host name or IP address that works only on this host.
pub fn make_reachable(info: &mut Info, host: &ThisHost) -> Result<String, NoAddress> {
    let address = choose_address(info, host)?;
    let works_only_here = |text: &str| is_loopback(text) && !is_loopback(&address);
    if works_only_here(&info.ip_addr) {
        info.ip_addr = address.clone();
    }
    // A certificate is for the name, so an app that uses TLS has seen to it that the name resolves.
    let may_not_resolve = is_own_name(&info.host_name, host) && !info.secure_port.enabled;
    if works_only_here(&info.host_name) || may_not_resolve {
        replace_host_name(info, &address);
    }
    Ok(address)
}

fn choose_address(info: &Info, host: &ThisHost) -> Result<String, NoAddress> {
    let host_name = info.host_name.trim();
    // Eureka's clients connect to `hostName`, so an IP address there is the one that is meant.
    let mut candidates: Vec<&str> =
        [host_name, info.ip_addr.trim()].into_iter().filter(|text| ip(text).is_some()).collect();
    if !is_own_name(host_name, host) {
        candidates.push(host_name);
    }
    candidates.extend(host.advertised);
    let usable = candidates.into_iter().filter_map(|text| text.parse::<Address>().ok());
    // An agent that advertises loopback has its whole fleet on one host. Elsewhere, loopback is the last resort.
    let fleet_is_local = host.advertised.is_some_and(is_loopback);
    let best = usable.min_by_key(|address| is_loopback(&address.0) && !fleet_is_local).ok_or(NoAddress)?;
    Ok(best.0)
}

/// Replaces the host name in the record, and in its URLs.
fn replace_host_name(info: &mut Info, address: &str) {
    let old = in_url(&info.host_name);
    let new = in_url(address);
    info.host_name = address.into();
    for url in info.urls() {
        for end in [':', '/'] {
            *url = url.replacen(&format!("://{old}{end}"), &format!("://{new}{end}"), 1);
        }
    }
}

/// A host as a URL has it, with brackets around an IPv6 address.
fn in_url(host: &str) -> String {
    if host.contains(':') { format!("[{host}]") } else { host.into() }
}

fn ip(text: &str) -> Option<IpAddr> {
    text.trim().trim_matches(['[', ']']).parse().ok()
}

fn is_loopback(host: &str) -> bool {
    match ip(host) {
        Some(ip) => ip.is_loopback() || ip.is_unspecified(),
        None => first_label(host).eq_ignore_ascii_case("localhost"),
    }
}

/// Whether it is this host's name with no domain that DNS could serve. Clients default to that in a pod or a bare VM.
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
        // A row has the advertised address, the given `hostName` and `ipAddr`, and the native address with those two.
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
