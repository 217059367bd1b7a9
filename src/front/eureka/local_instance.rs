//! A Eureka instance as a run-time registration, which is all the state that the agent keeps of it.

use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use super::info::{self, Info};
use crate::config::Config;
use crate::model::registry::{LayoutKind, Registry};
use crate::model::service::{self, Definition, Description, Origin, Registrar};
use crate::model::{DEFAULT_WEIGHT, Instance, check_node_name, labels};
use crate::node::{Directory, Spelling};

/// An instance that a Eureka client registered with this agent. It converts to a local service and back.
#[derive(Debug, PartialEq)]
pub struct LocalInstance {
    /// The service's native name, whose letter case can differ from the application's.
    pub service: String,
    /// The id of the local service and of its nodes.
    pub native_id: String,
    /// The address at which other hosts reach the app.
    pub address: String,
    pub info: Info,
    /// The app has left, and the registration remains only to keep its drain.
    pub cancelled: bool,
}

impl LocalInstance {
    /// Gives `None` for a registration that did not come through Eureka.
    pub fn of(definition: &Definition) -> Option<Self> {
        if definition.origin != Origin::Registered(Registrar::Eureka) {
            return None;
        }
        let description = &definition.description;
        let native_id = description.id.clone()?;
        let address = description.address.clone()?;
        let instance = Instance {
            tls_port: description.tls_port,
            enabled: description.enabled,
            weight: description.weight.unwrap_or(DEFAULT_WEIGHT),
            metadata: description.metadata.clone(),
            ..Instance::new(&native_id, &address, description.port)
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
            weight: self.info.metadata.contains_key(labels::WEIGHT).then_some(weight),
            zone: Option::clone(&zone),
            tags: tags.to_vec(),
            metadata,
            lease: Some(lease),
            registries: without_dubbo(&Vec::from_iter(config.placement.written_registries())),
            ..Description::new(&self.service, self.info.main_port())
        }
    }
}

/// The names of the registries that an app is written to. It is no Dubbo provider, and cannot pick them itself.
///
/// If there is no Dubbo registry the list is empty, which means all registries, also after a reload.
fn without_dubbo(all: &[&Registry]) -> Vec<String> {
    let others = all.iter().filter(|registry| !matches!(registry.layout, LayoutKind::Dubbo));
    let names: Vec<_> = others.map(|registry| registry.name.clone()).collect();
    if names.len() < all.len() { names } else { Vec::new() }
}

/// The native ids that an instance can have.
///
/// Eureka's id need only be unique in its application, and may hold what a znode's name cannot.
pub struct NativeIds {
    /// Eureka's id itself, if it can be a znode's name.
    pub verbatim: Option<String>,
    /// An id made from a hash of the application and Eureka's id.
    pub derived: String,
}

impl NativeIds {
    /// Gives the preferred id first.
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.verbatim.as_deref().into_iter().chain([self.derived.as_str()])
    }
}

pub fn native_ids(application: &str, id: &str) -> NativeIds {
    let is_node_name = check_node_name(id).is_ok() && id.trim() == id;
    let verbatim = if is_node_name { Some(id.to_owned()) } else { None };
    let hash = xxh3_64(format!("{application}\n{id}").as_bytes());
    NativeIds { verbatim, derived: format!("eureka-{hash:016x}") }
}

/// The native name of an instance's service.
///
/// Eureka loses a name's letter case, which ZooKeeper's consumers go by. The case is taken from a service that exists,
/// or else from the VIP, where Spring keeps it.
pub fn service_name(info: &Info, directory: &Directory) -> String {
    let name = match &info.vip {
        Some(vip) if *vip != info.app && info::application(vip) == info.app => vip.clone(),
        _ => info.app.to_ascii_lowercase(),
    };
    match directory.find(&name, Spelling::AsGiven) {
        Some(existing) if existing.name.eq_ignore_ascii_case(&name) => existing.name.to_string(),
        _ => name,
    }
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
        fn an_instance_survives_as_a_run_time_registration(
            mut info in any_info(r"(?s).{0,8}|[\x7f-\xa0\u{2028}\u{feff}\u{fffe}]|null|~|\$\{A\}"),
            key in r"<<|null|~|1|(?s).{0,4}",
            cancelled: bool,
        ) {
            info.metadata.insert(key, "value".into());
            let ids = native_ids("ORDERS", &info.id);
            let native_id = ids.verbatim.unwrap_or(ids.derived);
            let address = "192.0.2.1".into();
            let local = LocalInstance { service: "orders".into(), native_id, address, info, cancelled };
            let config = with("registries: [{layout: curator}, {layout: dubbo}]");
            let description = local.describe(&config);
            let service = config.placement.resolve(&description).unwrap();
            prop_assert_eq!(service.registration.instance, local.instance());
            let definition = Definition { origin: Origin::Registered(Registrar::Eureka), description: description.into() };
            prop_assert_eq!(LocalInstance::of(&definition), Some(local));
        }
    }
}
