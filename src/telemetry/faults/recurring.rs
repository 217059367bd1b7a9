//! One fault for a trouble that many tasks meet at once, and whose end none of them can tell.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Mutex;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Affected, Indicator, Kind};
use crate::locked;

/// A task whose trouble lasts notes it at least this often.
pub const NOTE_EVERY: Duration = Duration::from_secs(2);
const OVER_AFTER: Duration = Duration::from_secs(4);
const UPDATE_EVERY: Duration = Duration::from_millis(500);

/// A fault that is raised while notes of it keep coming, and that affects the services which they name.
pub struct Recurring {
    kind: Kind,
    subject: &'static str,
    summary: &'static str,
    /// This is `Some` exactly while a task shows the fault.
    notes: Mutex<Option<Notes>>,
}

struct Notes {
    latest: Instant,
    cause: String,
    services: BTreeMap<String, Instant>,
}

impl Recurring {
    pub const fn new(kind: Kind, subject: &'static str, summary: &'static str) -> Self {
        Self { kind, subject, summary, notes: Mutex::new(None) }
    }

    /// Notes that the trouble has just cost these services something. The caller must be on a runtime.
    pub fn note<'a>(&'static self, cause: impl Display, services: impl IntoIterator<Item = &'a str>) {
        let now = Instant::now();
        let mut notes = locked(&self.notes);
        if notes.is_none() {
            tokio::spawn(self.show());
        }
        let notes = notes.get_or_insert_with(|| Notes { latest: now, cause: String::new(), services: BTreeMap::new() });
        notes.latest = now;
        notes.cause = cause.to_string();
        for service in services {
            notes.services.insert(service.into(), now);
        }
    }

    async fn show(&self) {
        let indicator = Indicator::new(self.kind, self.subject);
        while let Some((cause, services)) = self.recent_notes() {
            indicator.raise(self.summary, cause, Affected::Services(services));
            sleep(UPDATE_EVERY).await;
        }
        indicator.clear();
    }

    /// Forgets old notes, and gives the latest cause and the services of those that remain.
    fn recent_notes(&self) -> Option<(String, Vec<String>)> {
        let mut notes = locked(&self.notes);
        notes.take_if(|notes| notes.latest.elapsed() >= OVER_AFTER);
        let notes = notes.as_mut()?;
        notes.services.retain(|_, noted| noted.elapsed() < OVER_AFTER);
        Some((notes.cause.clone(), notes.services.keys().cloned().collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn each_service_is_affected_until_its_notes_stop() {
        static TROUBLE: Recurring = Recurring::new(Kind::Resolver, "recurring", "it fails");
        let affected = || {
            let fault = crate::telemetry::faults::current().into_iter().find(|fault| fault.subject == "recurring");
            fault.map(|fault| fault.services)
        };
        TROUBLE.note("first", ["orders"]);
        for _ in 0..3 {
            sleep(NOTE_EVERY).await;
            TROUBLE.note("later", ["cart"]);
        }
        assert_eq!(affected(), Some(Affected::service("cart")));
        sleep(OVER_AFTER * 2).await;
        assert_eq!(affected(), None);
    }
}
