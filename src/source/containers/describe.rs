//! From a container to the descriptions of its services.
//!
//! Each is written as the body of a registration and then read as one, so labels have its rules and its messages.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::container::{Container, short_id};
use super::labels::{BadLabel, Dialect, MAX_NAME_BYTES, META_PREFIX, Parsed, Setting, Settings, split_list};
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
    #[error("`{label}` is {value:?}: {why}")]
    Value { label: String, value: String, why: InvalidValue },
    #[error("it has labels for zoocar, but no `zoocar.name`")]
    NoName,
    #[error("it publishes no TCP port; publish one, or set `zoocar.port` with host networking or its own address")]
    NoPort,
    #[error("it uses the host's network, and the engine reports no exposed port; set `zoocar.port`")]
    NoHostPort,
    #[error("`{0}` is longer than the limit of {MAX_NAME_BYTES} bytes")]
    TooLong(String),
    #[error("set `zoocar.port` to one of its ports: {0:?}")]
    WhichPort(Vec<u16>),
    #[error("the limit is {MAX_SERVICES} services for one container")]
    TooManyServices,
    #[error(transparent)]
    Route(#[from] NoRoute),
    #[error("`{label}`: {why}")]
    Setting { label: String, why: InvalidBody },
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
    let labels = &labelled.labels;
    if labels.is_ignored(None) {
        return Ok(Vec::new());
    }
    if let Some((_, mistake)) = labels.mistakes.iter().find(|(port, _)| !labels.is_ignored(*port)) {
        return Err(mistake.clone().into());
    }
    let mut names = labelled.names_by_port()?;
    if names.len() > MAX_SERVICES {
        return Err(Invalid::TooManyServices);
    }
    // Registrator names every published port, even one that is there only for a debugger on this host.
    if !names.keys().all(|port| labelled.is_on_loopback(*port)) {
        names.retain(|port, name| name.dialect == Dialect::Own || !labelled.is_on_loopback(*port));
    }
    let mut settings_by_port = BTreeMap::new();
    for (port, name) in names {
        let mut settings = labels.for_port(port);
        settings.insert("name".into(), name);
        settings_by_port.insert(port, settings);
    }
    number_shared_id(&mut settings_by_port, labels);
    settings_by_port.iter().map(|(port, settings)| labelled.service(*port, settings)).collect()
}

/// How many services the container would give at best.
pub fn count_services(container: &Container) -> usize {
    describe("", container, "localhost").map_or(0, |services| services.len())
}

/// Where the container's general id would go to several services, each gets it with its port appended.
fn number_shared_id(settings_by_port: &mut BTreeMap<u16, Settings>, labels: &Parsed) {
    let Some(general) = labels.general.get("id") else { return };
    let ids = settings_by_port.iter_mut().filter_map(|(port, settings)| Some((port, settings.get_mut("id")?)));
    let sharing = Vec::from_iter(ids.filter(|(_, id)| id.label == general.label));
    if sharing.len() > 1 {
        for (port, id) in sharing {
            id.value = format!("{}-{port}", id.value.trim());
        }
    }
}

impl Labelled<'_> {
    /// The name of the service at each port inside the container.
    fn names_by_port(&self) -> Result<BTreeMap<u16, Setting>, Invalid> {
        let mut names = BTreeMap::new();
        let mut has_name = false;
        for (port, settings) in &self.labels.by_port {
            let Some(name) = settings.get("name") else { continue };
            has_name = true;
            // Images come with Registrator's names for ports that their users may well leave unpublished.
            let is_wanted = name.dialect == Dialect::Own || self.is_offered(*port);
            if is_wanted && !self.is_ignored(*port)? {
                names.insert(*port, name.clone());
            }
        }
        if read(&self.labels.general, "ignore")? == Some(true) {
            return Ok(names);
        }
        let Some(name) = self.labels.general.get("name") else {
            return if !has_name && self.has_own_labels() { Err(Invalid::NoName) } else { Ok(names) };
        };
        names.extend(self.general_names(name, &names)?);
        Ok(names)
    }

    /// Gives the container's general name to its ports. `named` has those with a name of their own.
    fn general_names(&self, name: &Setting, named: &BTreeMap<u16, Setting>) -> Result<Vec<(u16, Setting)>, Invalid> {
        let chosen = read(&self.labels.general, "port")?;
        let offered = match chosen {
            Some(port) => vec![port],
            None => self.container.tcp_ports.keys().copied().filter(|port| self.is_offered(*port)).collect(),
        };
        if offered.is_empty() && self.container.uses_host_network && (name.dialect == Dialect::Own || named.is_empty())
        {
            return Err(Invalid::NoHostPort);
        }
        let mut ports = Vec::new();
        for &port in &offered {
            if !self.is_ignored(port)? {
                ports.push(port);
            }
        }
        if name.dialect == Dialect::Own {
            if offered.is_empty() {
                return Err(Invalid::NoPort);
            }
            return Ok(Vec::from_iter(self.only_port(ports, named)?.map(|port| (port, name.clone()))));
        }
        let is_numbered = chosen.is_none() && offered.len() + self.container.udp_ports.len() > 1;
        let mut names = Vec::new();
        for port in ports.into_iter().filter(|port| !named.contains_key(port)) {
            let value = if is_numbered { format!("{}-{port}", name.value.trim()) } else { name.value.clone() };
            names.push((port, Setting { value, ..name.clone() }));
        }
        Ok(names)
    }

    /// The port for `zoocar.name`. It prefers one that other hosts can reach, and then one that Registrator has not named.
    fn only_port(&self, mut ports: Vec<u16>, named: &BTreeMap<u16, Setting>) -> Result<Option<u16>, Invalid> {
        ports.retain(|port| named.get(port).is_none_or(|name| name.dialect == Dialect::Registrator));
        let rank = |port: &u16| (self.is_on_loopback(*port), named.contains_key(port));
        let best = ports.iter().map(rank).min();
        ports.retain(|port| Some(rank(port)) == best);
        if ports.len() > 1 {
            return Err(Invalid::WhichPort(ports));
        }
        Ok(ports.pop())
    }

    fn has_own_labels(&self) -> bool {
        let all = self.labels.by_port.values().chain([&self.labels.general]);
        all.flatten().any(|(key, setting)| setting.dialect == Dialect::Own && key != "ignore")
    }

    fn route(&self, port: u16) -> Result<Route, NoRoute> {
        Route::to(self.container, port, &self.labels.for_port(port), self.advertised)
    }

    /// Whether the port is meant to be reached. Another mistake in its route is reported when it is described.
    fn is_offered(&self, port: u16) -> bool {
        !matches!(self.route(port), Err(NoRoute::Unpublished(_)))
    }

    fn is_on_loopback(&self, port: u16) -> bool {
        matches!(self.route(port), Err(NoRoute::OnlyOnLoopback(_)))
    }

    fn is_ignored(&self, port: u16) -> Result<bool, Invalid> {
        Ok(read(&self.labels.for_port(port), "ignore")? == Some(true))
    }

    fn service(&self, port: u16, settings: &Settings) -> Result<Description, Invalid> {
        for setting in ["name", "id"].iter().filter_map(|key| settings.get(*key)) {
            if setting.value.len() > MAX_NAME_BYTES {
                return Err(Invalid::TooLong(setting.label.clone()));
            }
        }
        let route = self.route(port)?;
        let mut description = read_body(settings, &route).map_err(|error| blame(error, settings, &route))?;
        // The usual id is made of the published port, which a restart may change and another container may get.
        let id = format!("{}-{}-{port}", description.name.replace('/', "~"), short_id(self.id));
        description.id.get_or_insert(id);
        description.container = Some(self.container.state);
        adapt_port_check(&mut description, &route);
        Ok(description)
    }
}

