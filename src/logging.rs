//! Logs on standard error, in a format and at a level that a reload can change.

use tracing::Metadata;
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

use crate::config::tuning::{Log, LogFormat};

static SETTINGS: std::sync::Mutex<Log> =
    std::sync::Mutex::new(Log { format: LogFormat::Text, level: tracing::Level::INFO });

pub fn start(settings: Log) {
    configure(settings);
    // Libraries stay silent: the ZooKeeper client logs each retry, and at debug level the session's password.
    let ours = tracing_subscriber::filter::filter_fn(|event| event.target().starts_with("zoocar"));
    let text = fmt::layer().with_target(false).with_writer(std::io::stderr).log_internal_errors(false);
    let json = fmt::layer()
        .json()
        .flatten_event(true)
        .with_target(false)
        .with_writer(std::io::stderr)
        .log_internal_errors(false);
    tracing_subscriber::registry()
        .with(ours)
        .with(text.with_filter(dynamic_filter_fn(shown_as(LogFormat::Text))))
        .with(json.with_filter(dynamic_filter_fn(shown_as(LogFormat::Json))))
        .init();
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
