//! The labels that concern the agent: its own, and Registrator's put in the same terms.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use crate::config::value::FromText;
use crate::model::closest;

const OWN_PREFIX: &str = "zoocar.";
const REGISTRATOR_PREFIX: &str = "SERVICE_";
pub const META_PREFIX: &str = "meta.";
/// This is also the limit for the body of a registration.
const MAX_BYTES: usize = 64 << 10;
/// This bounds a name or an id, which messages repeat.
pub const MAX_NAME_BYTES: usize = 1024;

/// What may follow `zoocar.` or `zoocar.PORT.`, beside `meta.KEY`.
const KEYS: [&str; 23] = [
    "name",
    "port",
    "id",
    "tags",
    "weight",
    "zone",
    "warm_up",
    "registries",
    "address",
    "network",
    "ignore",
    "check.http",
    "check.https",
    "check.grpc",
    "check.tcp",
    "check.ttl",
    "check.interval",
    "check.timeout",
    "check.rise",
    "check.fall",
    "check.method",
    "check.tls",
    "check.verify",
];

/// A container's labels for the agent, as they were written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Labels {
    Kept(BTreeMap<String, String>),
    TooLarge,
}

/// Why a container's labels cannot be read.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum BadLabel {
    #[error("its labels for zoocar are larger than the limit of {} KiB", MAX_BYTES >> 10)]
    TooLarge,
    #[error("there is no label {label:?}{}", meant.map(|key| format!("; did you mean `{OWN_PREFIX}{key}`?")).unwrap_or_default())]
    Unknown { label: String, meant: Option<&'static str> },
    #[error("{0:?} asks for a command, and a container cannot make the agent run one; use a HEALTHCHECK")]
    Command(String),
}

/// Whose label a setting came from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    Own,
    Registrator,
}

#[derive(Clone, Debug)]
pub struct Setting {
    /// The label or the variable that gave it.
    pub label: String,
    pub value: String,
    pub dialect: Dialect,
}

/// Settings by their key in [`KEYS`], or by `meta.KEY`.
pub type Settings = BTreeMap<String, Setting>;

/// All that a container's labels set.
#[derive(Default)]
pub struct Parsed {
    pub general: Settings,
    /// These are by the port inside the container.
    pub by_port: BTreeMap<u16, Settings>,
    /// The labels that set nothing, each with the port that it is for.
    pub mistakes: Vec<(Option<u16>, BadLabel)>,
}

/// What one of Registrator's keys means here.
enum Meaning {
    /// It has the value of this key of ours.
    Same(&'static str),
    /// With any text at all, it gives this key of ours this value.
    Switch(&'static str, &'static str),
    Command,
    /// It tunes something that only Consul has.
    Nothing,
    Metadata,
}

impl Labels {
    /// Gives `None` for a container that asks for nothing.
    ///
    /// Registrator publishes every `SERVICE_…` variable. `SERVICE_TOKEN` is more likely a secret than metadata, so of
    /// the environment only the keys with a known meaning are taken.
    pub fn select(environment: &[String], labels: &HashMap<String, String>) -> Option<Self> {
        let variables = environment.iter().filter_map(|variable| variable.split_once('='));
        let known_variables = variables.filter(|(name, _)| !matches!(meaning_of(name), Some(Meaning::Metadata) | None));
        let labels = labels.iter().map(|(label, value)| (label.as_str(), value.as_str()));
        let known_labels = labels.filter(|(label, _)| label.starts_with(OWN_PREFIX) || meaning_of(label).is_some());

        let mut kept = BTreeMap::new();
        for (label, value) in known_variables.chain(known_labels) {
            // A command is refused whatever it says, and its arguments may be secret.
            let is_command = matches!(meaning_of(label), Some(Meaning::Command)) && !value.is_empty();
            let value = if is_command { "a command" } else { value };
            kept.insert(label.to_owned(), value.to_owned());
        }
        if !kept.keys().any(|label| asks_for_service(label)) {
            return None;
        }
        let bytes: usize = kept.iter().map(|(label, value)| label.len() + value.len()).sum();
        if bytes <= MAX_BYTES {
            return Some(Self::Kept(kept));
        }
        // Even a container with too many labels may ask to be left alone.
        kept.retain(|label, value| {
            matches!(label.as_str(), "zoocar.ignore" | "SERVICE_IGNORE") && value.len() < MAX_NAME_BYTES
        });
        let rest = Self::Kept(kept);
        Some(if rest.parse().is_ok_and(|parsed| parsed.is_ignored(None)) { rest } else { Self::TooLarge })
    }

    /// Where both dialects set one key, ours wins.
    pub fn parse(&self) -> Result<Parsed, BadLabel> {
        let Self::Kept(labels) = self else { return Err(BadLabel::TooLarge) };
        let mut parsed = Parsed::default();
        for (label, value) in labels {
            parsed.add_registrator(label, value);
        }
        for (label, value) in labels {
            parsed.add_own(label, value);
        }
        Ok(parsed)
    }

    /// The names that the labels give, even if others of them are wrong.
    pub fn names(&self) -> Vec<String> {
        let Self::Kept(labels) = self else { return Vec::new() };
        let mut names = Vec::new();
        for (label, value) in labels {
            let is_own_name = own_key(label).is_some_and(|(_, key)| key == "name");
            let is_name = is_own_name || matches!(meaning_of(label), Some(Meaning::Same("name")));
            if is_name && value.len() <= MAX_NAME_BYTES {
                names.push(value.trim().to_owned());
            }
        }
        names
    }
}

impl Parsed {
    /// The general settings, with the port's own laid over them. None of Registrator's replaces one of ours.
    pub fn for_port(&self, port: u16) -> Settings {
        let mut settings = self.general.clone();
        for (key, setting) in self.by_port.get(&port).into_iter().flatten() {
            let has_own = settings.get(key).is_some_and(|general| general.dialect == Dialect::Own);
            if setting.dialect == Dialect::Own || !has_own {
                settings.insert(key.clone(), setting.clone());
            }
        }
        settings
    }

