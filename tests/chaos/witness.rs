//! Recording what ZooKeeper really holds, several times a second and for the whole run.

use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::sleep;
use zookeeper_client::{Client, Error, Stat};

use crate::history::{Event, History, Revision, Snapshot, Stored};
use crate::layouts::{self, SERVICES};
use crate::registry;
use crate::support::{ms, secs};

const PERIOD: Duration = ms(250);
/// A short session makes the client leave a silent server soon.
const SESSION: Duration = secs(2);

/// Records the services whose lookups rest on this ensemble.
pub async fn keep_recording(servers: String, is_far: bool, history: History) {
    loop {
        if let Ok(client) = registry::connect(&servers, SESSION).await {
            while record(&client, is_far, &history).await.is_ok() {
                sleep(PERIOD).await;
            }
        }
        sleep(PERIOD).await;
    }
}

async fn record(client: &Client, is_far: bool, history: &History) -> Result<(), Error> {
    let began = history.now();
    // A deposed leader still answers `sync` from old data. Only a write shows that the server has the present.
    client.set_data("/", &[], None).await?;
    let services = SERVICES.into_iter().filter(|service| layouts::is_far(&layouts::directory(service)) == is_far);
    let snapshots = try_join_all(services.map(|service| read(client, service))).await?;
    for snapshot in snapshots.into_iter().flatten() {
        history.record(Event::Witnessed { began, snapshot });
    }
    Ok(())
}

/// Gives `None` if a node came or went during the reading.
async fn read(client: &Client, service: &'static str) -> Result<Option<Snapshot>, Error> {
    let path = layouts::directory(service);
    let (names, directory) = match client.get_children(&path).await {
        Err(Error::NoNode) => return Ok(Some(Snapshot { service, directory: None, changes: 0, nodes: Vec::new() })),
        listing => listing?,
    };
    let paths: Vec<_> = names.iter().map(|name| format!("{path}/{name}")).collect();
    let contents = match try_join_all(paths.iter().map(|path| client.get_data(path))).await {
        Err(Error::NoNode) => return Ok(None),
        contents => contents?,
    };
    let mut nodes = Vec::new();
    for (path, (data, stat)) in paths.iter().zip(contents) {
        if stat.czxid > directory.pzxid {
            return Ok(None);
        }
        let instance = layouts::decode(path, &data).unwrap_or_else(|| panic!("{path} describes no instance"));
        let modified = Revision { zxid: stat.mzxid, time: stat.mtime };
        nodes.push(Stored { instance, created: creation(&stat), modified });
    }
    Ok(Some(Snapshot { service, directory: Some(creation(&directory)), changes: directory.cversion, nodes }))
}

fn creation(stat: &Stat) -> Revision {
    Revision { zxid: stat.czxid, time: stat.ctime }
}
