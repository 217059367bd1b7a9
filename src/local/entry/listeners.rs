//! What a service's listening sockets and its container say of it.

use tracing::warn;

use super::Entry;
use crate::health::crash::Sighting;
use crate::local::container::{self, Objection, ReopenedPort, Tenure};
use crate::local::ports::{Port, Rules};
use crate::model::check::Probe;
use crate::model::service::{ContainerState, Declarer, Origin};
use crate::model::{Endpoint, Health};

impl Entry {
    /// A port that is still published keeps its state.
    pub(super) fn follow_published_endpoints(&mut self) {
        let endpoints = self.service.published_endpoints();
        self.saved.listeners.retain(|seen| endpoints.iter().any(|endpoint| endpoint.to_string() == seen.endpoint));
        let mut old_ports = std::mem::replace(&mut self.ports, Vec::with_capacity(endpoints.len()));
        for endpoint in endpoints {
            let port = match old_ports.iter().position(|old| old.endpoint == endpoint) {
                Some(position) => old_ports.swap_remove(position),
                None => Port::new(endpoint),
            };
            self.ports.push(port);
        }
    }

    /// Why the state of its container keeps it out, whatever its checks say.
    pub fn container_objection(&self) -> Option<Objection> {
        container::objection(self.definition.description.container?, self.tenure)
    }

    /// What the container engine has to confirm before the service is registered again.
    pub fn reopened_port(&self) -> Option<ReopenedPort> {
        let Origin::Declared(Declarer::Container(container)) = &self.definition.origin else { return None };
        let Tenure::Reopened(since) = self.tenure else { return None };
        if self.definition.description.container != Some(ContainerState::Running) {
            return None;
        }
        Some(ReopenedPort { service_id: self.service.id().into(), container_id: container.id.clone(), since })
    }

    /// Takes the engine's word for the port, unless that has closed once more since the question.
    pub fn confirm_port(&mut self, port: &ReopenedPort) {
        if self.reopened_port().as_ref() == Some(port) {
            self.tenure = Tenure::Certain;
        }
    }

    /// Whether a listening socket of the service was seen, and is gone.
    pub fn has_crashed(&self) -> bool {
        self.ports.iter().any(Port::is_lost)
    }

    /// Whether it asked to be forgotten when it exits, and has exited.
    pub fn is_due_to_be_forgotten(&self) -> bool {
        // A lease holder that only reopens its port registers again, which must not end an operator's order.
        let has_order = self.saved.drain.is_some() || self.saved.weight.is_some();
        let is_left_to_lease = self.service.lease.is_some() && has_order;
        self.service.forgets_on_exit
            && !is_left_to_lease
            && self.ports.iter().any(|port| port.has_outlived_registrant(&self.saved.listeners))
            && !self.ports.iter().any(Port::is_listening)
    }

    /// Notes a registration, which may come from a new process and a new user.
    pub fn note_registration(&mut self) {
        self.registrations += 1;
        for port in &mut self.ports {
            port.claim_anew();
        }
    }

    /// Takes the news of one of its published ports.
    pub fn observe_port(&mut self, endpoint: &Endpoint, sighting: Sighting) {
        let mut targets = self.service.checks.iter().filter_map(|check| check.probe.target());
        let is_checked_elsewhere = targets.any(|target| target.port == endpoint.port && target.host != endpoint.host);
        let rules = Rules { is_tied_to_owner: self.is_run_time(), is_checked_elsewhere };
        let had_crashed = self.has_crashed();
        let Some(port) = self.ports.iter_mut().find(|port| port.endpoint == *endpoint) else { return };
        let old_misbinding = port.misbinding();
        let was_listening = port.is_listening();
        port.observe(sighting, rules, &mut self.saved.listeners);
        let has_appeared = port.is_listening() && !was_listening;
        if let Some(cause) = port.misbinding()
            && old_misbinding.as_ref() != Some(&cause)
        {
            warn!(id = self.service.id(), cause, "a service does not listen on its published address");
        }
        // This applies on the return too: what passed while the port was closed says nothing of the new process.
        if had_crashed || self.has_crashed() {
            for judge in self.polled_judges() {
                judge.crashed();
            }
        }
        if self.has_crashed() {
            // The heartbeat is forgotten, so that a restart does not register a dead lease holder again.
            self.saved.heartbeat = None;
        } else if had_crashed || has_appeared {
            self.wants_checks |= self.health() == Health::Down;
        }
    }

    /// Where the kernel shows no listener, any failed probe may mean that. Without the engine, a TCP check tells.
    pub(super) fn may_port_be_closed(&self) -> bool {
        let is_without_engine = self.definition.description.container == Some(ContainerState::Unconfirmed);
        let is_known_otherwise = is_without_engine || self.ports.iter().any(Port::is_listening);
        for (check, state) in self.service.checks.iter().zip(&self.checks) {
            let is_tcp = matches!(check.probe, Probe::Tcp(_) | Probe::Forwarded { .. });
            if state.judge.health == Health::Down && (is_tcp || (check.is_polled() && !is_known_otherwise)) {
                return true;
            }
        }
        self.has_crashed()
    }
}
