//! Instances as scrape targets, for Prometheus's `http_sd_configs`.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::try_join_all;
use hyper::http::request::Parts;
use schemars::JsonSchema;
use serde::Serialize;

use super::app::App;
use super::params::Params;
use super::server::reply;
use super::server::reply::Reply;
use crate::model::{authority, is_host_name};
use crate::node::Listed;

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
    let mut groups = Vec::new();
    for list in lists {
        let selection = app.select(&list, &filter)?;
        groups.extend(selection.instances.iter().filter_map(|listed| target_group(&list.name, listed)));
    }
    Ok(reply::json(&groups))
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
        ("zone", instance.zone.clone().unwrap_or_default()),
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
