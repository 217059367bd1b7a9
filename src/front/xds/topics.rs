//! Following the endpoints of each name that any stream watches.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use envoy_types::util::pack_any;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

use super::endpoints::{Backend, assignment};
use super::target::{self, Found, Service};
use super::wire::Resources;
use crate::blocking::COMPUTE;
use crate::config::Config;
use crate::locked;
use crate::model::{callable, is_host_name};
use crate::net::resolver::Resolver;
use crate::node::Node;

const MAX_TOPICS: usize = 20_000;
/// A topic is read again this often, for what sends no event: a host's new address, or a name with a better reading.
const READ_AGAIN: Duration = Duration::from_secs(5);
/// A name that has no list wakes at any change to the catalog, so it takes a burst of them together.
const UNKNOWN_SPACING: Duration = Duration::from_millis(50);
/// A longer list is encoded on another thread, so that it holds up no other request.
const ENCODED_IN_PLACE: usize = 200;

/// A name's endpoints, as every stream sends them.
#[derive(PartialEq)]
pub struct Endpoints {
    pub resources: Resources,
    pub is_empty: bool,
    /// The service that the name stands for, if there is one.
    pub service: Option<Arc<str>>,
}

/// The names whose endpoints a stream has yet to send.
#[derive(Default)]
pub struct Inbox {
    names: Mutex<BTreeSet<Arc<str>>>,
    pub filled: Notify,
}

impl Inbox {
    pub fn put(&self, name: Arc<str>) {
        locked(&self.names).insert(name);
        self.filled.notify_one();
    }

    pub fn take(&self) -> BTreeSet<Arc<str>> {
        std::mem::take(&mut locked(&self.names))
    }
}

/// The topics, by name. Each lives while some stream subscribes to it.
pub struct Topics {
    node: Arc<Node>,
    by_name: Mutex<HashMap<Arc<str>, Topic>>,
}

struct Topic {
    /// It is `None` until the list is first known.
    latest: Option<Arc<Endpoints>>,
    /// By the number of the stream.
    subscribers: HashMap<u64, Arc<Inbox>>,
    _follower: AbortOnDropHandle<()>,
}

impl Topics {
    pub fn new(node: Arc<Node>) -> Self {
        Self { node, by_name: Mutex::default() }
    }

    /// The inbox gets the name now, and after each change.
    pub fn subscribe(self: &Arc<Self>, name: &Arc<str>, stream: u64, inbox: &Arc<Inbox>) -> Result<(), Status> {
        let mut by_name = locked(&self.by_name);
        if by_name.len() >= MAX_TOPICS && !by_name.contains_key(name) {
            return Err(Status::resource_exhausted(format!(
                "the limit is {MAX_TOPICS} names for all streams together"
            )));
        }
        let topic = by_name.entry(name.clone()).or_insert_with(|| {
            let follower = tokio::spawn(follow(Arc::downgrade(self), self.node.clone(), name.clone()));
            Topic { latest: None, subscribers: HashMap::new(), _follower: AbortOnDropHandle::new(follower) }
        });
        topic.subscribers.insert(stream, inbox.clone());
        inbox.put(name.clone());
        Ok(())
    }

    pub fn unsubscribe(&self, name: &str, stream: u64) {
        let mut by_name = locked(&self.by_name);
        let Some(topic) = by_name.get_mut(name) else { return };
        topic.subscribers.remove(&stream);
        if topic.subscribers.is_empty() {
            by_name.remove(name);
        }
    }

    pub fn latest(&self, name: &str) -> Option<Arc<Endpoints>> {
        locked(&self.by_name).get(name)?.latest.clone()
    }

    fn publish(&self, name: &Arc<str>, endpoints: Endpoints) {
        let mut by_name = locked(&self.by_name);
        let Some(topic) = by_name.get_mut(name).filter(|topic| topic.latest.as_deref() != Some(&endpoints)) else {
            return;
        };
        topic.latest = Some(Arc::new(endpoints));
        for inbox in topic.subscribers.values() {
            inbox.put(name.clone());
        }
    }
}

/// A service's backends in each tier, with what is missing from them.
#[derive(Default)]
struct Resolved {
    tiers: Vec<Vec<Backend>>,
    has_unresolved: bool,
    /// Whether a host name's first lookup is about to end.
    is_awaited: bool,
    /// Whether a preferred registry is not known.
    is_partial: bool,
}

/// What the last list that a topic published rested on.
#[derive(Clone, Copy, PartialEq)]
enum Published {
    /// There is none. Clients may still have a list from an earlier process.
    Nothing,
    Partial,
    Whole,
}

