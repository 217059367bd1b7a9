//! The report as text for people.

use super::document::{Document, Registry, Service};
use crate::cli::output::{columns, count, inert, table};
use crate::inspect::Bound;

const REGISTRIES_SHOWN: usize = 32;
const SERVICES_SHOWN: usize = 20;
const NODES_SHOWN: usize = 5;

pub fn render(document: &Document) -> String {
    let mut blocks = vec![heading(document)];
    blocks.extend(document.registries.iter().take(REGISTRIES_SHOWN).map(describe));
    blocks.extend(remainder(document.registries.len(), REGISTRIES_SHOWN, "registries"));
    if document.registries.is_empty() {
        blocks.push("No registry was found. One is known by its instances, so at least one must be running.".into());
    }
    if !document.other_programs.is_empty() {
        blocks.push(other_programs(&document.other_programs));
    }
    let shortcomings = shortcomings(document);
    if !shortcomings.is_empty() {
        let items = Vec::from_iter(shortcomings.iter().map(|shortcoming| format!("  {shortcoming}")));
        blocks.push(format!("The look was not complete:\n{}", items.join("\n")));
    }
    if !document.registries.is_empty() {
        blocks.push("With --yaml, this command prints an agent.yaml for these registries.".into());
    }
    blocks.join("\n\n")
}

fn heading(document: &Document) -> String {
    let used = &document.used;
    let requests = count(used.spent.requests, "request");
    let size = kibibytes(used.spent.bytes);
    let mut heading = format!("Read {} with {requests}, {size}, in {:.1}s.", document.server, used.seconds);
    if let Some(chroot) = &document.chroot {
        heading += &format!(" All paths are below the chroot {chroot}.");
    }
    inert(&heading)
}

fn kibibytes(bytes: usize) -> String {
    format!("{} KiB", bytes.div_ceil(1 << 10))
}

/// The registry's counts, as in `2 services, 5 instances, 1 unreadable node`.
pub fn tally(registry: &Registry) -> String {
    let at_least = if registry.unread > 0 { "at least " } else { "" };
    let mut tally = count(registry.services.len(), "service");
    tally += &format!(", {at_least}{}", count(registry.instances, "instance"));
    if registry.unreadable > 0 {
        tally += &format!(", {}", count(registry.unreadable, "unreadable node"));
    }
    tally
}

fn describe(registry: &Registry) -> String {
    let levels = match (registry.mode, &registry.application_root) {
        (Some("all"), Some(root)) => format!(", by interface and by application in {root}"),
        (Some(_), Some(root)) => format!(", by application in {root}"),
        (Some(_), None) => ", by interface".into(),
        (None, _) => String::new(),
    };
    let mut details = vec![services(&registry.services)];
    details.extend(remainder(registry.services.len(), SERVICES_SHOWN, "services"));
    for node in registry.unreadable_nodes.iter().take(NODES_SHOWN) {
        details.push(inert(&format!("unreadable: {}: {}", node.path, node.reason)));
    }
    details.extend(remainder(registry.unreadable, NODES_SHOWN, "unreadable nodes"));
    let heading = inert(&format!("{} at {}{levels}: {}", registry.layout, registry.place(), tally(registry)));
    format!("{heading}\n{}", indented(&details.join("\n")))
}

fn services(services: &[Service]) -> String {
    let unless_zero = |number: usize| if number == 0 { String::new() } else { number.to_string() };
    let row = |Service { name, counts }: &Service| {
        let [disabled, unreadable, unread] = [counts.disabled, counts.unreadable, counts.unread].map(unless_zero);
        [name.clone(), counts.instances.to_string(), disabled, unreadable, unread]
    };
    let rows = Vec::from_iter(services.iter().take(SERVICES_SHOWN).map(row));
    table(["SERVICE", "INSTANCES", "DISABLED", "UNREADABLE", "NOT READ"], &rows)
}

fn other_programs(registries: &[Registry]) -> String {
    let row = |registry: &Registry| {
        let names = Vec::from_iter(registry.services.iter().take(NODES_SHOWN).map(|service| service.name.as_str()));
        [registry.program.unwrap_or_default().into(), registry.root.clone(), names.join(", "), tally(registry)]
    };
    let rows = columns(registries.iter().take(REGISTRIES_SHOWN).map(row));
    format!("Other programs keep their own servers here, which the plain layout can read:\n{}", indented(&rows))
}

/// Says what a limit or an ACL kept from being seen, in one line for each cause.
pub fn shortcomings(document: &Document) -> Vec<String> {
    let limits = &document.limits;
    let mut lines = Vec::new();
    for &bound in &document.cut_short_by {
        let (limit, remedy) = match bound {
            Bound::Requests => (count(limits.requests, "request"), "; raise --max-requests"),
            Bound::Bytes => (kibibytes(limits.bytes), "; raise --max-requests"),
            Bound::Children => (format!("{} children in a directory", limits.children), "; raise --max-requests"),
            Bound::Time => (format!("{}s", limits.seconds), "; raise --timeout"),
            Bound::Depth => ("a path's depth and length".into(), ""),
        };
        let share = if matches!(bound, Bound::Children | Bound::Depth) { "" } else { ", or the search's share of it," };
        lines.push(format!("the limit of {limit}{share} cut it short{}{remedy}", examples(document, Some(bound))));
    }
    if document.unsearched_nodes.iter().any(|node| node.limit.is_none()) {
        lines.push(format!("an ACL stopped it{}; give credentials that may read there", examples(document, None)));
    }
    lines.iter().map(|line| inert(line)).collect()
}

fn examples(document: &Document, limit: Option<Bound>) -> String {
    let nodes = document.unsearched_nodes.iter().filter(|node| node.limit == limit);
    let mut paths = Vec::from_iter(nodes.map(|node| node.path.as_str()).take(NODES_SHOWN + 1));
    if let Some(last) = paths.get_mut(NODES_SHOWN) {
        *last = "and others";
    }
    if paths.is_empty() { String::new() } else { format!(" at {}", paths.join(", ")) }
}

fn remainder(all: usize, shown: usize, things: &str) -> Option<String> {
    (all > shown).then(|| format!("and {} more {things}; see --json", all - shown))
}

fn indented(text: &str) -> String {
    Vec::from_iter(text.lines().map(|line| format!("  {line}"))).join("\n")
}
