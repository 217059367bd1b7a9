//! Instances as scrape targets, for Prometheus's `http_sd_configs`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::try_join_all;
use hyper::http::request::Parts;
use schemars::JsonSchema;
use serde::Serialize;

use super::App;
use super::native::lookup;
use super::server::params::Params;
use super::server::reply;
use super::server::reply::{Error, Reply};
use crate::model::{authority, is_host_name};
use crate::node::{LOAD_WAIT, List, Listed};

const LABEL_PREFIX: &str = "__meta_zoocar_";

#[derive(Serialize, JsonSchema)]
pub struct TargetGroup {
    /// One `host:port`.
    targets: [String; 1],
    labels: BTreeMap<String, String>,
}

/// It fails rather than leave out a service that is merely not loaded, since Prometheus then keeps its targets.
pub async fn targets(app: &App, head: &Parts) -> Reply {
    let Params { filter, services, .. } = Params::parse(head.uri.query(), &["all", "service"], app.node.config())?;
    let lists = match services.is_empty() {
        true => everything(app).await?,
        false => try_join_all(BTreeSet::from_iter(&services).into_iter().map(|name| lookup::find(app, name))).await?,
    };
    let mut groups = Vec::new();
    for list in lists {
        groups.extend(list.select(&filter).instances.iter().filter_map(|listed| group(&list.name, listed)));
    }
    Ok(reply::json(&groups))
}

async fn everything(app: &App) -> Result<Vec<Arc<List>>, Error> {
    let (catalog, deadline) = (app.node.catalog(), tokio::time::Instant::now() + LOAD_WAIT);
    let mut changes = catalog.changes();
    loop {
        let everything = catalog.everything();
        if everything.complete {
            return Ok(everything.lists);
        }
        if !matches!(tokio::time::timeout_at(deadline, changes.changed()).await, Ok(Ok(()))) {
            return Err(Error::unavailable("not every service is cached; ask again, or name some with `service=`"));
        }
    }
}

fn group(service: &str, Listed { instance, ip, .. }: &Listed) -> Option<TargetGroup> {
    let port = instance.port.filter(|_| ip.is_some() || is_host_name(&instance.address))?;
    let fixed = [
        ("service", service.to_owned()),
        ("id", instance.id.clone()),
        ("address", instance.address.clone()),
        ("port", port.to_string()),
        ("tls_port", instance.tls_port.map(|port| port.to_string()).unwrap_or_default()),
        ("zone", instance.zone.clone().unwrap_or_default()),
        ("weight", instance.weight.to_string()),
        ("enabled", instance.enabled.to_string()),
        // With a comma on each side of every tag, one pattern finds it in any position.
        ("tags", format!(",{}", String::from_iter(instance.tags.iter().map(|tag| format!("{tag},"))))),
    ];
    // One invalid label name would make Prometheus refuse the whole reply.
    let metadata = instance.metadata.iter().map(|(key, value)| {
        (format!("{LABEL_PREFIX}metadata_{}", key.replace(|c: char| !c.is_ascii_alphanumeric(), "_")), value.into())
    });
    let labels = fixed.into_iter().map(|(name, value)| (format!("{LABEL_PREFIX}{name}"), value)).chain(metadata);
    Some(TargetGroup { targets: [authority(&instance.address, port)], labels: labels.collect() })
}
