//! Logging refused registrations. Clients try again for ever, and most do not show the reason.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use hyper::StatusCode;
use tracing::warn;

use crate::front::server::reply::Error;

const LOG_SPACING: Duration = Duration::from_secs(60);
const MAX_LOGGED_PER_SPACING: usize = 100;

/// When each application's refusal with each status was last logged.
#[derive(Default)]
pub struct RefusalLog(HashMap<(String, StatusCode), Instant>);

impl RefusalLog {
    /// Logs a refusal, unless the same one or too many others were logged lately.
    pub fn note(&mut self, application: &str, error: &Error) {
        self.0.retain(|_, logged| logged.elapsed() < LOG_SPACING);
        let key = (application.into(), error.status);
        if self.0.len() < MAX_LOGGED_PER_SPACING && !self.0.contains_key(&key) {
            self.0.insert(key, Instant::now());
            warn!(application, why = error.error, "refused a Eureka registration");
        }
    }
}
