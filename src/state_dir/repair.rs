//! Putting back what someone removes or replaces while the agent runs.

use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::calls::Access;
use super::files::Files;
use super::writes::Operation;
use super::{CACHE_FOLDER, CONTROL_SOCKET, ITSELF, StateDir};

const INSPECT_EVERY: Duration = Duration::from_secs(5);
/// The last writes of a stop must not wait long for the last inspection.
const LAST_INSPECTION_WAIT: Duration = Duration::from_millis(250);

/// Signals for the two things that only their owners can make again.
#[derive(Default)]
pub struct Losses {
    cache: watch::Sender<()>,
    socket: Notify,
}

impl StateDir {
    /// Inspects the directory for ever. It writes lost files again, and reports a lost cache or control socket.
    pub async fn keep_whole(self) {
        let mut reported = Vec::new();
        loop {
            sleep(INSPECT_EVERY).await;
            let lost = self.call_until_done(ITSELF, Access::Lock, Files::lost).await;
            // A file that is being written differs from the held one for a moment.
            let news = Vec::from_iter(lost.iter().filter(|name| !reported.contains(*name) && !self.writes.has(name)));
            if !news.is_empty() {
                let path = self.path(ITSELF);
                warn!(path = %path.display(), files = ?news, "state files were removed or replaced; writing them again");
            }
            self.repair(&lost);
            reported = lost;
        }
    }

    /// Inspects the directory once more, so that a stop leaves it whole. It waits only briefly, and not for the writes.
    pub async fn repair_before_stop(&self) {
        let inspection = self.call(ITSELF, Access::Lock, Files::lost);
        if let Ok(Ok(lost)) = timeout(LAST_INSPECTION_WAIT, inspection).await {
            self.repair(&lost);
        }
    }

    /// The receiver sees a change whenever all of the cache has to be saved again.
    pub fn cache_losses(&self) -> watch::Receiver<()> {
        self.losses.cache.subscribe()
    }

    /// Returns once the path of the control socket no longer leads to what [`Self::create_socket`] left there.
    pub async fn until_socket_is_lost(&self) {
        self.losses.socket.notified().await;
    }

    fn repair(&self, lost: &[String]) {
        for name in lost {
            match name.as_str() {
                CACHE_FOLDER => {
                    self.calls.files().forget(name);
                    self.losses.cache.send_replace(());
                }
                CONTROL_SOCKET => {
                    self.calls.files().forget(name);
                    self.losses.socket.notify_one();
                }
                _ => _ = self.writes.request(name, Operation::Restore),
            }
        }
    }
}
