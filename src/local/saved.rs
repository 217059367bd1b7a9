//! What is saved of each local service across restarts, and its form in the state file.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

use super::ports::SeenListener;
use super::{Drain, WeightOverride};
use crate::clock::{Calendar, Moment};
use crate::config::service::body::{self, Body, InvalidBody};
use crate::json::Any;
use crate::model::Timestamp;
use crate::model::check::ProbeDescription;
use crate::model::service::{Declarer, Definition, Description, Lease, Origin, Registrar};

/// Version 0.1 stored no origin, and only this metadata key marks its Eureka registrations.
const EUREKA_MARK: &str = "eureka.instance";
/// Version 0.1 stored a cancellation as a `ttl` check of this length.
const CANCELLATION_MARK: Duration = Duration::from_millis(100);

pub type SavedById = BTreeMap<Arc<str>, Saved>;

/// The part of a service's state that outlasts the process.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Saved {
    /// This is `None` for a service whose source declares it again at each start, as the config file does.
    pub request: Option<Request>,
    /// The declarer that holds the id. This is `None` for agent.yaml, and for a run-time registration.
    pub declarer: Option<Declarer>,
    /// The name of a declared service. Version 0.1 stored none.
    pub declared_name: Option<String>,
    pub drain: Option<Drain>,
    /// Who ordered the drain. It means nothing without one.
    pub drained_by: Option<String>,
    pub weight: Option<WeightOverride>,
    /// The setting as it was last seen, so that a resume outlasts it.
    pub starts_drained: bool,
    /// Saving this leaves the node's data and any warm-up untouched by a restart.
    pub in_service: Option<InService>,
    pub heartbeat: Option<Moment>,
    pub listeners: Vec<SeenListener>,
}

/// A run-time registration, which only the state file remembers.
#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    Described(Definition),
    /// Another release stored it. It stays in the file as it is, for a release that understands it.
    Unreadable(Arc<UnreadableRequest>),
}

#[derive(Debug, PartialEq)]
pub struct UnreadableRequest {
    body: Value,
    origin: Option<Registrar>,
    cancelled: bool,
    pub error: InvalidBody,
}

/// When a service came into service.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct InService {
    /// The time that its nodes give. A step of the wall clock does not change it.
    pub published: Timestamp,
    /// Warm-up counts from here.
    pub since: Moment,
}

/// The content of the state file.
#[derive(Clone)]
pub struct Snapshot {
    pub entries: BTreeMap<Arc<str>, Arc<Saved>>,
    pub calendar: Calendar,
}

/// One entry of the file. Releases ignore the keys that they do not know, so keys can be added within a version.
#[derive(Serialize, Deserialize)]
struct StoredEntry<B> {
    request: Option<B>,
    drain: Option<StoredDrain>,
    #[serde(skip_serializing_if = "Option::is_none")]
    weight_override: Option<StoredOverride>,
    starts_drained: bool,
    since: Option<Timestamp>,
    heartbeat: Option<Timestamp>,
    /// Version 0.1 has this in place of `listeners`.
    #[serde(skip_serializing)]
    listener: Option<String>,
    #[serde(default)]
    listeners: Vec<SeenListener>,
    /// Version 0.1 has only `since`, which is the same until the wall clock steps.
    warm_up_since: Option<Timestamp>,
    calendar: Option<Calendar>,
    #[serde(skip_serializing_if = "Option::is_none")]
    origin: Option<Registrar>,
    #[serde(skip_serializing_if = "Option::is_none")]
    declarer: Option<Declarer>,
    #[serde(skip_serializing_if = "Option::is_none")]
    declared_name: Option<String>,
    /// Whether the request's lease is [`Lease::Cancelled`], which a body cannot say.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    cancelled: bool,
}

