//! Turning a container into a persistent node, which ZooKeeper allows only by deleting and creating it.

use zookeeper_client::{Acl, Acls, Client, CreateMode, Error, Stat};

use super::acl;

/// A name has at most six parts, and a `path` template adds few.
const MAX_DEPTH: usize = 12;

/// All that it takes to create a node again.
struct Saved {
    path: String,
    data: Vec<u8>,
    acl: Vec<Acl>,
    stat: Stat,
}

/// Replaces the directory and all below it in one transaction, so that no read finds any of it missing. Watches still
/// see each node go and come, as in a takeover.
///
/// It does nothing if that would take another client's node, or an ACL that we cannot read whole.
pub async fn make_persistent(client: &Client, directory: &str) -> Result<(), Error> {
    let Some(nodes) = save_line(client, directory).await? else { return Ok(()) };
    let mut transaction = client.new_multi_writer();
    for node in nodes.iter().rev() {
        transaction.add_delete(&node.path, Some(node.stat.version))?;
    }
    for node in &nodes {
        // A directory further down may be an operator's persistent one, which a client cannot tell from a container.
        let mode = if node.stat.ephemeral_owner == 0 { CreateMode::Persistent } else { CreateMode::Ephemeral };
        transaction.add_create(&node.path, &node.data, &mode.with_acls(Acls::new(&node.acl)))?;
    }
    match transaction.commit().await.map_err(Error::from) {
        // Another instance has come meanwhile, and keeps the directory.
        Ok(_) | Err(Error::NotEmpty) => Ok(()),
        Err(error) => Err(error),
    }
}

/// Gives the directory and its descendants from the top down, if they form one line that we may replace.
async fn save_line(client: &Client, directory: &str) -> Result<Option<Vec<Saved>>, Error> {
    let mut nodes = Vec::new();
    let mut path = directory.to_owned();
    for _ in 0..MAX_DEPTH {
        let (acl, stat) = client.get_acl(&path).await?;
        let is_foreign = stat.ephemeral_owner != 0 && stat.ephemeral_owner != client.session_id().0;
        if is_foreign || stat.num_children > 1 || acl.iter().any(acl::is_masked) {
            return Ok(None);
        }
        let (data, stat) = client.get_data(&path).await?;
        let child = client.list_children(&path).await?.pop();
        let is_anothers_leaf = child.is_none() && stat.ephemeral_owner == 0 && !nodes.is_empty();
        if is_anothers_leaf {
            return Ok(None);
        }
        nodes.push(Saved { path: path.clone(), data, acl, stat });
        let Some(child) = child else { return Ok(Some(nodes)) };
        path = format!("{path}/{child}");
    }
    Ok(None)
}
