//! The commands that change the running agent.

use std::time::Duration;

use anyhow::ensure;
use futures_util::{StreamExt, stream};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::client::{Client, path_segment};
use super::locate::{AgentArgs, Purpose};
use super::output::{inert, remark, say};
use super::replies::{Service, Status};
use super::service_args::duration_text;
use super::suggest::{advice, names_and_ids};
use super::{CALLS_AT_ONCE, Exit};
use crate::config::value::FromText;

/// `resume --wait` asks this often whether the service is registered.
const POLL_INTERVAL: Duration = Duration::from_millis(25);

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Which {
    /// The id of an instance, or the name of a service to select all of its instances on this host
    #[arg(value_parser = path_segment)]
    id: Option<String>,
    /// Select every service on this host
    #[arg(long)]
    all: bool,
}

// These go with a drain or a weight, whether it is local or remote.
#[derive(clap::Args)]
pub struct Terms {
    /// Give a reason, which the status and the history show
    #[arg(long, default_value = "", hide_default_value = true)]
    reason: String,
    /// Undo the change automatically after this long
    #[arg(long = "for", value_name = "DURATION", value_parser = Duration::from_text)]
    expires_in: Option<Duration>,
}

#[derive(clap::Args)]
pub struct DrainArgs {
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    terms: Terms,
    /// With --all, withdraw the services only until the agent next starts, as a preStop hook needs. The agent keeps
    /// answering lookups
    #[arg(long, conflicts_with_all = ["id", "reason", "expires_in"])]
    until_restart: bool,
    /// After the drain, wait this long so that callers notice it and calls in progress finish
    #[arg(long, value_name = "DURATION", value_parser = Duration::from_text)]
    wait: Option<Duration>,
    #[command(flatten)]
    agent: AgentArgs,
}

#[derive(clap::Args)]
pub struct ResumeArgs {
    #[command(flatten)]
    which: Which,
    /// Wait up to this long for the checks to pass and the service to be registered, and fail if it is not
    #[arg(long, value_name = "DURATION", value_parser = Duration::from_text)]
    wait: Option<Duration>,
    #[command(flatten)]
    agent: AgentArgs,
}

#[derive(clap::Args)]
pub struct WeightArgs {
    /// The id of an instance, or the name of a service to select all of its instances on this host
    #[arg(value_parser = path_segment)]
    id: String,
    #[command(flatten)]
    change: WeightChange,
    #[command(flatten)]
    agent: AgentArgs,
}

#[derive(clap::Args)]
pub struct WeightChange {
    /// The weight to publish. An instance's default weight is 100
    #[arg(value_parser = u32::from_text, required_unless_present = "reset", allow_negative_numbers = true)]
    weight: Option<u32>,
    /// End the override, and publish the weight in the service's settings again
    #[arg(long, conflicts_with_all = ["weight", "reason", "expires_in"])]
    reset: bool,
    #[command(flatten)]
    terms: Terms,
}

impl Terms {
    pub fn body(&self) -> Value {
        json!({ "reason": self.reason, "expires_in": self.expires_in.map(duration_text) })
    }
}

impl WeightChange {
    /// A reset has no body.
    pub fn body(&self) -> Option<Value> {
        let mut body = self.terms.body();
        body["weight"] = self.weight.into();
        if self.reset { None } else { Some(body) }
    }
}

impl Which {
    /// Returns the ids of the chosen services. An id wins over a name that is spelled the same.
    async fn ids(self, client: &Client) -> anyhow::Result<Vec<String>> {
        // The list of all services may be long, and an id needs none.
        if let Some(id) = &self.id
            && client.has_local_service(id).await?
        {
            return Ok(vec![id.clone()]);
        }
        let services = client.local_services().await?;
        let Some(wanted) = self.id else {
            if services.is_empty() {
                remark(format!("the agent at {} has no local services", client.address));
            }
            return Ok(ids_where(&services, |_| true));
        };
        let mut ids = ids_where(&services, |service| service.id == wanted);
        if ids.is_empty() {
            ids = ids_where(&services, |service| service.is_called(&wanted));
        }
        if ids.is_empty() {
            let advice = advice(&wanted, &names_and_ids(services), "zoocar status");
            return Err(Exit::Missing.because(format!("no local service has the id or name {wanted:?}; {advice}")));
        }
        Ok(ids)
    }
}

fn ids_where(services: &[Service], is_chosen: impl Fn(&Service) -> bool) -> Vec<String> {
    services.iter().filter(|service| is_chosen(service)).map(|service| service.id.clone()).collect()
}

/// One failure does not keep the other services from being changed. The first decides the exit status.
async fn change_each(ids: &[String], change: impl AsyncFn(&str) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let outcomes: Vec<_> = stream::iter(ids).map(|id| change(id)).buffered(CALLS_AT_ONCE).collect().await;
    let mut first_exit = None;
    let mut messages = Vec::new();
    for (id, outcome) in ids.iter().zip(outcomes) {
        if let Err(error) = outcome {
            first_exit.get_or_insert(Exit::of(&error));
            messages.push(format!("{id}: {error:#}"));
        }
    }
    match first_exit {
        Some(exit) => Err(exit.because(messages.join("\n"))),
        None => Ok(()),
    }
}

