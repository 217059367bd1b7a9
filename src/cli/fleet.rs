//! `zoocar fleet`: every host's instances, and orders about them.

use std::time::Duration;

use anyhow::ensure;
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::Exit;
use super::client::{Client, Reply, path_segment};
use super::control::{Terms, WeightChange};
use super::locate::{AgentArgs, Purpose};
use super::output::{inert, print, remark, say, table};
use super::replies::staleness;
use super::suggest::advice;
use crate::config::value::FromText;
use crate::model::Endpoint;

/// `resume --wait` asks this often whether the instance is registered.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
pub struct Args {
    #[command(subcommand)]
    order: Option<Order>,
    /// Show only this service. If it is named like a command, put `--` before it
    #[arg(value_parser = path_segment)]
    name: Option<String>,
    /// Print JSON, as the HTTP API gives it
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    agent: AgentArgs,
}

#[derive(clap::Subcommand)]
enum Order {
    /// Take an instance on any host out of ZooKeeper
    Drain {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        terms: Terms,
        /// After the drain, wait this long so that callers notice it and calls in progress finish
        #[arg(long, value_name = "DURATION", value_parser = Duration::from_text)]
        wait: Option<Duration>,
    },
    /// End the drain of an instance on any host
    Resume {
        #[command(flatten)]
        target: Target,
        /// Wait up to this long for the checks to pass and the instance to be registered, and fail if it is not
        #[arg(long, value_name = "DURATION", value_parser = Duration::from_text)]
        wait: Option<Duration>,
    },
    /// Override the weight of an instance on any host
    Weight {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        change: WeightChange,
    },
}

#[derive(clap::Args)]
struct Target {
    /// An instance's id, as `zoocar fleet` shows it, or its address:port
    #[arg(value_parser = path_segment)]
    id: String,
    /// If several agents have an instance with that id, choose one by its host name, address or id
    #[arg(long)]
    host: Option<String>,
    #[command(flatten)]
    agent: AgentArgs,
}

/// The reply to `GET /v1/fleet`. It has an age only if it is stale.
#[derive(Deserialize)]
struct View {
    age_seconds: Option<u64>,
    warnings: Vec<String>,
    instances: Vec<Instance>,
    #[serde(default)]
    agents: Vec<Agent>,
}

#[derive(Deserialize)]
struct Instance {
    id: String,
    service: String,
    host: Option<String>,
    agent: Option<String>,
    address: String,
    port: Option<u16>,
    state: String,
    reason: Option<String>,
    since: Option<String>,
    until: Option<String>,
    by: Option<String>,
    weight: Option<u32>,
}

#[derive(Deserialize)]
struct Agent {
    id: String,
    host: String,
    address: Option<String>,
    version: String,
    zone: Option<String>,
    commands: bool,
    instances: usize,
}

/// The reply to an order.
#[derive(Deserialize)]
struct Obeyed {
    id: String,
    service: String,
    host: String,
    agent: String,
}

pub async fn run(arguments: Args) -> anyhow::Result<()> {
    match arguments.order {
        None => show(arguments).await,
        Some(Order::Drain { target, terms, wait }) => drain(target, terms, wait).await,
        Some(Order::Resume { target, wait }) => resume(target, wait).await,
        Some(Order::Weight { target, change }) => weigh(target, change).await,
    }
}

async fn view(client: &Client, service: Option<&String>) -> anyhow::Result<Reply<View>> {
    let query = Vec::from_iter(service.map(|name| ("service".into(), name.clone())));
    client.get(&["v1", "fleet"], &query).await
}

async fn show(Args { name, json, agent, .. }: Args) -> anyhow::Result<()> {
    let client = agent.connect(Purpose::Read)?;
    let reply = view(&client, name.as_ref()).await?;
    let View { age_seconds, warnings, instances, agents } = reply.parsed;
    if json {
        say!("{:#}", reply.body.json())?;
    } else {
        let mut tables = Vec::new();
        if !instances.is_empty() {
            let headings = ["SERVICE", "ID", "HOST", "ADDRESS", "STATE", "WEIGHT", "SINCE", "REASON"];
            tables.push(table(headings, &Vec::from_iter(instances.iter().map(|row| row.cells(name.is_none())))));
        }
        if !agents.is_empty() {
            let headings = ["HOST", "ADDRESS", "ZONE", "VERSION", "INSTANCES", "COMMANDS", "AGENT"];
            tables.push(table(headings, &Vec::from_iter(agents.into_iter().map(Agent::cells))));
        }
        if !tables.is_empty() {
            print(tables.join("\n\n"))?;
        }
    }
    for warning in warnings.iter().cloned().chain(age_seconds.map(staleness)) {
        remark(format!("warning: {}", inert(&warning)));
    }
    let Some(name) = name.filter(|_| instances.is_empty()) else { return Ok(()) };
    if !warnings.is_empty() {
        return Err(Exit::CannotKnow.because(format!("no instance of {name:?} is known")));
    }
    let mut known = client.names().await.map(|names| names.parsed.services).unwrap_or_default();
    known.retain(|known| !known.eq_ignore_ascii_case(&name));
    Err(Exit::Missing
        .because(format!("{name:?} has no instance on any host; {}", advice(&name, &known, "zoocar fleet"))))
}

