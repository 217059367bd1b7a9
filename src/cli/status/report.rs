//! The status as text for people.

use super::Subject;
use crate::cli::address::AgentAddress;
use crate::cli::output::{columns, count, inert};
use crate::cli::replies::{
    Cache, Check, Config, Fault, HiddenInstance, Listeners, Service, SkippedNode, Status, Template, Zookeeper,
    staleness, why_unusable,
};
use crate::model::check::label;
use crate::model::location;

const RESULTS_SHOWN: usize = 10;

/// Two columns: a label, and the lines that belong to it.
#[derive(Default)]
struct Rows(Vec<[String; 2]>);

impl Rows {
    /// The label stands on the first line only, and is left out if there are no lines.
    fn add(&mut self, label: &str, lines: impl IntoIterator<Item = String>) {
        for (position, line) in lines.into_iter().enumerate() {
            let label = if position == 0 { label } else { "" };
            self.0.push([label.into(), line]);
        }
    }

    fn render(self) -> String {
        columns(self.0)
    }
}

pub(super) fn render(status: &Status, asked_at: &AgentAddress, subject: Option<&Subject>) -> String {
    let mut blocks = vec![overview(status, asked_at, subject), tally(status, subject)];
    for service in &status.services {
        blocks.push(explain_service(service));
    }
    if let Some(subject) = subject {
        blocks.push(explain_lookups(subject, &status.cache));
    }
    blocks.join("\n\n")
}

fn overview(status: &Status, asked_at: &AgentAddress, subject: Option<&Subject>) -> String {
    // A subject's own skipped nodes and notices are shown with its lookups instead.
    let notices = if subject.is_some() { &[] } else { status.cache.notices.as_slice() };
    let skipped = if subject.is_some() { &[] } else { status.cache.skipped_nodes.as_slice() };
    let address = status.advertise.address.as_deref().unwrap_or("none");
    let mut rows = Rows::default();
    rows.add("Agent", [format!("zoocar {}, pid {}, asked at {asked_at}", status.version, status.pid)]);
    rows.add("ZooKeeper", zookeeper_lines(&status.zookeeper));
    for (name, link) in status.other_ensembles() {
        rows.add(&format!("Ensemble {name}"), zookeeper_lines(link));
    }
    rows.add("Config", config_lines(&status.config));
    rows.add("Address", [format!("{address} ({})", status.advertise.reason)]);
    rows.add("Zone", status.zone.clone());
    rows.add("Listeners", [listeners_line(&status.listeners)]);
    rows.add("Cache", cache_lines(&status.cache, skipped));
    rows.add("Notices", notices.iter().map(|notice| format!("{}: {}", notice.service, skipped_line(notice))));
    let is_asked_about =
        |hidden: &&HiddenInstance| subject.is_none_or(|one| one.service.eq_ignore_ascii_case(&hidden.service));
    rows.add("Hidden", status.hidden_instances.iter().filter(is_asked_about).map(hidden_line));
    rows.add("Templates", status.templates.iter().flat_map(template_lines));
    rows.add("Faults", status.faults.iter().map(Fault::describe));
    rows.render()
}

fn zookeeper_lines(zookeeper: &Zookeeper) -> Vec<String> {
    let connection = match (&zookeeper.server, &zookeeper.session) {
        (Some(server), Some(session)) => format!("{} to {server}, session {session}", zookeeper.state),
        _ => zookeeper.state.clone(),
    };
    let mut lines = vec![connection];
    lines.extend(zookeeper.chroot.iter().map(|chroot| format!("all paths are below the chroot {chroot}")));
    lines.extend(zookeeper.error.clone());
    lines
}

fn config_lines(config: &Config) -> Vec<String> {
    let path = config.path.as_deref().unwrap_or("none");
    let mut lines = vec![path.to_owned()];
    if let Some(error) = &config.error {
        lines.push(format!("not in force: {error}"));
    }
    if !config.restart_needed.is_empty() {
        lines.push(format!("a restart applies {}", config.restart_needed.join(", ")));
    }
    lines
}

fn listeners_line(listeners: &Listeners) -> String {
    let mut line = format!("HTTP {}, DNS {}", listeners.http, listeners.dns);
    if let Some(metrics) = &listeners.metrics {
        line += &format!(", metrics {metrics}");
    }
    line
}

