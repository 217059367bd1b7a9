//! Creating a node, alone or in place of another.

use std::time::Duration;

use tokio::time::sleep;
use zookeeper_client::{Acl, Acls, Client, CreateMode, CreateOptions, Error, MultiWriteResult};

use super::{local_sessions, quota};
use crate::store::Version;

/// The leader counts a quota's nodes, and may apply a deletion a moment after the server that has confirmed it.
const RECOUNT_PAUSES: [Duration; 3] = [Duration::ZERO, Duration::from_millis(2), Duration::from_millis(10)];

/// A node to create. Its paths are absolute, and each method gives the path that the node got.
pub struct Creation<'a> {
    pub path: &'a str,
    pub data: &'a [u8],
    pub mode: CreateMode,
    pub acl: &'a [Acl],
    pub replacing: Option<Version>,
}

impl Creation<'_> {
    /// No reader finds neither the old node nor the new one, unless a hard quota has no room for both.
    pub async fn in_one_transaction(&self, client: &Client) -> Result<String, Error> {
        match (self.commit(client).await, &self.replacing) {
            (Err(Error::QuotaExceeded), Some(old)) => self.within_quota(client, old).await,
            (outcome, _) => outcome,
        }
    }

    /// A quota counts a node until its deletion is committed, so the new one can follow only after that reply.
    async fn within_quota(&self, client: &Client, old: &Version) -> Result<String, Error> {
        // An old node that could not be replaced serves callers for as long as it lasts.
        if !quota::has_room_in_place_of(client, &old.path, self.path, self.data.len()).await? {
            return Err(Error::QuotaExceeded);
        }
        client.delete(&old.path, Some(old.number)).await?;
        let alone = Self { replacing: None, ..*self };
        for pause in RECOUNT_PAUSES {
            match alone.commit(client).await {
                Err(Error::QuotaExceeded) => sleep(pause).await,
                outcome => return outcome,
            }
        }
        alone.commit(client).await
    }

    async fn commit(&self, client: &Client) -> Result<String, Error> {
        let mut transaction = client.new_multi_writer();
        if let Some(old) = &self.replacing {
            transaction.add_delete(&old.path, Some(old.number))?;
        }
        transaction.add_create(self.path, self.data, &self.options())?;
        let mut results = match transaction.commit().await {
            Ok(results) => results,
            Err(failure) => return Err(local_sessions::true_cause(client, failure).await),
        };
        match results.pop() {
            Some(MultiWriteResult::Create { path, .. }) => Ok(path),
            _ => Err(Error::RuntimeInconsistent),
        }
    }

    /// A node with a fixed path is missing for a moment, since the old one has to go first.
    pub async fn in_two_steps(&self, client: &Client) -> Result<String, Error> {
        let Some(old) = &self.replacing else { return self.create(client).await };
        if old.path != self.path {
            let created = self.create(client).await?;
            // An error would hide the new node's name. The caller reads again, and finds the old node if it is left.
            _ = client.delete(&old.path, Some(old.number)).await;
            return Ok(created);
        }
        // Both requests leave together, so the server takes the second before any reader has heard of the first.
        let deleting = client.delete(&old.path, Some(old.number));
        let (deleted, created) = tokio::join!(deleting, self.create(client));
        match created {
            Err(Error::NodeExists) => deleted.and(Err(Error::NodeExists)),
            outcome => outcome,
        }
    }

    async fn create(&self, client: &Client) -> Result<String, Error> {
        let (_, sequence) = client.create(self.path, self.data, &self.options()).await?;
        if self.mode == CreateMode::EphemeralSequential {
            return Ok(format!("{}{sequence}", self.path));
        }
        Ok(self.path.into())
    }

    fn options(&self) -> CreateOptions<'_> {
        self.mode.with_acls(Acls::new(self.acl))
    }
}
