//! Consul's service definitions: those of its config files, and the body of its call to register a service.

use serde_json::{Map, Value, json};

use super::foreign::{Object, Translation, text_of};

/// These folded keys are Consul's and not ours.
const SERVICE_MARKS: [&str; 8] =
    ["check", "meta", "weights", "enabletagoverride", "taggedaddresses", "connect", "kind", "token"];
const CHECK_MARKS: [&str; 12] = [
    "id",
    "checkid",
    "name",
    "notes",
    "args",
    "script",
    "header",
    "tlsskipverify",
    "grpcusetls",
    "successbeforepassing",
    "failuresbeforecritical",
    "deregistercriticalserviceafter",
];

/// Gives `None` if nothing in the file marks it as Consul's.
pub fn translate(file: Value) -> Option<Translation> {
    let listed = file["services"].as_array().map_or(&[][..], Vec::as_slice);
    let is_consul = file["service"].is_object() || is_marked(&file) || listed.iter().any(is_marked);
    is_consul.then(|| translate_file(file))
}

/// Gives `None` if the file has no service.
pub fn translate_hcl(file: Value) -> Option<Translation> {
    Object::of(file.clone()).has_any(&["service", "services"]).then(|| translate_file(file))
}

fn is_marked(service: &Value) -> bool {
    let mut object = Object::of(service.clone());
    let is_named = object.has_any(&["name"]);
    let has_marked_check = Object::all_of(object.take("checks")).iter().any(|check| check.has_any(&CHECK_MARKS));
    is_named && (service.get("Name").is_some() || object.has_any(&SERVICE_MARKS) || has_marked_check)
}

fn translate_file(file: Value) -> Translation {
    let mut translation = Translation::new("Consul");
    let mut file = Object::of(file);
    let mut services = Object::all_of(file.take("service"));
    services.extend(Object::all_of(file.take("services")));
    if services.is_empty() {
        services.push(file);
    } else if file.has_any(&["check", "checks"]) {
        translation.note("Checks outside of a service are left out; move each into the `checks` of its service.");
    }
    for service in services {
        translate_service(service, &mut translation);
    }
    translation
}

fn translate_service(mut service: Object, translation: &mut Translation) {
    service.keep(&["name", "address", "port", "tags"]);
    if service.take("id").is_some() {
        translation.note("`id` is left out: ours must differ from host to host, as the default does.");
    }
    service.rename("meta", "metadata");
    let weight = Object::all_of(service.take("weights")).pop().and_then(|mut weights| weights.take("passing"));
    service.set("weight", weight);
    let zone = Object::all_of(service.take("locality")).pop().and_then(|mut locality| locality.take("zone"));
    service.set("zone", zone);

    let mut theirs = Object::all_of(service.take("check"));
    theirs.extend(Object::all_of(service.take("checks")));
    let mut checks = Vec::new();
    for check in theirs {
        match translate_check(check) {
            Some(check) => checks.push(check),
            None => translation.note("A check that is none of http, tcp, grpc, args and ttl is left out."),
        }
    }
    translation.add(service, checks);
}

/// Gives `None` for a kind of check that we do not have.
fn translate_check(mut check: Object) -> Option<Object> {
    // These only describe the check, or concern a state that we do not have.
    for key in ["id", "check_id", "name", "notes", "service_id", "status"] {
        check.take(key);
    }
    if check.has_any(&["dockercontainerid"]) {
        return None;
    }
    if check.rename("ttl", "ttl") {
        return Some(check);
    }
    if check.rename("http", "http") {
        check.keep(&["method"]);
        check.rename("body", "request_body");
        let headers = check.take("header").map(|headers| joined_headers(&headers));
        check.set("headers", headers);
        translate_tls(&mut check);
    } else if let Some(target) = check.take_text("grpc") {
        let (authority, service) = target.split_once('/').unwrap_or((&target, ""));
        let port = authority.rsplit(':').next().and_then(|port| port.parse::<u16>().ok());
        check.set("grpc", service);
        check.set("port", port);
        if check.rename("grpc_use_tls", "tls") {
            translate_tls(&mut check);
        }
    } else if let Some(script) = check.take("script") {
        check.set("exec", json!(["/bin/sh", "-c", script]));
    } else {
        let (theirs, ours) = [("tcp", "tcp"), ("args", "exec"), ("scriptargs", "exec")]
            .into_iter()
            .find(|(theirs, _)| check.has_any(&[theirs]))?;
        check.rename(theirs, ours);
    }
    check.keep(&["interval", "timeout"]);
    check.rename("success_before_passing", "rise");
    check.rename("failures_before_critical", "fall");
    Some(check)
}

fn translate_tls(check: &mut Object) {
    // On a plain URL these mean nothing to Consul.
    let is_plain = check.ours("http").is_some_and(|url| url.starts_with("http:"));
    let skips_verifying = check.take("tls_skip_verify").is_some();
    let server_name = check.take("tls_server_name");
    if !is_plain {
        check.set("verify", skips_verifying.then_some(false));
        check.set("server_name", server_name);
    }
}

/// Consul has a list of values for each name.
fn joined_headers(headers: &Value) -> Value {
    let mut joined = Map::new();
    for (name, values) in headers.as_object().into_iter().flatten() {
        let values = values.as_array().map_or_else(|| vec![text_of(values)], |all| all.iter().map(text_of).collect());
        joined.insert(name.clone(), values.join(", ").into());
    }
    joined.into()
}
