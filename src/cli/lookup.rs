//! `zoocar services` and `zoocar lookup`.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{StreamExt, stream};

use super::client::{Client, Reply, path_segment};
use super::locate::{AgentArgs, Purpose};
use super::output::{count, inert, print, remark, say, table};
use super::replies::{List, Names, staleness, why_unusable};
use super::suggest::advice;
use super::{CALLS_AT_ONCE, Exit};
use crate::model::Instance;

/// Dubbo's metadata would fill several lines. `--json` has all of it.
const WIDEST_CELL: usize = 64;

const SUMMARY_HEADINGS: [&str; 6] = ["SERVICE", "USABLE", "UNUSABLE", "ZONES", "TAGS", "NOTE"];
const INSTANCE_HEADINGS: [&str; 8] = ["ID", "ADDRESS", "TLS", "UNUSABLE", "WEIGHT", "ZONE", "TAGS", "METADATA"];

type Summary = [String; SUMMARY_HEADINGS.len()];

#[derive(clap::Args)]
pub struct ServicesArgs {
    /// Print only the names, so that the agent need not load every service
    #[arg(short, long, conflicts_with = "json")]
    quiet: bool,
    /// Print JSON, as the HTTP API gives it
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    agent: AgentArgs,
}

#[derive(clap::Args)]
pub struct LookupArgs {
    /// The service's name
    #[arg(value_parser = path_segment)]
    pub name: String,
    #[command(flatten)]
    pub filters: FilterArgs,
    /// Include instances that are disabled, have no port, or are reserved for a Dubbo tag
    #[arg(long)]
    all: bool,
    /// Print JSON, as the HTTP API gives it
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub agent: AgentArgs,
}

#[derive(clap::Args)]
pub struct FilterArgs {
    /// Select instances with this tag. Repeat it to require several tags
    #[arg(long)]
    tag: Vec<String>,
    /// Leave out instances with this tag. Repeat it for several tags
    #[arg(long, value_name = "TAG")]
    not_tag: Vec<String>,
    /// Select instances in this zone
    #[arg(long)]
    zone: Option<String>,
    /// Select instances with this metadata. Repeat it to require several entries
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    meta: Vec<(String, String)>,
    /// Ask only the registry with this name, whatever its priority
    #[arg(long, value_name = "NAME")]
    registry: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("write it as KEY=VALUE")]
pub struct InvalidPair;

pub fn key_and_value(text: &str) -> Result<(String, String), InvalidPair> {
    let (key, value) = text.split_once('=').ok_or(InvalidPair)?;
    Ok((key.into(), value.into()))
}

impl FilterArgs {
    /// Returns the filters as query parameters.
    pub fn query(&self) -> Vec<(String, String)> {
        let mut query = Vec::new();
        for tag in &self.tag {
            query.push(("tag".into(), tag.clone()));
        }
        for tag in &self.not_tag {
            query.push(("not_tag".into(), tag.clone()));
        }
        if let Some(zone) = &self.zone {
            query.push(("zone".into(), zone.clone()));
        }
        if let Some(registry) = &self.registry {
            query.push(("registry".into(), registry.clone()));
        }
        for (key, value) in &self.meta {
            query.push((format!("meta.{key}"), value.clone()));
        }
        query
    }
}

impl LookupArgs {
    pub fn query(&self) -> Vec<(String, String)> {
        let mut query = self.filters.query();
        query.push(("all".into(), self.all.to_string()));
        query
    }
}

pub async fn services(arguments: ServicesArgs) -> anyhow::Result<()> {
    let client = arguments.agent.connect(Purpose::Read)?;
    let Reply { parsed: mut names, body } = client.names().await?;
    if arguments.json {
        say!("{:#}", body.json())?;
        return Ok(());
    }
    if arguments.quiet {
        for name in &names.services {
            print(inert(name))?;
        }
    } else if !names.services.is_empty() {
        let mut summaries = BTreeMap::new();
        add_missing_summaries(&client, &names, &mut summaries).await;
        // Nested names show only once their parents are loaded.
        names = client.names().await?.parsed;
        add_missing_summaries(&client, &names, &mut summaries).await;
        let rows: Vec<Summary> = names.services.iter().filter_map(|name| summaries.get(name).cloned()).collect();
        print(table(SUMMARY_HEADINGS, &rows))?;
    }
    if names.services.is_empty() {
        remark("no service is registered");
    }
    warn_if_stale(names.age_seconds);
    Ok(())
}

async fn add_missing_summaries(client: &Client, names: &Names, summaries: &mut BTreeMap<String, Summary>) {
    let missing = names.services.iter().filter(|name| !summaries.contains_key(*name));
    let fetch = async |name: &String| (name.clone(), fetch_summary(client, name).await);
    let fetched: Vec<_> = stream::iter(missing).map(fetch).buffer_unordered(CALLS_AT_ONCE).collect().await;
    summaries.extend(fetched);
}

/// A service that cannot be listed gets a row too, with the error as its note.
async fn fetch_summary(client: &Client, name: &str) -> Summary {
    match client.whole_list(name).await {
        Ok(list) => summary(name, &list),
        Err(error) => [name, "?", "", "", "", &error.to_string()].map(String::from),
    }
}

