//! `zoocar status`: what the agent knows, and why an instance is missing.

use std::collections::BTreeSet;

use super::Exit;
use super::client::path_segment;
use super::locate::{AgentArgs, Purpose};
use super::lookup::{suggestion, whole_list};
use super::output::{columns, count, inert, print, say};
use super::replies::{Fault, List, Local, Names, Service, SkippedNode, Status, defect, endpoint, staleness};
use crate::model::authority;

const RESULTS_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// Only this service or local instance, and also what lookups of it give
    #[arg(value_parser = path_segment)]
    name: Option<String>,
    /// Exit with status 4 unless ZooKeeper is connected, the file is in force, and no fault or problem is shown
    #[arg(long)]
    check: bool,
    /// Print JSON, as the HTTP API gives it
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    agent: AgentArgs,
}

type Rows = Vec<[String; 2]>;

pub async fn status(Args { name, check, json, agent }: Args) -> anyhow::Result<()> {
    let client = agent.connect(Purpose::Read)?;
    // The lookup comes first: it loads the service, and only then does the status know its unreadable nodes.
    let mut lookup = None;
    if let Some(wanted) = &name {
        let (Local { services }, _) = client.get(&["v1", "local"], &[]).await?;
        let service = services.iter().find(|service| service.id == *wanted).map_or(wanted, |service| &service.name);
        let list = whole_list(&client, service).await;
        let is_unknown = list.as_ref().is_ok_and(|list| list.instances.is_empty());
        if is_unknown && !services.iter().any(|service| service.is_called(wanted)) {
            let (Names { services: mut known, .. }, _) = client.get(&["v1", "services"], &[]).await?;
            if !known.iter().any(|known| known.eq_ignore_ascii_case(wanted)) {
                known.extend(services.into_iter().flat_map(|service| [service.name, service.id]));
                let advice = suggestion(wanted, &known);
                return Err(
                    Exit::Missing.because(format!("no service or local instance is named {wanted:?}; {advice}"))
                );
            }
        }
        lookup = Some((service.clone(), list));
    }
    let (mut status, mut reply) = client.get::<Status>(&["v1", "status"], &[]).await?;
    status.services.retain(|service| name.as_ref().is_none_or(|wanted| service.is_called(wanted)));
    if let Some((service, _)) = &lookup {
        status.faults.retain(|fault| fault.affects(service));
    }
    if json {
        let ids = BTreeSet::from_iter(status.services.iter().map(|service| &*service.id));
        if let Some(services) = reply["services"].as_array_mut() {
            services.retain(|service| service["id"].as_str().is_some_and(|id| ids.contains(id)));
        }
        say!("{reply:#}")?;
    } else {
        status.services.sort_by_key(|service| service.problems.is_empty());
        let mut blocks =
            vec![columns(overview(&status, &client.place.to_string(), name.is_none())), tally(&status, &name)];
        blocks.extend(status.services.iter().map(explain));
        blocks.extend(lookup.iter().map(|(name, list)| explain_lookups(name, list, &status.cache.skipped_nodes)));
        print(blocks.join("\n\n"))?;
    }
    let is_usable = |list: &List| list.instances.iter().any(|instance| instance.is_usable());
    let complaint = complaint(&status)
        .or(lookup.filter(|(_, list)| !list.as_ref().is_ok_and(is_usable)).map(|_| "lookups give no instance".into()));
    complaint.filter(|_| check).map_or(Ok(()), |complaint| Err(Exit::Missing.because(complaint)))
}

fn complaint(status: &Status) -> Option<String> {
    if status.zookeeper.state != "connected" {
        return Some("ZooKeeper is not connected".into());
    }
    if status.config.error.is_some() {
        return Some("the config file is not in force".into());
    }
    if let Some(service) = status.services.iter().find(|service| !service.problems.is_empty()) {
        return Some(inert(&format!("{}: {}", service.id, service.problems.join("; "))));
    }
    status.faults.first().map(|fault| inert(&fault.describe()))
}

/// The label stands on the first line only.
fn labelled(label: &str, lines: impl IntoIterator<Item = String>) -> impl Iterator<Item = [String; 2]> {
    let mut label = label.to_owned();
    lines.into_iter().map(move |line| [std::mem::take(&mut label), line])
}

