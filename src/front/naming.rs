//! What a name asks for, as DNS and xDS read it.

pub mod tags;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::config::Config;
use crate::config::listeners::Dns;
use crate::node::{Filter, ZonePreference};

pub const ADDRESS_LABEL: &str = "addr";
/// Each entry of a Kubernetes pod's usual search list ends in this.
const CLUSTER_DOMAIN: &str = "cluster.local";

/// What a name means by its form alone, whether or not such a service exists.
#[derive(Debug, PartialEq)]
pub enum Name<'a> {
    /// The name is outside our domain.
    Foreign,
    Apex,
    /// It has no records, but names below it do.
    Intermediate,
    Address(IpAddr),
    /// `name`, or `tag.name`; only the catalog can tell which.
    Service {
        labels: &'a str,
        choice: Choice,
    },
    /// `_name._tcp`, or `_name._tag` as Consul has it.
    Underscored {
        name: &'a str,
        tag: Option<&'a str>,
        choice: Choice,
    },
    /// It has no records, and only the catalog can tell whether names below it do. See [`is_above_underscored`].
    Other(&'a str),
    Unknown,
}

/// Which of a service's instances a name asks for, by the label after the service's name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Choice {
    /// The label is `service`.
    All,
    /// The label is `near`, and the agent's zone is preferred.
    Near,
    /// The label is `pick`, and the answer has one record.
    One,
}

impl Choice {
    /// What a name asks for, beside its service and tag.
    pub fn filter(self, registry: Option<&str>, config: &Config) -> Filter {
        let own_zone = config.placement.zone.as_deref().filter(|_| self == Self::Near);
        let prefer = ZonePreference::new(own_zone, config.pick.zone_minimum);
        Filter { prefer, registry: registry.map(String::from), ..Filter::default() }
    }
}

/// As [`classify`], but a registry's name may stand where a datacenter does. That registry is given too.
pub fn classify_with_registry<'a>(name: &'a str, config: &'a Config) -> (Name<'a>, Option<&'a str>) {
    let inside = strip_labels(name, &config.dns.domain).unwrap_or_default();
    let (labels, last) = inside.rsplit_once('.').unwrap_or(("", inside));
    let registry = config.placement.registries.iter().find(|registry| registry.name.eq_ignore_ascii_case(last));
    let usual = classify(name, &config.dns);
    let Some(registry) = registry.filter(|_| !last.is_empty()) else { return (usual, None) };
    let is_datacenter = config.dns.datacenter.as_deref() == Some(last);
    // A name that has a meaning already keeps it, even if a registry is called `service`.
    match usual {
        Name::Other(_) if labels.is_empty() => (Name::Intermediate, None),
        // The form `_name._tag` would take the registry's name for the end of its tag.
        Name::Other(_) | Name::Underscored { tag: Some(_), .. } if !is_datacenter && !is_kind(last) => {
            (classify_inside(labels), Some(&registry.name))
        }
        _ => (usual, Some(&*registry.name).filter(|_| is_datacenter)),
    }
}

fn is_kind(label: &str) -> bool {
    classify_inside(label) == Name::Intermediate
}

/// `name` is in lower case, with no final dot.
pub fn classify<'a>(name: &'a str, settings: &Dns) -> Name<'a> {
    let Some(inside) = strip_labels(name, &settings.domain) else { return Name::Foreign };
    if inside.is_empty() {
        return Name::Apex;
    }
    let inside = match &settings.datacenter {
        Some(datacenter) if strip_labels(datacenter, inside).is_some() => return Name::Intermediate,
        Some(datacenter) => strip_labels(inside, datacenter).unwrap_or(inside),
        None => inside,
    };
    classify_inside(inside)
}

/// `inside` is what stands before the domain and any datacenter.
fn classify_inside(inside: &str) -> Name<'_> {
    match inside.rsplit_once('.').unwrap_or(("", inside)) {
        ("", "_tcp" | ADDRESS_LABEL) | ("" | "_tcp", "service" | "near" | "pick") => Name::Intermediate,
        (digits, ADDRESS_LABEL) => address(digits).map_or(Name::Unknown, Name::Address),
        (labels, "service") => service(labels, Choice::All),
        (labels, "near") => service(labels, Choice::Near),
        (labels, "pick") => service(labels, Choice::One),
        _ => underscored(inside, Choice::All).unwrap_or(Name::Other(inside)),
    }
}

/// Whether `labels` may be the end of a name of the form `_name._tag`.
///
/// Only loading every service would tell which tags exist, so any label with an underscore counts as one, and so do
/// the numbers at the end of a version such as `_1.0.0`.
pub fn is_above_underscored(labels: &str, ends_a_dotted_name: impl Fn(&str) -> bool) -> bool {
    if let Some((end_of_name, _tag)) = labels.rsplit_once("._") {
        return ends_a_dotted_name(end_of_name);
    }
    labels.split('.').all(|label| label.starts_with('_') || label.bytes().all(|byte| byte.is_ascii_digit()))
}

/// Whether this is a name of ours to which a pod's resolver has added an entry of its search list.
pub fn is_search_list_detour(name: &str, settings: &Dns) -> bool {
    if strip_labels(name, CLUSTER_DOMAIN).is_none() {
        return false;
    }
    splits(name).any(|(searched, _entry)| match classify(searched, settings) {
        Name::Service { .. } | Name::Address(_) => true,
        // Without `service`, this is also the form of the cluster's own SRV names.
        Name::Underscored { choice, .. } => choice != Choice::All || searched.contains(".service."),
        _ => false,
    })
}

