//! Addresses of instances that are registered by host name, resolved in the background.

use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tokio::runtime::Handle;
use tokio::sync::{Notify, Semaphore};

use crate::locked;
use crate::net::is_host_name;

/// Queries wait this long, at most, for a name's first resolution.
const FIRST_WAIT: Duration = Duration::from_secs(1);
const REFRESH_AFTER: Duration = Duration::from_secs(30);
const RETRY_AFTER: Duration = Duration::from_secs(3);
const FORGET_AFTER: Duration = Duration::from_secs(3600);
const MAX_HOSTS: usize = 100_000;
/// Each resolution takes a thread.
const AT_ONCE: usize = 8;

pub struct Hosts {
    known: Mutex<HashMap<Arc<str>, Host>>,
    runtime: Handle,
    resolving: Semaphore,
    resolved: Notify,
}

struct Host {
    ips: Vec<IpAddr>,
    /// Until the first resolution ends, or the first after a lull: when queries stop waiting for it.
    wait_until: Option<Instant>,
    /// `None` while a resolution is under way.
    refresh_at: Option<Instant>,
}

impl Hosts {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            known: Mutex::default(),
            runtime: Handle::current(),
            resolving: Semaphore::new(AT_ONCE),
            resolved: Notify::new(),
        })
    }

    /// Gives each known address with its name's position, and starts what is due. Says whether more is worth waiting for.
    pub fn resolve<'a>(
        self: &Arc<Self>,
        names: impl Iterator<Item = &'a str>,
        mut found: impl FnMut(usize, IpAddr),
    ) -> bool {
        let (mut known, now, mut worth_waiting) = (locked(&self.known), Instant::now(), false);
        for (position, name) in names.enumerate() {
            if let Some(host) = known.get_mut(name) {
                if let Some(due) = host.refresh_at.take_if(|due| *due <= now) {
                    // Nothing is refreshed between queries, so after a lull the addresses may be long out of date.
                    host.wait_until = (now - due > REFRESH_AFTER).then_some(now + FIRST_WAIT);
                    self.runtime.spawn(self.clone().refresh(name.into()));
                }
                host.ips.iter().for_each(|ip| found(position, *ip));
                worth_waiting |= host.wait_until.is_some_and(|until| now < until);
            } else if is_host_name(name) {
                // Sweeping when the table would grow keeps the cost per name constant.
                if known.len() == known.capacity() || known.len() >= MAX_HOSTS {
                    let is_full = known.len() >= MAX_HOSTS;
                    known.retain(|_, host| {
                        host.refresh_at.is_none_or(|due| now < due + FORGET_AFTER) && !(is_full && fastrand::bool())
                    });
                }
                known.insert(
                    name.into(),
                    Host { ips: Vec::new(), wait_until: Some(now + FIRST_WAIT), refresh_at: None },
                );
                self.runtime.spawn(self.clone().refresh(name.into()));
                worth_waiting = true;
            }
        }
        worth_waiting
    }

    /// Returns when it is worth asking again.
    pub async fn progress(&self) {
        _ = tokio::time::timeout(FIRST_WAIT / 20, self.resolved.notified()).await;
    }

    async fn refresh(self: Arc<Self>, name: Arc<str>) {
        let _turn = self.resolving.acquire().await;
        let resolved = tokio::net::lookup_host((&*name, 0)).await;
        if let Some(host) = locked(&self.known).get_mut(&name) {
            (host.wait_until, host.refresh_at) =
                (None, Some(Instant::now() + if resolved.is_ok() { REFRESH_AFTER } else { RETRY_AFTER }));
            match resolved {
                Ok(addresses) => host.ips = addresses.map(|address| address.ip()).collect(),
                // The last addresses outlive a failing resolver.
                Err(error) => tracing::debug!(host = &*name, %error, "cannot resolve an instance's host name"),
            }
        }
        self.resolved.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_query_waits_for_a_refresh_only_after_a_lull() {
        for (overdue, waits) in [(Duration::ZERO, false), (REFRESH_AFTER + RETRY_AFTER, true)] {
            let (hosts, refresh_at) = (Hosts::new(), Some(Instant::now() - overdue));
            let host = Host { ips: vec![[192, 0, 2, 1].into()], wait_until: None, refresh_at };
            locked(&hosts.known).insert("localhost".into(), host);
            assert_eq!(hosts.resolve(["localhost"].into_iter(), |_, _| ()), waits);
        }
    }
}
