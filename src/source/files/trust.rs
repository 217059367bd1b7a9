//! Who can change a service file, which decides what it may make the agent do.
//!
//! A file is trusted only if no one but root, the agent's user and agent.yaml's owner can change it, or any link or
//! directory on the way to it. Whoever can change agent.yaml's directory, or one above it, can already replace
//! agent.yaml, so those do not count on the way to that directory.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::unistd::geteuid;

/// Linux follows this many links in one path.
const MAX_LINKS: usize = 40;
/// The group's bit also stands for any user to whom an ACL gives write access.
const OTHERS_WRITE: u32 = 0o022;
const ALL_READ: u32 = 0o004;
const ALL_SEARCH: u32 = 0o001;
const STICKY: u32 = 0o1000;

/// Why a file is not trusted.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Doubt {
    #[error("{} belongs to the user {uid}", path.display())]
    Owner { path: PathBuf, uid: u32 },
    #[error("{} can be written by its group or by others", .0.display())]
    Writable(PathBuf),
}

/// The users who are trusted, and the directory from which their trust starts.
struct Anchor {
    users: [u32; 3],
    /// This is agent.yaml's directory, with no link in it.
    directory: PathBuf,
}

/// A path that is being resolved as the kernel would, with what was met on the way. Its methods block.
#[derive(Clone)]
pub struct Walk {
    anchor: Arc<Anchor>,
    /// Where the walk has come to. This holds no link.
    pub at: PathBuf,
    /// The first thing on the way that someone else can change.
    pub doubt: Option<Doubt>,
    /// Whether someone else has chosen where a link on the way leads.
    pub is_steered: bool,
    /// The untrusted users whose links have been followed.
    link_owners: Vec<u32>,
    /// Whether such a link has led to a file, or through a directory, that is closed to its owner.
    pub is_trespassing: bool,
    pub links: usize,
}

impl Walk {
    /// Starts in agent.yaml's directory.
    pub fn start(config_directory: &Path, config_owner: Option<u32>) -> io::Result<Self> {
        let directory = config_directory.canonicalize()?;
        let anchor = Anchor { users: [0, geteuid().as_raw(), config_owner.unwrap_or(0)], directory: directory.clone() };
        Ok(Self {
            anchor: Arc::new(anchor),
            at: directory,
            doubt: None,
            is_steered: false,
            link_owners: Vec::new(),
            is_trespassing: false,
            links: 0,
        })
    }

    /// Goes along the path, and describes what is at its end.
    pub fn follow(&mut self, path: &Path) -> io::Result<Metadata> {
        let mut reached = None;
        for component in path.components() {
            reached = None;
            match component {
                Component::Normal(name) => reached = Some(self.step(self.at.join(name))?),
                Component::RootDir => self.at = "/".into(),
                Component::ParentDir => _ = self.at.pop(),
                Component::CurDir | Component::Prefix(_) => {}
            }
        }
        match reached {
            Some(metadata) => Ok(metadata),
            None => fs::symlink_metadata(&self.at),
        }
    }

    fn step(&mut self, next: PathBuf) -> io::Result<Metadata> {
        let metadata = fs::symlink_metadata(&next)?;
        if self.anchor.directory.starts_with(&next) {
            self.at = next;
            return Ok(metadata);
        }
        if self.at != self.anchor.directory && self.anchor.directory.starts_with(&self.at) {
            // The way leaves agent.yaml's here. In a sticky directory such as /tmp, only an entry's owner can replace it.
            let fork = fs::symlink_metadata(&self.at)?;
            self.judge(&self.at.clone(), &fork, fork.mode() & STICKY == 0);
        }
        // The mode of a link means nothing.
        self.judge(&next, &metadata, !metadata.is_symlink());
        if !metadata.is_symlink() {
            let needed = if metadata.is_dir() { ALL_SEARCH } else { ALL_READ };
            let is_closed = metadata.mode() & needed == 0;
            self.is_trespassing |= is_closed && self.link_owners.iter().any(|owner| *owner != metadata.uid());
            self.at = next;
            return Ok(metadata);
        }
        self.is_steered |= self.doubt.is_some();
        if !self.anchor.users.contains(&metadata.uid()) {
            self.link_owners.push(metadata.uid());
        }
        self.links += 1;
        if self.links > MAX_LINKS {
            return Err(Errno::ELOOP.into());
        }
        self.follow(&fs::read_link(&next)?)
    }

    fn judge(&mut self, path: &Path, metadata: &Metadata, mode_counts: bool) {
        if self.doubt.is_some() {
            return;
        }
        if !self.anchor.users.contains(&metadata.uid()) {
            self.doubt = Some(Doubt::Owner { path: path.into(), uid: metadata.uid() });
        } else if mode_counts && metadata.mode() & OTHERS_WRITE != 0 {
            self.doubt = Some(Doubt::Writable(path.into()));
        }
    }

    /// Whether the file belongs to a trusted user and is kept from the others, as the agent's secrets are.
    pub fn is_private(&self, metadata: &Metadata) -> bool {
        self.anchor.users.contains(&metadata.uid()) && metadata.mode() & (ALL_READ | OTHERS_WRITE) == 0
    }
}

#[cfg(test)]
mod tests {
    use std::fs::Permissions;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn anything_on_the_way_that_others_can_write_ends_the_trust() {
        let root = tempfile::tempdir().unwrap();
        let path = |name: &str| root.path().canonicalize().unwrap().join(name);
        let set_mode = |name, mode| fs::set_permissions(path(name), Permissions::from_mode(mode)).unwrap();
        for (directory, mode) in [("etc", 0o777), ("etc/safe", 0o755), ("etc/open", 0o1777), ("srv", 0o755)] {
            fs::create_dir(path(directory)).unwrap();
            set_mode(directory, mode);
        }
        for (file, mode) in [("etc/safe/a", 0o644), ("etc/safe/group", 0o664), ("etc/open/a", 0o644), ("srv/a", 0o600)]
        {
            fs::write(path(file), "").unwrap();
            set_mode(file, mode);
        }
        symlink("../../srv/a", path("etc/safe/outside")).unwrap();
        symlink(path("etc/safe/a"), path("etc/open/back")).unwrap();
        symlink("../open/back", path("etc/safe/detour")).unwrap();
        symlink("loop", path("etc/safe/loop")).unwrap();
        let doubt_of = |file| {
            let mut walk = Walk::start(&path("etc"), None).unwrap();
            walk.follow(Path::new(file)).map(|_| walk.doubt).map_err(|error| error.raw_os_error())
        };
        let writable = |name| Ok(Some(Doubt::Writable(path(name))));

        set_mode("", 0o755);
        assert_eq!(doubt_of("safe/a"), Ok(None));
        assert_eq!(doubt_of("safe/outside"), Ok(None));
        assert_eq!(doubt_of("safe/group"), writable("etc/safe/group"));
        assert_eq!(doubt_of("open/a"), writable("etc/open"));
        assert_eq!(doubt_of("safe/detour"), writable("etc/open"));
        assert_eq!(doubt_of("safe/loop"), Err(Some(Errno::ELOOP as i32)));
        set_mode("", 0o777);
        assert_eq!(doubt_of("safe/a"), Ok(None));
        assert_eq!(doubt_of("safe/outside"), writable(""));
    }
}