#[derive(Serialize)]
#[serde(untagged)]
enum StoredBody<'a> {
    Described(Box<Body<'a>>),
    Unreadable(&'a Value),
}

#[derive(Serialize, Deserialize)]
struct StoredDrain {
    #[serde(skip_serializing_if = "Option::is_none")]
    by: Option<String>,
    reason: String,
    until: Option<Timestamp>,
}

#[derive(Serialize, Deserialize)]
struct StoredOverride {
    weight: u32,
    reason: String,
    until: Option<Timestamp>,
}

impl Snapshot {
    pub fn get(&self, id: &str) -> Option<&Saved> {
        self.entries.get(id).map(|saved| &**saved)
    }

    /// An id with no state loses its entry.
    pub fn update(&mut self, states: &BTreeMap<Arc<str>, Option<Saved>>, calendar: Calendar) {
        self.calendar = calendar;
        for (id, state) in states {
            match state {
                Some(state) => self.entries.insert(id.clone(), Arc::new(state.clone())),
                None => self.entries.remove(id),
            };
        }
    }
}

impl Serialize for Snapshot {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.entries.iter().map(|(id, saved)| (id, saved.stored(self.calendar))))
    }
}

impl Saved {
    /// The source that had the id when this was saved.
    pub fn holder(&self) -> Origin {
        match &self.request {
            Some(request) => Origin::Registered(request.registrar().unwrap_or(Registrar::Api)),
            None => Origin::Declared(self.declarer.clone().unwrap_or(Declarer::Config)),
        }
    }

    /// Whether this is the state of a service with this name, as far as is known.
    pub fn is_of(&self, name: &str) -> bool {
        let own = self.request.as_ref().map_or(self.declared_name.as_deref(), Request::name);
        own.is_none_or(|own| own == name)
    }

    /// The heartbeat, if nothing else differs from the `earlier` state.
    pub fn heartbeat_alone_since(&self, earlier: &Self) -> Option<Moment> {
        let renewed = Self { heartbeat: self.heartbeat, ..earlier.clone() };
        self.heartbeat.filter(|_| renewed == *self)
    }

    /// Its entry in the state file.
    pub fn stored(&self, calendar: Calendar) -> impl Serialize {
        let wall_time = |moment| calendar.timestamp(moment);
        let stored_drain = |drain: &Drain| StoredDrain {
            by: self.drained_by.clone(),
            reason: drain.reason.clone(),
            until: drain.until.map(wall_time),
        };
        let stored_override = |ordered: &WeightOverride| StoredOverride {
            weight: ordered.weight,
            reason: ordered.reason.clone(),
            until: ordered.until.map(wall_time),
        };
        StoredEntry {
            request: self.request.as_ref().map(Request::stored),
            drain: self.drain.as_ref().map(stored_drain),
            weight_override: self.weight.as_ref().map(stored_override),
            starts_drained: self.starts_drained,
            since: self.in_service.map(|in_service| in_service.published),
            heartbeat: self.heartbeat.map(wall_time),
            listener: None,
            listeners: self.listeners.clone(),
            warm_up_since: self.in_service.map(|in_service| wall_time(in_service.since)),
            calendar: Some(calendar),
            origin: self.request.as_ref().and_then(Request::registrar),
            declarer: self.declarer.clone(),
            declared_name: self.declared_name.clone(),
            cancelled: self.request.as_ref().is_some_and(Request::is_cancelled),
        }
    }

    /// Reads one entry of the state file.
    pub fn parse(id: &str, entry: &Value, calendar: Calendar, now: Moment) -> serde_json::Result<Self> {
        let stored = StoredEntry::<Any>::deserialize(entry)?;
        let calendar = calendar.for_times_of(stored.calendar);
        let moment = |time| calendar.moment(time);
        let mut in_service = None;
        if let Some(published) = stored.since {
            let start = moment(stored.warm_up_since.unwrap_or(published));
            // A start in the future was stored before a clock step of unknown size. Most services are long warm.
            let since = if start <= now { start } else { Moment::LONG_AGO };
            in_service = Some(InService { published, since });
        }
        let mut listeners = stored.listeners;
        listeners.extend(stored.listener.map(|endpoint| SeenListener { endpoint, owner: None }));
        Ok(Self {
            request: stored.request.map(|Any(body)| Request::parse(id, body, stored.origin, stored.cancelled)),
            declarer: stored.declarer,
            declared_name: stored.declared_name,
            drained_by: stored.drain.as_ref().and_then(|drain| drain.by.clone()),
            drain: stored.drain.map(|drain| Drain { reason: drain.reason, until: drain.until.map(moment) }),
            weight: stored.weight_override.map(|StoredOverride { weight, reason, until }| WeightOverride {
                weight,
                reason,
                until: until.map(moment),
            }),
            starts_drained: stored.starts_drained,
            in_service,
            heartbeat: stored.heartbeat.map(|time| moment(time).min(now)),
            listeners,
        })
    }
}

