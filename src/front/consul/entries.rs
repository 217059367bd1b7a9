//! An instance in Consul's shapes. ZooKeeper knows no nodes, so each address stands for one.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use crate::front::arrays::Shape;
use crate::model::Instance;
use crate::node::Listed;

/// The shape of the entries in a reply.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Health,
    Catalog,
    Checks,
}

/// It serializes as `{}`.
#[derive(Serialize)]
struct Empty {}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Node<'a> {
    #[serde(rename = "ID")]
    id: &'static str,
    node: &'a str,
    address: &'a str,
    datacenter: &'a str,
    tagged_addresses: Empty,
    meta: Empty,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Service<'a> {
    #[serde(rename = "ID")]
    id: &'a str,
    service: &'a str,
    tags: &'a [String],
    address: &'a str,
    meta: BTreeMap<&'a str, &'a str>,
    port: u16,
    weights: Weights,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Weights {
    passing: u32,
    warning: u32,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Check<'a> {
    node: &'a str,
    #[serde(rename = "CheckID")]
    check_id: String,
    name: &'static str,
    status: &'static str,
    notes: &'static str,
    output: &'static str,
    #[serde(rename = "ServiceID")]
    service_id: &'a str,
    service_name: &'a str,
    service_tags: &'a [String],
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct HealthEntry<'a> {
    node: Node<'a>,
    service: Service<'a>,
    checks: [Check<'a>; 1],
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct CatalogEntry<'a> {
    #[serde(rename = "ID")]
    id: &'static str,
    node: &'a str,
    address: &'a str,
    datacenter: &'a str,
    tagged_addresses: Empty,
    node_meta: Empty,
    #[serde(rename = "ServiceID")]
    service_id: &'a str,
    service_name: &'a str,
    service_tags: &'a [String],
    service_address: &'a str,
    service_weights: Weights,
    service_meta: BTreeMap<&'a str, &'a str>,
    service_port: u16,
}

impl<'a> Service<'a> {
    /// Spring Cloud Consul reads the zone and the use of TLS from the metadata.
    pub fn of(name: &'a str, instance: &'a Instance) -> Self {
        let mut meta = BTreeMap::from_iter(instance.metadata.iter());
        if let Some(zone) = &*instance.zone {
            meta.entry("zone").or_insert(zone);
        }
        if instance.tls_port.is_some() && instance.tls_port == instance.port {
            meta.entry("secure").or_insert("true");
        }
        Self {
            id: &instance.id,
            service: name,
            tags: &instance.tags,
            address: &instance.address,
            meta,
            port: instance.port.unwrap_or_default(),
            // Consul has no weight of 0, and nginx would refuse its whole file for one.
            weights: Weights { passing: instance.weight.max(1), warning: 1 },
        }
    }
}

impl<'a> Check<'a> {
    pub fn of(name: &'a str, instance: &'a Instance) -> Self {
        Self {
            node: &instance.address,
            check_id: format!("service:{}", instance.id),
            name: "Registered in ZooKeeper",
            status: "passing",
            notes: "",
            output: "",
            service_id: &instance.id,
            service_name: name,
            service_tags: &instance.tags,
        }
    }
}

impl<'a> HealthEntry<'a> {
    fn of(name: &'a str, instance: &'a Instance, datacenter: &'a str) -> Self {
        let address = &instance.address;
        let node = Node { id: "", node: address, address, datacenter, tagged_addresses: Empty {}, meta: Empty {} };
        Self { node, service: Service::of(name, instance), checks: [Check::of(name, instance)] }
    }
}

impl<'a> CatalogEntry<'a> {
    fn of(name: &'a str, instance: &'a Instance, datacenter: &'a str) -> Self {
        let Service { id, service, tags, address, meta, port, weights } = Service::of(name, instance);
        Self {
            id: "",
            node: address,
            address,
            datacenter,
            tagged_addresses: Empty {},
            node_meta: Empty {},
            service_id: id,
            service_name: service,
            service_tags: tags,
            service_address: address,
            service_weights: weights,
            service_meta: meta,
            service_port: port,
        }
    }
}

/// An instance of one service, in one form.
#[derive(Clone, PartialEq)]
pub struct Entry {
    pub form: Form,
    pub service: Arc<str>,
    pub datacenter: Arc<str>,
}

impl Shape for Entry {
    fn write(&self, Listed { instance, .. }: &Listed, text: &mut Vec<u8>) {
        let Self { form, service, datacenter } = self;
        // Nothing here can fail to serialize, and a vector takes every write.
        _ = match form {
            Form::Health => serde_json::to_writer(text, &HealthEntry::of(service, instance, datacenter)),
            Form::Catalog => serde_json::to_writer(text, &CatalogEntry::of(service, instance, datacenter)),
            Form::Checks => serde_json::to_writer(text, &Check::of(service, instance)),
        };
    }
}
