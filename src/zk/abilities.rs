//! Finding out what a server can do. Each connection asks anew, since a rolling upgrade changes the answer.

use zookeeper_client::{Acls, AddWatchMode, Client, CreateMode, Error, MultiWriteError};

/// Every server has this node, and no client can create it.
const RESERVED_NODE: &str = "/zookeeper";
/// No node is ever at this version, and unlike -1 it is no wildcard.
const IMPOSSIBLE_VERSION: i32 = -2;

/// What may be asked on one connection.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Abilities {
    /// Persistent watches, and reads of many nodes in one request. `WatchManagerOptimized` lacks the first.
    pub persistent_watches: bool,
    /// A transaction may hold a create as the crate writes it, which ZooKeeper 3.4 cannot parse.
    pub atomic_replacement: bool,
    /// ZooKeeper 3.5 has containers too, but a member that still runs 3.4 drops out of the quorum over one.
    pub containers: bool,
}

impl Abilities {
    pub const OF_EVERY_SERVER: Self = Self { persistent_watches: false, atomic_replacement: false, containers: false };

    /// If the answer is yes, the server closes the connection.
    pub async fn is_before_3_6(client: &Client) -> Result<bool, Error> {
        let mut multi_read = client.new_multi_reader();
        multi_read.add_get_data(RESERVED_NODE)?;
        match multi_read.commit().await {
            Ok(_) => Ok(false),
            Err(Error::Unimplemented) => Ok(true),
            Err(error) => Err(error),
        }
    }

    /// It also waits as [`pass_through_quorum`] does.
    pub async fn since_3_6(client: &Client) -> Result<Self, Error> {
        let mut changes_nothing = client.new_multi_writer();
        changes_nothing.add_check_version("/", -1)?;
        let caught_up = pass_through_quorum(changes_nothing.commit());
        let (caught_up, watch) = tokio::join!(caught_up, client.watch(RESERVED_NODE, AddWatchMode::Persistent));
        caught_up?;
        let persistent_watches = match watch {
            Ok(_) | Err(Error::NoAuth) => true,
            // This is how the server reports an exception in its watch manager.
            Err(Error::MarshallingError) => false,
            Err(error) => return Err(error),
        };
        Ok(Self { persistent_watches, atomic_replacement: true, containers: true })
    }

    /// It also waits as [`pass_through_quorum`] does. The leader parses a transaction, so the answer is the leader's.
    pub async fn before_3_6(client: &Client) -> Result<Self, Error> {
        let mut always_fails = client.new_multi_writer();
        always_fails.add_check_version("/", IMPOSSIBLE_VERSION)?;
        always_fails.add_create(RESERVED_NODE, &[], &CreateMode::Persistent.with_acls(Acls::anyone_all()))?;
        let atomic_replacement = match pass_through_quorum(always_fails.commit()).await {
            Ok(()) => true,
            Err(Error::MarshallingError) => false,
            Err(error) => return Err(error),
        };
        Ok(Self { persistent_watches: false, atomic_replacement, containers: false })
    }
}

/// Waits until the server has every earlier write, our last connection's included. A new client knows no zxid, so
/// it could otherwise read the past. `sync` is not enough: a leader answers it alone, even when it has no quorum.
async fn pass_through_quorum<T>(transaction: impl Future<Output = Result<T, MultiWriteError>>) -> Result<(), Error> {
    match transaction.await {
        // A refusal has been through the quorum too.
        Ok(_) | Err(MultiWriteError::OperationFailed { .. }) => Ok(()),
        Err(MultiWriteError::RequestFailed { source }) => Err(source),
    }
}
