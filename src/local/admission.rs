//! What a run-time registration may make the agent do, and how many there may be.

use hyper::Method;

use super::{Caller, Refusal};
use crate::config::Config;
use crate::config::service::Placement;
use crate::layout;
use crate::model::check::{Check, HttpExchange, Probe};
use crate::model::service::{Description, Service};
use crate::net::advertise::is_own;

const MAX_REGISTRATIONS: usize = 1000;
pub const MAX_PROBES_PER_SECOND: f64 = 1000.0;
/// A slower check counts as this much, since it may hold a connection all the while.
const LEAST_PROBES_PER_SECOND: f64 = 0.5;

/// Resolves a run-time registration. Whoever made it, it can neither run a command nor probe another port.
pub fn resolve_registration(description: &Description, placement: &Placement) -> Result<Service, Refusal> {
    let service = placement.resolve(description)?;
    check_probes(&service)?;
    layout::check(&service)?;
    Ok(service)
}

pub fn check_probes(service: &Service) -> Result<(), Refusal> {
    service.checks.iter().try_for_each(|check| check_probe(&check.probe, service))
}

fn check_probe(probe: &Probe, service: &Service) -> Result<(), Refusal> {
    if matches!(probe, Probe::Exec(_)) {
        return Err(Refusal::ExecCheck);
    }
    let is_elsewhere = probe.target().is_some_and(|target| !service.published_endpoints().contains(target));
    if is_elsewhere || probe.unix_socket().is_some() {
        return Err(Refusal::ChecksAnotherPort(service.registration.instance.location()));
    }
    Ok(())
}

/// The caller must be free to change each name of the service.
pub fn check_names(service: &Service, caller: Caller, config: &Config) -> Result<(), Refusal> {
    for name in layout::claimed_names(service) {
        caller.may_change(&name, config)?;
    }
    Ok(())
}

/// A TCP caller must not borrow the agent's place in the network: its checks stay on this host, change nothing
/// there, and learn no more than a status.
pub fn check_reach(service: &Service, caller: Caller, placement: &Placement) -> Result<(), Refusal> {
    if caller == Caller::Trusted || !service.checks.iter().any(Check::is_polled) {
        return Ok(());
    }
    let host = service.address();
    if !is_this_host(host, placement) {
        return Err(Refusal::ChecksAnotherHost(host.to_string()));
    }
    check_plain(service)
}

pub fn check_plain(service: &Service) -> Result<(), Refusal> {
    if !service.checks.iter().all(reads_only_a_status) {
        return Err(Refusal::CheckIsNotPlain);
    }
    Ok(())
}

fn is_this_host(host: &str, placement: &Placement) -> bool {
    let is_advertised = placement.advertised.as_ref().is_ok_and(|advertised| advertised.address == host);
    is_advertised || host == "localhost" || host.parse().is_ok_and(is_own)
}

fn reads_only_a_status(check: &Check) -> bool {
    let Some(channel) = check.probe.channel() else { return true };
    // A server's name selects a virtual host, as the `Host` header does.
    if !channel.headers.is_empty() || channel.server_name().is_some() {
        return false;
    }
    let Probe::Http(http) = &check.probe else { return true };
    let HttpExchange { method, request_body, body, channel: _, statuses: _ } = &http.exchange;
    matches!(*method, Method::GET | Method::HEAD) && request_body.is_none() && body.is_none()
}

/// `count` is of all the run-time registrations that there would be, and `rate` is the sum of their [`probe_rate`]s.
pub fn check_room(count: usize, rate: f64) -> Result<(), Refusal> {
    if count > MAX_REGISTRATIONS {
        return Err(Refusal::TooManyRegistrations(MAX_REGISTRATIONS));
    }
    if rate > MAX_PROBES_PER_SECOND {
        return Err(Refusal::TooManyProbes(MAX_PROBES_PER_SECOND));
    }
    Ok(())
}

/// The probes a second that the service counts for.
pub fn probe_rate(service: &Service) -> f64 {
    service.checks.iter().filter(|check| check.is_polled()).map(probes_per_second).sum()
}

fn probes_per_second(check: &Check) -> f64 {
    check.interval.as_secs_f64().recip().max(LEAST_PROBES_PER_SECOND)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::service::body;
    use crate::config::tests::with;

    #[test]
    fn a_caller_must_be_admitted_to_the_application_that_the_agent_derives() {
        for (registry, writable, is_admitted) in [
            ("root: /shop", "pay", false),
            ("root: /shop", "pay, pay-app", true),
            ("root: /shop, mode: interface", "pay", true),
            ("root: /shop, application_root: /services", "pay", true),
            ("root: /dubbo", "pay", true),
        ] {
            let config =
                with(&format!("registries: [{{layout: dubbo, {registry}}}]\nhttp: {{writable: [{writable}]}}"));
            let description = body::read(&json!({ "name": "pay", "port": 80 })).unwrap();
            let service = resolve_registration(&description, &config.placement).unwrap();
            assert_eq!(check_names(&service, Caller::Network, &config).is_ok(), is_admitted, "{registry} {writable}");
        }
    }

    #[test]
    fn a_registration_runs_no_command_and_probes_only_itself() {
        let placement = with("").placement;
        for (check, is_admitted) in [
            (json!({ "http": "/health" }), true),
            (json!({ "tcp": 443 }), true),
            (json!({ "exec": ["true"] }), false),
            (json!({ "tcp": 22 }), false),
            (json!({ "http": "http://other/" }), false),
        ] {
            let request = json!({ "name": "a", "port": 80, "tls_port": 443, "checks": [check] });
            let description = body::read(&request).unwrap();
            assert_eq!(resolve_registration(&description, &placement).is_ok(), is_admitted, "{request}");
        }
    }
}