async fn follow(topics: Weak<Topics>, node: Arc<Node>, name: Arc<str>) {
    let resolver = Resolver::on_this_runtime();
    let catalog = node.catalog();
    let mut settings = node.config().clone();
    let mut changes = catalog.changes();
    let mut published = Published::Nothing;
    loop {
        changes.mark_unchanged();
        let config = settings.borrow_and_update().clone();
        let (resolved, source) = match target::find(&name, &config, catalog) {
            Found::Service(service) => {
                let filter = service.tiers[0].selection.filter.clone();
                (Some(resolve(&service, &resolver)), Some((service.name, filter, service.index)))
            }
            Found::Nothing { is_partial } => (Some(Resolved { is_partial, ..Resolved::default() }), None),
            Found::Unknown => (None, None),
        };
        let is_awaited = resolved.as_ref().is_some_and(|resolved| resolved.is_awaited);
        if let Some(resolved) = resolved.filter(|resolved| resolved.may_be_sent(published)) {
            published = if resolved.is_partial { Published::Partial } else { Published::Whole };
            let service = source.as_ref().map(|(service, ..)| service.clone());
            let endpoints = encode(&name, service, resolved.tiers, &config).await;
            let Some(topics) = topics.upgrade() else { return };
            topics.publish(&name, endpoints);
        }
        let list_changed = async {
            match &source {
                Some((service, filter, index)) => _ = catalog.changed(service, filter, *index, READ_AGAIN).await,
                None => {
                    _ = timeout(READ_AGAIN, changes.changed()).await;
                    sleep(UNKNOWN_SPACING).await;
                }
            }
        };
        tokio::select! {
            () = list_changed => {}
            Ok(()) = settings.changed() => {}
            () = resolver.progress(), if is_awaited => {}
        }
    }
}

impl Resolved {
    /// An empty list stops all calls, so it is held back while the clients' last list may still be good.
    ///
    /// A host name keeps its address while the resolver fails. So if a later list has no address, the instances of
    /// the last one have all gone.
    fn may_be_sent(&self, published: Published) -> bool {
        let is_first = published == Published::Nothing;
        let is_empty = self.tiers.iter().all(Vec::is_empty);
        if !is_empty {
            // A first list waits for all of its host names.
            return !(is_first && self.is_awaited);
        }
        let may_lack_a_host = self.is_awaited || (is_first && self.has_unresolved);
        let may_lack_a_registry = self.is_partial && published != Published::Partial;
        !may_lack_a_host && !may_lack_a_registry
    }
}

/// Most clients reject a whole list for one host name, so each becomes its lowest address.
fn resolve(service: &Service, resolver: &Resolver) -> Resolved {
    let mut resolved = Resolved::default();
    for selected in &service.tiers {
        resolved.is_partial |= selected.selection.standing.is_partial;
        let mut backends = Vec::with_capacity(selected.selection.instances.len());
        for listed in selected.selection.instances.iter() {
            let instance = &listed.instance;
            let mut ip = listed.ip;
            if ip.is_none() && is_host_name(&instance.address) {
                let keep_lowest = |found| ip = Some(ip.map_or(found, |lowest| found.min(lowest)));
                resolved.is_awaited |= resolver.peek(&service.name, [instance.address.as_str()], keep_lowest);
                resolved.has_unresolved |= ip.is_none();
            }
            let port = if selected.wants_tls_port { instance.tls_port } else { instance.port };
            if let Some(address) = callable(ip, port) {
                backends.push(Backend {
                    address,
                    weight: instance.weight,
                    zone: instance.zone.as_deref().unwrap_or_default().into(),
                });
            }
        }
        resolved.tiers.push(backends);
    }
    resolved
}

async fn encode(name: &Arc<str>, service: Option<Arc<str>>, tiers: Vec<Vec<Backend>>, config: &Config) -> Endpoints {
    let is_hashed = service.as_ref().is_some_and(|service| config.xds.policy_of(service).hash_header.is_some());
    let is_small = tiers.iter().map(Vec::len).sum::<usize>() <= ENCODED_IN_PLACE;
    let name = name.clone();
    let work = move || {
        let assignment = assignment(&name, tiers, is_hashed);
        let is_empty = assignment.endpoints.is_empty();
        Endpoints { is_empty, resources: Resources::encode(vec![pack_any(assignment)]), service }
    };
    if is_small { work() } else { COMPUTE.run(work).await }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instance_that_has_gone_is_not_kept_for_one_whose_name_does_not_resolve() {
        let unresolved = Resolved { has_unresolved: true, ..Resolved::default() };
        assert!(unresolved.may_be_sent(Published::Whole));
        assert!(!unresolved.may_be_sent(Published::Nothing));
        let awaited = Resolved { is_awaited: true, ..unresolved };
        assert!(!awaited.may_be_sent(Published::Whole));
    }
}