fn cache_lines(cache: &Cache, skipped: &[SkippedNode]) -> Vec<String> {
    let services = count(cache.services, "service");
    let instances = count(cache.instances, "instance");
    let names = count(cache.names, "name");
    let mut lines = vec![format!("{services} with {instances} loaded; {names} known")];
    if cache.stale > 0 {
        lines.push(format!("{} {}", count(cache.stale, "list"), staleness(cache.stale_seconds)));
    }
    if cache.skipped > 0 {
        lines.push(format!("{} skipped", count(cache.skipped, "node")));
    }
    lines.extend(skipped.iter().map(skipped_line));
    lines.extend_from_slice(&cache.errors);
    lines
}

fn template_lines(template: &Template) -> Vec<String> {
    let mut lines = vec![format!("{}: {}", template.destination, template.state)];
    if let Some(error) = &template.error {
        lines.extend(error.lines().map(String::from));
    }
    lines
}

fn hidden_line(hidden: &HiddenInstance) -> String {
    let HiddenInstance { service, id, errors, seconds_left } = hidden;
    format!("{id} of {service}: picks avoid it for {seconds_left}s more, after {}", count(*errors, "reported error"))
}

fn skipped_line(node: &SkippedNode) -> String {
    format!("{}: {}", node.path, node.reason)
}

/// Says how many of this host's services are registered.
fn tally(status: &Status, subject: Option<&Subject>) -> String {
    if !status.services.is_empty() {
        let registered = status.services.iter().filter(|service| service.registration.state == "registered").count();
        return format!("Registered from this host: {registered} of {}", status.services.len());
    }
    match subject {
        Some(Subject { typed, .. }) => {
            format!("This host has no instance of {typed}; the agent on an instance's own host knows its checks.")
        }
        None => "This host has no services.".into(),
    }
}

fn explain_service(service: &Service) -> String {
    let verdict = match service.registration.state.as_str() {
        "registered" => "registered",
        "pending" => "NOT CONFIRMED",
        _ => "NOT REGISTERED",
    };
    let manner = if service.source == "runtime" { "added at run time" } else { "declared" };
    let source = match &service.origin {
        Some(origin) => format!("{manner} by {origin}"),
        None => manner.into(),
    };
    let address = location(&service.address, service.port);
    let mut rows = Rows::default();
    rows.add("  why", service.problems.clone());
    rows.add("  by", service.drain.iter().filter_map(|drain| drain.by.clone()));
    rows.add("  warning", service.warnings.clone());
    rows.add("  service", [format!("{} at {address}, weight {}, {source}", service.name, service.weight)]);
    rows.add("  weight", service.weight_override.iter().map(|ordered| ordered.describe()));
    for check in &service.checks {
        rows.add("  check", check_lines(check));
    }
    if service.ensembles.is_empty() {
        rows.add("  znode", service.registration.paths.clone());
    }
    for (name, registration) in &service.ensembles {
        rows.add(&format!("  in {name}"), [&registration.state].into_iter().chain(&registration.paths).cloned());
    }
    format!("{}: {verdict}\n{}", inert(&service.id), rows.render())
}

fn check_lines(check: &Check) -> Vec<String> {
    let mut verdict = format!("{}: {}", label(&check.kind, &check.target), check.health);
    let latest = &check.history[check.history.len().saturating_sub(RESULTS_SHOWN)..];
    if !latest.is_empty() {
        verdict += ", last runs ";
        verdict.extend(latest.iter().map(|passed| if *passed { '+' } else { '-' }));
    }
    let mut lines = vec![verdict];
    lines.extend(check.output.trim().lines().map(String::from));
    lines
}

fn explain_lookups(subject: &Subject, cache: &Cache) -> String {
    let name = &subject.service;
    let list = match &subject.list {
        Ok(list) => list,
        Err(error) => return format!("Lookups of {name} fail: {error}"),
    };
    let mut left_out = Vec::new();
    for instance in &list.instances {
        if let Some(reason) = why_unusable(instance) {
            left_out.push(format!("{} at {}: {reason}", instance.id, instance.location()));
        }
    }
    let top_level = name.split('/').next().unwrap_or(name);
    let is_own = |node: &&SkippedNode| node.service.eq_ignore_ascii_case(top_level);

    let mut rows = Rows::default();
    rows.add("  list", list.age_seconds.map(staleness));
    rows.add("  left out", left_out);
    rows.add("  skipped", cache.skipped_nodes.iter().filter(is_own).map(skipped_line));
    rows.add("  notices", cache.notices.iter().filter(is_own).map(skipped_line));
    let text = format!("Lookups of {name} give {}\n{}", count(list.usable_count(), "instance"), rows.render());
    text.trim_end().into()
}