/// The text before and after each dot, from left to right.
pub fn splits(labels: &str) -> impl Iterator<Item = (&str, &str)> {
    labels.match_indices('.').map(|(dot, _)| (&labels[..dot], &labels[dot + 1..]))
}

/// The labels before `suffix`, if the name ends with those whole labels.
fn strip_labels<'a>(name: &'a str, suffix: &str) -> Option<&'a str> {
    let rest = name.strip_suffix(suffix)?;
    if rest.is_empty() { Some(rest) } else { rest.strip_suffix('.') }
}

fn service(labels: &str, choice: Choice) -> Name<'_> {
    underscored(labels, choice).unwrap_or(Name::Service { labels, choice })
}

fn underscored(labels: &str, choice: Choice) -> Option<Name<'_>> {
    let (name, protocol) = labels.strip_prefix('_')?.rsplit_once("._")?;
    let tag = if protocol == "tcp" { None } else { Some(protocol) };
    Some(Name::Underscored { name, tag, choice })
}

/// Reads the label that [`address_label`] writes.
fn address(digits: &str) -> Option<IpAddr> {
    // The parser of numbers would accept a sign.
    if digits.starts_with('+') {
        return None;
    }
    let number = u128::from_str_radix(digits, 16).ok()?;
    match digits.len() {
        8 => Some(Ipv4Addr::from_bits(number as u32).into()),
        32 => Some(Ipv6Addr::from_bits(number).into()),
        _ => None,
    }
}

/// Writes an address into `buffer` as the hexadecimal label that stands before [`ADDRESS_LABEL`].
pub fn address_label(ip: IpAddr, buffer: &mut [u8; 32]) -> &str {
    let octets: &[u8] = match ip {
        IpAddr::V4(ip) => &ip.octets(),
        IpAddr::V6(ip) => &ip.octets(),
    };
    let digits = &mut buffer[..octets.len() * 2];
    // Neither step can fail: the length is right, and the digits are ASCII.
    _ = hex::encode_to_slice(octets, digits);
    str::from_utf8(digits).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_our_names_and_consuls() {
        let settings = crate::config::tests::with("dns: { domain: consul }").dns;
        let plain = |labels| Name::Service { labels, choice: Choice::All };
        for (name, expected) in [
            ("notconsul", Name::Foreign),
            ("consul", Name::Apex),
            ("dc1.consul", Name::Intermediate),
            ("_tcp.service.consul", Name::Intermediate),
            ("v2.orders.service.consul", plain("v2.orders")),
            ("service.service.dc1.consul", plain("service")),
            ("orders.service.dc2.consul", Name::Other("orders.service.dc2")),
            ("orders.near.consul", Name::Service { labels: "orders", choice: Choice::Near }),
            ("v2.orders.pick.dc1.consul", Name::Service { labels: "v2.orders", choice: Choice::One }),
            ("pick.consul", Name::Intermediate),
            ("_my_db._tcp.service.consul", Name::Underscored { name: "my_db", tag: None, choice: Choice::All }),
            ("_db._v2.consul", Name::Underscored { name: "db", tag: Some("v2"), choice: Choice::All }),
            ("c000020a.addr.consul", Name::Address([192, 0, 2, 10].into())),
            ("+000020a.addr.consul", Name::Unknown),
        ] {
            assert_eq!(classify(name, &settings), expected, "{name}");
        }
        let settings = crate::config::tests::with("dns: { datacenter: a.eu }").dns;
        assert_eq!(classify("eu.zk.internal", &settings), Name::Intermediate);
    }

    #[test]
    fn a_registrys_name_stands_where_a_datacenter_does() {
        let config = crate::config::tests::with(
            "registries: [{ name: DC2 }, { name: dc1, root: /a }, { name: service, root: /b }]",
        );
        let orders = || Name::Service { labels: "orders", choice: Choice::All };
        for (name, expected) in [
            ("orders.service.zk.internal", (orders(), None)),
            ("orders.service.dc1.zk.internal", (orders(), Some("dc1"))),
            ("orders.service.dc2.zk.internal", (orders(), Some("DC2"))),
            (
                "_db._tcp.dc2.zk.internal",
                (Name::Underscored { name: "db", tag: None, choice: Choice::All }, Some("DC2")),
            ),
            ("service.dc2.zk.internal", (Name::Intermediate, Some("DC2"))),
            ("dc2.zk.internal", (Name::Intermediate, None)),
            ("orders.service.dc3.zk.internal", (Name::Other("orders.service.dc3"), None)),
        ] {
            assert_eq!(classify_with_registry(name, &config), expected, "{name}");
        }
    }

    #[test]
    fn a_name_of_the_cluster_is_no_detour() {
        let settings = crate::config::tests::with("dns: { domain: consul }").dns;
        for (name, is_detour) in [
            ("orders.service.consul.default.svc.cluster.local", true),
            ("_orders._tcp.service.dc1.consul.svc.cluster.local", true),
            ("orders.pick.consul.svc.cluster.local", true),
            ("c000020a.addr.consul.cluster.local", true),
            ("orders.service.consul.example.com", false),
            ("server-0.server.consul.svc.cluster.local", false),
            ("_http._tcp.consul.default.svc.cluster.local", false),
        ] {
            assert_eq!(is_search_list_detour(name, &settings), is_detour, "{name}");
        }
    }
}
