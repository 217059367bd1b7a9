//! The options that describe a service, which `register` and `exec` share.

use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::{Map, Value, json};

use super::client::path_segment;
use super::lookup::key_and_value;
use crate::config::service::{ServicePort, body};
use crate::config::value::{FromText, Problem};
use crate::config::yaml;

#[derive(clap::Args)]
#[command(next_help_heading = "The service")]
pub struct ServiceArgs {
    /// The instance's id, which must be unique in the service [default: made from the name]
    #[arg(long, value_parser = path_segment)]
    pub id: Option<String>,
    /// The address to publish [default: the one that the agent advertises]
    #[arg(long)]
    pub address: Option<String>,
    /// The port on which the service speaks TLS
    #[arg(long, value_name = "PORT", value_parser = u16::from_text, requires = "port")]
    tls_port: Option<u16>,
    /// Add a tag that lookups can filter by. Repeat it for several
    #[arg(long)]
    tag: Vec<String>,
    /// Add metadata that lookups can filter by. Repeat it for several entries
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    meta: Vec<(String, String)>,
    /// The instance's weight, which sets its share of the calls [default: 100]
    #[arg(long)]
    weight: Option<u32>,
    /// The instance's zone [default: the agent's]
    #[arg(long)]
    zone: Option<String>,
    /// Start with a low weight, and raise it in steps over this period
    #[arg(long, value_name = "DURATION", value_parser = Duration::from_text)]
    warm_up: Option<Duration>,
    /// Register only in this registry. Repeat it for several [default: all]
    #[arg(long, value_name = "NAME")]
    registry: Vec<String>,
    /// Check the service with a GET of this path [default: a TCP check of each port]
    #[arg(long, value_name = "PATH", requires = "port")]
    check_http: Vec<String>,
    /// Check the whole server, or this gRPC service, with the gRPC health protocol
    #[arg(long, value_name = "SERVICE", num_args = 0..=1, require_equals = true, default_missing_value = "")]
    #[arg(requires = "port")]
    check_grpc: Option<String>,
    /// Add a check in the form of agent.yaml, such as '{http: /health, status: [204]}'. Repeat it for several
    #[arg(long, value_name = "YAML", value_parser = parse_check, requires = "port")]
    check: Vec<Map<String, Value>>,
    /// Run each check at this interval [default: 2s]
    #[arg(long, value_name = "DURATION", value_parser = Duration::from_text)]
    check_interval: Option<Duration>,
    /// Fail a check that takes longer than this [default: 2s]
    #[arg(long, value_name = "DURATION", value_parser = Duration::from_text)]
    check_timeout: Option<Duration>,
    /// Do not check the service, which suits a UDP port
    #[arg(long, conflicts_with_all = ["check_http", "check_grpc", "check", "check_interval", "check_timeout"])]
    no_check: bool,
}

/// How long a registration lasts.
pub struct Lifetime {
    pub lease: Option<Duration>,
    pub forgets_on_exit: bool,
}

fn parse_check(text: &str) -> Result<Map<String, Value>, Problem> {
    match yaml::parse(text)? {
        crate::json::Any(Value::Object(keys)) => Ok(keys),
        _ => Err(Problem::at_start("write keys and values, as in '{http: /health}'")),
    }
}

/// Gives a duration as the API takes it.
pub fn duration_text(duration: Duration) -> String {
    humantime::format_duration(duration).to_string()
}

impl ServiceArgs {
    /// Gives the body of a registration, without its id. It is read here as the agent will read it, so that a mistake
    /// shows even while no agent runs.
    pub fn body(&self, name: &str, port: Option<u16>, lifetime: Lifetime) -> anyhow::Result<Value> {
        let checks = self.checks(port);
        ensure!(!checks.is_empty() || lifetime.lease.is_some(), "a service with no port or no check needs --lease");
        let metadata: Map<String, Value> = self.meta.iter().map(|(key, value)| (key.clone(), json!(value))).collect();
        let request = json!({
            "name": name,
            "port": ServicePort::to_json(port),
            "address": self.address,
            "tls_port": self.tls_port,
            "tags": self.tag,
            "metadata": metadata,
            "weight": self.weight,
            "zone": self.zone,
            "warm_up": self.warm_up.map(duration_text),
            "registries": self.registry,
            "checks": checks,
            "lease": lifetime.lease.map(duration_text),
            "forget_on_exit": lifetime.forgets_on_exit,
        });
        body::read(&request).context("the options describe no service")?;
        Ok(request)
    }

    /// The TCP checks are spelled out, since a registration with a lease gets none by default.
    fn checks(&self, port: Option<u16>) -> Vec<Value> {
        let mut checks: Vec<Value> = self.check.iter().cloned().map(Value::Object).collect();
        checks.extend(self.check_http.iter().map(|path| json!({ "http": path })));
        checks.extend(self.check_grpc.iter().map(|service| json!({ "grpc": service })));
        if checks.is_empty() && !self.no_check {
            checks.extend([port, self.tls_port].into_iter().flatten().map(|port| json!({ "tcp": port })));
            checks.dedup();
        }
        for check in &mut checks {
            for (key, given) in [("interval", self.check_interval), ("timeout", self.check_timeout)] {
                if check.get(key).is_none() {
                    check[key] = json!(given.map(duration_text));
                }
            }
        }
        checks
    }
}