impl Instance {
    fn cells(&self, with_service: bool) -> [String; 8] {
        let address = match self.port {
            Some(port) => Endpoint { host: self.address.clone(), port }.to_string(),
            None => self.address.clone(),
        };
        let mut reason = self.reason.clone().unwrap_or_default();
        if let Some(until) = &self.until {
            reason += &format!("; until {until}");
        }
        if let Some(by) = &self.by {
            reason += &format!("; by {by}");
        }
        [
            if with_service { self.service.clone() } else { String::new() },
            self.id.clone(),
            self.host.clone().unwrap_or_default(),
            address,
            self.state.clone(),
            self.weight.map(|weight| weight.to_string()).unwrap_or_default(),
            self.since.clone().unwrap_or_default(),
            reason,
        ]
    }
}

impl Agent {
    fn cells(self) -> [String; 7] {
        let commands = if self.commands { "yes" } else { "no" };
        [
            self.host,
            self.address.unwrap_or_default(),
            self.zone.unwrap_or_default(),
            self.version,
            self.instances.to_string(),
            commands.into(),
            self.id,
        ]
    }
}

impl Target {
    /// With a body it gives the order of that route, and without one it ends that order.
    async fn order(&self, client: &Client, route: &str, body: Option<Value>) -> anyhow::Result<Obeyed> {
        let mut query = Vec::from_iter(self.host.clone().map(|host| ("host".to_owned(), host)));
        // The control socket is usually reached through sudo, which would make every sender root.
        if let Some(person) = std::env::var("SUDO_USER").ok().filter(|name| !name.is_empty()) {
            query.push(("sender".into(), person));
        }
        let method = if body.is_some() { Method::PUT } else { Method::DELETE };
        let reply = client.ask(method, &["v1", "fleet", &self.id, route], &query, body.as_ref()).await?;
        Ok(reply.parsed)
    }
}

impl Obeyed {
    fn subject(&self) -> String {
        inert(&format!("{} on {}", self.id, self.host))
    }
}

async fn drain(target: Target, terms: Terms, wait: Option<Duration>) -> anyhow::Result<()> {
    let client = target.agent.connect(Purpose::Control)?;
    let obeyed = target.order(&client, "drain", Some(terms.body())).await?;
    _ = say!("{} is drained", obeyed.subject());
    sleep(wait.unwrap_or_default()).await;
    Ok(())
}

async fn resume(target: Target, wait: Option<Duration>) -> anyhow::Result<()> {
    let client = target.agent.connect(Purpose::Control)?;
    let deadline = wait.map(|wait| Instant::now() + wait);
    let obeyed = target.order(&client, "drain", None).await?;
    let Some(deadline) = deadline else {
        _ = say!("{} is resumed, and is registered whenever its checks pass", obeyed.subject());
        return Ok(());
    };
    let is_back =
        |row: &Instance| row.id == obeyed.id && row.agent.as_ref() == Some(&obeyed.agent) && row.state == "registered";
    while !view(&client, Some(&obeyed.service)).await?.parsed.instances.iter().any(is_back) {
        ensure!(Instant::now() < deadline, "resumed, but not registered in time; `zoocar fleet` says why");
        sleep(POLL_INTERVAL).await;
    }
    _ = say!("{} is resumed", obeyed.subject());
    Ok(())
}

async fn weigh(target: Target, change: WeightChange) -> anyhow::Result<()> {
    let client = target.agent.connect(Purpose::Control)?;
    let body = change.body();
    let weight = body.as_ref().map(|body| body["weight"].clone());
    let obeyed = target.order(&client, "weight", body).await?;
    match weight {
        Some(weight) => _ = say!("{} has the weight {weight}", obeyed.subject()),
        None => _ = say!("{} has its own weight again", obeyed.subject()),
    }
    Ok(())
}
