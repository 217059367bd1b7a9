//! The calls on the directory and its files. Each of them blocks.

use std::collections::BTreeSet;
use std::fs::{self, Metadata, OpenOptions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::libc::{O_NOCTTY, O_NOFOLLOW, O_NONBLOCK};

pub use super::calls::Room;
use super::trust::{Doubt, Walk};
use crate::file_events::{Events, Stamp};

pub const MAX_FILES: usize = 10_000;
const MAX_FILE_BYTES: u64 = 1 << 20;

/// The service files that the directory had at one moment.
pub struct Listing {
    /// These begin with the directory's path as it is configured, and are in order.
    pub files: Vec<PathBuf>,
    /// Whether files past [`MAX_FILES`] are left out.
    pub is_cut_short: bool,
    pub metadata: Metadata,
    pub config_owner: Option<u32>,
    /// This has come as far as the directory.
    walk: Walk,
}

/// Why it is unknown which files the directory has.
#[derive(Debug, thiserror::Error)]
pub enum Unlisted {
    #[error("it does not answer")]
    Stalled,
    #[error("it is a link to nothing")]
    Dangling,
    #[error(transparent)]
    Failed(#[from] io::Error),
}

/// What is at a service file's path, as far as that can be told without opening it.
#[derive(Clone, Debug, PartialEq)]
pub enum Look {
    File(Sight),
    BeingWritten,
    NotRegular,
    TooLarge,
    Dangling,
    /// Someone who may not be able to read the file has linked to it.
    Private,
    Unreachable(ErrorKind),
    Stalled,
    Gone,
}

/// A regular file within the limit of size. While its sight stays the same, reading it gives the same result.
#[derive(Clone, Debug, PartialEq)]
pub struct Sight {
    /// The file's path with no link in it.
    pub resolved: PathBuf,
    pub stamp: Stamp,
    /// This is `None` for a trusted file.
    pub doubt: Option<Doubt>,
    /// Whether an untrusted user may have made it stand for a file that only the agent can read.
    pub may_be_secret: bool,
    /// The stamps of the files that it named when it was last read.
    pub included: Vec<Option<Stamp>>,
}

impl Look {
    /// Why the file cannot be read, if it exists and cannot.
    pub fn obstacle(&self) -> Option<String> {
        let obstacle = match self {
            Self::File(_) | Self::Gone => return None,
            Self::BeingWritten => "it is still being written, and is read once its writer closes it".into(),
            Self::NotRegular => "it is not a regular file".into(),
            Self::TooLarge => format!("it is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20),
            Self::Dangling => "it is a link to nothing".into(),
            Self::Private => {
                "it is an untrusted link to a private file; put the file itself here, or let all read it".into()
            }
            Self::Unreachable(kind) => format!("it cannot be read: {kind}"),
            Self::Stalled => "it, or a file that it names, does not answer".into(),
        };
        Some(obstacle)
    }
}

/// Editors and package managers give their temporary files a leading dot or another ending.
fn is_service_file(path: &Path) -> bool {
    let Some(name) = path.file_name().and_then(|name| name.to_str()) else { return false };
    !name.starts_with('.') && [".yaml", ".yml", ".json"].iter().any(|ending| name.ends_with(ending))
}

/// Gives `None` if there is no directory. Both paths are absolute, and the `known` files come first within the limit.
pub fn list(
    directory: &Path,
    config_path: &Path,
    last_config_owner: Option<u32>,
    known: &BTreeSet<PathBuf>,
) -> Result<Option<Listing>, Unlisted> {
    let entries = match fs::read_dir(directory) {
        Ok(entries) => entries,
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
        Err(_) if directory.is_symlink() => return Err(Unlisted::Dangling),
        Err(_) => return Ok(None),
    };
    let mut files = Vec::new();
    let mut room = MAX_FILES.saturating_sub(known.len());
    let mut is_cut_short = false;
    for entry in entries {
        let path = entry?.path();
        if !is_service_file(&path) || path == config_path {
            continue;
        }
        if known.contains(&path) {
            files.push(path);
        } else if room > 0 {
            files.push(path);
            room -= 1;
        } else {
            is_cut_short = true;
        }
    }
    files.sort();

    let config_owner = config_path.metadata().ok().map(|config| config.uid()).or(last_config_owner);
    let config_directory = config_path.parent().unwrap_or(config_path);
    let mut walk = Walk::start(config_directory, config_owner)?;
    let metadata = walk.follow(directory.strip_prefix(config_directory).unwrap_or(directory))?;
    Ok(Some(Listing { files, is_cut_short, metadata, config_owner, walk }))
}

impl Listing {
    /// The directory's path with no link in it.
    pub fn resolved(&self) -> &Path {
        &self.walk.at
    }

    /// Looks at one of the files, and at the `included` files that it named when it was last read.
    pub fn look(&self, path: &Path, included: &[PathBuf], room: Room) -> Look {
        if room == Room::Scarce && (path.is_symlink() || !included.is_empty()) {
            return Look::Stalled;
        }
        let mut walk = self.walk.clone();
        let reached = walk.follow(Path::new(path.file_name().unwrap_or_default()));
        let is_link = walk.links > self.walk.links;
        if walk.is_trespassing {
            return Look::Private;
        }
        let metadata = match reached {
            Ok(metadata) => metadata,
            Err(error) if error.kind() != ErrorKind::NotFound => return Look::Unreachable(error.kind()),
            Err(_) if is_link => return Look::Dangling,
            Err(_) => return Look::Gone,
        };
        if !metadata.is_file() {
            return Look::NotRegular;
        }
        // Nothing says who made a hard link.
        if metadata.nlink() > 1 && walk.doubt.is_some() && walk.is_private(&metadata) {
            return Look::Private;
        }
        if metadata.len() > MAX_FILE_BYTES {
            return Look::TooLarge;
        }
        // The last of these holds even if a directory is swapped for a link while we walk through it.
        let is_suspect = is_link || walk.is_steered || metadata.nlink() > 1 || walk.is_private(&metadata);
        Look::File(Sight {
            stamp: Stamp::from(&metadata),
            may_be_secret: is_suspect && walk.doubt.is_some(),
            included: stamps(included),
            resolved: walk.at,
            doubt: walk.doubt,
        })
    }
}

pub fn stamps(paths: &[PathBuf]) -> Vec<Option<Stamp>> {
    paths.iter().map(|path| Stamp::of(path)).collect()
}

/// Gives `None` unless what was read is the very file that was seen, whose trust is known.
pub fn read(sight: &Sight) -> io::Result<Option<Vec<u8>>> {
    let file = OpenOptions::new().read(true).custom_flags(O_NOFOLLOW | O_NONBLOCK | O_NOCTTY).open(&sight.resolved)?;
    let is_as_seen = || file.metadata().map(|metadata| Stamp::from(&metadata) == sight.stamp);
    if !is_as_seen()? {
        return Ok(None);
    }
    let mut bytes = Vec::new();
    (&file).take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    Ok(is_as_seen()?.then_some(bytes))
}

/// Asks for the kernel's events for the service files of a directory, whose path must hold no link.
pub fn watch(directory: &Path) -> notify::Result<Events> {
    let mut events = Events::new(is_service_file)?;
    events.watch(directory)?;
    Ok(events)
}
