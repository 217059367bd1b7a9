//! Local sessions, which only the server that made them knows.
//!
//! With `localSessionsEnabled` every session starts so, and only with `localSessionsUpgradingEnabled` does its first
//! ephemeral node make it known to the ensemble.

use zookeeper_client::{Acls, Client, CreateMode, Error, MultiWriteError};

/// A session may own no ephemeral node. The crate has no name for this error.
pub const EPHEMERAL_ON_LOCAL_SESSION: Error = Error::UnexpectedErrorCode(-120);

/// Gives the true cause of a failed transaction that creates an ephemeral node.
///
/// The leader does not know a local session, so it refuses that step as if the session had expired. A session that
/// has expired fails every other step too.
pub async fn true_cause(client: &Client, failure: MultiWriteError) -> Error {
    if !is_unknown_to_the_leader(&failure) {
        return failure.into();
    }
    let mut changes_nothing = client.new_multi_writer();
    if let Err(error) = changes_nothing.add_check_version("/", -1) {
        return error;
    }
    match changes_nothing.commit().await {
        Ok(_) | Err(MultiWriteError::OperationFailed { source: Error::NoAuth, .. }) => EPHEMERAL_ON_LOCAL_SESSION,
        Err(error) => error.into(),
    }
}

/// Makes the session known to the whole ensemble if the server allows that, and says whether it is. It writes no node.
pub async fn make_global(client: &Client) -> bool {
    // The server upgrades a session as soon as it sees the request, although no client can create this node.
    let mut always_fails = client.new_multi_writer();
    if always_fails.add_create("/zookeeper", &[], &CreateMode::Ephemeral.with_acls(Acls::anyone_all())).is_err() {
        return false;
    }
    match always_fails.commit().await {
        // ZooKeeper 3.4 cannot parse the request, and has no local sessions.
        Ok(_) | Err(MultiWriteError::RequestFailed { source: Error::MarshallingError }) => true,
        Err(MultiWriteError::RequestFailed { .. }) => false,
        Err(failure) => !is_unknown_to_the_leader(&failure),
    }
}

fn is_unknown_to_the_leader(failure: &MultiWriteError) -> bool {
    matches!(failure, MultiWriteError::OperationFailed { source: Error::SessionExpired, .. })
}
