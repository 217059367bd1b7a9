//! The lines that wait for standard error, and the thread that writes them.
//!
//! Whoever logs only adds to a bounded queue, so a reader that stops or a disk that stalls holds up nobody else.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Write};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tracing::warn;

use crate::locked;
use crate::telemetry::faults::{Affected, Indicator, Kind};
use crate::telemetry::metrics::METRICS;

/// This holds the burst of a start with thousands of services.
const MAX_BYTES: usize = 1 << 20;
/// A stall may last for days, so less memory is spent on it.
const MAX_BYTES_WHILE_STALLED: usize = 64 << 10;
/// A line that takes this long to write means that standard error is stalled.
const STALL: Duration = Duration::from_secs(1);
const RETRY_WHEN_FULL: Duration = Duration::from_millis(20);
const RETRY_AFTER_ERROR: Duration = Duration::from_millis(500);
const LOOK_EVERY: Duration = Duration::from_millis(500);

static QUEUE: Mutex<Queue> = Mutex::new(Queue::new());
static LINE_ADDED: Condvar = Condvar::new();
static EMPTIED: Condvar = Condvar::new();
/// Wakes [`report_faults`], which sleeps while nothing is logged.
static IN_USE: Notify = Notify::const_new();

struct Queue {
    lines: VecDeque<Box<[u8]>>,
    bytes: usize,
    has_writer: bool,
    /// When the writer took the line that it is writing.
    writing_since: Option<Instant>,
    /// Why that line cannot be written.
    error: Option<String>,
    /// The lines dropped since the log last said how many were.
    lost: u64,
}

impl Queue {
    const fn new() -> Self {
        Self { lines: VecDeque::new(), bytes: 0, has_writer: false, writing_since: None, error: None, lost: 0 }
    }

    fn is_stalled(&self) -> bool {
        self.writing_since.is_some_and(|since| since.elapsed() >= STALL)
    }

    fn is_written(&self) -> bool {
        self.lines.is_empty() && self.writing_since.is_none()
    }

    fn count_lost(&mut self, lines: usize) {
        self.lost += lines as u64;
        METRICS.log_lines_dropped.inc_by(lines as u64);
    }

    /// Why lines are late or lost, if they are.
    fn trouble(&self) -> Option<String> {
        if self.error.is_some() {
            self.error.clone()
        } else if self.is_stalled() {
            Some("it takes no more lines".into())
        } else if self.lost > 0 && !self.is_written() {
            Some("it takes lines more slowly than they come".into())
        } else {
            None
        }
    }
}

/// Takes each write as one whole line, which is how the formatter writes. It never blocks and never fails.
pub struct Lines;

impl Write for Lines {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut queue = locked(&QUEUE);
        let limit = if queue.is_stalled() { MAX_BYTES_WHILE_STALLED } else { MAX_BYTES };
        if queue.bytes >= limit {
            queue.count_lost(1);
        } else {
            queue.bytes += line.len();
            queue.lines.push_back(line.into());
        }
        drop(queue);
        LINE_ADDED.notify_one();
        IN_USE.notify_one();
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Starts the writing thread, unless it runs already.
pub fn start_writer() -> io::Result<()> {
    let mut queue = locked(&QUEUE);
    if !queue.has_writer {
        std::thread::Builder::new().name("log".into()).spawn(write_lines)?;
        queue.has_writer = true;
    }
    Ok(())
}

/// Blocks until every line is written or standard error has failed, but for no longer than `patience`.
pub fn wait_until_written(patience: Duration) {
    let is_worth_waiting = |queue: &mut Queue| !queue.is_written() && queue.error.is_none();
    drop(EMPTIED.wait_timeout_while(locked(&QUEUE), patience, is_worth_waiting));
}

fn write_lines() {
    loop {
        let line = next_line();
        write_whole(&line);
    }
}

fn next_line() -> Box<[u8]> {
    let mut queue = locked(&QUEUE);
    queue.writing_since = None;
    queue.error = None;
    loop {
        if let Some(line) = queue.lines.pop_front() {
            queue.bytes -= line.len();
            queue.writing_since = Some(Instant::now());
            return line;
        }
        EMPTIED.notify_all();
        queue = LINE_ADDED.wait(queue).unwrap_or_else(PoisonError::into_inner);
    }
}

/// Tries until it succeeds, so that no line is left half written and a recovery is noticed.
fn write_whole(mut rest: &[u8]) {
    while !rest.is_empty() {
        match io::stderr().write(rest) {
            Ok(0) => pause_after(&ErrorKind::WriteZero.into()),
            Ok(written) => rest = &rest[written..],
            Err(error) => pause_after(&error),
        }
    }
}

fn pause_after(error: &io::Error) {
    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) {
        return std::thread::sleep(RETRY_WHEN_FULL);
    }
    let mut queue = locked(&QUEUE);
    let waiting = std::mem::take(&mut queue.lines);
    queue.bytes = 0;
    queue.count_lost(waiting.len());
    queue.error = Some(error.to_string());
    drop(queue);
    EMPTIED.notify_all();
    std::thread::sleep(RETRY_AFTER_ERROR);
}

/// Shows a fault while lines are late or lost, and afterwards logs how many were lost.
pub async fn report_faults() {
    let indicator = Indicator::new(Kind::Log, "standard error");
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        let trouble = locked(&QUEUE).trouble();
        if let Some(cause) = trouble {
            indicator.raise("the log cannot be written", cause, Affected::NO_SERVICE);
            continue;
        }
        let lost = std::mem::take(&mut locked(&QUEUE).lost);
        indicator.clear();
        if lost > 0 {
            warn!(lost, "log lines were dropped");
        }
        let is_written = locked(&QUEUE).is_written();
        if is_written {
            IN_USE.notified().await;
        }
    }
}
