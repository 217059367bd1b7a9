//! A Eureka instance as a run-time registration, which is all the state that the agent keeps of it.

use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use super::info;
use super::info::Info;
use crate::config::Config;
use crate::model::registry::{LayoutKind, Registry};
use crate::model::service::{self, Definition, Description, Origin};
use crate::model::{Instance, check_node_name};
use crate::node::{Directory, Spelling};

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

impl Lease {
    /// Gives `None` for a registration that did not come through Eureka.
    pub fn of(definition: &Definition) -> Option<Self> {
        if definition.origin != Origin::Eureka {
            return None;
        }
        let description = &definition.description;
        let native_id = description.id.clone()?;
        let address = description.address.clone()?;
        let instance = Instance {
            tls_port: description.tls_port,
            enabled: description.enabled,
            weight: description.weight,
            metadata: description.metadata.clone(),
            ..Instance::new(&native_id, &address, Some(description.port))
        };
        let info = Info::of(&description.name, &instance);
        let cancelled = description.lease == Some(service::Lease::Cancelled);
        Some(Self { service: description.name.clone(), native_id, address, info, cancelled })
    }

    pub fn instance(&self) -> Instance {
        self.info.to_instance(&self.service, &self.native_id, &self.address)
    }

    pub fn describe(&self, config: &Config) -> Description {
        let Instance { id, address, tls_port, enabled, weight, zone, tags, metadata, .. } = self.instance();
        let period = Duration::from_secs(self.info.lease_seconds.unsigned_abs().into());
        let lease = if self.cancelled { service::Lease::Cancelled } else { service::Lease::Active(period) };
        Description {
            id: Some(id),
            address: Some(address),
            tls_port,
            enabled,
            weight,
            zone,
            tags,
            metadata,
            lease: Some(lease),
            registries: without_dubbo(&config.placement.registries),
            ..Description::new(&self.service, self.info.main_port())
        }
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
            let description = lease.describe(&config);
            let service = config.placement.resolve(&description).unwrap();
            prop_assert_eq!(service.registration.instance, lease.instance());
            let definition = Definition { origin: Origin::Eureka, description: description.into() };
            prop_assert_eq!(Lease::of(&definition), Some(lease));
        }
    }
}
