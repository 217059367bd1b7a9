//! The fuzz target for the names that xDS clients ask for.

use envoy_types::pb::envoy::service::discovery::v3::DiscoveryRequest;
use prost::Message;

use super::interest::Interest;
use super::target::{find, likely_service};
use crate::front::fuzz::CATALOG;
use crate::fuzz::CONFIG;

pub fn request(input: &[u8]) {
    let Ok(request) = DiscoveryRequest::decode(input) else { return };
    let mut interest = Interest::default();
    if interest.update(&request.resource_names).is_err() {
        return;
    }
    let repeated = interest.update(&request.resource_names).expect("the same names");
    assert!(!repeated.needs_reply(), "an acknowledgement would get a reply");
    for name in &interest.names {
        likely_service(name, &CONFIG, &CATALOG.directory());
        find(name, &CONFIG, &CATALOG);
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let names = ["a.b:80", "v2.a.b.near.dc1.consul.", "_a.b._tcp.service.curator.consul", "*"];
    let request = |name: &str| DiscoveryRequest { resource_names: vec![name.into()], ..Default::default() };
    names.map(|name| request(name).encode_to_vec()).into()
}
