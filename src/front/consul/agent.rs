//! The routes about this agent.

use std::collections::BTreeMap;

use serde_json::json;

use super::entries::Service;
use super::query::own_datacenter;
use crate::front::app::App;
use crate::front::server::reply::{self, Response};
use crate::model::Instance;
use crate::node::ServiceStatus;

/// Consul puts the nearest first.
pub fn datacenters(app: &App) -> Response {
    let config = app.node.config().borrow();
    let mut names = vec![own_datacenter(&config)];
    for registry in &config.placement.registries {
        if !names.contains(&registry.name.as_str()) {
            names.push(&registry.name);
        }
    }
    reply::json(&names)
}

pub fn itself(app: &App) -> Response {
    let config = app.node.config().borrow();
    let address = config.placement.advertised.as_ref().map_or("localhost", |advertised| &advertised.address);
    reply::json(&json!({
        "Config": { "Datacenter": own_datacenter(&config), "NodeName": address, "Server": false },
        "Member": { "Name": address, "Addr": address },
        "Meta": {},
    }))
}

/// Gives the local services that callers can find now.
pub async fn services(app: &App) -> Response {
    let services = app.node.services().await;
    let in_service = services.iter().filter(|service| service.problems.is_empty() && service.port.is_some());
    let instances = Vec::from_iter(in_service.map(|service| (&service.name, instance_of(service))));
    let by_id = instances.iter().map(|(name, instance)| (&instance.id, Service::of(name, instance)));
    reply::json(&BTreeMap::from_iter(by_id))
}

fn instance_of(service: &ServiceStatus) -> Instance {
    let description = &service.definition.description;
    Instance {
        weight: service.weight,
        tags: description.tags.clone().into(),
        metadata: description.metadata.clone(),
        ..Instance::new(&service.id, &service.address, service.port)
    }
}
