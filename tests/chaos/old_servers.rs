//! The one promise that is weaker on ZooKeeper 3.4. `docs/reference/old-servers.md` states it.

use crate::history::Event;
use crate::schedule::{Fault, Kind};
use crate::support::runs_zookeeper;
use crate::world::World;

/// After these, an agent has a new session while the nodes of its last one remain.
const TAKEOVERS: [Kind; 4] = [Kind::KillAgent, Kind::RestartAgent, Kind::ReloadZookeeper, Kind::RenameFarEnsemble];

impl World {
    /// There a takeover deletes a node with a fixed path and then creates it, and a fault can fall between the two.
    /// A sequential node is created first, so it keeps the promise.
    pub fn excuse_takeover_on_3_4(&self, fault: &Fault) {
        let is_takeover = TAKEOVERS.contains(&fault.kind);
        if !is_takeover || !runs_zookeeper("3.4.") {
            return;
        }
        for service in &self.hosts[fault.agent].services {
            let is_sequential = service.path().ends_with("/member_");
            if !is_sequential {
                self.history.record(Event::AtRisk { port: service.instance().port });
            }
        }
    }
}
