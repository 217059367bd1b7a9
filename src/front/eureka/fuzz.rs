//! The fuzz target for Eureka's registrations.

use serde_json::Value;

use super::address::{ThisHost, make_reachable};
use super::document::Format;
use super::local_instance::{LocalInstance, native_ids};
use super::{document, parse, xml};
use crate::fuzz::CONFIG;
use crate::model::service::{Definition, Origin, Registrar};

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
