//! A local service, from the file's `services` list or from a run-time registration.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_saphyr::{Location, Spanned};

use super::check::CheckFile;
use super::dubbo::DubboFile;
use super::value::{FromText, List, Problem, Reader, Value, or_empty};
use crate::layout;
use crate::model::check::{Check, Probe};
use crate::model::registry::Registry;
use crate::model::service::Service;
use crate::model::{DEFAULT_WEIGHT, Endpoint, Instance, Json, Registration, check_node_name};
use crate::net::advertise::{Address, Advertised};

const MAX_SERVICES: usize = 10_000;
const MAX_CHECKS: usize = 16;
const MAX_NAME_DEPTH: usize = 6;

/// What services take from the top level of the file.
#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    pub registries: Vec<Registry>,
    /// This host's address, or why it has none.
    pub advertised: Result<Advertised, String>,
    pub zone: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ServiceFile {
    /// What callers look up.
    name: Value<ServiceName>,
    /// The port that callers connect to.
    port: Value<u16>,
    /// Unique on this host. Default: made of the name, the address and the port.
    id: Option<Value<InstanceId>>,
    /// The address to publish. Default: that of `advertise`.
    address: Option<Value<Address>>,
    /// The port on which it speaks TLS.
    tls_port: Option<Value<u16>>,
    /// Words that lookups can filter by.
    #[serde(default, deserialize_with = "or_empty")]
    tags: Vec<Value<String>>,
    /// Keys and values that lookups can filter by.
    #[serde(default, deserialize_with = "or_empty")]
    metadata: BTreeMap<String, Value<String>>,
    /// Its share of weighted picks and SRV answers. Default: 100.
    weight: Option<Value<u32>>,
    /// Its zone. Default: the agent's `zone`.
    zone: Option<Value<String>>,
    /// With false it is registered, but lookups leave it out. Default: true.
    enabled: Option<Value<bool>>,
    /// Curator's free-form payload.
    #[schemars(with = "Option<serde_json::Value>")]
    payload: Option<Spanned<crate::json::Any>>,
    /// How a `dubbo` registry describes it.
    dubbo: Option<DubboFile>,
    /// The names of the registries to write it to. Default: all of them.
    #[serde(default)]
    registries: Vec<Value<String>>,
    /// All must pass for it to be registered. Default: a TCP check of its port.
    #[serde(default)]
    checks: List<CheckFile>,
    /// A run-time registration is forgotten after this long without a heartbeat.
    lease: Option<Value<Duration>>,
    /// Whether it starts drained, until `zoocar resume`. Default: false.
    drained: Option<Value<bool>>,
    /// Its weight rises in steps over this long after it comes into service. Default: 0s.
    warm_up: Option<Value<Duration>>,
}

impl Service {
    pub fn resolve_all(
        list: &List<ServiceFile>,
        placement: &Placement,
        reader: &Reader,
    ) -> Result<Vec<Arc<Self>>, Problem> {
        let entries = list.entries("services")?.unwrap_or_default();
        if entries.len() > MAX_SERVICES {
            return Err(list.problem(format!("the limit is {MAX_SERVICES} services")));
        }
        let mut lines = HashMap::new();
        let resolve = |entry: &Spanned<ServiceFile>| {
            let here = |message: String| Problem::at(entry.referenced, message);
            if let Some(lease) = &entry.value.lease {
                return Err(lease.problem("`lease` is for run-time registrations; here, use a `ttl` check"));
            }
            let service = entry.value.resolve(placement, reader)?;
            match lines.insert(service.id().to_owned(), entry.referenced.line()) {
                Some(line) => Err(here(format!(
                    "duplicate id {:?}: the service on line {line} has it too; change the port or the `id`",
                    service.id()
                ))),
                None => Ok(service.into()),
            }
        };
        entries.iter().map(resolve).collect()
    }

    /// Reads the body of a run-time registration, which can neither run a command nor probe another port.
    pub fn from_request(id: &str, body: &serde_json::Value, placement: &Placement) -> Result<Self, String> {
        let reader = Reader::for_request();
        let mut file: ServiceFile = super::yaml::parse(&as_yaml(body)).map_err(|problem| problem.message)?;
        if let Some(other) = reader.optional(&file.id).map_err(|problem| problem.message)?.filter(|given| given.0 != id)
        {
            return Err(format!("the body's id {:?} is not the path's id {id:?}", other.0));
        }
        file.id = Some(Value::new(id.into(), Location::UNKNOWN));
        let service = file.resolve(placement, &reader).map_err(|problem| problem.message)?;
        for check in &service.checks {
            let own = |target: &Endpoint| {
                target.host == service.endpoint.host
                    && [Some(service.endpoint.port), service.registration.instance.tls_port]
                        .contains(&Some(target.port))
            };
            if matches!(check.probe, Probe::Exec(_)) {
                return Err("only agent.yaml can declare an `exec` check".into());
            }
            if !check.probe.target().is_none_or(own) {
                return Err(format!(
                    "a run-time registration can only check its own address and port, {}",
                    service.endpoint
                ));
            }
        }
        layout::check(&service)?;
        Ok(service)
    }
}