pub async fn drain(arguments: DrainArgs) -> anyhow::Result<()> {
    let DrainArgs { which, terms, until_restart, wait, agent } = arguments;
    let outcome = if until_restart {
        let client = agent.connect(Purpose::Control)?;
        leave(&client).await
    } else {
        let client = agent.connect(Purpose::Change)?;
        let ids = which.ids(&client).await?;
        let body = terms.body();
        change_each(&ids, async |id| drain_one(&client, id, &body).await).await
    };
    // A drain that fails may still have removed nodes, and a hook goes on to stop the service whatever the status.
    let may_have_applied = match &outcome {
        Ok(()) => true,
        Err(error) => Exit::of(error) != Exit::NoAgent,
    };
    if may_have_applied && let Some(wait) = wait {
        sleep(wait).await;
    }
    outcome
}

async fn drain_one(client: &Client, id: &str, body: &Value) -> anyhow::Result<()> {
    let service = client.call(Method::PUT, &["v1", "local", id, "drain"], Some(body)).await?;
    match service["ensembles"].as_object() {
        Some(ensembles) => {
            let names = Vec::from_iter(ensembles.keys().map(String::as_str));
            _ = say!("{id} is drained; confirmed by {}", names.join(", "));
        }
        None => _ = say!("{id} is drained"),
    }
    Ok(())
}

async fn leave(client: &Client) -> anyhow::Result<()> {
    client.call(Method::POST, &["v1", "leave"], None).await?;
    _ = say!("every service is withdrawn until the agent next starts");
    Ok(())
}

pub async fn resume(arguments: ResumeArgs) -> anyhow::Result<()> {
    let client = arguments.agent.connect(Purpose::Change)?;
    let deadline = arguments.wait.map(|wait| Instant::now() + wait);
    let ids = arguments.which.ids(&client).await?;
    change_each(&ids, async |id| resume_one(&client, id, deadline).await).await
}

/// With a deadline, it waits until the service is registered.
async fn resume_one(client: &Client, id: &str, deadline: Option<Instant>) -> anyhow::Result<()> {
    let mut service = client.call(Method::DELETE, &["v1", "local", id, "drain"], None).await?;
    if let Some(deadline) = deadline {
        while !is_registered(&service) {
            ensure!(Instant::now() < deadline, "resumed, but not registered in time; `zoocar status` says why");
            sleep(POLL_INTERVAL).await;
            service = client.call(Method::GET, &["v1", "local", id], None).await?;
        }
    }
    let caveat = if is_registered(&service) { "" } else { "; it is registered once its checks pass" };
    _ = say!("{id} is resumed{caveat}");
    Ok(())
}

fn is_registered(service: &Value) -> bool {
    service["registration"]["state"] == "registered"
}

pub async fn weight(arguments: WeightArgs) -> anyhow::Result<()> {
    let WeightArgs { id, change, agent } = arguments;
    let client = agent.connect(Purpose::Change)?;
    let ids = Which { id: Some(id), all: false }.ids(&client).await?;
    let body = change.body();
    change_each(&ids, async |id| weigh_one(&client, id, body.as_ref()).await).await
}

/// With no body, it resets the weight.
async fn weigh_one(client: &Client, id: &str, body: Option<&Value>) -> anyhow::Result<()> {
    let method = if body.is_some() { Method::PUT } else { Method::DELETE };
    let service = client.call(method, &["v1", "local", id, "weight"], body).await?;
    let published = &service["weight"];
    match body.map(|body| &body["weight"]) {
        Some(ordered) if ordered == published => _ = say!("{id} has the weight {ordered}"),
        Some(ordered) => _ = say!("{id} has the weight {ordered} once it is warm, and {published} now"),
        None => _ = say!("{id} has its own weight again, which is {published} now"),
    }
    Ok(())
}

pub async fn reload(agent: AgentArgs) -> anyhow::Result<()> {
    let client = agent.connect(Purpose::Control)?;
    let status = client.call(Method::POST, &["v1", "reload"], None).await?;
    say!("reloaded {}", status["path"].as_str().unwrap_or_default())?;
    if let Some(settings) = status["restart_needed"].as_array() {
        for setting in settings.iter().filter_map(Value::as_str) {
            say!("{setting} takes effect only after a restart")?;
        }
    }
    // A refused service file fails no reload, since that would let one team's typo fail another's deploy.
    let agent = client.get::<Status>(&["v1", "status"], &[]).await?.parsed;
    if agent.ensembles.len() > 1 {
        for (name, link) in agent.ensembles.iter().filter(|(_, link)| link.state != "connected") {
            let cause = link.error.as_deref().unwrap_or("it has not answered yet");
            remark(format!("warning: the ensemble {name} is not connected: {}", inert(cause)));
        }
    }
    for fault in agent.faults.iter().filter(|fault| fault.is_of_source()) {
        remark(format!("warning: {}", inert(&fault.describe())));
    }
    if let Some(cause) = status["zookeeper_error"].as_str() {
        return Err(Exit::CannotKnow.because(format!(
            "the new settings for ZooKeeper give no session, so the earlier ones stay in use: {}\n\
             Correct them in the file. The agent keeps trying them, and `zoocar status` shows which server it uses.",
            inert(cause)
        )));
    }
    Ok(())
}
