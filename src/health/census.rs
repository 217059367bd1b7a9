//! Listing all of this host's listeners at once, so that a port needs no query of its own while nothing happens on it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::sync::{Notify, watch};

use super::sock_diag::{self, Listener};
use crate::locked;

/// Up to this many queries cost less than a list, which has other programs' listeners too.
const FEW_FOLLOWERS: usize = 32;

/// The listeners that had one port number at the last count, at any address. `None` if they were not counted.
type Count = Option<Vec<Listener>>;

/// It only says when a query is worth making. Which listener a connection would reach is for the kernel to say.
#[derive(Default)]
pub struct Census {
    ports: Mutex<Ports>,
    has_new_follower: Notify,
}

#[derive(Default)]
struct Ports {
    counts: HashMap<u16, watch::Sender<Count>>,
    followers: usize,
    /// The list from which every count was made, in the kernel's order.
    listed: Option<Vec<Listener>>,
}

/// One follower's view of the counts on its port.
pub struct PortCount {
    census: Arc<Census>,
    port: u16,
    count: watch::Receiver<Count>,
}

impl Census {
    pub fn follow(self: &Arc<Self>, port: u16) -> PortCount {
        let mut ports = locked(&self.ports);
        ports.followers += 1;
        ports.listed = None;
        self.has_new_follower.notify_one();
        PortCount { census: self.clone(), port, count: ports.counts.entry(port).or_default().subscribe() }
    }

    /// Counts each time that `next_beat` returns, for as long as there are many followers.
    pub async fn run<F: Future>(&self, next_beat: impl Fn() -> F) {
        loop {
            if locked(&self.ports).followers <= FEW_FOLLOWERS {
                self.publish(None);
                self.has_new_follower.notified().await;
                continue;
            }
            next_beat().await;
            self.publish(sock_diag::all_listeners().ok());
        }
    }

    fn publish(&self, mut listeners: Option<Vec<Listener>>) {
        let mut ports = locked(&self.ports);
        if listeners.is_some() && listeners == ports.listed {
            return;
        }
        ports.listed.clone_from(&listeners);
        if let Some(listeners) = &mut listeners {
            listeners.sort_unstable_by_key(|listener| (listener.port, listener.inode));
        }
        for (port, count) in &ports.counts {
            let on_port = listeners.as_deref().map(|listeners| on_port(listeners, *port));
            if count.borrow().as_deref() != on_port {
                count.send_replace(on_port.map(<[Listener]>::to_vec));
            }
        }
    }
}

fn on_port(sorted: &[Listener], port: u16) -> &[Listener] {
    let rest = &sorted[sorted.partition_point(|listener| listener.port < port)..];
    &rest[..rest.iter().take_while(|listener| listener.port == port).count()]
}

impl PortCount {
    /// Whether the last count bears out a query that found this. If so, another answer needs another count.
    pub fn agrees_with(&mut self, found: Option<Listener>) -> bool {
        let count = self.count.borrow_and_update();
        count.as_ref().is_some_and(|listeners| found.is_none_or(|found| listeners.contains(&found)))
    }

    /// Waits for a count that differs from the one that [`Self::agrees_with`] last went by.
    pub async fn changed(&mut self) {
        _ = self.count.changed().await;
    }

    /// Waits for as long as the port is known to have no listener at any address.
    pub async fn while_unused(&mut self) {
        _ = self.count.wait_for(|count| count.as_ref().is_none_or(|listeners| !listeners.is_empty())).await;
    }
}

impl Drop for PortCount {
    fn drop(&mut self) {
        let mut ports = locked(&self.census.ports);
        ports.followers -= 1;
        if ports.counts.get(&self.port).is_some_and(|count| count.receiver_count() == 1) {
            ports.counts.remove(&self.port);
        }
    }
}
