//! What is known of each host name, and which lookups are due.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;

use super::{Failure, Resolution};
use crate::model::is_host_name;

/// A caller with no address to fall back on waits this long, at most, for a lookup.
const FIRST_WAIT: Duration = Duration::from_secs(1);
const INSTANCE_REFRESH: Duration = Duration::from_secs(30);
/// A check or a connection attempt should see a name move almost at once.
const CONNECTION_REFRESH: Duration = Duration::from_millis(500);
/// A failing name is given up when nobody has asked for it for this long.
const GIVE_UP_AFTER: Duration = Duration::from_secs(30);
const FORGET_AFTER: Duration = Duration::from_secs(3600);
const MAX_HOSTS: usize = 100_000;
const MAX_SAVED_HOSTS: usize = 4096;
const MAX_SERVICES_PER_LOOKUP: usize = 10_000;
/// Past this many unfinished lookups, each service can have only [`ASSURED_LOOKUPS`].
const MAX_LOOKUPS: usize = 4096;
const ASSURED_LOOKUPS: usize = 4;

/// Who wants a name's addresses.
#[derive(Clone, Copy)]
pub enum User<'a> {
    /// DNS answers and templates, for the instances of this service.
    Instances(&'a str),
    /// The checks and the crash detection of this local service.
    Checks(&'a str),
    Zookeeper,
}

impl<'a> User<'a> {
    fn service(self) -> Option<&'a str> {
        match self {
            Self::Instances(service) | Self::Checks(service) => Some(service),
            Self::Zookeeper => None,
        }
    }

    /// Whether it connects to the name. Such names come from this host's settings, and not from znodes.
    fn connects(self) -> bool {
        !matches!(self, Self::Instances(_))
    }

    /// The key under which it gets its share of lookups.
    fn owner(self) -> Arc<str> {
        match self {
            Self::Instances(service) => service.into(),
            Self::Checks(service) => format!("/checks/{service}").into(),
            Self::Zookeeper => "/zookeeper".into(),
        }
    }
}

/// A lookup that its receiver must carry out, and then hand to [`Table::finish`].
pub struct Job {
    pub name: Arc<str>,
    pub owner: Arc<str>,
}

/// Every host name in use. It does no input or output, and its callers pass the time in.
#[derive(Default)]
pub struct Table {
    hosts: HashMap<Arc<str>, Host>,
    /// The number of unfinished jobs of each owner that has any.
    jobs_by_owner: HashMap<Arc<str>, usize>,
    all_jobs: usize,
}

/// What is known of one name.
pub struct Host {
    /// These come from the last lookup that worked.
    pub addresses: Vec<IpAddr>,
    /// When this process last found them.
    confirmed: Option<Instant>,
    used: Instant,
    is_connected_to: bool,
    lookup: Option<Box<Lookup>>,
}

/// A job that has not yet found addresses.
struct Lookup {
    began: Instant,
    failure: Option<Failure>,
    services: BTreeSet<String>,
}

impl Host {
    fn new(now: Instant) -> Self {
        Self { addresses: Vec::new(), confirmed: None, used: now, is_connected_to: false, lookup: None }
    }

    /// Says whether a query should wait for the lookup under way.
    /// Nothing is refreshed between queries, so after a lull a query waits as the first one did.
    pub fn is_awaited(&self, now: Instant) -> bool {
        let Some(lookup) = &self.lookup else { return false };
        lookup.failure.is_none() && now < lookup.began + FIRST_WAIT && self.is_older_than(INSTANCE_REFRESH * 2, now)
    }

    fn is_older_than(&self, age: Duration, now: Instant) -> bool {
        self.confirmed.is_none_or(|confirmed| now >= confirmed + age)
    }

    /// Notes a use, and says whether a lookup is due.
    fn note_use(&mut self, user: User, now: Instant) -> bool {
        self.used = now;
        self.is_connected_to |= user.connects();
        let Some(lookup) = &mut self.lookup else {
            let refresh = if user.connects() { CONNECTION_REFRESH } else { INSTANCE_REFRESH };
            return self.is_older_than(refresh, now);
        };
        if let Some(service) = user.service()
            && !lookup.services.contains(service)
            && lookup.services.len() < MAX_SERVICES_PER_LOOKUP
        {
            lookup.services.insert(service.into());
        }
        false
    }
}

impl Table {
    /// Notes a use of the name, shows its entry to `read`, and returns a job if a lookup is due.
    pub fn visit(&mut self, name: &str, user: User, now: Instant, read: impl FnOnce(&Host)) -> Option<Job> {
        if let Some(host) = self.hosts.get_mut(name) {
            let is_due = host.note_use(user, now);
            if !is_due {
                read(host);
                return None;
            }
        } else if is_host_name(name) {
            self.make_room(now);
        } else {
            return None;
        }
        let job = self.start_job(name, user);
        let host = self.hosts.entry(name.into()).or_insert_with(|| Host::new(now));
        if job.is_some() {
            host.lookup = Some(Box::new(Lookup { began: now, failure: None, services: BTreeSet::new() }));
            host.note_use(user, now);
        }
        read(host);
        job
    }

    /// Counts a new job, unless its owner has had its share.
    fn start_job(&mut self, name: &str, user: User) -> Option<Job> {
        let owner = user.owner();
        let unfinished = self.jobs_by_owner.entry(owner.clone()).or_default();
        if !user.connects() && self.all_jobs >= MAX_LOOKUPS && *unfinished >= ASSURED_LOOKUPS {
            return None;
        }
        *unfinished += 1;
        self.all_jobs += 1;
        Some(Job { name: name.into(), owner })
    }