fn summary(name: &str, list: &List) -> Summary {
    let usable: Vec<&Instance> = list.instances.iter().filter(|instance| instance.is_usable()).collect();
    let unusable_count = list.instances.len() - usable.len();
    let zones: BTreeSet<_> = usable.iter().flat_map(|instance| &*instance.zone).collect();
    let tags: BTreeSet<_> = usable.iter().flat_map(|instance| &*instance.tags).collect();
    [
        name.into(),
        usable.len().to_string(),
        if unusable_count == 0 { String::new() } else { unusable_count.to_string() },
        joined_cell(zones),
        joined_cell(tags),
        if list.age_seconds.is_some() { "stale".into() } else { String::new() },
    ]
}

pub async fn lookup(arguments: LookupArgs) -> anyhow::Result<()> {
    let query = arguments.query();
    let client = arguments.agent.connect(Purpose::Read)?;
    let Reply { parsed: list, body } = client.list(&arguments.name, &query).await?;
    if arguments.json {
        say!("{:#}", body.json())?;
    } else if !list.instances.is_empty() {
        print(instance_table(&list.instances))?;
    }
    warn_if_stale(list.age_seconds);
    if list.instances.is_empty() {
        let explanation = why_none(&client, &arguments.name, &arguments.filters, &list).await?;
        return Err(Exit::Missing.because(explanation));
    }
    Ok(())
}

pub fn warn_if_stale(age_seconds: Option<u64>) {
    if let Some(age) = age_seconds {
        remark(format!("warning: this list is {}", staleness(age)));
    }
}

/// Says why a lookup gave the `empty` list, and what to try.
pub async fn why_none(client: &Client, name: &str, filters: &FilterArgs, empty: &List) -> anyhow::Result<String> {
    let whole = client.whole_list(name).await?;
    if whole.usable_count() > 0 {
        return Ok(why_left_out(name, !filters.query().is_empty(), empty, &whole));
    }
    let local = client.local_services().await?;
    let mut names = client.names().await?.parsed.services;
    if let Some(service) = local.iter().find(|service| service.id == name && service.name != name) {
        return Ok(format!("{name} is an instance's id; did you mean `{}`?", service.name));
    }
    names.extend(local.into_iter().map(|service| service.name));
    if names.iter().any(|known| known.eq_ignore_ascii_case(name)) {
        return Ok(format!("{name} has no usable instance; `zoocar status {name}` says what this agent knows of it"));
    }
    if whole.age_seconds.is_some() {
        return Ok(format!(
            "no service named {name:?} is known, but ZooKeeper does not confirm that; `zoocar status` says why"
        ));
    }
    Ok(format!("no service is named {name:?}; {}", advice(name, &names, "zoocar services")))
}

/// `whole` has usable instances. It was fetched after `empty`, so it may be a later list.
fn why_left_out(name: &str, has_filters: bool, empty: &List, whole: &List) -> String {
    let usable = count(whole.usable_count(), "usable instance");
    if whole.index != empty.index {
        format!("{name} has changed since the lookup, and now has {usable}; ask again")
    } else if has_filters {
        format!(
            "{name} has {usable}, but none passes the filters; `zoocar lookup {name} --all` shows their tags, zones and metadata"
        )
    } else {
        format!(
            "{name} has {usable}, but only for callers that ask for a tag; `zoocar lookup {name} --all` shows the tags"
        )
    }
}

pub fn instance_table(instances: &[Instance]) -> String {
    let rows: Vec<_> = instances.iter().map(instance_row).collect();
    table(INSTANCE_HEADINGS, &rows)
}

fn instance_row(instance: &Instance) -> [String; INSTANCE_HEADINGS.len()] {
    [
        instance.id.clone(),
        instance.location(),
        instance.tls_port.map(|port| port.to_string()).unwrap_or_default(),
        why_unusable(instance).unwrap_or_default().into(),
        instance.weight.to_string(),
        instance.zone.as_deref().unwrap_or_default().into(),
        joined_cell(&*instance.tags),
        joined_cell(instance.metadata.iter().map(|(key, value)| format!("{key}={value}"))),
    ]
}

/// Joins the values with commas, and cuts the text at [`WIDEST_CELL`] characters.
fn joined_cell(values: impl IntoIterator<Item = impl ToString>) -> String {
    let values: Vec<String> = values.into_iter().map(|value| value.to_string()).collect();
    let text = values.join(",");
    match text.char_indices().nth(WIDEST_CELL) {
        Some((cut, _)) => format!("{}…", &text[..cut]),
        None => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filters_are_blamed_only_if_there_are_some_and_the_list_is_the_same() {
        let list = |index, instances| List { index, age_seconds: None, instances };
        let empty = list(1, Vec::new());
        let whole = |index| list(index, vec![Instance::new("a", "192.0.2.1", Some(80))]);
        assert!(why_left_out("orders", true, &empty, &whole(1)).contains("none passes the filters"));
        assert!(!why_left_out("orders", false, &empty, &whole(1)).contains("filters"));
        for has_filters in [true, false] {
            assert!(why_left_out("orders", has_filters, &empty, &whole(2)).ends_with("ask again"));
        }
    }
}
