//! From a service's description to the service, given this host's address, zone and registries.

use reqwest::Url;

use super::{InstanceId, ServiceName};
use crate::config::check::URL_ADVICE;
use crate::config::value::{FromText, InvalidValue};
use crate::model::check::{Check, CheckDescription, HttpDescription, HttpProbe, HttpTarget, Probe, ProbeDescription};
use crate::model::registry::Registry;
use crate::model::service::{Description, Lease, Service};
use crate::model::{DEFAULT_WEIGHT, Endpoint, Instance, Registration, Shared};
use crate::net::advertise::{Advertised, NoAddress};

/// What services take from the top level of the file.
#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    pub registries: Vec<Registry>,
    /// This host's address, or why it has none.
    pub advertised: Result<Advertised, NoAddress>,
    pub zone: Option<String>,
}

/// Why a description gives no service. A `position` is an index into the list that the variant is about.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Misfit {
    #[error(transparent)]
    NoAddress(NoAddress),
    #[error("{written:?} is not valid here: {why}")]
    InvalidName { written: String, why: InvalidValue },
    #[error("{0:?} is not valid here: an id cannot start or end with white space")]
    PaddedId(String),
    #[error("{}", URL_ADVICE)]
    InvalidUrl { position: usize },
    #[error("this check is listed twice; keep one")]
    RepeatedCheck { position: usize },
    #[error("no registry is named {name:?}; use one of: {}", known.join(", "))]
    UnknownRegistry { position: usize, name: String, known: Vec<String> },
    #[error("the registry {name:?} has `register: false`, so no service can be written to it")]
    OnlyRead { position: usize, name: String },
    #[error("every registry has `register: false`, so there is nowhere to register a service")]
    AllOnlyRead,
}

impl Placement {
    /// Stands in where no agent.yaml is at hand. It has no registries, and lets a service name any.
    pub fn unknown() -> Self {
        let advertised = Advertised { address: "this-host".into(), reason: "no agent.yaml is at hand".into() };
        Self { registries: Vec::new(), advertised: Ok(advertised), zone: None }
    }

    /// Fills in what the description leaves open. Whether the registries' layouts can hold the result is not checked.
    pub fn resolve(&self, description: &Description) -> Result<Service, Misfit> {
        // The pattern names every field, so that a new one does not compile until it is resolved.
        let Description {
            name,
            id,
            address,
            port,
            tls_port,
            tags,
            metadata,
            weight,
            zone,
            enabled,
            payload,
            dubbo,
            registries,
            checks,
            lease,
            forgets_on_exit,
            starts_drained,
            warm_up,
            container: _,
        } = description;
        let ServiceName(name) = parse_name(name)?;
        let address = self.address_or_advertised(address.as_deref())?;
        let id = id_of(id.as_deref(), &name, &address, *port)?;
        // An empty tag or zone counts as absent, as it does in the file.
        let tags = tags.iter().filter(|tag| !tag.is_empty());
        let own_zone = zone.as_ref().filter(|zone| !zone.is_empty());
        let instance = Instance {
            tls_port: *tls_port,
            weight: weight.unwrap_or(DEFAULT_WEIGHT),
            zone: own_zone.or(self.zone.as_ref()).cloned().into(),
            enabled: *enabled,
            tags: Vec::from_iter(tags.cloned()).into(),
            metadata: metadata.clone(),
            payload: payload.clone().map(Shared::from),
            ..Instance::new(id, address, *port)
        };
        let dubbo = dubbo.as_deref().cloned().unwrap_or_default();
        Ok(Service {
            checks: checks_of(checks, *lease, &instance)?,
            registries: self.registries_named(registries)?,
            registration: Registration { name, instance, has_weight: weight.is_some(), dubbo },
            lease: *lease,
            forgets_on_exit: *forgets_on_exit,
            starts_drained: *starts_drained,
            warm_up: *warm_up,
        })
    }

    fn address_or_advertised(&self, address: Option<&str>) -> Result<String, Misfit> {
        match (address, &self.advertised) {
            (Some(address), _) => Ok(address.into()),
            (None, Ok(advertised)) => Ok(advertised.address.clone()),
            (None, Err(why)) => Err(Misfit::NoAddress(why.clone())),
        }
    }

    /// The registries that take this host's nodes.
    pub fn written_registries(&self) -> impl Iterator<Item = &Registry> {
        self.registries.iter().filter(|registry| registry.register)
    }