    /// Whether this port is to be left alone, or with `None` the whole container.
    pub fn is_ignored(&self, port: Option<u16>) -> bool {
        let ignores = |settings: &Settings| {
            settings.get("ignore").is_some_and(|setting| bool::from_text(setting.value.trim()) == Ok(true))
        };
        match port {
            Some(port) => ignores(&self.for_port(port)),
            None => ignores(&self.general) && self.by_port.keys().all(|port| self.is_ignored(Some(*port))),
        }
    }

    fn add_own(&mut self, label: &str, value: &str) {
        let Some((port, key)) = own_key(label) else { return };
        let is_metadata = key.strip_prefix(META_PREFIX).is_some_and(|name| !name.is_empty());
        let is_misplaced = key == "port" && port.is_some();
        if is_misplaced || !(is_metadata || KEYS.contains(&key)) {
            return self.mistakes.push((port, BadLabel::Unknown { label: label.into(), meant: closest(key, KEYS) }));
        }
        // Compose gives an unset variable as empty text. To gRPC, that is the name of the whole server.
        if is_metadata || key == "check.grpc" || !value.trim().is_empty() {
            self.set(port, key.into(), Setting { label: label.into(), value: value.into(), dialect: Dialect::Own });
        }
    }

    fn add_registrator(&mut self, label: &str, value: &str) {
        let Some((port, key)) = registrator_key(label) else { return };
        if value.is_empty() {
            return;
        }
        let (key, value) = match meaning_of_key(&key) {
            Meaning::Same(key) => (key.into(), value),
            Meaning::Switch(key, value) => (key.into(), value),
            Meaning::Metadata => (format!("{META_PREFIX}{key}"), value),
            Meaning::Command => return self.mistakes.push((port, BadLabel::Command(label.into()))),
            Meaning::Nothing => return,
        };
        self.set(port, key, Setting { label: label.into(), value: value.into(), dialect: Dialect::Registrator });
    }

    fn set(&mut self, port: Option<u16>, key: String, setting: Setting) {
        let settings = match port {
            Some(port) => self.by_port.entry(port).or_default(),
            None => &mut self.general,
        };
        settings.insert(key, setting);
    }
}

/// Whether a container with this label or variable concerns the agent.
pub fn asks_for_service(label: &str) -> bool {
    label.starts_with(OWN_PREFIX) || matches!(meaning_of(label), Some(Meaning::Same("name")))
}

/// Splits `zoocar.80.name` into its port and its key.
fn own_key(label: &str) -> Option<(Option<u16>, &str)> {
    Some(split_port(label.strip_prefix(OWN_PREFIX)?, '.'))
}

/// Splits `SERVICE_80_NAME` into its port and its key. Registrator ignores the key's case.
fn registrator_key(label: &str) -> Option<(Option<u16>, String)> {
    let (port, key) = split_port(label.strip_prefix(REGISTRATOR_PREFIX)?, '_');
    Some((port, key.to_lowercase()))
}

fn split_port(key: &str, separator: char) -> (Option<u16>, &str) {
    if let Some((first, rest)) = key.split_once(separator)
        && let Ok(port) = first.parse()
    {
        return (Some(port), rest);
    }
    (None, key)
}

/// Gives `None` for a label that is not Registrator's.
fn meaning_of(label: &str) -> Option<Meaning> {
    registrator_key(label).map(|(_, key)| meaning_of_key(&key))
}

fn meaning_of_key(key: &str) -> Meaning {
    match key {
        "name" => Meaning::Same("name"),
        "id" => Meaning::Same("id"),
        "tags" => Meaning::Same("tags"),
        "ignore" => Meaning::Switch("ignore", "true"),
        "check_http" => Meaning::Same("check.http"),
        "check_https" => Meaning::Same("check.https"),
        "check_http_method" | "check_https_method" => Meaning::Same("check.method"),
        "check_tcp" => Meaning::Switch("check.tcp", "true"),
        "check_grpc" => Meaning::Switch("check.grpc", ""),
        "check_grpc_use_tls" => Meaning::Switch("check.tls", "true"),
        "check_tls_skip_verify" => Meaning::Switch("check.verify", "false"),
        "check_ttl" => Meaning::Same("check.ttl"),
        "check_interval" => Meaning::Same("check.interval"),
        "check_timeout" => Meaning::Same("check.timeout"),
        "check_cmd" | "check_script" => Meaning::Command,
        "check_initial_status" | "check_deregister_after" => Meaning::Nothing,
        _ => Meaning::Metadata,
    }
}

/// Splits a list at its commas. As in Registrator, `\,` is a comma inside an item.
pub fn split_list(list: &str) -> Vec<String> {
    let mut items = Vec::new();
    let mut item = String::new();
    for piece in list.split(',') {
        if let Some(escaped) = piece.strip_suffix('\\') {
            item += escaped;
            item.push(',');
        } else {
            item += piece;
            items.push(std::mem::take(&mut item));
        }
    }
    items.push(item);
    items.iter().map(|item| item.trim().to_owned()).filter(|item| !item.is_empty()).collect()
}
