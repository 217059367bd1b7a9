//! Comparing ACLs, so that a node which the agent replaces is never more open than the one before it.

use zookeeper_client::Acl;

/// Whether ZooKeeper hid this entry's digest, as it does from a client without the admin right.
pub fn is_masked(entry: &Acl) -> bool {
    entry.scheme() == "digest" && entry.id().ends_with(":x")
}

/// The ACL to carry over from a node, if `present` grants nothing that `configured` does not.
///
/// Hidden digests cannot be copied. The configured entries for named users take their place.
pub fn narrowed(present: &[Acl], configured: &[Acl]) -> Option<Vec<Acl>> {
    let is_within = present.iter().all(|entry| configured.iter().any(|grant| covers(grant, entry)));
    if !is_within {
        return None;
    }
    let mut kept: Vec<Acl> = present.iter().filter(|entry| !is_masked(entry)).cloned().collect();
    if kept.len() < present.len() {
        kept.extend(configured.iter().filter(|grant| names_a_user(grant)).cloned());
    }
    (!kept.is_empty()).then_some(kept)
}

fn covers(grant: &Acl, entry: &Acl) -> bool {
    let includes_its_holder = match grant.scheme() {
        "world" => true,
        // The server stores `auth` as the creator's identities, which a client cannot list.
        "auth" => names_a_user(entry),
        _ => grant.auth_id() == entry.auth_id() || is_masked(entry),
    };
    includes_its_holder && grant.permission().has(entry.permission())
}

fn names_a_user(entry: &Acl) -> bool {
    !matches!(entry.scheme(), "world" | "ip")
}
