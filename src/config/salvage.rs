//! What a client command needs from the file, even while the rest of it is broken.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::source::{self, Pipes};
use super::value::{Reader, Value};
use super::yaml;
use crate::model::Secret;

const MAX_SECTION_LINES: usize = 100;

/// How to reach the agent that runs with a file. Each is `None` if the file leaves it out, or if this user cannot read it.
#[derive(Default)]
pub struct ClientSettings {
    pub state_dir: Option<PathBuf>,
    pub listen: Option<SocketAddr>,
    pub token: Option<Secret>,
    /// Whether `http.writable` has an entry, so that the listener takes some changes.
    pub has_writable: bool,
}

#[derive(Default, Deserialize)]
struct OnlyStateDir {
    state_dir: Option<Value<PathBuf>>,
}

#[derive(Default, Deserialize)]
struct OnlyHttp {
    #[serde(default)]
    http: Listener,
}

#[derive(Default, Deserialize)]
struct Listener {
    listen: Option<Value<SocketAddr>>,
    token: Option<Value<Secret>>,
    token_file: Option<Value<PathBuf>>,
    writable: Option<Vec<IgnoredAny>>,
}

impl ClientSettings {
    pub fn of(path: &Path) -> Self {
        let text = source::read_text(path, Pipes::Read).unwrap_or_default();
        let reader = Reader::for_path(path);
        let OnlyStateDir { state_dir } = salvage(&text, "state_dir");
        let OnlyHttp { http } = salvage(&text, "http");
        Self {
            state_dir: reader.path(&state_dir).unwrap_or_default(),
            listen: reader.optional(&http.listen).unwrap_or_default(),
            token: reader.secret("token", &http.token, &http.token_file).unwrap_or_default(),
            has_writable: http.writable.is_some_and(|entries| !entries.is_empty()),
        }
    }
}

/// Tries the whole text, then the lines of one top-level key, then fewer and fewer of those.
fn salvage<T: DeserializeOwned + Default>(text: &str, key: &str) -> T {
    if let Ok(parsed) = yaml::parse(text) {
        return parsed;
    }
    let lines = section(text, key);
    for length in (1..=lines.len()).rev() {
        if let Ok(parsed) = yaml::parse(&lines[..length].join("\n")) {
            return parsed;
        }
    }
    T::default()
}

/// Returns the lines from a top-level key up to the next one.
fn section<'a>(text: &'a str, key: &str) -> Vec<&'a str> {
    let mut lines = text.trim_start_matches('\u{feff}').lines().skip_while(|line| !line.starts_with(key));
    let Some(first) = lines.next() else { return Vec::new() };
    let below = lines.take_while(|line| !line.starts_with(char::is_alphabetic));
    std::iter::once(first).chain(below).take(MAX_SECTION_LINES).collect()
}
