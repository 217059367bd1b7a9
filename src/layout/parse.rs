//! The parts of a node that several layouts read in the same way.

use std::net::Ipv6Addr;

use serde::Deserialize;
use serde_json::Value;

use super::DecodeError;
use crate::model::{Instance, authority, labels};

/// DNS allows no longer name.
const MAX_HOST_BYTES: usize = 255;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// Curator and go-zookeeper put this, a GUID and a dash before the name of a protected node.
const PROTECTED: &str = "_c_";
/// Curator's GUID has dashes of its own, and go-zookeeper's has none.
const GUID_LENGTHS: [usize; 2] = [36, 32];

/// Parses a node's data. `whose` names the format in the error.
///
/// Like Jackson, it ignores a byte order mark and whatever follows the value.
pub fn json<'a, T: Deserialize<'a>>(data: &'a [u8], whose: &'static str) -> Result<T, DecodeError> {
    let data = data.strip_prefix(BYTE_ORDER_MARK).unwrap_or(data);
    let mut deserializer = serde_json::Deserializer::from_slice(data);
    T::deserialize(&mut deserializer).map_err(|error| DecodeError::Json {
        whose,
        category: error.classify(),
        column: error.column(),
    })
}

/// Parses a JSON object. Anything else is refused first, since serde would also fill a struct from a list.
pub fn object<'a, T: Deserialize<'a>>(data: &'a [u8]) -> Option<T> {
    let text = data.strip_prefix(BYTE_ORDER_MARK).unwrap_or(data);
    if !text.trim_ascii_start().starts_with(b"{") {
        return None;
    }
    json(text, "an object's").ok()
}

/// Reads a whole number, which may be quoted or have a fraction. As in Jackson, the fraction is dropped.
pub fn whole_number(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| labels::whole_number(&labels::text(value)?))
}

/// Reads `true` or `false` as Jackson does, which also takes them in quotes or as numbers.
pub fn flag(value: &Value) -> Option<bool> {
    match value {
        Value::Bool(flag) => Some(*flag),
        Value::String(text) if text.trim().eq_ignore_ascii_case("true") => Some(true),
        Value::String(text) if text.trim().eq_ignore_ascii_case("false") => Some(false),
        other => whole_number(other).map(|number| number != 0),
    }
}

/// Reads a port. Writers say that there is none with null, empty text, 0 or a negative number.
pub fn port(value: &Value) -> Result<Option<u16>, DecodeError> {
    if value.is_null() || value.as_str().is_some_and(|text| text.trim().is_empty()) {
        return Ok(None);
    }
    match whole_number(value) {
        None => Err(DecodeError::InvalidPort),
        Some(..=0) => Ok(None),
        Some(number) => u16::try_from(number).map(Some).map_err(|_| DecodeError::InvalidPort),
    }
}

/// A host without spaces and brackets around it, and without the scope that Java adds to an IPv6 address.
///
/// A scope names an interface of the writer's host, so it means nothing on another.
pub fn bare_host(text: &str) -> &str {
    let host = text.trim().trim_matches(['[', ']']);
    match host.split_once('%') {
        Some((address, _)) if is_ipv6(address) => address,
        _ => host,
    }
}

pub fn is_ipv6(text: &str) -> bool {
    text.parse::<Ipv6Addr>().is_ok()
}

/// Checks that a host and a port can be called, and gives the [`bare_host`].
pub fn endpoint(host: &str, port: Option<u16>) -> Result<(&str, u16), DecodeError> {
    let Some(port @ 1..) = port else { return Err(DecodeError::NoPort) };
    let host = bare_host(host);
    let is_host = host.chars().all(|c| c.is_alphanumeric() || ".-_".contains(c)) || is_ipv6(host);
    if host.is_empty() || host.len() > MAX_HOST_BYTES || !is_host {
        return Err(DecodeError::InvalidHost);
    }
    Ok((host, port))
}

/// An instance whose id is `host:port`, for layouts in which nothing else is both unique and stable.
pub fn instance_at(host: &str, port: Option<u16>) -> Result<Instance, DecodeError> {
    let (host, port) = endpoint(host, port)?;
    Ok(Instance::new(authority(host, port), host, Some(port)))
}

/// Reads an instance from `host:port`, with or without brackets.
pub fn instance_named(text: &str) -> Result<Instance, DecodeError> {
    let (host, port) = text.rsplit_once(':').ok_or(DecodeError::NameHasNoAddress)?;
    instance_at(host, port.parse().ok())
}

/// A node's name as its writer asked for it, without the prefix of a protected node.
pub fn unprotected(name: &str) -> &str {
    let Some(rest) = name.strip_prefix(PROTECTED) else { return name };
    let after_guid = |length: usize| {
        let (guid, after) = rest.split_at_checked(length)?;
        let is_guid = guid.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
        after.strip_prefix('-').filter(|_| is_guid)
    };
    GUID_LENGTHS.into_iter().find_map(after_guid).unwrap_or(name)
}
