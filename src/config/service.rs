//! A local service as it is written: in the file's `services` list, or in the body of a run-time registration.

pub mod body;
pub mod file;
pub mod guess;
mod placement;
pub mod request_file;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

pub use self::placement::{Misfit, Placement, default_id};
use super::Config;
use super::check::{CheckFile, ServicePorts};
use super::dubbo::DubboFile;
use super::value::{ExpansionError, FromText, InvalidValue, List, Located, Problem, Reader, Shape, Value, or_empty};
use crate::model::check::CheckDescription;
use crate::model::service::{Description, Lease, Service};
use crate::model::{Json, check_node_name};
use crate::net::advertise::Address;

/// How the problem of two services with one id starts.
pub(super) const DUPLICATE_ID: &str = "duplicate id";
const MAX_SERVICES: usize = 10_000;
const MAX_CHECKS: usize = 16;
const MAX_NAME_DEPTH: usize = 6;
const SHORTEST_LEASE: Duration = Duration::from_secs(1);
/// The length of a lease whose key is given with empty text.
const DEFAULT_LEASE: Duration = Duration::from_secs(30);

// One service as it is written, with its values still unread and their places kept for error messages. `describe`
// checks them and gives a `Description`. A doc comment here would become part of the config schema.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ServiceFile {
    /// What callers look up.
    name: Value<ServiceName>,
    /// The port that callers connect to, or `none` for a job that takes no calls.
    port: Value<ServicePort>,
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
    /// Its share of picks and DNS answers. Without it the weight is 100, and a `nerve` node has none.
    weight: Option<Value<u32>>,
    /// Its zone. Default: the agent's `zone`.
    zone: Option<Value<String>>,
    /// With false it is registered, but lookups leave it out. Default: true.
    enabled: Option<Value<bool>>,
    /// Curator's free-form payload.
    #[schemars(with = "Option<serde_json::Value>")]
    payload: Option<Located<crate::json::Any>>,
    /// How a `dubbo` registry describes it.
    dubbo: Option<DubboFile>,
    /// The names of the registries to write it to. Default: all of them.
    #[serde(default)]
    registries: Vec<Value<String>>,
    /// All must pass for it to be registered. Default: a TCP check of `port`, and one of `tls_port`.
    #[serde(default)]
    checks: List<CheckFile>,
    /// A run-time registration is forgotten after this long without a heartbeat.
    lease: Option<Value<Duration>>,
    /// Whether a run-time registration is forgotten when its listening socket vanishes. Default: false.
    forget_on_exit: Option<Value<bool>>,
    /// Whether it starts drained, until `zoocar resume`. Default: false.
    drained: Option<Value<bool>>,
    /// Its weight rises in steps over this long after it comes into service. Default: 0s.
    warm_up: Option<Value<Duration>>,
}

impl Config {
    /// The file's services, in their order. Parsing has made sure that each of them resolves.
    pub fn resolve_services(&self) -> Result<Vec<Service>, Misfit> {
        self.services.iter().map(|description| self.placement.resolve(description)).collect()
    }
}

impl ServiceFile {
    /// Describes the file's services. Each is also resolved once, so that a mistake is reported with its line.
    pub fn describe_all(
        list: &List<Self>,
        placement: &Placement,
        reader: &Reader,
    ) -> Result<Vec<Arc<Description>>, Problem> {
        let entries = list.entries("services")?.unwrap_or_default();
        if entries.len() > MAX_SERVICES {
            return Err(list.problem(format!("the limit is {MAX_SERVICES} services")));
        }
        let mut descriptions = Vec::with_capacity(entries.len());
        let mut lines_by_id = HashMap::new();
        for entry in entries {
            let file = &entry.value;
            if let Some(lease) = &file.lease {
                return Err(lease.problem("`lease` is for run-time registrations; here, use a `ttl` check"));
            }
            if let Some(key) = &file.forget_on_exit {
                return Err(key.problem("`forget_on_exit` is for run-time registrations; remove it"));
            }
            let description = file.describe(reader)?;
            if let (None, Some(inherited)) = (&description.zone, &placement.zone) {
                reader.count_growth(inherited.len()).map_err(|why| file.name.problem(why))?;
            }
            let service = placement.resolve(&description).map_err(|misfit| file.locate(&misfit))?;
            let id = service.id();
            if let Some(line) = lines_by_id.get(id) {
                let message = format!(
                    "{DUPLICATE_ID} {id:?}: the service on line {line} has it too; change the port or the `id`"
                );
                return Err(Problem::at(entry.referenced, message));
            }
            lines_by_id.insert(id.to_owned(), entry.referenced.line());
            descriptions.push(Arc::new(description));
        }
        Ok(descriptions)
    }

