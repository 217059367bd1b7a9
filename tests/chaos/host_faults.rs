//! The host faults that touch some service. Each records its [`Reach`], which is all that the checker excuses.

use std::time::Duration;

use tokio::time::sleep;
use zookeeper_client::Permission;

use crate::history::{Desired, Event, Instance, Reach};
use crate::layouts;
use crate::schedule::Fault;
use crate::world::World;

/// Visitors have ports from this one on, by the number of the agent that is throttled.
const FIRST_VISITOR_PORT: u16 = 2;

impl World {
    /// An agent with no descriptor to spare cannot check a service, read its file or accept a connection.
    pub async fn limit_descriptors(&self, fault: &Fault) -> bool {
        let agent = fault.agent;
        // With a few to spare, some calls succeed and others fail.
        let spare = fault.choice % 3;
        let limiting = self.hosts[agent].limit_descriptors(spare, fault.lasts);
        self.touching(&[Reach::ChangesOnAgent(agent), Reach::Connections { agent }], limiting).await
    }

    /// Throttles one agent's reads of one service, or now and then of everything. Meanwhile an instance of the service
    /// comes and goes, so that the agent has something to read.
    pub async fn throttle_reads(&self, fault: &Fault) {
        let agent = fault.agent;
        let service = Some(fault.service()).filter(|_| !fault.choice.is_multiple_of(5));
        let path = service.map(layouts::directory).unwrap_or_default();
        let host = &self.hosts[agent];
        let links = || host.links.iter().chain([&host.far_link]);
        let port = FIRST_VISITOR_PORT + agent as u16;
        let visitor = Desired {
            path: layouts::path(fault.service(), "visitor") + &port.to_string(),
            instance: Instance { service: fault.service(), address: "127.0.0.1".into(), port, weight: 1 },
            agent: None,
        };
        let throttling = async {
            for link in links() {
                link.throttle_reads_of(&path, usize::MAX);
            }
            sleep(fault.lasts).await;
            for link in links() {
                link.throttle_reads(0);
            }
        };
        // The agent reads its own nodes in bulk, and one throttled path costs the whole request.
        let reaches = [Reach::Lists { agent: Some(agent), service }, Reach::ChangesOnAgent(agent)];
        tokio::join!(self.touching(&reaches, throttling), self.visit(visitor, fault.lasts));
    }

    async fn visit(&self, visitor: Desired, length: Duration) {
        let changed = |serving| Event::Changed { agent: None, instance: visitor.instance.clone(), serving };
        self.history.record(Event::Offered(visitor.instance.clone()));
        self.history.record(changed(true));
        tokio::join!(self.registry.create(std::slice::from_ref(&visitor)), sleep(length));
        self.history.record(changed(false));
        self.registry.delete(std::slice::from_ref(&visitor)).await;
    }

    /// Gives a service's directory an ACL that leaves the agents only these permissions, and then opens it again.
    pub async fn restrict(&self, fault: &Fault, permitted: Permission) -> bool {
        let service = fault.service();
        let directory = layouts::directory(service);
        let mut reaches = vec![Reach::ChangesOfService(service)];
        if !permitted.has(Permission::READ) {
            reaches.push(Reach::Lists { agent: None, service: Some(service) });
        }
        // An agent that moves to a new session may be unable to take its nodes along.
        self.put_at_risk(&directory);
        let restricting = async {
            let (found, ()) = tokio::join!(self.registry.permit(&directory, permitted), sleep(fault.lasts));
            self.registry.permit(&directory, Permission::ALL).await;
            found
        };
        self.touching(&reaches, restricting).await
    }

    pub async fn touching<T>(&self, reaches: &[Reach], fault: impl Future<Output = T>) -> T {
        let began = self.history.now();
        let outcome = fault.await;
        for reach in reaches {
            self.history.record(Event::Touched { during: began..self.history.now(), reach: *reach });
        }
        outcome
    }
}
