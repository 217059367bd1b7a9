//! The commands that change the running agent.

use std::time::Duration;

use anyhow::ensure;
use futures_util::{StreamExt, stream};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::client::{Client, path_segment};
use super::locate::{AgentArgs, Purpose};
use super::lookup::did_you_mean;
use super::output::say;
use super::replies::{Local, Service};
use super::{CALLS_AT_ONCE, Exit};
use crate::config::value::FromText;

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Which {
    /// An instance's id, or a service's name for all its instances on this host
    #[arg(value_parser = path_segment)]
    id: Option<String>,
    /// Every local service
    #[arg(long)]
    all: bool,
}

#[derive(clap::Args)]
pub struct DrainArgs {
    #[command(flatten)]
    which: Which,
    /// Why, for whoever reads the status
    #[arg(long, default_value = "")]
    reason: String,
    /// Resume by itself after this long
    #[arg(long = "for", value_name = "DURATION", value_parser = Duration::from_text)]
    expires_in: Option<Duration>,
    /// Withdraw everything until the agent next starts, and keep answering lookups; for a preStop hook
    #[arg(long, conflicts_with_all = ["id", "reason", "expires_in"])]
    until_restart: bool,
    /// Wait this much longer, for callers' caches and calls under way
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

impl Which {
    async fn ids(self, client: &Client) -> anyhow::Result<Vec<String>> {
        let (Local { services }, _) = client.get(&["v1", "local"], &[]).await?;
        let ids_where = |matches: fn(&Service, &str) -> bool| {
            let chosen =
                services.iter().filter(|service| self.id.as_ref().is_none_or(|wanted| matches(service, wanted)));
            Vec::from_iter(chosen.map(|service| service.id.clone()))
        };
        let found = [ids_where(|service, id| service.id == id), ids_where(Service::is_called)]
            .into_iter()
            .find(|ids| !ids.is_empty());
        match (found, self.id) {
            (None, Some(wanted)) => {
                let known = Vec::from_iter(services.into_iter().flat_map(|service| [service.name, service.id]));
                let advice = did_you_mean(&wanted, &known).unwrap_or("`zoocar status` lists them".into());
                Err(Exit::Missing.because(format!("no local service has the id or name {wanted:?}; {advice}")))
            }
            (found, _) => Ok(found.unwrap_or_default()),
        }
    }
}

/// One failure does not keep the other services from being changed.
async fn for_each(ids: &[String], change: impl AsyncFn(&str) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let change = async |id: &String| change(id).await.err().map(|error| (Exit::of(&error), format!("{id}: {error:#}")));
    let (exits, messages): (Vec<_>, Vec<_>) =
        stream::iter(ids).map(change).buffered(CALLS_AT_ONCE).flat_map(stream::iter).unzip().await;
    exits.first().map_or(Ok(()), |exit| Err(exit.because(messages.join("\n"))))
}

pub async fn drain(
    DrainArgs { which, reason, expires_in, until_restart, wait, agent }: DrainArgs,
) -> anyhow::Result<()> {
    let outcome = if until_restart {
        leave(&agent.connect(Purpose::Control)?).await
    } else {
        let client = agent.connect(Purpose::Change)?;
        let expires_in = expires_in.map(|span| humantime::format_duration(span).to_string());
        let body = json!({ "reason": reason, "expires_in": expires_in });
        for_each(&which.ids(&client).await?, async |id| {
            client.call(Method::PUT, &["v1", "local", id, "drain"], Some(&body)).await?;
            _ = say!("{id} is drained");
            Ok(())
        })
        .await
    };
    // A drain that fails may still have removed nodes, and a hook goes on to stop the service whatever the status.
    let may_have_applied = outcome.as_ref().err().is_none_or(|error| Exit::of(error) != Exit::NoAgent);
    if may_have_applied {
        sleep(wait.unwrap_or_default()).await;
    }
    outcome
}

async fn leave(client: &Client) -> anyhow::Result<()> {
    client.call(Method::POST, &["v1", "leave"], None).await?;
    _ = say!("every service is withdrawn until the agent next starts");
    Ok(())
}

pub async fn resume(ResumeArgs { which, wait, agent }: ResumeArgs) -> anyhow::Result<()> {
    let (client, deadline) = (agent.connect(Purpose::Change)?, wait.map(|wait| Instant::now() + wait));
    let is_registered = |service: &Value| service["registration"]["state"] == "registered";
    for_each(&which.ids(&client).await?, async |id| {
        let mut service = client.call(Method::DELETE, &["v1", "local", id, "drain"], None).await?;
        while let Some(deadline) = deadline.filter(|_| !is_registered(&service)) {
            ensure!(Instant::now() < deadline, "resumed, but not registered in time; `zoocar status` says why");
            sleep(Duration::from_millis(25)).await;
            service = client.call(Method::GET, &["v1", "local", id], None).await?;
        }
        _ = say!(
            "{id} is resumed{}",
            if is_registered(&service) { "" } else { "; it is registered once its checks pass" }
        );
        Ok(())
    })
    .await
}

pub async fn reload(agent: AgentArgs) -> anyhow::Result<()> {
    let status = agent.connect(Purpose::Control)?.call(Method::POST, &["v1", "reload"], None).await?;
    say!("reloaded {}", status["path"].as_str().unwrap_or_default())?;
    for setting in status["restart_needed"].as_array().into_iter().flatten().filter_map(Value::as_str) {
        say!("{setting} takes effect only after a restart")?;
    }
    Ok(())
}
