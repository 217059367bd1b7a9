//! A node's ACL, as far as the engine has to copy and judge one.

/// One entry of an ACL.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct AclEntry {
    pub scheme: String,
    pub id: String,
    /// Some of the letters `cdrwa`.
    pub permissions: String,
}

/// Who may do what with a node. ZooKeeper never applies it to the node's children.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Acl {
    /// For digests that ZooKeeper hides, they have `auth`, which stands for whoever creates a node with this ACL.
    pub entries: Vec<AclEntry>,
    /// Whether ZooKeeper hides digests from us, so that a copy would admit fewer users than the original does.
    pub has_hidden_users: bool,
}

impl Acl {
    pub fn open() -> Self {
        let anyone = AclEntry { scheme: "world".into(), id: "anyone".into(), permissions: "cdrwa".into() };
        Self { entries: vec![anyone], has_hidden_users: false }
    }

    /// Whether every client has the permission, or may change the ACL to get it.
    pub fn lets_anyone(&self, permission: char) -> bool {
        let is_everyone =
            |entry: &&AclEntry| entry.scheme == "world" || entry.scheme == "ip" && entry.id.ends_with("/0");
        self.entries.iter().filter(is_everyone).any(|entry| entry.permissions.contains([permission, 'a']))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn anyone_has_what_the_world_or_every_address_has_or_can_take() {
        for (scheme, id, permissions, expected) in [
            ("world", "anyone", "cr", true),
            ("world", "anyone", "ra", true),
            ("world", "anyone", "drw", false),
            ("ip", "0.0.0.0/0", "c", true),
            ("ip", "192.0.2.0/30", "c", false),
            ("digest", "ann:secret/0", "cdrwa", false),
        ] {
            let entry = AclEntry { scheme: scheme.into(), id: id.into(), permissions: permissions.into() };
            let acl = Acl { entries: vec![entry], has_hidden_users: false };
            assert_eq!(acl.lets_anyone('c'), expected, "{acl:?}");
        }
    }
}
