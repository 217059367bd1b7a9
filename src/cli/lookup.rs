//! `zoocar services` and `zoocar lookup`.

use std::collections::BTreeMap;

use futures_util::{StreamExt, stream};

use super::client::{Client, path_segment};
use super::locate::{AgentArgs, Purpose};
use super::output::{count, inert, print, remark, say, table};
use super::replies::{List, Local, Names, defect, endpoint, staleness};
use super::{CALLS_AT_ONCE, Exit};
use crate::model::{Instance, closest};

/// Dubbo's metadata would fill several lines. `--json` has all of it.
const WIDEST_CELL: usize = 64;

#[derive(clap::Args)]
pub struct ServicesArgs {
    /// Only the names, which loads no instances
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
    /// Only instances with this tag; repeat it to require several
    #[arg(long)]
    tag: Vec<String>,
    /// Only instances in this zone
    #[arg(long)]
    zone: Option<String>,
    /// Only instances with this metadata; repeat it to require several
    #[arg(long, value_name = "KEY=VALUE", value_parser = metadata_filter)]
    meta: Vec<(String, String)>,
    /// Also disabled instances, and those with no port
    #[arg(long)]
    all: bool,
    /// Print JSON, as the HTTP API gives it
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub agent: AgentArgs,
}

fn metadata_filter(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    Ok((format!("meta.{key}"), value.into()))
}

impl LookupArgs {
    pub fn query(&self) -> Vec<(String, String)> {
        let tags = self.tag.iter().map(|tag| ("tag".into(), tag.clone()));
        let zone = self.zone.iter().map(|zone| ("zone".into(), zone.clone()));
        tags.chain(zone).chain(self.meta.clone()).chain([("all".into(), self.all.to_string())]).collect()
    }
}

pub async fn services(ServicesArgs { quiet, json, agent }: ServicesArgs) -> anyhow::Result<()> {
    let client = agent.connect(Purpose::Read)?;
    let (mut names, reply) = client.get::<Names>(&["v1", "services"], &[]).await?;
    if json {
        return Ok(say!("{reply:#}")?);
    }
    if quiet {
        names.services.iter().try_for_each(|name| print(inert(name)))?;
    } else if !names.services.is_empty() {
        let mut rows = BTreeMap::new();
        summarize(&client, &names, &mut rows).await;
        // Nested names show only once their parents are loaded.
        names = client.get(&["v1", "services"], &[]).await?.0;
        summarize(&client, &names, &mut rows).await;
        let rows = Vec::from_iter(names.services.iter().filter_map(|name| rows.remove(name)));
        print(table(["SERVICE", "USABLE", "UNUSABLE", "ZONES", "TAGS", "NOTE"], &rows))?;
    }
    if names.services.is_empty() {
        remark("no service is registered");
    }
    warn_if_stale(names.age_seconds);
    Ok(())
}

/// Adds the rows that are missing.
async fn summarize(client: &Client, names: &Names, rows: &mut BTreeMap<String, [String; 6]>) {
    let row = async |name: &String| {
        let row = match whole_list(client, name).await {
            Ok(list) => summary(name, &list),
            Err(error) => [name, "?", "", "", "", &error.to_string()].map(String::from),
        };
        (name.clone(), row)
    };
    let missing = names.services.iter().filter(|name| !rows.contains_key(*name));
    let found: Vec<_> = stream::iter(missing).map(row).buffer_unordered(CALLS_AT_ONCE).collect().await;
    rows.extend(found);
}

fn summary(name: &str, List { instances, age_seconds, .. }: &List) -> [String; 6] {
    let (usable, unusable): (Vec<_>, Vec<_>) = instances.iter().partition(|instance| instance.is_usable());
    let distinct = |mut values: Vec<&String>| {
        values.sort_unstable();
        values.dedup();
        listed(values)
    };
    [
        name.into(),
        usable.len().to_string(),
        if unusable.is_empty() { String::new() } else { unusable.len().to_string() },
        distinct(usable.iter().flat_map(|instance| &instance.zone).collect()),
        distinct(usable.iter().flat_map(|instance| &instance.tags).collect()),
        age_seconds.map(|_| "stale".into()).unwrap_or_default(),
    ]
}

