//! Looking at what a directory holds before adding a node that its consumers might choke on.

use super::plan::Found;
use super::site::readable;
use crate::store::{Neighbours, Session, StoreError};

/// A directory's nodes are all of one kind unless it is broken already, so a few of them tell.
const SAMPLED: usize = 4;
/// ZooKeeper gives all of a directory's names or none.
const CROWDED: usize = 500;

pub async fn check(mut conditions: Vec<&Neighbours>, session: &dyn Session) -> Result<(), StoreError> {
    conditions.dedup();
    for alike in conditions.chunk_by(|a, b| a.directory == b.directory) {
        let neighbours = match sample(alike, session).await {
            // An ACL may let us register where it does not let us read.
            Err(StoreError::Refused(_)) => continue,
            sampled => sampled?,
        };
        for Found { path, node } in neighbours {
            let data = String::from_utf8_lossy(&node.data);
            let fails = |one: &&&Neighbours| data.contains(one.common) && data.contains(one.marker) != one.have_marker;
            if let Some(failed) = alike.iter().find(fails) {
                return Err(StoreError::Refused(format!("{path} {}", failed.otherwise)));
            }
        }
    }
    Ok(())
}

async fn sample(conditions: &[&Neighbours], session: &dyn Session) -> Result<Vec<Found>, StoreError> {
    let directory = &conditions[0].directory;
    let size = session.count(directory).await?;
    let mut is_worth_listing = (1..=CROWDED).contains(&size);
    for sign in conditions.iter().flat_map(|condition| &condition.signs).filter(|_| size > CROWDED) {
        is_worth_listing = is_worth_listing || session.count(sign).await? > 0;
    }
    let names = if is_worth_listing { session.list(directory).await? } else { Vec::new() };
    readable(names.iter().take(SAMPLED).map(|name| format!("{directory}/{name}")).collect(), session).await
}