fn overview(status: &Status, place: &str, with_skipped_nodes: bool) -> Rows {
    let Status { version, pid, listeners, advertise, zookeeper, cache, config, .. } = status;
    let link = match (&zookeeper.server, &zookeeper.session) {
        (Some(server), Some(session)) => format!("{} to {server}, session {session}", zookeeper.state),
        _ => zookeeper.state.clone(),
    };
    let file = [
        Some(config.path.clone().unwrap_or("none".into())),
        config.error.as_ref().map(|error| format!("not in force: {error}")),
        (!config.restart_needed.is_empty()).then(|| format!("a restart applies {}", config.restart_needed.join(", "))),
    ];
    let metrics = listeners.metrics.as_ref().map(|address| format!(", metrics {address}")).unwrap_or_default();
    let (loaded, names) = (count(cache.services, "service"), count(cache.names, "name"));
    let held = [
        Some(format!("{loaded} with {} loaded; {names} known", count(cache.instances, "instance"))),
        (cache.stale > 0).then(|| format!("{} {}", count(cache.stale, "list"), staleness(cache.stale_seconds))),
        (cache.skipped > 0).then(|| format!("{} skipped", count(cache.skipped, "node"))),
    ];
    let skipped = cache.skipped_nodes.iter().filter(|_| with_skipped_nodes).map(skipped_node);
    let address = format!("{} ({})", advertise.address.as_deref().unwrap_or("none"), advertise.reason);
    let templates = status.templates.iter().flat_map(|template| {
        let error = template.error.iter().flat_map(|error| error.lines()).map(String::from);
        [format!("{}: {}", template.destination, template.state)].into_iter().chain(error)
    });
    labelled("Agent", [format!("zoocar {version}, pid {pid}, asked at {place}")])
        .chain(labelled("ZooKeeper", [link].into_iter().chain(zookeeper.error.clone())))
        .chain(labelled("Config", file.into_iter().flatten()))
        .chain(labelled("Address", [address]))
        .chain(labelled("Zone", status.zone.clone()))
        .chain(labelled("Listeners", [format!("HTTP {}, DNS {}{metrics}", listeners.http, listeners.dns)]))
        .chain(labelled("Cache", held.into_iter().flatten().chain(skipped).chain(cache.errors.clone())))
        .chain(labelled("Templates", templates))
        .chain(labelled("Faults", status.faults.iter().map(Fault::describe)))
        .collect()
}

fn skipped_node(node: &SkippedNode) -> String {
    format!("{}: {}", node.path, node.reason)
}

fn tally(status: &Status, name: &Option<String>) -> String {
    let registered = status.services.iter().filter(|service| service.registration.state == "registered").count();
    match (status.services.len(), name) {
        (0, Some(name)) => {
            format!("This host has no instance of {name}; the agent on an instance's own host knows its checks.")
        }
        (0, None) => "This host has no services.".into(),
        (all, _) => format!("Registered from this host: {registered} of {all}"),
    }
}

fn explain(service: &Service) -> String {
    let verdict = match &*service.registration.state {
        "registered" => "registered",
        "pending" => "NOT CONFIRMED",
        _ => "NOT REGISTERED",
    };
    let source = if service.source == "file" { "from the file" } else { "added at run time" };
    let at = authority(&service.address, service.port);
    let mut rows: Rows = labelled("  why", service.problems.clone())
        .chain(labelled("  service", [format!("{} at {at}, weight {}, {source}", service.name, service.weight)]))
        .collect();
    for check in &service.checks {
        let latest = &check.history[check.history.len().saturating_sub(RESULTS_SHOWN)..];
        let results = String::from_iter(latest.iter().map(|passed| if *passed { '+' } else { '-' }));
        let results = if results.is_empty() { results } else { format!(", last runs {results}") };
        let verdict = format!("{} {}: {}{results}", check.kind, check.target, check.health);
        rows.extend(labelled("  check", [verdict].into_iter().chain(check.output.trim().lines().map(String::from))));
    }
    rows.extend(labelled("  znode", service.registration.paths.clone()));
    format!("{}: {verdict}\n{}", inert(&service.id), columns(rows))
}

fn explain_lookups(name: &str, list: &anyhow::Result<List>, skipped: &[SkippedNode]) -> String {
    let list = match list {
        Ok(list) => list,
        Err(error) => return format!("Lookups of {name} fail: {error}"),
    };
    let left_out = list
        .instances
        .iter()
        .filter_map(|instance| Some(format!("{} at {}: {}", instance.id, endpoint(instance), defect(instance)?)));
    let top_level = name.split('/').next().unwrap_or(name);
    let skipped = skipped.iter().filter(|node| node.service.eq_ignore_ascii_case(top_level));
    let rows: Rows = labelled("  list", list.age_seconds.map(staleness))
        .chain(labelled("  left out", left_out))
        .chain(labelled("  skipped", skipped.map(skipped_node)))
        .collect();
    let usable = list.instances.iter().filter(|instance| instance.is_usable()).count();
    format!("Lookups of {name} give {}\n{}", count(usable, "instance"), columns(rows)).trim_end().into()
}
