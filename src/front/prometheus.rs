//! Instances as scrape targets, for Prometheus's `http_sd_configs`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::try_join_all;
use hyper::http::request::Parts;
use schemars::JsonSchema;
use serde::Serialize;

use super::app::{App, select};
use super::arrays::{self, Shape};
use super::params::Params;
use super::server::reply;
use super::server::reply::{Error, JSON, Reply};
use crate::blocking::COMPUTE;
use crate::model::{authority, is_host_name};
use crate::node::{Filter, Instances, List, Listed};

const LABEL_PREFIX: &str = "__meta_zoocar_";

#[derive(Serialize, JsonSchema)]
pub struct TargetGroup {
    /// One `host:port`.
    targets: [String; 1],
    labels: BTreeMap<String, String>,
}

/// The request fails rather than leave out a service that is merely not loaded, since Prometheus then keeps its targets.
pub async fn targets(app: &App, head: &Parts) -> Reply {
    let Params { filter, services, .. } = Params::parse(head.uri.query(), &["all", "service"], app.node.config())?;
    let lists = if services.is_empty() {
        app.everything().await?
    } else {
        let names = BTreeSet::from_iter(&services);
        try_join_all(names.into_iter().map(|name| app.find(name, &filter))).await?
    };
    let body =
        COMPUTE.run(move || select_each(&lists, &filter).map(|selected| arrays::render(&selected, &filter))).await?;
    Ok(reply::body(JSON, body))
}

fn select_each(lists: &[Arc<List>], filter: &Filter) -> Result<Vec<(TargetOf, Instances)>, Error> {
    lists.iter().map(|list| Ok((TargetOf(list.name.clone()), select(list, filter)?.instances.clone()))).collect()
}

/// An instance of this service, as a target group.
#[derive(Clone, PartialEq)]
struct TargetOf(Arc<str>);

impl Shape for TargetOf {
    fn write(&self, listed: &Listed, text: &mut Vec<u8>) {
        if let Some(group) = target_group(&self.0, listed) {
            // Nothing here can fail to serialize, and a vector takes every write.
            _ = serde_json::to_writer(text, &group);
        }
    }
}

/// Gives `None` for an instance that has no address and port to scrape.
fn target_group(service: &str, listed: &Listed) -> Option<TargetGroup> {
    let instance = &listed.instance;
    let port = instance.port?;
    if listed.ip.is_none() && !is_host_name(&instance.address) {
        return None;
    }
    let fixed = [
        ("service", service.to_owned()),
        ("id", instance.id.clone()),
        ("address", instance.address.clone()),
        ("port", port.to_string()),
        ("tls_port", instance.tls_port.map(|port| port.to_string()).unwrap_or_default()),
        ("zone", instance.zone.as_deref().unwrap_or_default().into()),
        ("weight", instance.weight.to_string()),
        ("enabled", instance.enabled.to_string()),
        ("tags", tags_label(&instance.tags)),
    ];
    let mut labels = BTreeMap::new();
    for (name, value) in fixed {
        labels.insert(format!("{LABEL_PREFIX}{name}"), value);
    }
    for (key, value) in instance.metadata.iter() {
        // One invalid label name would make Prometheus refuse the whole reply.
        let name = key.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        labels.insert(format!("{LABEL_PREFIX}metadata_{name}"), value.into());
    }
    Some(TargetGroup { targets: [authority(&instance.address, port)], labels })
}

/// With a comma on each side of every tag, one pattern finds a tag in any position.
fn tags_label(tags: &[String]) -> String {
    let mut label = String::from(",");
    for tag in tags {
        label.push_str(tag);
        label.push(',');
    }
    label
}
