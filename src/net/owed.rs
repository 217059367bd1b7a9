//! Replies that the process should not exit without.
//!
//! A client retries when a connection that it has used closes, but takes the loss of a new one as a failure.

use std::sync::LazyLock;

use tokio_util::task::task_tracker::{TaskTracker, TaskTrackerToken};

static OWED: LazyLock<TaskTracker> = LazyLock::new(TaskTracker::new);

/// Held until a client that we took on has its first reply.
pub fn first_reply() -> TaskTrackerToken {
    OWED.token()
}

pub async fn until_none() {
    OWED.close();
    OWED.wait().await;
}