impl ServiceFile {
    fn resolve(&self, placement: &Placement, reader: &Reader) -> Result<Service, Problem> {
        let name = reader.get(&self.name)?.0;
        let host = match reader.optional(&self.address)? {
            Some(address) => address.0,
            None => placement.advertised.as_ref().map_err(|why| self.name.problem(why))?.address.clone(),
        };
        let endpoint = Endpoint { host, port: reader.get(&self.port)? };
        let default_id =
            || Value::new(format!("{}-{}-{}", name.replace('/', "~"), endpoint.host, endpoint.port), Location::UNKNOWN);
        let id = match reader.optional(&self.id)? {
            Some(id) => id,
            None => Reader::for_request().get(&default_id()).map_err(|problem| self.name.problem(problem.message))?,
        };
        let mut zone = reader.optional(&self.zone)?;
        if let (None, Some(inherited)) = (&zone, &placement.zone) {
            reader.count_growth(inherited.len()).map_err(|why| self.name.problem(why))?;
            zone = Some(inherited.clone());
        }
        let metadata = self.metadata.iter().map(|(key, value)| Ok((key.as_str(), reader.get(value)?)));
        let instance = Instance {
            tls_port: reader.optional(&self.tls_port)?,
            weight: reader.or(&self.weight, DEFAULT_WEIGHT)?,
            zone,
            enabled: reader.or(&self.enabled, true)?,
            tags: reader.all_given(&self.tags)?,
            metadata: metadata.collect::<Result<_, Problem>>()?,
            payload: self.payload.as_ref().map(|payload| resolve_payload(payload, reader)).transpose()?,
            ..Instance::new(id.0, &endpoint.host, Some(endpoint.port))
        };
        let dubbo = self.dubbo.as_ref().map(|dubbo| dubbo.resolve(reader)).transpose()?;
        let lease = self
            .lease
            .is_some()
            .then(|| reader.at_least(&self.lease, Duration::from_secs(1), Duration::from_secs(30)))
            .transpose()?;
        Ok(Service {
            checks: self.resolve_checks(&endpoint, instance.tls_port, lease, reader)?,
            registries: self.resolve_registries(&placement.registries, reader)?,
            registration: Registration { name, instance, dubbo: dubbo.unwrap_or_default() },
            endpoint,
            lease,
            starts_drained: reader.or(&self.drained, false)?,
            warm_up: reader.or(&self.warm_up, Duration::ZERO)?,
        })
    }

    fn resolve_checks(
        &self,
        endpoint: &Endpoint,
        tls_port: Option<u16>,
        lease: Option<Duration>,
        reader: &Reader,
    ) -> Result<Vec<Check>, Problem> {
        let entries = self.checks.entries("checks")?.unwrap_or_default();
        if entries.len() > MAX_CHECKS {
            return Err(self.checks.problem(format!("the limit is {MAX_CHECKS} checks per service")));
        }
        let tls = tls_port == Some(endpoint.port);
        let mut checks = entries
            .iter()
            .map(|entry| CheckFile::resolve(entry, endpoint, tls, reader))
            .collect::<Result<Vec<_>, _>>()?;
        if let Some(position) = (1..checks.len()).find(|later| checks[..*later].contains(&checks[*later])) {
            return Err(Problem::at(entries[position].referenced, "this check is listed twice; keep one"));
        }
        checks.extend(lease.map(|lease| Check::with_defaults(Probe::Ttl(lease))));
        if checks.is_empty() {
            checks.push(Check::with_defaults(Probe::Tcp(endpoint.clone())));
        }
        Ok(checks)
    }

    fn resolve_registries(&self, all: &[Registry], reader: &Reader) -> Result<Vec<Registry>, Problem> {
        let picked = reader.all(&self.registries)?;
        let names: Vec<&str> = all.iter().map(|registry| &*registry.name).collect();
        if let Some((value, name)) =
            self.registries.iter().zip(&picked).find(|(_, name)| !names.contains(&name.as_str()))
        {
            return Err(value.problem(format!("no registry is named {name:?}; use one of: {}", names.join(", "))));
        }
        Ok(all.iter().filter(|registry| picked.is_empty() || picked.contains(&registry.name)).cloned().collect())
    }
}

/// JSON is YAML, but for a few characters that YAML refuses or takes for line breaks unless they are escaped.
fn as_yaml(body: &serde_json::Value) -> String {
    let mut text = String::new();
    for c in body.to_string().chars() {
        match c {
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
                text.push_str(&format!("\\u{:04x}", u32::from(c)))
            }
            _ => text.push(c),
        }
    }
    text
}

fn resolve_payload(payload: &Spanned<crate::json::Any>, reader: &Reader) -> Result<Json, Problem> {
    fn expand(value: &mut serde_json::Value, reader: &Reader) -> Result<(), String> {
        match value {
            serde_json::Value::String(text) => reader.expand(text).map(|expanded| *text = expanded),
            serde_json::Value::Array(items) => items.iter_mut().try_for_each(|item| expand(item, reader)),
            serde_json::Value::Object(fields) => fields.values_mut().try_for_each(|field| expand(field, reader)),
            _ => Ok(()),
        }
    }
    let mut value = payload.value.0.clone();
    expand(&mut value, reader).map_err(|why| Problem::at(payload.referenced, why))?;
    Ok(Json::of(&value))
}

/// Slashes nest the service's node, as in Spring Cloud Zookeeper.
pub struct ServiceName(pub String);

impl FromText for ServiceName {
    fn from_text(text: &str) -> Result<Self, String> {
        let name = text.trim().trim_start_matches('/');
        name.split('/').try_for_each(check_node_name).map_err(|error| error.to_string())?;
        let shallow = name.split('/').count() <= MAX_NAME_DEPTH;
        shallow.then(|| Self(name.into())).ok_or(format!("a name has at most {MAX_NAME_DEPTH} parts"))
    }
}

pub struct InstanceId(String);

impl FromText for InstanceId {
    fn from_text(text: &str) -> Result<Self, String> {
        check_node_name(text.trim()).map(|()| Self(text.trim().into())).map_err(|error| error.to_string())
    }
}
