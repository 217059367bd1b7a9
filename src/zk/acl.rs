//! Converting and comparing ACLs. A node that the agent replaces is never more open than the one before it.

use zookeeper_client::{Acl, AuthId, Permission};

use crate::store::{self, AclEntry};

const LETTERS: [(char, Permission); 5] = [
    ('c', Permission::CREATE),
    ('d', Permission::DELETE),
    ('r', Permission::READ),
    ('w', Permission::WRITE),
    ('a', Permission::ADMIN),
];

/// `permissions` are some of the letters `cdrwa`.
pub fn entry(scheme: &str, id: &str, permissions: &str) -> Acl {
    let mut granted = Permission::NONE;
    for (letter, permission) in LETTERS {
        if permissions.contains(letter) {
            granted = granted | permission;
        }
    }
    Acl::new(granted, AuthId::new(scheme, id))
}

/// Puts an ACL in the store's terms, in which another node can be given it.
pub fn copyable(acl: &[Acl]) -> store::Acl {
    let mut entries = Vec::new();
    for entry in acl {
        let (scheme, id) = if is_masked(entry) { ("auth", "") } else { (entry.scheme(), entry.id()) };
        let granted = LETTERS.iter().filter(|(_, permission)| entry.permission().has(*permission));
        let permissions = granted.map(|(letter, _)| letter).collect();
        entries.push(AclEntry { scheme: scheme.into(), id: id.into(), permissions });
    }
    store::Acl { entries, has_hidden_users: acl.iter().any(is_masked) }
}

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
