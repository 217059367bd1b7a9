//! `zoocar status`: what the agent knows, and why an instance is missing.

mod report;

use std::collections::BTreeSet;

use serde_json::Value;

use super::Exit;
use super::client::{Client, Reply, path_segment};
use super::locate::{AgentArgs, Purpose};
use super::output::{inert, print, say};
use super::replies::{List, Service, Status};
use super::suggest::{advice, names_and_ids};

#[derive(clap::Args)]
pub struct Args {
    /// Show only this service or local instance, and add what a lookup of it returns
    #[arg(value_parser = path_segment)]
    name: Option<String>,
    /// Exit with status 4 if ZooKeeper is out of reach, the config file is refused, or any fault or problem is shown
    #[arg(long)]
    check: bool,
    /// Print JSON, as the HTTP API gives it
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    agent: AgentArgs,
}

/// The one service or local instance that the user asked about.
struct Subject {
    /// The name or id as it was typed.
    typed: String,
    service: String,
    /// What a lookup of `service` gives.
    list: anyhow::Result<List>,
}

pub async fn status(arguments: Args) -> anyhow::Result<()> {
    let client = arguments.agent.connect(Purpose::Read)?;
    // The lookup comes first: it loads the service, and only then does the status know its unreadable nodes.
    let subject = match arguments.name {
        Some(typed) => Some(look_up(&client, typed).await?),
        None => None,
    };
    let Reply { parsed: mut status, body } = client.get::<Status>(&["v1", "status"], &[]).await?;
    if let Some(subject) = &subject {
        status.services.retain(|service| service.is_called(&subject.typed));
        status.faults.retain(|fault| fault.affects(&subject.service));
    }
    if arguments.json {
        let mut json = body.json();
        keep_only(&status.services, &mut json);
        say!("{json:#}")?;
    } else {
        // The services with problems come first.
        status.services.sort_by_key(|service| service.problems.is_empty());
        print(report::render(&status, &client.address, subject.as_ref()))?;
    }
    if arguments.check
        && let Some(complaint) = complaint(&status, subject.as_ref())
    {
        return Err(Exit::Missing.because(complaint));
    }
    Ok(())
}

/// Fails if neither ZooKeeper nor this host has anything of that name or id.
async fn look_up(client: &Client, typed: String) -> anyhow::Result<Subject> {
    let local = client.local_services().await?;
    let service = match local.iter().find(|service| service.id == typed) {
        Some(instance) => instance.name.clone(),
        None => typed.clone(),
    };
    let list = client.whole_list(&service).await;
    let is_empty = list.as_ref().is_ok_and(|list| list.instances.is_empty());
    let is_local = local.iter().any(|service| service.is_called(&typed));
    if is_empty && !is_local && !is_refused(client, &typed).await? {
        let mut known = client.names().await?.parsed.services;
        if !known.iter().any(|known| known.eq_ignore_ascii_case(&typed)) {
            known.extend(names_and_ids(local));
            let advice = advice(&typed, &known, "zoocar services");
            return Err(Exit::Missing.because(format!("no service or local instance is named {typed:?}; {advice}")));
        }
    }
    Ok(Subject { typed, service, list })
}

/// Whether a source that is refused would declare this name, so that the status can say why it is missing.
async fn is_refused(client: &Client, name: &str) -> anyhow::Result<bool> {
    let faults = client.get::<Status>(&["v1", "status"], &[]).await?.parsed.faults;
    Ok(faults.iter().any(|fault| fault.is_of_source() && fault.affects(name)))
}

/// Removes all other services from the JSON of the status.
fn keep_only(services: &[Service], status: &mut Value) {
    let ids: BTreeSet<&str> = services.iter().map(|service| service.id.as_str()).collect();
    if let Some(listed) = status["services"].as_array_mut() {
        listed.retain(|service| service["id"].as_str().is_some_and(|id| ids.contains(id)));
    }
}

/// Returns the first reason for `--check` to fail.
fn complaint(status: &Status, subject: Option<&Subject>) -> Option<String> {
    // One service depends on an ensemble only through its own nodes, which show as problems, and through its list.
    let has_fresh_list =
        subject.is_some_and(|subject| subject.list.as_ref().is_ok_and(|list| list.age_seconds.is_none()));
    if !has_fresh_list && status.zookeeper.state != "connected" {
        return Some("ZooKeeper is not connected".into());
    }
    if !has_fresh_list && let Some((name, _)) = status.other_ensembles().find(|(_, link)| link.state != "connected") {
        return Some(inert(&format!("the ensemble {name} is not connected")));
    }
    if status.config.error.is_some() {
        return Some("the config file is not in force".into());
    }
    if let Some(service) = status.services.iter().find(|service| !service.problems.is_empty()) {
        return Some(inert(&format!("{}: {}", service.id, service.problems.join("; "))));
    }
    if let Some(fault) = status.faults.iter().find(|fault| fault.fails_check()) {
        return Some(inert(&fault.describe()));
    }
    match &subject?.list {
        Ok(list) if list.usable_count() > 0 => None,
        _ => Some("lookups give no instance".into()),
    }
}
