//! Counting the clients that still wait for their first reply, so that the process does not exit under them.
//!
//! A client retries when a connection that it has used closes, but takes the loss of a new one as a failure.

use std::sync::LazyLock;

use tokio_util::task::task_tracker::{TaskTracker, TaskTrackerToken};

static PENDING: LazyLock<TaskTracker> = LazyLock::new(TaskTracker::new);

/// Counts one more client until the token is dropped.
pub fn pending() -> TaskTrackerToken {
    PENDING.token()
}

/// Returns once no client is counted.
pub async fn all_sent() {
    PENDING.close();
    PENDING.wait().await;
}
