//! The fuzz target for Eureka's requests and state files.

use hyper::HeaderMap;
use serde_json::Value;

use super::address::{ThisHost, make_reachable};
use super::clients::FetchKind;
use super::document::Format;
use super::encoding::Encoding;
use super::files::Loaded;
use super::local_instance::{LocalInstance, native_ids};
use super::registry::ServedRegistry;
use super::{document, parse, write, xml};
use crate::fuzz::CONFIG;
use crate::model::Timestamp;
use crate::model::service::{Definition, Origin, Registrar};
use crate::state_dir::fuzz::{file, fixture, read};

/// What is accepted must be a well-formed part of every other client's replies.
pub fn body(input: &[u8]) {
    let Ok(mut info) = parse::registration(input, 1) else { return };
    let host = ThisHost { name: "host", advertised: Some("192.0.2.10") };
    let Ok(address) = make_reachable(&mut info, &host) else { return };
    let service = info.app.to_lowercase();
    let ids = native_ids(&info.app, &info.id);
    let native_id = ids.verbatim.unwrap_or(ids.derived);
    let description = LocalInstance { service, native_id, address, info, cancelled: false }.describe(&CONFIG);
    _ = crate::local::resolve_registration(&description, &CONFIG.placement);
    let definition = Definition { origin: Origin::Registered(Registrar::Eureka), description: description.into() };
    let info = LocalInstance::of(&definition).expect("its own description").info;
    serde_json::from_str::<Value>(&document::instance(Format::Json, &info)).expect("well-formed JSON");
    xml::read(&document::instance(Format::Xml, &info)).expect("well-formed XML");
}

/// What the real clients sent, and the same in XML.
pub fn seeds() -> Vec<Vec<u8>> {
    let captures = [
        include_str!("../../../tests/fixtures/eureka/js-client.json"),
        include_str!("../../../tests/fixtures/eureka/python-client.json"),
        include_str!("../../../tests/fixtures/eureka/spring-client.json"),
    ];
    let exchanges = captures.into_iter().flat_map(|text| serde_json::from_str::<Vec<Value>>(text).expect("JSON"));
    let mut seeds = Vec::new();
    for exchange in exchanges {
        if let Some(json) = exchange["request"]["body"].as_str()
            && let Ok(info) = parse::registration(json.as_bytes(), 1)
        {
            seeds.push(document::instance(Format::Xml, &info).into());
            seeds.push(json.into());
        }
    }
    seeds
}

pub fn query(query: &str) {
    _ = write::status_in(query);
}

pub fn headers(headers: &HeaderMap) {
    Encoding::negotiate(headers);
}

/// The input is the history's file and the summaries' file, with NUL between.
pub fn state(input: &[u8]) {
    let mut files = input.split(|byte| *byte == 0);
    let Some(history) = files.next().and_then(read) else { return };
    let summaries = files.next().and_then(read).unwrap_or_default();
    let now = Timestamp(1_800_000_000_000);
    let mut registry = ServedRegistry::open(Some(Loaded { summaries, history }), Vec::new(), now);
    for format in [Format::Json, Format::Xml] {
        registry.render(FetchKind::Delta, Encoding { format, gzip: false });
    }
    let saved = registry.take_unsaved().expect("a new version").history;
    assert!(saved.version >= now.0 as i64);
}

pub fn state_seeds() -> Vec<Vec<u8>> {
    let versioned = serde_json::json!({"version": i64::MAX - 1, "at": 1, "changes": [], "overflowed": 1});
    vec![[fixture("eureka/changes.json"), fixture("eureka/instances.json")].join(&0), file(&versioned).into()]
}