fn read_body(settings: &Settings, route: &Route) -> Result<Description, Invalid> {
    let mut metadata = Map::new();
    for (key, setting) in settings {
        if let Some(key) = key.strip_prefix(META_PREFIX) {
            metadata.insert(key.into(), setting.value.as_str().into());
        }
    }
    Ok(body::read(&json!({
        // Only `blame` leaves the name out.
        "name": settings.get("name").map_or("any", |name| &name.value),
        "id": text(settings, "id"),
        "address": route.address,
        "port": route.port,
        "tags": split_list(text(settings, "tags").unwrap_or_default()),
        "registries": split_list(text(settings, "registries").unwrap_or_default()),
        "metadata": metadata,
        "weight": text(settings, "weight"),
        "zone": text(settings, "zone"),
        "warm_up": text(settings, "warm_up"),
        "checks": checks(settings, route.port)?,
    }))?)
}

/// A body's error names no key, so this takes labels away until the error changes, and names the last.
fn blame(error: Invalid, settings: &Settings, route: &Route) -> Invalid {
    let Invalid::Body(why) = error else { return error };
    let mut settings_to_try = Vec::from_iter(settings.iter().filter(|(key, _)| !key.starts_with(META_PREFIX)));
    // A check would take its options away with it, so those go first.
    settings_to_try.sort_by_key(|(key, _)| {
        matches!(key.as_str(), "check.http" | "check.https" | "check.grpc" | "check.tcp" | "check.ttl")
    });
    let mut rest = settings.clone();
    for (key, setting) in settings_to_try {
        rest.remove(key);
        if !matches!(read_body(&rest, route), Err(Invalid::Body(other)) if other == why) {
            return Invalid::Setting { label: setting.label.clone(), why };
        }
    }
    Invalid::Body(why)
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
/// has given up its port, so a service whose port is probed in another way gets one for that time.
fn adapt_port_check(description: &mut Description, route: &Route) {
    let direct = ProbeDescription::Tcp { host: None, port: route.port };
    let forwarded = ProbeDescription::Forwarded { port: route.port, backends: route.backends.as_slice().into() };
    let probe = if route.backends.is_empty() { direct.clone() } else { forwarded };
    let is_probed = description.checks.iter().any(|check| !matches!(check.probe, ProbeDescription::Ttl(_)));
    match description.checks.iter_mut().find(|check| check.probe == direct) {
        Some(check) => check.probe = probe,
        None if is_probed && description.container == Some(ContainerState::Unconfirmed) => {
            description.checks.push(Check::polled(probe));
        }
        None => {}
    }
}

fn text<'a>(settings: &'a Settings, key: &str) -> Option<&'a str> {
    settings.get(key).map(|setting| setting.value.trim())
}

fn read<T: FromText>(settings: &Settings, key: &str) -> Result<Option<T>, Invalid> {
    let Some(Setting { label, value, .. }) = settings.get(key) else { return Ok(None) };
    let value = value.trim();
    T::from_text(value).map(Some).map_err(|why| Invalid::Value { label: label.clone(), value: value.into(), why })
}

#[cfg(test)]
mod tests;
