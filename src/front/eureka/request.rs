//! A Eureka instance as the body of a run-time registration, which is all the state that the agent keeps of it.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::info;
use super::info::{EUREKA_KEY, Info};
use crate::config::Config;
use crate::model::registry::{LayoutKind, Registry};
use crate::model::{Instance, Metadata, check_node_name};
use crate::node::{Directory, Spelling};

/// How long a drain waits for an app that has cancelled, as each does when it restarts.
const CANCELLED_LEASE: &str = "1h";

#[derive(Debug, PartialEq)]
pub struct Lease {
    pub service: String,
    /// The id of the local service and of its nodes.
    pub native_id: String,
    pub address: String,
    pub info: Info,
    /// The app has left, and the registration remains only to keep its drain.
    pub cancelled: bool,
}

#[derive(Serialize, Deserialize)]
struct Body {
    name: String,
    address: String,
    port: Option<u16>,
    tls_port: Option<u16>,
    enabled: bool,
    weight: u32,
    zone: Option<String>,
    tags: Vec<String>,
    metadata: Metadata,
    lease: String,
    #[serde(default)]
    registries: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    checks: Vec<Value>,
}

impl Lease {
    /// `None` for a registration that did not come through Eureka.
    pub fn from_request(native_id: &str, request: &Value) -> Option<Self> {
        let body = Body::deserialize(request).ok().filter(|body| body.metadata.get(EUREKA_KEY).is_some())?;
        let Body { name, address, port, tls_port, enabled, weight, metadata, checks, .. } = body;
        let instance = Instance { tls_port, enabled, weight, metadata, ..Instance::new(native_id, &address, port) };
        let info = Info::of(&name, &instance);
        Some(Self { service: name, native_id: native_id.into(), address, info, cancelled: !checks.is_empty() })
    }

    pub fn instance(&self) -> Instance {
        self.info.to_instance(&self.service, &self.native_id, &self.address)
    }

    pub fn to_request(&self, config: &Config) -> Value {
        let Instance { address, port, tls_port, enabled, weight, zone, tags, metadata, .. } = self.instance();
        let (lease, checks) = match self.cancelled {
            // Nothing feeds this check, so a resume publishes no app that is gone.
            true => (CANCELLED_LEASE.into(), vec![json!({ "ttl": "100ms" })]),
            false => (format!("{}s", self.info.lease_seconds), Vec::new()),
        };
        let (name, registries) = (self.service.clone(), without_dubbo(&config.placement.registries));
        json!(Body { name, address, port, tls_port, enabled, weight, zone, tags, metadata, lease, registries, checks })
    }
}

/// An HTTP app is no Dubbo provider, and cannot pick its registries itself. No names means all, also after a reload.
fn without_dubbo(all: &[Registry]) -> Vec<String> {
    let others = all.iter().filter(|registry| !matches!(registry.layout, LayoutKind::Dubbo));
    let names: Vec<_> = others.map(|registry| registry.name.clone()).collect();
    if names.len() < all.len() { names } else { Vec::new() }
}

/// The native ids that an instance can have, the better first. Eureka's need only be unique in their application,
/// and may hold what a znode's name cannot.
pub fn native_ids(application: &str, id: &str) -> Vec<String> {
    let as_it_is = (check_node_name(id).is_ok() && id.trim() == id).then(|| id.to_owned());
    let derived = format!("eureka-{:016x}", xxh3_64(format!("{application}\n{id}").as_bytes()));
    as_it_is.into_iter().chain([derived]).collect()
}

/// Eureka loses a name's letter case, which ZooKeeper's consumers go by. It is taken from a service that exists,
/// else from the VIP, where Spring keeps it.
pub fn service_name(info: &Info, directory: &Directory) -> String {
    let from_vip = info.vip.clone().filter(|vip| *vip != info.app && info::application(vip) == info.app);
    let name = from_vip.unwrap_or_else(|| info.app.to_ascii_lowercase());
    let existing = directory.find(&name, Spelling::AsGiven).filter(|slot| slot.name.eq_ignore_ascii_case(&name));
    existing.map_or(name, |slot| slot.name.to_string())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::info::tests::any_info;
    use super::*;
    use crate::config::tests::with;
    use crate::model::service::Service;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_lease_survives_as_a_run_time_registration(
            mut info in any_info(r"(?s).{0,8}|[\x7f-\xa0\u{2028}\u{feff}\u{fffe}]|null|~|\$\{A\}"),
            key in r"<<|null|~|1|(?s).{0,4}",
            cancelled: bool,
        ) {
            info.metadata.insert(key, "value".into());
            let native_id = native_ids("ORDERS", &info.id).remove(0);
            let lease = Lease { service: "orders".into(), native_id, address: "192.0.2.1".into(), info, cancelled };
            let config = with("registries: [{layout: curator}, {layout: dubbo}]");
            let request = lease.to_request(&config);
            let service = Service::from_request(&lease.native_id, &request, &config.placement).unwrap();
            prop_assert_eq!(service.registration.instance, lease.instance());
            prop_assert_eq!(Lease::from_request(&lease.native_id, &request), Some(lease));
        }
    }
}
