//! The connections that count against one listener's limit. At the limit, an idle one gives way to a new one.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio::sync::oneshot;

use super::activity::Activity;
use crate::locked;
use crate::net::accept::Permit;

/// It is touched when a connection comes or goes, and never by a request.
#[derive(Default)]
pub struct Connections(Mutex<Open>);

#[derive(Default)]
struct Open {
    by_number: BTreeMap<u64, Entry>,
    admitted: u64,
}

struct Entry {
    activity: Arc<Activity>,
    permit: Permit,
    /// Dropping this tells the connection to close.
    _keep: oneshot::Sender<()>,
}

/// One connection's place among the [`Connections`], which is free again when this is dropped.
pub struct Place {
    connections: Arc<Connections>,
    number: u64,
    pub activity: Arc<Activity>,
    /// It completes when the place has gone to another connection.
    pub taken: oneshot::Receiver<()>,
}

impl Connections {
    /// A connection with no permit takes that of the one that has been idle longest. If none is idle, it gets no place.
    pub fn admit(self: &Arc<Self>, permit: Option<Permit>) -> Option<Place> {
        let mut open = locked(&self.0);
        let permit = match permit {
            Some(permit) => permit,
            None => open.remove_longest_idle()?.permit,
        };
        let activity = Arc::new(Activity::new());
        let (keep, taken) = oneshot::channel();
        open.admitted += 1;
        let number = open.admitted;
        open.by_number.insert(number, Entry { activity: activity.clone(), permit, _keep: keep });
        Some(Place { connections: self.clone(), number, activity, taken })
    }
}

impl Open {
    fn remove_longest_idle(&mut self) -> Option<Entry> {
        let idle = self.by_number.iter().filter_map(|(number, entry)| Some((entry.activity.idle_since()?, *number)));
        let (_, number) = idle.min()?;
        self.by_number.remove(&number)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        locked(&self.connections.0).by_number.remove(&self.number);
    }
}