    fn describe(&self, reader: &Reader) -> Result<Description, Problem> {
        let ServiceName(name) = reader.get(&self.name)?;
        let address = reader.optional(&self.address)?.map(|address| address.0);
        let ServicePort(port) = reader.get(&self.port)?;
        let tls_port = reader.optional(&self.tls_port)?;
        let dubbo = match &self.dubbo {
            Some(dubbo) => Some(Box::new(dubbo.resolve(reader)?)),
            None => None,
        };
        let lease = match &self.lease {
            Some(_) => Some(Lease::Active(reader.at_least(&self.lease, SHORTEST_LEASE, DEFAULT_LEASE)?)),
            None => None,
        };
        let checks = self.describe_checks(ServicePorts { port, tls_port }, reader)?;
        if port.is_none() && tls_port.is_some() {
            return Err(self.port.problem("for a service that speaks only TLS, give its `tls_port` here too"));
        }
        if port.is_none() && checks.is_empty() && lease.is_none() {
            return Err(self.port.problem("a service with no port needs a check or a `lease`"));
        }
        Ok(Description {
            name,
            id: reader.optional(&self.id)?.map(|InstanceId(id)| id),
            address,
            port,
            tls_port,
            zone: reader.optional(&self.zone)?,
            weight: reader.optional(&self.weight)?,
            enabled: reader.or(&self.enabled, true)?,
            tags: reader.all_given(&self.tags)?,
            metadata: reader.map(&self.metadata)?,
            payload: self.describe_payload(reader)?,
            dubbo,
            lease,
            checks,
            registries: reader.all(&self.registries)?,
            forgets_on_exit: reader.or(&self.forget_on_exit, false)?,
            starts_drained: reader.or(&self.drained, false)?,
            warm_up: reader.or(&self.warm_up, Duration::ZERO)?,
            container: None,
        })
    }

    fn describe_checks(&self, ports: ServicePorts, reader: &Reader) -> Result<Vec<CheckDescription>, Problem> {
        let entries = self.checks.entries("checks")?.unwrap_or_default();
        if entries.len() > MAX_CHECKS {
            return Err(self.checks.problem(format!("the limit is {MAX_CHECKS} checks per service")));
        }
        let mut checks = Vec::with_capacity(entries.len());
        for entry in entries {
            checks.push(CheckFile::describe(entry, ports, reader)?);
        }
        Ok(checks)
    }

    fn describe_payload(&self, reader: &Reader) -> Result<Option<Json>, Problem> {
        let Some(Located(written)) = &self.payload else { return Ok(None) };
        let mut payload = written.value.0.clone();
        expand_strings(&mut payload, reader).map_err(|why| Problem {
            depends_on_host: matches!(why, ExpansionError::Unset(_)),
            ..Problem::at(written.referenced, why)
        })?;
        Ok(Some(Json::of(&payload)))
    }

    /// Points at the value that a misfit is about, or else at the service's name.
    fn locate(&self, misfit: &Misfit) -> Problem {
        let checks = self.checks.entries("checks").ok().flatten().unwrap_or_default();
        let location = match *misfit {
            Misfit::RepeatedCheck { position } => checks.get(position).map(|check| check.referenced),
            Misfit::InvalidUrl { position } => {
                checks.get(position).and_then(|check| check.value.http()).map(Value::location)
            }
            Misfit::UnknownRegistry { position, .. } | Misfit::OnlyRead { position, .. } => {
                self.registries.get(position).map(Value::location)
            }
            Misfit::NoAddress(_) | Misfit::AllOnlyRead | Misfit::InvalidName { .. } | Misfit::PaddedId(_) => None,
        };
        Problem::at(location.unwrap_or(self.name.location()), misfit)
    }
}

/// Expands the variables in every string of a payload, but not in its keys.
fn expand_strings(value: &mut serde_json::Value, reader: &Reader) -> Result<(), ExpansionError> {
    match value {
        serde_json::Value::String(text) => *text = reader.expand(text)?,
        serde_json::Value::Array(items) => {
            for item in items {
                expand_strings(item, reader)?;
            }
        }
        serde_json::Value::Object(fields) => {
            for field in fields.values_mut() {
                expand_strings(field, reader)?;
            }
        }
        _ => {}
    }
    Ok(())
}

/// A name that callers look up. Slashes nest the service's node, as in Spring Cloud Zookeeper.
pub struct ServiceName(pub String);

impl FromText for ServiceName {
    fn from_text(text: &str) -> Result<Self, InvalidValue> {
        let name = text.trim().trim_start_matches('/');
        for part in name.split('/') {
            check_node_name(part).map_err(InvalidValue::because)?;
        }
        if name.split('/').count() > MAX_NAME_DEPTH {
            return Err(InvalidValue::because(format_args!("a name has at most {MAX_NAME_DEPTH} parts")));
        }
        Ok(Self(name.into()))
    }
}

/// A service's port. Having none is spelled out, so that a forgotten `port` stays an error.
pub struct ServicePort(Option<u16>);

impl ServicePort {
    const NONE: &str = "none";

    pub fn to_json(port: Option<u16>) -> serde_json::Value {
        port.map_or(Self::NONE.into(), Into::into)
    }
}

impl FromText for ServicePort {
    fn from_text(text: &str) -> Result<Self, InvalidValue> {
        if text.trim() == Self::NONE {
            return Ok(Self(None));
        }
        Ok(Self(Some(u16::from_text(text)?)))
    }

    fn shape() -> Shape {
        Shape::PortOr(Self::NONE)
    }
}

/// An id that can be a znode's name.
pub struct InstanceId(String);

impl FromText for InstanceId {
    fn from_text(text: &str) -> Result<Self, InvalidValue> {
        let id = text.trim();
        check_node_name(id).map_err(InvalidValue::because)?;
        Ok(Self(id.into()))
    }
}
