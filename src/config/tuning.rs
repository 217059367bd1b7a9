//! The `log`, `cache` and `pick` sections.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use tracing::Level;
use wildmatch::WildMatch;

use super::value::{Keyword, Problem, Reader, Value, or_empty};
use crate::telemetry::logging::{Log, LogFormat};

/// How long discovery keeps lists and their instances.
#[derive(Clone, Debug, PartialEq)]
pub struct Cache {
    /// How long instances that went missing during an outage stay listed after it.
    pub hold: Duration,
    /// How long a service stays cached after its last lookup.
    pub idle: Duration,
    /// Names that get the hold whenever most of their instances vanish at once.
    pub protect: Vec<WildMatch>,
}

/// How one instance is chosen for a caller.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pick {
    /// With fewer usable instances than this in the agent's zone, a zone preference takes in all zones.
    pub zone_minimum: u32,
    /// How many reported errors hide an instance.
    pub errors: u32,
    pub hide_for: Duration,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LogFile {
    /// Lines for people, or one JSON object a line. Default: text.
    format: Option<Value<LogFormat>>,
    /// The least severe level to show. Default: info.
    level: Option<Value<Level>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CacheFile {
    /// How long instances that went missing during an outage stay listed after it. Default: 30s.
    hold: Option<Value<Duration>>,
    /// How long a service stays cached after its last lookup. Default: 1h.
    idle: Option<Value<Duration>>,
    /// Names that get the hold whenever most of their instances vanish at once, with `*` for any text.
    #[serde(default, deserialize_with = "or_empty")]
    protect: Vec<Value<WildMatch>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PickFile {
    /// With fewer usable instances than this in the agent's zone, `prefer_zone` takes in all zones. Default: 1.
    zone_minimum: Option<Value<u32>>,
    /// How many reported errors hide an instance from picks. Default: 2.
    errors: Option<Value<u32>>,
    /// For how long. Default: 30s.
    hide_for: Option<Value<Duration>>,
}

impl LogFile {
    pub fn resolve(&self, reader: &Reader) -> Result<Log, Problem> {
        Ok(Log { format: reader.or(&self.format, LogFormat::Text)?, level: reader.or(&self.level, Level::INFO)? })
    }
}

impl CacheFile {
    pub fn resolve(&self, reader: &Reader) -> Result<Cache, Problem> {
        Ok(Cache {
            hold: reader.or(&self.hold, Duration::from_secs(30))?,
            idle: reader.at_least(&self.idle, Duration::from_secs(1), Duration::from_secs(3600))?,
            protect: reader.all_given(&self.protect)?,
        })
    }
}

impl PickFile {
    pub fn resolve(&self, reader: &Reader) -> Result<Pick, Problem> {
        Ok(Pick {
            zone_minimum: reader.at_least(&self.zone_minimum, 1, 1)?,
            errors: reader.at_least(&self.errors, 1, 2)?,
            hide_for: reader.or(&self.hide_for, Duration::from_secs(30))?,
        })
    }
}

impl Keyword for LogFormat {
    const WORDS: &[(&str, Self)] = &[("text", Self::Text), ("json", Self::Json)];
}

impl Keyword for Level {
    const WORDS: &[(&str, Self)] =
        &[("error", Self::ERROR), ("warn", Self::WARN), ("info", Self::INFO), ("debug", Self::DEBUG)];
}
