//! Hard quotas, which ZooKeeper enforces from 3.7 on if `zookeeper.enforceQuota` is set.

use zookeeper_client::{Client, Error};

use crate::store::parent;

/// The quota of a path is kept at the same path below this one.
const QUOTAS: &str = "/zookeeper/quota";

/// Says whether a node of `new_bytes` at `path` would fit once the node at `old_path` has gone.
///
/// A quota that may not be read is taken to be exactly full, which is how one that refuses writes mostly stands.
pub async fn has_room_in_place_of(
    client: &Client,
    old_path: &str,
    path: &str,
    new_bytes: usize,
) -> Result<bool, Error> {
    let old = client.check_stat(old_path).await?.ok_or(Error::NoNode)?;
    let added_bytes = new_bytes as i64 - i64::from(old.data_length);
    let mut limited = path;
    while !limited.is_empty() {
        let limits = client.get_data(&format!("{QUOTAS}{limited}/zookeeper_limits"));
        let usage = client.get_data(&format!("{QUOTAS}{limited}/zookeeper_stats"));
        match tokio::try_join!(limits, usage) {
            Ok(((limits, _), (usage, _))) => return Ok(fits(&limits, &usage, added_bytes)),
            Err(Error::NoNode) => limited = parent(limited),
            Err(Error::NoAuth) => break,
            Err(error) => return Err(error),
        }
    }
    Ok(true)
}

/// Whether the usage is within the hard limits, with as many nodes as now and `added_bytes` more.
pub(super) fn fits(limits: &[u8], usage: &[u8], added_bytes: i64) -> bool {
    let count = figure(usage, "count").unwrap_or(0);
    let bytes = figure(usage, "bytes").unwrap_or(0).saturating_add(added_bytes);
    let count_fits = figure(limits, "countHardLimit").is_none_or(|limit| count <= limit);
    let bytes_fit = figure(limits, "byteHardLimit").is_none_or(|limit| bytes <= limit);
    count_fits && bytes_fit
}

/// Reads one figure of a text such as `count=-1,bytes=-1=;countHardLimit=2`, where -1 stands for none.
fn figure(text: &[u8], name: &str) -> Option<i64> {
    let mut pairs = str::from_utf8(text).ok()?.split([',', ';']).filter_map(|pair| pair.split_once('='));
    let (_, value) = pairs.find(|(key, _)| *key == name)?;
    let value: i64 = value.trim_end_matches('=').parse().ok()?;
    (value >= 0).then_some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_hard_limit_that_would_be_passed_leaves_no_room() {
        for (limits, added_bytes, expected) in [
            ("count=-1,bytes=-1=;byteHardLimit=-1;countHardLimit=3", 50, true),
            ("count=-1,bytes=-1=;countHardLimit=2", 0, false),
            ("count=-1,bytes=-1=;byteHardLimit=100", 0, true),
            ("count=-1,bytes=-1=;byteHardLimit=100", 1, false),
            ("count=-1,bytes=-1=;byteHardLimit=90", -10, true),
            ("count=1,bytes=1", 0, true),
            ("nonsense", i64::MAX, true),
        ] {
            assert_eq!(fits(limits.as_bytes(), b"count=3,bytes=100", added_bytes), expected, "{limits}");
        }
    }
}
