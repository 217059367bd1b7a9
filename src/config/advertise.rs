//! The `advertise` setting, and a service's `address`.

use super::value::{FromText, InvalidValue, Problem, Reader, Value};
use crate::net::advertise::{self, Address, Advertised, Network, NoAddress, Wanted};

/// Chooses this host's address. A setting that matches no address is a problem at once.
///
/// Without a setting, a host that has no address to offer is a problem only once a service needs one.
/// The inner error says why it has none.
pub fn resolve(
    setting: &Option<Value<Wanted>>,
    reader: &Reader,
    network: &Network,
) -> Result<Result<Advertised, NoAddress>, Problem> {
    if let Some(value) = setting
        && let Some(wanted) = reader.unless_empty(value)?
    {
        let advertised = advertise::choose(&wanted, network).map_err(|error| value.problem(error.to_string()))?;
        return Ok(Ok(advertised));
    }
    Ok(advertise::choose_default(network))
}

impl FromText for Address {
    fn from_text(text: &str) -> Result<Self, InvalidValue> {
        text.parse::<Self>().map_err(InvalidValue::because)
    }
}

impl FromText for Wanted {
    fn from_text(text: &str) -> Result<Self, InvalidValue> {
        text.parse::<Self>().map_err(InvalidValue::because)
    }
}
