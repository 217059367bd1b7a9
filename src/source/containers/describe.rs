//! From a container to the descriptions of its services.
//!
//! Each is written as the body of a registration and then read as one, so labels have its rules and its messages.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

use super::container::{Container, short_id};
use super::labels::{BadLabel, Dialect, META_PREFIX, Parsed, Setting, Settings, split_list};
use super::route::{NoRoute, Route};
use crate::config::service::body::{self, InvalidBody};
use crate::config::value::{FromText, InvalidValue};
use crate::model::check::{Check, ProbeDescription};
use crate::model::service::{ContainerState, Description};

/// A container that publishes a range of ports must not use up the limits that all containers share.
const MAX_SERVICES: usize = 64;

/// Why a container gives no service.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Invalid {
    #[error(transparent)]
    Label(#[from] BadLabel),
    #[error("`zoocar.{key}` is {value:?}: {why}")]
    Value { key: &'static str, value: String, why: InvalidValue },
    #[error("it has labels for zoocar, but no `zoocar.name`")]
    NoName,
    #[error("it publishes no TCP port; publish one, or set `zoocar.port` with host networking or its own address")]
    NoPort,
    #[error("set `zoocar.port` to one of its ports: {0:?}")]
    WhichPort(Vec<u16>),
    #[error("the limit is {MAX_SERVICES} services for one container")]
    TooManyServices,
    #[error(transparent)]
    Route(#[from] NoRoute),
    #[error(transparent)]
    Body(#[from] InvalidBody),
}

/// A container with its labels read.
struct Labelled<'a> {
    id: &'a str,
    container: &'a Container,
    labels: Parsed,
    advertised: &'a str,
}

/// Gives all of the container's services or none. `advertised` is the agent's address, or empty if it has none.
pub fn describe(id: &str, container: &Container, advertised: &str) -> Result<Vec<Description>, Invalid> {
    let labelled = Labelled { id, container, labels: container.labels.parse()?, advertised };
    let names = labelled.names_by_port()?;
    if names.len() > MAX_SERVICES {
        return Err(Invalid::TooManyServices);
    }
    names.iter().map(|(port, name)| labelled.service(*port, name)).collect()
}

impl Labelled<'_> {
    /// The name of the service at each port inside the container.
    fn names_by_port(&self) -> Result<BTreeMap<u16, String>, Invalid> {
        let mut names = BTreeMap::new();
        let mut has_name = false;
        for (port, settings) in &self.labels.by_port {
            let Some(name) = settings.get("name") else { continue };
            has_name = true;
            // Images come with Registrator's names for ports that their users may well leave unpublished.
            let is_wanted = name.dialect == Dialect::Own || self.is_offered(*port);
            if is_wanted && !self.is_ignored(*port)? {
                names.insert(*port, name.value.clone());
            }
        }
        if read(&self.labels.general, "ignore")? == Some(true) {
            return Ok(names);
        }
        match self.labels.general.get("name") {
            Some(name) => self.add_general_name(name, &mut names)?,
            None if !has_name && self.has_own_labels() => return Err(Invalid::NoName),
            None => {}
        }
        Ok(names)
    }

    /// Gives the container's general name to the ports that have none of their own.
    fn add_general_name(&self, name: &Setting, names: &mut BTreeMap<u16, String>) -> Result<(), Invalid> {
        if let Some(port) = read(&self.labels.general, "port")? {
            names.entry(port).or_insert_with(|| name.value.clone());
            return Ok(());
        }
        let offered = BTreeSet::from_iter(self.container.tcp_ports.keys().filter(|port| self.is_offered(**port)));
        let mut unnamed = Vec::new();
        for &&port in &offered {
            if !names.contains_key(&port) && !self.is_ignored(port)? {
                unnamed.push(port);
            }
        }
        match (name.dialect, &unnamed[..]) {
            (Dialect::Own, []) if offered.is_empty() => return Err(Invalid::NoPort),
            (Dialect::Own, [_, _, ..]) => return Err(Invalid::WhichPort(unnamed)),
            _ => {}
        }
        let is_numbered = name.dialect == Dialect::Registrator && offered.len() + self.container.udp_ports.len() > 1;
        for port in unnamed {
            let name = if is_numbered { format!("{}-{port}", name.value.trim()) } else { name.value.clone() };
            names.insert(port, name);
        }
        Ok(())
    }

    fn has_own_labels(&self) -> bool {
        let all = self.labels.by_port.values().chain([&self.labels.general]);
        all.flat_map(Settings::values).any(|setting| setting.dialect == Dialect::Own)
    }

    /// Whether the port is meant to be reached. Another mistake in its route is reported when it is described.
    fn is_offered(&self, port: u16) -> bool {
        let route = Route::to(self.container, port, &self.labels.for_port(port), self.advertised);
        !matches!(route, Err(NoRoute::Unpublished(_)))
    }

    fn is_ignored(&self, port: u16) -> Result<bool, Invalid> {
        Ok(read(&self.labels.for_port(port), "ignore")? == Some(true))
    }

    fn service(&self, port: u16, name: &str) -> Result<Description, Invalid> {
        let settings = self.labels.for_port(port);
        let route = Route::to(self.container, port, &settings, self.advertised)?;
        let mut metadata = Map::new();
        for (key, setting) in &settings {
            if let Some(key) = key.strip_prefix(META_PREFIX) {
                metadata.insert(key.into(), setting.value.as_str().into());
            }
        }
        let mut description = body::read(&json!({
            "name": name,
            "id": text(&settings, "id"),
            "address": route.address,
            "port": route.port,
            "tags": split_list(text(&settings, "tags").unwrap_or_default()),
            "registries": split_list(text(&settings, "registries").unwrap_or_default()),
            "metadata": metadata,
            "weight": text(&settings, "weight"),
            "zone": text(&settings, "zone"),
            "warm_up": text(&settings, "warm_up"),
            "checks": checks(&settings, route.port)?,
        }))?;
        // The usual id is made of the published port, which a restart may change and another container may get.
        let id = format!("{}-{}-{port}", description.name.replace('/', "~"), short_id(self.id));
        description.id.get_or_insert(id);
        description.container = Some(self.container.state);
        adapt_port_check(&mut description, &route);
        Ok(description)
    }
}

/// The checks in the form of a body. Without any other, the port is checked.
fn checks(settings: &Settings, port: u16) -> Result<Vec<Value>, Invalid> {
    let method = text(settings, "check.method");
    let tls = text(settings, "check.tls").unwrap_or("false");
    let verify = text(settings, "check.verify");
    let mut checks = Vec::new();
    if let Some(path) = text(settings, "check.http") {
        checks.push(json!({ "http": path, "method": method, "tls": tls, "verify": verify }));
    }
    if let Some(path) = text(settings, "check.https") {
        checks.push(json!({ "http": path, "method": method, "tls": true, "verify": verify }));
    }
    if let Some(service) = text(settings, "check.grpc") {
        checks.push(json!({ "grpc": service, "tls": tls, "verify": verify }));
    }
    let ttl = text(settings, "check.ttl");
    if read(settings, "check.tcp")? == Some(true) || (checks.is_empty() && ttl.is_none()) {
        checks.push(json!({ "tcp": port }));
    }
    for check in &mut checks {
        for key in ["interval", "timeout", "rise", "fall"] {
            check[key] = text(settings, &format!("check.{key}")).into();
        }
    }
    checks.extend(ttl.map(|ttl| json!({ "ttl": ttl })));
    Ok(checks)
}

/// Makes the check of the port see through a proxy. Without the engine, only such a check can tell that the container
/// has given up its port, so a service that has none gets one for that time.
fn adapt_port_check(description: &mut Description, route: &Route) {
    let direct = ProbeDescription::Tcp { host: None, port: route.port };
    let probe = if route.is_forwarded { ProbeDescription::Forwarded { port: route.port } } else { direct.clone() };
    match description.checks.iter_mut().find(|check| check.probe == direct) {
        Some(check) => check.probe = probe,
        None if description.container == Some(ContainerState::Unconfirmed) => {
            description.checks.push(Check::polled(probe));
        }
        None => {}
    }
}

fn text<'a>(settings: &'a Settings, key: &str) -> Option<&'a str> {
    settings.get(key).map(|setting| setting.value.trim())
}

fn read<T: FromText>(settings: &Settings, key: &'static str) -> Result<Option<T>, Invalid> {
    let Some(value) = text(settings, key) else { return Ok(None) };
    T::from_text(value).map(Some).map_err(|why| Invalid::Value { key, value: value.into(), why })
}

#[cfg(test)]
mod tests;