    fn registries_named(&self, names: &[String]) -> Result<Vec<Registry>, Misfit> {
        if self.registries.is_empty() {
            return Ok(Vec::new());
        }
        for (position, name) in names.iter().enumerate() {
            if !self.registries.iter().any(|registry| registry.name == *name) {
                let known = self.written_registries().map(|registry| registry.name.clone()).collect();
                return Err(Misfit::UnknownRegistry { position, name: name.clone(), known });
            }
            if !self.written_registries().any(|registry| registry.name == *name) {
                return Err(Misfit::OnlyRead { position, name: name.clone() });
            }
        }
        let is_named = |registry: &&Registry| names.is_empty() || names.contains(&registry.name);
        let registries = Vec::from_iter(self.written_registries().filter(is_named).cloned());
        if registries.is_empty() {
            return Err(Misfit::AllOnlyRead);
        }
        Ok(registries)
    }
}

fn parse_name<T: FromText>(written: &str) -> Result<T, Misfit> {
    T::from_text(written).map_err(|why| Misfit::InvalidName { written: written.into(), why })
}

/// The id of a service that gives none.
pub fn default_id(name: &str, address: &str, port: Option<u16>) -> String {
    let name = name.replace('/', "~");
    match port {
        Some(port) => format!("{name}-{address}-{port}"),
        None => format!("{name}-{address}"),
    }
}

fn id_of(given: Option<&str>, name: &str, address: &str, port: Option<u16>) -> Result<String, Misfit> {
    let Some(given) = given else {
        let InstanceId(id) = parse_name(&default_id(name, address, port))?;
        return Ok(id);
    };
    let InstanceId(id) = parse_name(given)?;
    // The source finds the service again by the id that it gave, so that id must not be altered.
    if id != given {
        return Err(Misfit::PaddedId(given.into()));
    }
    Ok(id)
}

fn checks_of(descriptions: &[CheckDescription], lease: Option<Lease>, own: &Instance) -> Result<Vec<Check>, Misfit> {
    if descriptions.is_empty() && lease.is_none() {
        let probes = own.endpoints().into_iter().map(Probe::Tcp);
        return Ok(probes.map(Check::with_defaults).collect());
    }
    let mut checks = Vec::with_capacity(descriptions.len());
    for (position, described) in descriptions.iter().enumerate() {
        let probe = probe_of(&described.probe, &own.address).ok_or(Misfit::InvalidUrl { position })?;
        let check = described.with_probe(probe);
        if checks.contains(&check) {
            return Err(Misfit::RepeatedCheck { position });
        }
        checks.push(check);
    }
    Ok(checks)
}

/// Gives `None` if the address and an `http` check's path make no URL.
fn probe_of(described: &ProbeDescription, address: &str) -> Option<Probe> {
    let probe = match described {
        ProbeDescription::Http(http) => Probe::Http(Box::new(http_probe_of(http, address)?)),
        ProbeDescription::Tcp { host, port } => {
            let host = host.as_deref().unwrap_or(address);
            Probe::Tcp(Endpoint { host: host.into(), port: *port })
        }
        ProbeDescription::Forwarded { port, backends } => {
            Probe::Forwarded { target: Endpoint { host: address.into(), port: *port }, backends: backends.clone() }
        }
        ProbeDescription::Grpc { port, call } => {
            Probe::Grpc { target: Endpoint { host: address.into(), port: *port }, call: call.clone() }
        }
        ProbeDescription::Exec(command) => Probe::Exec(command.clone()),
        ProbeDescription::Ttl(ttl) => Probe::Ttl(*ttl),
    };
    Some(probe)
}

fn http_probe_of(described: &HttpDescription, address: &str) -> Option<HttpProbe> {
    let HttpDescription { target, exchange } = described.clone();
    let url = match target {
        HttpTarget::Url(url) => url,
        HttpTarget::Path { port, path } => {
            let scheme = if exchange.channel.tls.is_some() { "https" } else { "http" };
            let authority = Endpoint { host: address.into(), port };
            Url::parse(&format!("{scheme}://{authority}{path}")).ok()?
        }
    };
    let host = url.host_str()?.trim_matches(['[', ']']);
    let target = Endpoint { host: host.into(), port: url.port_or_known_default()? };
    Some(HttpProbe { url, target, exchange })
}
