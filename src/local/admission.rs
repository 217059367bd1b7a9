//! What a run-time registration may make the agent do, and how many there may be.

use hyper::Method;

use super::{Caller, Refusal};
use crate::config::Config;
use crate::config::service::Placement;
use crate::model::Registration;
use crate::model::check::{Check, Probe};
use crate::model::service::Service;
use crate::net::advertise::is_own;

const MAX_REGISTRATIONS: usize = 1000;
const MAX_PROBES_PER_SECOND: f64 = 1000.0;
/// What a slow check counts as: it may hold a connection all the while.
const LEAST_PROBES_PER_SECOND: f64 = 0.5;

/// In Dubbo's layout a service is also found under its interfaces and its application.
pub fn check_names(service: &Service, caller: Caller, config: &Config) -> Result<(), Refusal> {
    let Registration { name, dubbo, .. } = &service.registration;
    [name]
        .into_iter()
        .chain(&dubbo.interfaces)
        .chain(&dubbo.application)
        .try_for_each(|name| caller.may_change(name, config))
}

/// A TCP caller must not borrow the agent's place in the network: its checks stay on this host, change nothing
/// there, and learn no more than a status.
pub fn check_reach(service: &Service, caller: Caller, placement: &Placement) -> Result<(), Refusal> {
    if caller == Caller::Trusted || !service.checks.iter().any(Check::is_polled) {
        return Ok(());
    }
    let host = &service.endpoint.host;
    let is_advertised = placement.advertised.as_ref().is_ok_and(|advertised| advertised.address == *host);
    if !(is_advertised || host == "localhost" || host.parse().is_ok_and(is_own)) {
        return Err(Refusal::Forbidden(format!(
            "over TCP, only this host's addresses can be checked, and {host} is not one; give a `lease` and no \
             checks, or use the control socket"
        )));
    }
    let is_plain = |check: &Check| match &check.probe {
        Probe::Http(http) => {
            matches!(http.method, Method::GET | Method::HEAD) && http.headers.is_empty() && http.body.is_none()
        }
        _ => true,
    };
    if !service.checks.iter().all(is_plain) {
        return Err(Refusal::Forbidden(
            "over TCP, an `http` check is a GET or HEAD with no `headers` and no `body`; for more, use the control \
             socket or agent.yaml"
                .into(),
        ));
    }
    Ok(())
}

/// `active` are all the run-time registrations that there would be, and `set_aside` counts those without a place.
pub fn check_room<'a>(active: impl Iterator<Item = &'a Service> + Clone, set_aside: usize) -> Result<(), Refusal> {
    if active.clone().count() + set_aside > MAX_REGISTRATIONS {
        return Err(Refusal::Full(format!("the limit is {MAX_REGISTRATIONS} run-time registrations")));
    }
    let polled = active.flat_map(|service| &service.checks).filter(|check| check.is_polled());
    let rate: f64 = polled.map(|check| check.interval.as_secs_f64().recip().max(LEAST_PROBES_PER_SECOND)).sum();
    if rate > MAX_PROBES_PER_SECOND {
        return Err(Refusal::Full(format!(
            "the limit is {MAX_PROBES_PER_SECOND} probes a second for all run-time registrations; use fewer checks, \
             a longer `interval`, or a `lease`"
        )));
    }
    Ok(())
}
