//! `zoocar register` and `zoocar deregister`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;

use super::client::{Client, path_segment};
use super::locate::{AgentArgs, Purpose};
use super::output::{inert, remark, say};
use super::replies::{Service, Status};
use super::service_args::{Lifetime, ServiceArgs};
use crate::config::service::body::{self, Body};
use crate::config::service::{default_id, request_file};
use crate::config::value::FromText;

#[derive(clap::Args)]
pub struct RegisterArgs {
    /// Read the settings from this YAML or JSON file, which holds one service or a `services:` list
    #[arg(short, long, conflicts_with_all = ["name", "port", "lease", "keep_on_exit", "ServiceArgs"])]
    file: Option<PathBuf>,
    /// The name that callers look up
    #[arg(long, required_unless_present = "file")]
    name: Option<String>,
    /// The port that callers connect to
    #[arg(long, value_parser = u16::from_text)]
    port: Option<u16>,
    /// Remove the registration after this long without a heartbeat or another `register`
    #[arg(long, value_name = "DURATION", value_parser = Duration::from_text)]
    lease: Option<Duration>,
    /// Keep the registration when the port closes, which suits a service that restarts on the same port
    #[arg(long)]
    keep_on_exit: bool,
    #[command(flatten)]
    service: ServiceArgs,
    #[command(flatten)]
    agent: AgentArgs,
}

#[derive(clap::Args)]
pub struct DeregisterArgs {
    /// The instance's id, as `zoocar register` printed it
    #[arg(value_parser = path_segment)]
    id: String,
    #[command(flatten)]
    agent: AgentArgs,
}

/// Prints only the ids on standard output, so that a script can keep them for `deregister`.
pub async fn register(arguments: RegisterArgs) -> anyhow::Result<()> {
    let RegisterArgs { file, name, port, lease, keep_on_exit, service, agent } = arguments;
    let mut requests = Vec::new();
    if let Some(path) = file {
        for description in request_file::read(&path)? {
            requests.push((description.id.clone(), crate::json::value_of(&Body::of(&description))?));
        }
    } else {
        let lifetime = Lifetime { lease, forgets_on_exit: !keep_on_exit };
        requests.push((service.id.clone(), service.body(&name.unwrap_or_default(), port, lifetime)?));
    }
    let client = agent.connect(Purpose::Register)?;
    for (id, request) in requests {
        register_one(&client, id, &request).await?;
    }
    Ok(())
}

async fn register_one(client: &Client, id: Option<String>, request: &Value) -> anyhow::Result<()> {
    let id = match id {
        Some(id) => id,
        None => usual_id(client, request).await?,
    };
    let reply = client.call(Method::PUT, &["v1", "local", &id], Some(request)).await.with_context(|| id.clone())?;
    _ = say!("{id}");
    let Service { problems, ensembles, .. } = Service::deserialize(&reply).context("cannot read the agent's reply")?;
    if !problems.is_empty() {
        let is_partly_there = ensembles.values().any(|registration| registration.state == "registered");
        let who = if is_partly_there { "some callers" } else { "callers" };
        remark(format!("warning: {who} cannot find {id} yet: {}", inert(&problems.join("; "))));
    }
    Ok(())
}

/// Gives the id that the service would have in agent.yaml, so that the same command updates the same registration.
async fn usual_id(client: &Client, request: &Value) -> anyhow::Result<String> {
    let description = body::read(request)?;
    let address = match description.address {
        Some(address) => address,
        None => {
            let advertise = client.get::<Status>(&["v1", "status"], &[]).await?.parsed.advertise;
            let advice = || format!("the agent has no address, so give --address: {}", advertise.reason);
            advertise.address.clone().with_context(advice)?
        }
    };
    Ok(default_id(&description.name, &address, description.port))
}

pub async fn deregister(arguments: DeregisterArgs) -> anyhow::Result<()> {
    let DeregisterArgs { id, agent } = arguments;
    let client = agent.connect(Purpose::Register)?;
    client.call(Method::DELETE, &["v1", "local", &id], None).await?;
    _ = say!("{id} is deregistered");
    Ok(())
}
