//! `zoocar xds-bootstrap`: what gRPC or Envoy needs in order to find the agent.

use std::net::IpAddr;

use anyhow::Context;
use serde_json::{Value, json};

use super::address::AgentAddress;
use super::locate::AgentArgs;
use super::output::{print, remark, say};
use crate::front::{SERVICES_KEY, TOKEN_KEY};

/// The name of Envoy's cluster for the agent.
const NAME: &str = "zoocar-xds";

#[derive(clap::Args)]
pub struct Args {
    /// Print the part of Envoy's bootstrap file, as YAML, instead of gRPC's JSON
    #[arg(long)]
    envoy: bool,
    /// Give Envoy clusters for only these services [default: every service]
    #[arg(value_name = "NAME", requires = "envoy")]
    names: Vec<String>,
    /// The name of this client in the agent's status and log
    #[arg(long, default_value = "zoocar-client")]
    id: String,
    #[command(flatten)]
    agent: AgentArgs,
}

/// It needs no running agent, since a pod's containers start in any order.
pub fn run(Args { envoy, names, id, agent }: Args) -> anyhow::Result<()> {
    let address = agent.listener()?;
    let mut node = json!({ "id": id, "metadata": {} });
    if let AgentAddress::Http { token: Some(token), .. } = &address {
        node["metadata"][TOKEN_KEY] = token.0.clone().into();
    }
    if !envoy {
        // They send the socket's path as the host's name, which HTTP/2 does not allow.
        if matches!(address, AgentAddress::Socket(_)) {
            remark("gRPC for Java and Python cannot use the control socket; for those, give --url");
        }
        say!("{}", for_grpc(&address, node)?)?;
        return Ok(());
    }
    if !names.is_empty() {
        node["metadata"][SERVICES_KEY] = names.into();
    }
    let yaml = serde_saphyr::to_string(&for_envoy(&address, node)?)?;
    print(yaml.trim_end())?;
    Ok(())
}

fn for_grpc(address: &AgentAddress, mut node: Value) -> anyhow::Result<Value> {
    let server_uri = match address {
        AgentAddress::Socket(path) => format!("unix://{}", std::path::absolute(path)?.display()),
        AgentAddress::Http { url, .. } => {
            let (host, port) = host_and_port(url)?;
            format!("{host}:{port}")
        }
    };
    // gRPC for Node fails every call without a locality.
    node["locality"] = json!({});
    let server =
        json!({ "server_uri": server_uri, "channel_creds": [{ "type": "insecure" }], "server_features": ["xds_v3"] });
    Ok(json!({ "xds_servers": [server], "node": node }))
}

fn for_envoy(address: &AgentAddress, mut node: Value) -> anyhow::Result<Value> {
    const OPTIONS: &str = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions";
    let (kind, address) = match address {
        AgentAddress::Socket(path) => ("STATIC", json!({ "pipe": { "path": std::path::absolute(path)? } })),
        AgentAddress::Http { url, .. } => {
            let (host, port) = host_and_port(url)?;
            // Envoy's own resolver may ask a name server about `localhost`, and wait for the answer.
            let host = if host == "localhost" { "127.0.0.1" } else { host.trim_matches(['[', ']']) };
            let kind = if host.parse::<IpAddr>().is_ok() { "STATIC" } else { "STRICT_DNS" };
            (kind, json!({ "socket_address": { "address": host, "port_value": port } }))
        }
    };
    node["cluster"] = node["id"].clone();
    let http2 = json!({ "@type": format!("type.googleapis.com/{OPTIONS}"), "explicit_http_config": { "http2_protocol_options": {} } });
    let cluster = json!({
        "name": NAME,
        "type": kind,
        // By default Envoy uses only the IPv6 addresses of a name that has both kinds.
        "dns_lookup_family": "V4_PREFERRED",
        "typed_extension_protocol_options": { OPTIONS: http2 },
        "load_assignment": { "cluster_name": NAME, "endpoints": [{ "lb_endpoints": [{ "endpoint": { "address": address } }] }] },
    });
    let ads = json!({
        "api_type": "GRPC",
        "transport_api_version": "V3",
        "set_node_on_first_message_only": true,
        "grpc_services": [{ "envoy_grpc": { "cluster_name": NAME } }],
    });
    Ok(json!({
        "node": node,
        "dynamic_resources": { "ads_config": ads, "cds_config": { "ads": {}, "resource_api_version": "V3" } },
        "static_resources": { "clusters": [cluster] },
    }))
}

fn host_and_port(url: &reqwest::Url) -> anyhow::Result<(&str, u16)> {
    url.host_str().zip(url.port_or_known_default()).context("the agent's address has no host")
}
