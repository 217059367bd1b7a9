//! The fuzz target for Eureka's registrations.

use serde_json::Value;

use super::address::{ThisHost, make_reachable};
use super::document::Format;
use super::request::{Lease, native_ids};
use super::{document, parse, xml};
use crate::fuzz::CONFIG;
use crate::model::service::{Definition, Origin};

/// What is accepted must be a well-formed part of every other client's replies.
pub fn body(input: &[u8]) {
    let Ok(mut info) = parse::registration(input, 1) else { return };
    let Ok(address) = make_reachable(&mut info, &ThisHost { name: "host", advertised: Some("192.0.2.10") }) else {
        return;
    };
    let (service, native_id) = (info.app.to_lowercase(), native_ids(&info.app, &info.id).remove(0));
    let description = Lease { service, native_id, address, info, cancelled: false }.describe(&CONFIG);
    _ = crate::local::resolve_registration(&description, &CONFIG.placement);
    let definition = Definition { origin: Origin::Eureka, description: description.into() };
    let info = Lease::of(&definition).expect("its own description").info;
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
    let both_formats = |exchange: Value| {
        let json = exchange["request"]["body"].as_str()?.to_owned();
        Some([document::instance(Format::Xml, &parse::registration(json.as_bytes(), 1).ok()?), json])
    };
    exchanges.filter_map(both_formats).flatten().map(Vec::from).collect()
}
