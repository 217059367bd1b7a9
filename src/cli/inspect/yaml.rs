//! The agent.yaml for what was found. It has comments, which no serializer writes, so it is put together by lines.

use std::collections::HashMap;

use super::document::{Document, Registry};
use super::report::{shortcomings, tally};
use super::rivals;
use super::settings::Section;
use crate::agent::validate;
use crate::cli::output::inert;
use crate::config::registry::MAX_REGISTRIES;
use crate::config::value::Reader;
use crate::inspect::{Census, Found, scalar};
use crate::net::advertise::Network;

/// Gives each registry a name of its own, so that a service can choose among them.
pub fn name_registries(registries: &mut [(Found, Census)]) {
    let mut counts = HashMap::<String, usize>::new();
    // The programs' own servers are named last, since they are only suggested.
    registries.sort_by_key(|(found, _)| found.program.is_some());
    for (found, _) in registries {
        let count = counts.entry(found.registry.name.clone()).or_default();
        *count += 1;
        if *count > 1 {
            found.registry.name += &format!("-{count}");
        }
    }
}

pub fn render(section: &Section, document: &Document) -> String {
    let mut lines = vec!["# Printed by `zoocar inspect`. `zoocar validate` checks it after a change.".to_owned()];
    lines.extend(shortcomings(document).iter().map(|line| format!("# The look was not complete: {line}.")));
    lines.extend(zookeeper(section));
    lines.push(String::new());

    let network = Network::of_this_host();
    let rivals = rivals::find(&document.registries);
    let mut used = Vec::new();
    let mut left_out = Vec::new();
    for registry in document.registries.iter().chain(&document.other_programs) {
        match why_left_out(registry, rivals.get(&*registry.name).copied(), used.len(), &network) {
            Some(reason) => left_out.extend([format!("  # {reason}"), format!("  # - {}", registry.entry)]),
            None => used.push(registry),
        }
    }
    lines.extend(registries(&used));
    lines.extend(left_out);
    lines.push(String::new());
    if used.iter().any(|registry| registry.root == "/") {
        lines.push("# The fleet view needs a root outside every registry, and there is none.".into());
        lines.extend(["fleet: { publish: false }".into(), String::new()]);
    }
    lines.extend(sample_service(&used));
    Vec::from_iter(lines.iter().map(|line| inert(line))).join("\n")
}

/// Says that one of several environments was chosen, which only the user can know to be right.
pub fn warning(document: &Document) -> Option<String> {
    let chosen = rivals::find(&document.registries).into_values().next()?;
    let advice = "the others are commented out, so check the choice";
    Some(format!("there seem to be several environments, and the file has that of {}; {advice}", chosen.place()))
}

fn zookeeper(section: &Section) -> Vec<String> {
    let list = |items: &[String]| Vec::from_iter(items.iter().map(|item| scalar(item))).join(", ");
    let setting = |key: &str, value: &Option<String>| value.as_ref().map(|value| format!("{key}: {}", scalar(value)));
    let mut lines = vec!["zookeeper:".into(), format!("  servers: [{}]", list(&section.servers.0))];
    lines.extend(setting("  session_timeout", &section.session_timeout));
    if let Some(auth) = &section.auth {
        lines.push("  auth:".into());
        lines.extend(setting("    scheme", &auth.scheme));
        lines.extend(setting("    username", &auth.username));
        lines.extend(setting("    password", &auth.password));
        lines.extend(setting("    password_file", &auth.password_file));
    }
    if let Some(tls) = &section.tls {
        lines.push("  tls:".into());
        lines.extend(setting("    ca_file", &tls.ca_file));
        lines.extend(setting("    cert_file", &tls.cert_file));
        lines.extend(setting("    key_file", &tls.key_file));
    }
    if !section.acl.is_empty() {
        lines.push(format!("  acl: [{}]", list(&section.acl)));
    }
    lines.extend(section.warnings().iter().map(|warning| format!("  # Note: {warning}.")));
    lines
}

fn why_left_out(
    registry: &Registry,
    rival: Option<&Registry>,
    already_used: usize,
    network: &Network,
) -> Option<String> {
    if let Some(program) = registry.program {
        Some(format!("These are {program}'s own servers, which an agent can look up too."))
    } else if let Some(rival) = rival {
        Some(format!("This seems to be of another environment than {}. It has {}.", rival.place(), tally(registry)))
    } else if already_used == MAX_REGISTRIES {
        Some(format!("A file takes at most {MAX_REGISTRIES} registries. This one has {}.", tally(registry)))
    } else if !is_read_as_written(registry, network) {
        Some("An agent cannot be configured with this path.".into())
    } else {
        None
    }
}

/// ZooKeeper takes some names that the file does not, such as those that are very long or end in a space.
fn is_read_as_written(registry: &Registry, network: &Network) -> bool {
    let entry = inert(&registry.entry);
    let text = format!("zookeeper: {{ servers: zk }}\nadvertise: 127.0.0.1\nregistries: [{entry}]");
    let reader = Reader::for_file("".as_ref(), &|_| None);
    let Ok(config) = validate::parse(&text, &reader, network) else { return false };
    config.placement.registries.iter().all(|read| read.root == registry.root.trim_end_matches('/'))
}

fn registries(used: &[&Registry]) -> Vec<String> {
    let mut lines = Vec::new();
    if used.len() > 1 {
        lines.push("# Lookups merge all of these, so remove any that belong to another environment.".into());
    }
    lines.push("registries:".into());
    if used.is_empty() {
        lines.push("  # No registry was found, so this is the default.".into());
        lines.push("  - { layout: curator, root: /services }".into());
    }
    for registry in used {
        if registry.root == "/" {
            lines.push("  # With this root, an agent takes every node at the top of the tree for a service.".into());
        }
        lines.push(format!("  - {}  # {}", registry.entry, tally(registry)));
    }
    lines
}

fn sample_service(used: &[&Registry]) -> Vec<String> {
    let mut lines = Vec::from(["# services:", "#   - name: my-service", "#     port: 8080"].map(String::from));
    if let [first, _, ..] = used {
        lines.push(format!("#     registries: [{}]  # Without this, it is written to every registry.", first.name));
    }
    lines
}
