//! What the HTTP front ends share when they answer a change to a local service.

use hyper::StatusCode;

use super::server::reply::Error;
use crate::node::{NotRecorded, Unconfirmed};

/// The error for a change that is in force, and that the disk, ZooKeeper or both do not have.
pub fn verdict(recorded: Result<(), NotRecorded>, confirmed: Result<(), Unconfirmed>) -> Result<(), Error> {
    let (status, message) = match (recorded, confirmed) {
        (Ok(()), Ok(())) => return Ok(()),
        (Ok(()), Err(zookeeper)) => (
            StatusCode::GATEWAY_TIMEOUT,
            format!("the change is recorded, but ZooKeeper has not confirmed it: {zookeeper}"),
        ),
        (Err(disk), Ok(())) => {
            (StatusCode::INSUFFICIENT_STORAGE, format!("the change applies, but it will not outlast a restart: {disk}"))
        }
        (Err(disk), Err(zookeeper)) => (
            StatusCode::INSUFFICIENT_STORAGE,
            format!("the change will not outlast a restart: {disk}; and ZooKeeper has not confirmed it: {zookeeper}"),
        ),
    };
    Err(Error::new(status, message))
}
