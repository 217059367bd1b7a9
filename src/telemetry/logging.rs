//! Logs on standard error, in a format and at a level that a reload can change.

mod queue;

use std::backtrace::Backtrace;
use std::io::{self, Write};
use std::time::Duration;

use tracing::Metadata;
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

use self::queue::Lines;

/// What is logged, and in which form.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Log {
    pub format: LogFormat,
    pub level: tracing::Level,
}

/// Lines for people, or one JSON object to a line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LogFormat {
    Text,
    Json,
}

/// The process waits this long, at most, for its last lines to be written.
const LAST_LINES: Duration = Duration::from_millis(500);

static SETTINGS: std::sync::Mutex<Log> =
    std::sync::Mutex::new(Log { format: LogFormat::Text, level: tracing::Level::INFO });

/// From now on no log line waits for standard error. The caller must be on a runtime.
pub fn start(settings: Log) -> io::Result<()> {
    queue::start_writer()?;
    tokio::spawn(queue::report_faults());
    // The usual hook would wait for a stalled reader, and leave the process neither working nor dead.
    std::panic::set_hook(Box::new(|panic| finish(Some(&format!("{panic}\n{}\n", Backtrace::capture())))));
    configure(settings);
    // Libraries stay silent: the ZooKeeper client logs each retry, and at debug level the session's password.
    let ours = tracing_subscriber::filter::filter_fn(|event| event.target().starts_with("zoocar"));
    let text = fmt::layer().with_target(false).with_writer(|| Lines).log_internal_errors(false);
    let json =
        fmt::layer().json().flatten_event(true).with_target(false).with_writer(|| Lines).log_internal_errors(false);
    tracing_subscriber::registry()
        .with(ours)
        .with(text.with_filter(dynamic_filter_fn(shown_as(LogFormat::Text))))
        .with(json.with_filter(dynamic_filter_fn(shown_as(LogFormat::Json))))
        .init();
    Ok(())
}

/// Writes what is queued and then `last_words`, as far as standard error takes them in a short time.
pub fn finish(last_words: Option<&str>) {
    if let Some(text) = last_words {
        _ = match queue::start_writer() {
            Ok(()) => Lines.write_all(text.as_bytes()),
            Err(_) => io::stderr().write_all(text.as_bytes()),
        };
    }
    queue::wait_until_written(LAST_LINES);
}

pub fn configure(settings: Log) {
    *crate::locked(&SETTINGS) = settings;
}

fn shown_as<S>(format: LogFormat) -> impl Fn(&Metadata, &Context<S>) -> bool {
    move |event, _| {
        let settings = *crate::locked(&SETTINGS);
        settings.format == format && *event.level() <= settings.level
    }
}