impl Request {
    /// The service's name, unless an unreadable body has none.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Described(definition) => Some(&definition.description.name),
            Self::Unreadable(request) => request.body["name"].as_str(),
        }
    }

    fn registrar(&self) -> Option<Registrar> {
        match self {
            Self::Described(Definition { origin: Origin::Registered(registrar), .. }) => Some(*registrar),
            Self::Described(_) => None,
            Self::Unreadable(request) => request.origin,
        }
    }

    fn is_cancelled(&self) -> bool {
        match self {
            Self::Described(definition) => definition.description.lease == Some(Lease::Cancelled),
            Self::Unreadable(request) => request.cancelled,
        }
    }

    fn stored(&self) -> StoredBody<'_> {
        match self {
            Self::Described(definition) => StoredBody::Described(Box::new(Body::of(&definition.description))),
            Self::Unreadable(request) => StoredBody::Unreadable(&request.body),
        }
    }

    fn parse(id: &str, body: Value, origin: Option<Registrar>, cancelled: bool) -> Self {
        let mut description = match body::read(&body) {
            Ok(description) => description,
            Err(error) => return Self::Unreadable(Arc::new(UnreadableRequest { body, origin, cancelled, error })),
        };
        description.id = Some(id.into());
        let registrar = origin.unwrap_or_else(|| infer_registrar(&description));
        if cancelled || (registrar == Registrar::Eureka && has_cancellation_mark(&description)) {
            description.checks.clear();
            description.lease = Some(Lease::Cancelled);
        }
        Self::Described(Definition { origin: Origin::Registered(registrar), description: Arc::new(description) })
    }
}

fn infer_registrar(description: &Description) -> Registrar {
    let is_marked = description.metadata.get(EUREKA_MARK).is_some();
    if is_marked && description.address.is_some() && description.lease.is_some() {
        Registrar::Eureka
    } else {
        Registrar::Api
    }
}

fn has_cancellation_mark(description: &Description) -> bool {
    matches!(&description.checks[..], [check] if check.probe == ProbeDescription::Ttl(CANCELLATION_MARK))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse(entry: &Value) -> Saved {
        Saved::parse("a", entry, Calendar::now(), Moment::now()).unwrap()
    }

    fn store(saved: &Saved) -> Value {
        crate::json::value_of(&saved.stored(Calendar::now())).unwrap()
    }

    #[test]
    fn the_origin_and_a_cancellation_are_recognized_in_an_entry_of_version_0_1() {
        let period = Lease::Active(Duration::from_secs(3600));
        let marked = json!({ EUREKA_MARK: "{}" });
        for (metadata, checks, origin, lease) in [
            (&marked, json!([]), Registrar::Eureka, period),
            (&marked, json!([{ "ttl": "100ms" }]), Registrar::Eureka, Lease::Cancelled),
            (&json!({}), json!([{ "ttl": "100ms" }]), Registrar::Api, period),
        ] {
            let body = json!({ "name": "a", "address": "::1", "port": 1, "metadata": metadata, "lease": "1h", "checks": checks });
            let saved = parse(&json!({ "request": body, "starts_drained": false }));
            let Some(Request::Described(definition)) = &saved.request else { panic!("{saved:?}") };
            assert_eq!(definition.origin, Origin::Registered(origin));
            assert_eq!(definition.description.lease, Some(lease));
            let stored = store(&saved);
            assert_eq!(stored["cancelled"] == true, lease == Lease::Cancelled);
            assert_eq!(parse(&stored), saved);
        }
    }

    #[test]
    fn a_body_of_a_later_release_is_stored_again_as_it_was() {
        let body = json!({ "name": "a", "port": 1, "novelty": true });
        let saved = parse(&json!({ "request": body, "starts_drained": false }));
        assert!(matches!(saved.request, Some(Request::Unreadable(_))));
        assert_eq!(store(&saved)["request"], body);
    }
}
