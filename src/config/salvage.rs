//! What a client command needs from the file, even while the rest of it is broken.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::value::{Reader, Value};
use super::{Pipes, read_text, yaml};
use crate::model::Secret;

/// Each is `None` if the file leaves it out, or if this user cannot read it.
#[derive(Default)]
pub struct Whereabouts {
    pub state_dir: Option<PathBuf>,
    pub listen: Option<SocketAddr>,
    pub token: Option<Secret>,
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
}

impl Whereabouts {
    pub fn of(path: &Path) -> Self {
        let text = read_text(path, Pipes::Read).unwrap_or_default();
        let reader = Reader::for_file(path.parent().unwrap_or(path), &|name| std::env::var(name).ok());
        let (OnlyStateDir { state_dir }, OnlyHttp { http }) = (salvage(&text, "state_dir"), salvage(&text, "http"));
        Self {
            state_dir: reader.path(&state_dir).unwrap_or_default(),
            listen: reader.optional(&http.listen).unwrap_or_default(),
            token: reader.secret("token", &http.token, &http.token_file).unwrap_or_default(),
        }
    }
}

/// Tries the whole text, then the lines of one top-level key, then fewer and fewer of those.
fn salvage<T: DeserializeOwned + Default>(text: &str, key: &str) -> T {
    const LONGEST_SECTION: usize = 100;
    let mut lines = text.trim_start_matches('\u{feff}').lines().skip_while(|line| !line.starts_with(key));
    let first = lines.next();
    let below = lines.take_while(|line| !line.starts_with(char::is_alphabetic));
    let section = Vec::from_iter(first.into_iter().chain(below).take(LONGEST_SECTION));
    let beginnings = (1..=section.len()).rev().map(|length| section[..length].join("\n"));
    [text.to_owned()].into_iter().chain(beginnings).find_map(|text| yaml::parse(&text).ok()).unwrap_or_default()
}
