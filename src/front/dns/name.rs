//! What a queried name asks for.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::config::listeners::Dns;

pub const ADDRESS_LABEL: &str = "addr";

#[derive(Debug, PartialEq)]
pub enum Name<'a> {
    /// Outside our domain.
    Foreign,
    Apex,
    /// It has no records, but names below it do.
    Intermediate,
    Address(IpAddr),
    /// `name`, or `tag.name`; only the catalog can tell which. With `near`, the agent's zone is preferred.
    Service {
        labels: &'a str,
        near: bool,
    },
    /// `_name._tcp`, or `_name._tag` as Consul has it.
    Underscored {
        name: &'a str,
        tag: Option<&'a str>,
        near: bool,
    },
    Unknown,
}

/// `name` is in lower case, with no final dot.
pub fn classify<'a>(name: &'a str, settings: &Dns) -> Name<'a> {
    let Some(inside) = strip_labels(name, &settings.domain) else { return Name::Foreign };
    if inside.is_empty() {
        return Name::Apex;
    }
    let inside =
        settings.datacenter.as_deref().and_then(|datacenter| strip_labels(inside, datacenter)).unwrap_or(inside);
    match inside.rsplit_once('.').unwrap_or(("", inside)) {
        ("", "" | "service" | "near" | "_tcp" | ADDRESS_LABEL) | ("_tcp", "service" | "near") => Name::Intermediate,
        (digits, ADDRESS_LABEL) => address(digits).map_or(Name::Unknown, Name::Address),
        (labels, kind @ ("service" | "near")) => {
            underscored(labels, kind == "near").unwrap_or(Name::Service { labels, near: kind == "near" })
        }
        _ => underscored(inside, false).unwrap_or(Name::Unknown),
    }
}

fn strip_labels<'a>(name: &'a str, suffix: &str) -> Option<&'a str> {
    name.strip_suffix(suffix).and_then(|rest| if rest.is_empty() { Some(rest) } else { rest.strip_suffix('.') })
}

fn underscored(labels: &str, near: bool) -> Option<Name<'_>> {
    let (name, protocol) = labels.strip_prefix('_')?.rsplit_once("._")?;
    Some(Name::Underscored { name, tag: Some(protocol).filter(|protocol| *protocol != "tcp"), near })
}

fn address(digits: &str) -> Option<IpAddr> {
    let number = u128::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))?;
    match digits.len() {
        8 => Some(Ipv4Addr::from_bits(number as u32).into()),
        32 => Some(Ipv6Addr::from_bits(number).into()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_our_names_and_consuls() {
        let settings = crate::config::tests::with("dns: { domain: consul }").dns;
        let plain = |labels| Name::Service { labels, near: false };
        for (name, expected) in [
            ("notconsul", Name::Foreign),
            ("consul", Name::Apex),
            ("dc1.consul", Name::Intermediate),
            ("_tcp.service.consul", Name::Intermediate),
            ("v2.orders.service.consul", plain("v2.orders")),
            ("service.service.dc1.consul", plain("service")),
            ("orders.service.dc2.consul", Name::Unknown),
            ("orders.near.consul", Name::Service { labels: "orders", near: true }),
            ("_my_db._tcp.service.consul", Name::Underscored { name: "my_db", tag: None, near: false }),
            ("_db._v2.consul", Name::Underscored { name: "db", tag: Some("v2"), near: false }),
            ("c000020a.addr.consul", Name::Address([192, 0, 2, 10].into())),
            ("+000020a.addr.consul", Name::Unknown),
        ] {
            assert_eq!(classify(name, &settings), expected, "{name}");
        }
    }
}
