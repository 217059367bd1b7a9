//! py-consul, unchanged.

use crate::fleet::*;
use crate::support::peer::peers_dir;
use crate::support::*;

#[tokio::test]
async fn py_consul_follows_the_fleet() {
    let fleet = Fleet::with_token().await;
    let mut command = fleet.client("py-consul/bin/python");
    let mut peer = Peer::start("py-consul", command.arg(peers_dir().join("py-consul/peer.py"))).await;
    follows_the_fleet(&fleet, &mut peer).await;
}
