//! Nerve's service definitions: the `services` of nerve.conf.json, or one file of its `service_conf_dir`.

use serde_json::{Value, json};

use super::foreign::{Object, Translation, text_of};
use crate::model::authority;

/// These folded keys are Nerve's and not ours.
const MARKS: [&str; 5] = ["zkpath", "zkhosts", "zkcluster", "reportertype", "checkinterval"];
/// Nerve takes the name of a file that holds one service from the file's own name.
const UNKNOWN_NAME: &str = "NAME";

/// Gives `None` if nothing in the file marks it as Nerve's.
pub fn translate(file: &Value) -> Option<Translation> {
    let mut services = Vec::new();
    match file["services"].as_object() {
        Some(by_name) => services.extend(by_name.iter().map(|(name, service)| (name.as_str(), service))),
        None => services.push((UNKNOWN_NAME, file)),
    }
    if !services.iter().any(|(_, service)| is_marked(service)) {
        return None;
    }
    let mut translation = Translation::new("Nerve");
    for (name, service) in services {
        translate_service(name, Object::of(service.clone()), &mut translation);
    }
    Some(translation)
}

/// A service of Nerve's has no `name`, so one that has is ours, with a slip in it.
fn is_marked(service: &Value) -> bool {
    let object = Object::of(service.clone());
    !object.has_any(&["name"]) && (object.has_any(&MARKS) || (object.has_any(&["host"]) && object.has_any(&["port"])))
}

fn translate_service(key: &str, mut service: Object, translation: &mut Translation) {
    let path = service.take_text("zk_path");
    let (name, pattern) = path.as_deref().and_then(|path| split_path(path, key)).unzip();
    service.set("name", name.unwrap_or(key));
    service.rename("host", "address");
    service.keep(&["port", "weight"]);
    service.rename("labels", "metadata");
    service.take("reporter_type");
    if let Some(servers) = service.take("zk_hosts") {
        translation.note(format!("In agent.yaml: zookeeper: {{ servers: {servers} }}"));
    }
    if let Some(pattern) = pattern {
        translation.note(format!("In agent.yaml: registries: [{{ layout: nerve, path: {} }}]", json!(pattern)));
    }

    let interval = service.take("check_interval").map(|seconds| duration_of(&seconds));
    let mut checks = Vec::new();
    for mut check in Object::all_of(service.take("checks")) {
        translate_probe(&mut check, &service, translation);
        check.set("interval", interval.clone());
        let timeout = check.take("timeout").map(|seconds| duration_of(&seconds));
        check.set("timeout", timeout);
        check.keep(&["rise", "fall"]);
        check.take("name");
        checks.push(check);
    }
    translation.add(service, checks);
}

/// Finds the part of a `zk_path` that is the service's name, and gives that with the path as a registry has it.
fn split_path<'a>(path: &'a str, key: &str) -> Option<(&'a str, String)> {
    let mut parts = Vec::from_iter(path.trim_end_matches('/').split('/'));
    let by_key = parts.iter().rposition(|part| *part == key);
    let position = by_key.or_else(|| parts.iter().rposition(|part| !matches!(*part, "" | "services")))?;
    let name = std::mem::replace(&mut parts[position], "{name}");
    Some((name, parts.join("/")))
}

fn translate_probe(check: &mut Object, service: &Object, translation: &mut Translation) {
    let kind = check.take_text("type").unwrap_or_default();
    let host = check.take_text("host");
    let own_port = check.take_text("port").and_then(|port| port.parse::<u16>().ok());
    let port = own_port.or_else(|| service.ours("port")?.parse().ok());
    let target = host.zip(port).map(|(host, port)| authority(&host, port));
    if kind != "http" {
        if kind != "tcp" {
            translation.note(format!("There is no {kind:?} check, so a `tcp` check stands in for it."));
        }
        return check.set("tcp", target.map_or(json!(port), Value::from));
    }
    let uri = check.take_text("uri").unwrap_or("/".into());
    let uses_tls = check.take("ssl").is_some();
    match target {
        Some(target) => check.set("http", format!("{}://{target}{uri}", if uses_tls { "https" } else { "http" })),
        None => {
            check.set("http", uri);
            check.set("port", own_port);
            check.set("tls", uses_tls.then_some(true));
        }
    }
    check.keep(&["headers"]);
    check.rename("expect", "body");
}

/// Nerve counts in seconds, with fractions.
fn duration_of(seconds: &Value) -> String {
    match text_of(seconds).parse::<f64>() {
        Ok(seconds) if seconds.fract() == 0.0 => format!("{seconds}s"),
        Ok(seconds) => format!("{}ms", (seconds * 1000.0).round()),
        Err(_) => text_of(seconds),
    }
}
