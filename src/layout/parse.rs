//! The parts of a node that several layouts read in the same way.

use serde::Deserialize;
use serde_json::Value;

use super::DecodeError;
use crate::model::{Instance, authority};

/// DNS allows no longer name.
const MAX_HOST_BYTES: usize = 255;

/// Parses a node's data. Like Jackson, it ignores what follows the value. `whose` names the format in the error.
pub fn json<'a, T: Deserialize<'a>>(data: &'a [u8], whose: &'static str) -> Result<T, DecodeError> {
    let mut deserializer = serde_json::Deserializer::from_slice(data);
    T::deserialize(&mut deserializer).map_err(|error| DecodeError::Json {
        whose,
        category: error.classify(),
        column: error.column(),
    })
}

/// Reads a port from a number or from its digits. Null and 0 mean that there is none.
pub fn port(value: &Value) -> Result<Option<u16>, DecodeError> {
    let number = match value {
        Value::Null => return Ok(None),
        Value::String(text) => text.parse().ok(),
        other => other.as_u64().and_then(|number| u16::try_from(number).ok()),
    };
    match number {
        None => Err(DecodeError::InvalidPort),
        Some(0) => Ok(None),
        Some(port) => Ok(Some(port)),
    }
}

/// Checks that a host and a port can be called. The host is given back without brackets.
pub fn endpoint(host: &str, port: Option<u16>) -> Result<(&str, u16), DecodeError> {
    let Some(port @ 1..) = port else { return Err(DecodeError::NoPort) };
    let host = host.trim_matches(['[', ']']);
    let has_host_characters = host.chars().all(|c| c.is_alphanumeric() || ".-_:%".contains(c));
    if host.is_empty() || host.len() > MAX_HOST_BYTES || !has_host_characters {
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