    /// Sweeping only when the table would grow keeps the cost per name constant.
    fn make_room(&mut self, now: Instant) {
        let is_full = self.hosts.len() >= MAX_HOSTS;
        if !is_full && self.hosts.len() < self.hosts.capacity() {
            return;
        }
        self.hosts.retain(|_, host| {
            let is_idle = now >= host.used + FORGET_AFTER;
            if host.lookup.is_some() {
                true
            } else if host.is_connected_to {
                // A server's name is asked for only when the connection breaks, which may be after months.
                !(is_idle && is_full)
            } else if is_full {
                // A full table also loses half of the names that are in use.
                !is_idle && fastrand::bool()
            } else {
                !is_idle
            }
        });
    }

    /// Returns what is known now, and until when a better answer is worth waiting for.
    pub fn resolution(&self, name: &str, patience: Duration, now: Instant) -> (Resolution, Option<Instant>) {
        let Some(host) = self.hosts.get(name) else {
            let failure = Failure::NoSuchName("this is not a valid host name".into());
            return (Resolution { addresses: Vec::new(), failure: Some(failure) }, None);
        };
        let addresses = host.addresses.clone();
        let Some(lookup) = &host.lookup else {
            let failure = if addresses.is_empty() { Some(Failure::NoAnswer) } else { None };
            return (Resolution { addresses, failure }, None);
        };
        if lookup.failure.is_some() {
            return (Resolution { addresses, failure: lookup.failure.clone() }, None);
        }
        let patience = if addresses.is_empty() { patience.max(FIRST_WAIT) } else { patience };
        let is_overdue = addresses.is_empty() || now >= lookup.began + FIRST_WAIT;
        let failure = if is_overdue { Some(Failure::NoAnswer) } else { None };
        (Resolution { addresses, failure }, Some(lookup.began + patience))
    }

    /// Records the outcome of a lookup, and says whether the name's addresses changed.
    pub fn record(&mut self, name: &str, outcome: Result<Vec<IpAddr>, Failure>, now: Instant) -> bool {
        let Some(host) = self.hosts.get_mut(name) else { return false };
        match outcome {
            Ok(addresses) => {
                let has_changed = BTreeSet::from_iter(&addresses) != BTreeSet::from_iter(&host.addresses);
                host.addresses = addresses;
                host.confirmed = Some(now);
                has_changed
            }
            Err(failure) => {
                if let Some(lookup) = &mut host.lookup {
                    lookup.failure = Some(failure);
                }
                false
            }
        }
    }

    /// Says why a lookup has not worked yet, and which services want it. `None` means that it is to be given up.
    pub fn pending_failure(&self, name: &str, now: Instant) -> Option<(Failure, BTreeSet<String>)> {
        let host = self.hosts.get(name)?;
        if now >= host.used + GIVE_UP_AFTER {
            return None;
        }
        let lookup = host.lookup.as_ref()?;
        let failure = lookup.failure.clone().unwrap_or(Failure::NoAnswer);
        Some((failure, lookup.services.clone()))
    }

    pub fn finish(&mut self, job: &Job) {
        if let Some(host) = self.hosts.get_mut(&job.name) {
            host.lookup = None;
        }
        self.all_jobs -= 1;
        match self.jobs_by_owner.get_mut(&job.owner) {
            Some(unfinished) if *unfinished > 1 => *unfinished -= 1,
            _ => _ = self.jobs_by_owner.remove(&job.owner),
        }
    }

    /// Returns the names that matter most to the next process: those that we connect to, and then those used last.
    pub fn last_addresses(&self) -> BTreeMap<Arc<str>, Vec<IpAddr>> {
        let mut hosts = Vec::from_iter(self.hosts.iter().filter(|(_, host)| !host.addresses.is_empty()));
        hosts.sort_unstable_by_key(|(_, host)| Reverse((host.is_connected_to, host.used)));
        hosts.truncate(MAX_SAVED_HOSTS);
        hosts.into_iter().map(|(name, host)| (name.clone(), host.addresses.clone())).collect()
    }

    /// Adds saved addresses, but never over those that this process has found.
    pub fn restore(&mut self, saved: BTreeMap<Arc<str>, Vec<IpAddr>>, now: Instant) {
        for (name, addresses) in saved.into_iter().take(MAX_SAVED_HOSTS) {
            let host = self.hosts.entry(name).or_insert_with(|| Host::new(now));
            if host.addresses.is_empty() {
                host.addresses = addresses;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ORDERS: User = User::Instances("orders");

    #[test]
    fn a_query_waits_for_a_refresh_only_after_a_lull_and_a_failure_keeps_the_addresses() {
        for (age, waits) in [(INSTANCE_REFRESH, false), (INSTANCE_REFRESH * 2, true)] {
            let mut table = Table::default();
            let start = Instant::now();
            let address = IpAddr::from([192, 0, 2, 1]);
            let job = table.visit("a.test", ORDERS, start, |host| assert!(host.is_awaited(start))).unwrap();
            table.record("a.test", Ok(vec![address]), start);
            table.finish(&job);

            let later = start + age;
            table.visit("a.test", ORDERS, later, |host| assert_eq!(host.is_awaited(later), waits)).unwrap();
            table.record("a.test", Err(Failure::NoAnswer), later);
            assert_eq!(table.resolution("a.test", Duration::ZERO, later).0.addresses, [address]);
        }
    }

    #[test]
    fn a_service_with_too_many_names_leaves_lookups_to_the_others() {
        let mut table = Table::default();
        let now = Instant::now();
        let names = (0..2 * MAX_LOOKUPS).map(|number| format!("h{number}.test"));
        let jobs = names.filter_map(|name| table.visit(&name, ORDERS, now, |_| ()));
        assert_eq!(jobs.count(), MAX_LOOKUPS);
        assert!(table.visit("cart.test", User::Instances("cart"), now, |_| ()).is_some());
    }
}