pub async fn lookup(arguments: LookupArgs) -> anyhow::Result<()> {
    let (query, name) = (arguments.query(), &arguments.name);
    let client = arguments.agent.connect(Purpose::Read)?;
    let (list, reply) = client.get::<List>(&["v1", "services", name], &query).await?;
    if arguments.json {
        say!("{reply:#}")?;
    } else if !list.instances.is_empty() {
        print(instance_table(&list.instances))?;
    }
    warn_if_stale(list.age_seconds);
    if list.instances.is_empty() { Err(Exit::Missing.because(why_none(&client, name).await?)) } else { Ok(()) }
}

fn warn_if_stale(age_seconds: Option<u64>) {
    if let Some(age) = age_seconds {
        remark(format!("warning: this list is {}", staleness(age)));
    }
}

/// With the instances that lookups leave out.
pub async fn whole_list(client: &Client, name: &str) -> anyhow::Result<List> {
    Ok(client.get(&["v1", "services", name], &[("all".into(), "true".into())]).await?.0)
}

/// Why a lookup gave nothing, and what to try.
pub async fn why_none(client: &Client, name: &str) -> anyhow::Result<String> {
    let instances = whole_list(client, name).await?.instances;
    let usable = instances.iter().filter(|instance| instance.is_usable()).count();
    if usable > 0 {
        return Ok(format!("{name} has {}, but none passes the filters", count(usable, "usable instance")));
    }
    let (Local { services }, _) = client.get(&["v1", "local"], &[]).await?;
    let (Names { services: mut names, .. }, _) = client.get(&["v1", "services"], &[]).await?;
    if let Some(service) = services.iter().find(|service| service.id == name && service.name != name) {
        return Ok(format!("{name} is an instance's id; did you mean `{}`?", service.name));
    }
    names.extend(services.into_iter().map(|service| service.name));
    Ok(if names.iter().any(|known| known.eq_ignore_ascii_case(name)) {
        format!("{name} has no usable instance; `zoocar status {name}` says what this agent knows of it")
    } else {
        format!("no service is named {name:?}; {}", suggestion(name, &names))
    })
}

pub fn suggestion(typed: &str, names: &[String]) -> String {
    did_you_mean(typed, names).unwrap_or("`zoocar services` lists them".into())
}

pub fn did_you_mean(typed: &str, names: &[String]) -> Option<String> {
    let by_lower_case = BTreeMap::from_iter(names.iter().map(|name| (name.to_lowercase(), name)));
    let lower_case = || by_lower_case.keys().map(String::as_str);
    // People know `com.example.Greeter` as `greeter`.
    let ending_in = |last: &str| lower_case().find(|name| name.rsplit(['.', '/']).next() == Some(last));
    let meant = ending_in(&typed.to_lowercase()).or_else(|| closest(typed, lower_case()))?;
    Some(format!("did you mean `{}`?", inert(by_lower_case[meant])))
}

pub fn instance_table(instances: &[Instance]) -> String {
    let row = |instance: &Instance| {
        [
            instance.id.clone(),
            endpoint(instance),
            instance.tls_port.map(|port| port.to_string()).unwrap_or_default(),
            defect(instance).unwrap_or_default().into(),
            instance.weight.to_string(),
            instance.zone.clone().unwrap_or_default(),
            listed(&instance.tags),
            listed(instance.metadata.iter().map(|(key, value)| format!("{key}={value}"))),
        ]
    };
    let headings = ["ID", "ADDRESS", "TLS", "UNUSABLE", "WEIGHT", "ZONE", "TAGS", "METADATA"];
    table(headings, &Vec::from_iter(instances.iter().map(row)))
}

fn listed(values: impl IntoIterator<Item = impl ToString>) -> String {
    let text = Vec::from_iter(values.into_iter().map(|value| value.to_string())).join(",");
    text.char_indices().nth(WIDEST_CELL).map_or_else(|| text.clone(), |(cut, _)| format!("{}…", &text[..cut]))
}
