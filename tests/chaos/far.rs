//! The faults of the second ensemble, which is a single server at a lower priority.

use tokio::time::sleep;

use crate::history::Reach;
use crate::layouts::{FAR_ROOT, OFTEN_EMPTY, ONLY_FAR};
use crate::schedule::{Fault, Kind};
use crate::support::{Proxy, Zookeeper};
use crate::world::World;

impl World {
    /// It may cost only the services whose lookups come as far as the second ensemble.
    pub async fn break_far_ensemble(&self, fault: &Fault) {
        let reaches = [
            Reach::Lists { agent: None, service: Some(ONLY_FAR) },
            Reach::Lists { agent: None, service: Some(OFTEN_EMPTY) },
            Reach::ChangesOfService(ONLY_FAR),
        ];
        let breaking = async {
            match fault.kind {
                Kind::CutFarLink => self.break_far_link(Proxy::cut, fault).await,
                Kind::BlackHoleFarLink => self.break_far_link(Proxy::blackhole, fault).await,
                Kind::KillFarServer => self.end_far_server(Zookeeper::stop, fault).await,
                Kind::WipeFarServer => {
                    self.put_at_risk(FAR_ROOT);
                    self.end_far_server(Zookeeper::wipe, fault).await;
                }
                _ => self.pause_far_server(fault).await,
            }
        };
        self.touching(&reaches, breaking).await;
    }

    async fn break_far_link(&self, how: fn(&Proxy), fault: &Fault) {
        let link = &self.hosts[fault.agent].far_link;
        how(link);
        sleep(fault.lasts).await;
        link.heal();
    }

    async fn end_far_server(&self, end: fn(&mut Zookeeper), fault: &Fault) {
        let mut server = self.far_server.lock().await;
        end(&mut server);
        sleep(fault.lasts).await;
        server.restart().await;
    }

    async fn pause_far_server(&self, fault: &Fault) {
        let server = self.far_server.lock().await;
        server.pause();
        sleep(fault.lasts).await;
        server.resume();
    }
}
