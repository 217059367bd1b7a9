//! The blocking calls on the directory, and the format of its files.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::libc::O_NONBLOCK;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::{CACHE_FOLDER, Stored, Survives};
use crate::json;
use crate::model::Timestamp;

const FORMAT_VERSION: u32 = 1;
const DRAFT: &str = "draft";
const SET_ASIDE: &str = "unreadable";
const BUFFER_BYTES: usize = 32 << 10;

/// The directory as the file system has it. Every method but `path` may block for any length of time.
pub struct Files {
    root: PathBuf,
    lock: OnceLock<File>,
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    version: u32,
    data: T,
}

/// What can be written as a file.
pub trait Content: Send + Sync {
    fn write_to(&self, file: &mut BufWriter<File>) -> io::Result<()>;
}

impl<T: Serialize + Send + Sync> Content for T {
    fn write_to(&self, file: &mut BufWriter<File>) -> io::Result<()> {
        Ok(serde_json::to_writer(file, &Envelope { version: FORMAT_VERSION, data: self })?)
    }
}

#[derive(Debug, thiserror::Error)]
enum Damage {
    #[error("it is not a regular file")]
    NotAFile,
    #[error("its format, version {0}, is from a later release")]
    LaterVersion(u32),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

impl Files {
    pub fn new(root: &Path) -> Self {
        Self { root: root.into(), lock: OnceLock::new() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        if name.is_empty() { self.root.clone() } else { self.root.join(name) }
    }

    fn is_locked(&self) -> bool {
        self.lock.get().is_some()
    }

    /// Says whether the lock is ours, which it is not while another process holds it.
    pub fn claim(&self) -> io::Result<bool> {
        if self.is_locked() {
            return Ok(true);
        }
        create_private(&self.root)?;
        let directory = File::open(&self.root)?;
        if let Err(TryLockError::WouldBlock) = directory.try_lock() {
            // Another thread of ours may have come first.
            return Ok(self.is_locked());
        }
        // A file system that has no locks is used without one.
        if self.lock.set(directory).is_ok() {
            self.remove_drafts();
        }
        Ok(true)
    }

    pub fn ensure_locked(&self) -> io::Result<()> {
        if self.claim()? { Ok(()) } else { Err(in_use()) }
    }

    /// The directory may hold files that are not ours, so this looks only where the agent writes.
    fn remove_drafts(&self) {
        for name in ["local", "sessions"] {
            _ = fs::remove_file(self.path(name).with_extension(DRAFT));
        }
        for folder in [CACHE_FOLDER, "eureka", "templates"] {
            remove_drafts_below(&self.path(folder));
        }
    }

    pub fn read<T: DeserializeOwned>(&self, name: &str) -> io::Result<Option<Stored<T>>> {
        if matches!(self.claim(), Ok(false)) {
            return Err(in_use());
        }
        let path = self.path(name);
        let mut file = match open_without_waiting(&path) {
            Ok(file) => file,
            Err(error) if is_missing(&error) => return Ok(None),
            Err(error) => return Err(error),
        };
        let metadata = file.metadata()?;
        let mut parsed = Err(Damage::NotAFile);
        if metadata.is_file() {
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes)?;
            parsed = parse(&bytes);
        }
        match parsed {
            Ok(data) => Ok(Some(Stored { data, modified: metadata.modified()?.into() })),
            Err(error) => {
                warn!(path = %path.display(), %error, "cannot use this state file; going on without it");
                // After a slow read, a new file may have taken the damaged one's place.
                if fs::metadata(&path).is_ok_and(|current| current.ino() == metadata.ino()) {
                    _ = set_aside(&path);
                }
                Ok(None)
            }
        }
    }

    pub fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let entries = match fs::read_dir(self.path(folder)) {
            Ok(entries) => entries,
            Err(error) if is_missing(&error) => return Ok(Vec::new()),
            Err(error) => return Err(error),
        };
        let mut names = Vec::new();
        for entry in entries {
            let name = format!("{folder}/{}", entry?.file_name().display());
            if name.ends_with(".json") {
                names.push(name);
            }
        }
        Ok(names)
    }

    pub fn replace(
        &self,
        name: &str,
        content: &dyn Content,
        survives: Survives,
        modified: Timestamp,
    ) -> io::Result<()> {
        self.ensure_locked()?;
        let path = self.path(name);
        let folder = path.parent().unwrap_or(&self.root);
        let draft = path.with_extension(DRAFT);
        create_private(folder)?;
        let installed = write_draft(&draft, content, survives, modified).and_then(|()| install(&draft, &path));
        if installed.is_err() {
            // A part of a file would keep a full disk full.
            _ = fs::remove_file(&draft);
        }
        installed?;
        if survives == Survives::PowerLoss {
            File::open(folder)?.sync_all()?;
        }
        Ok(())
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        self.ensure_locked()?;
        make_way(&self.path(name))
    }

    pub fn touch(&self, name: &str, modified: Timestamp) -> io::Result<()> {
        self.ensure_locked()?;
        open_without_waiting(&self.path(name))?.set_modified(system_time(modified))
    }
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Damage> {
    let error = match json::parse_own::<Envelope<T>>(bytes) {
        Ok(Envelope { version: FORMAT_VERSION, data }) => return Ok(data),
        Ok(Envelope { version, .. }) => return Err(Damage::LaterVersion(version)),
        Err(error) => error,
    };
    match serde_json::from_slice::<Envelope<IgnoredAny>>(bytes) {
        Ok(Envelope { version, .. }) if version != FORMAT_VERSION => Err(Damage::LaterVersion(version)),
        _ => Err(error.into()),
    }
}

fn write_draft(draft: &Path, content: &dyn Content, survives: Survives, modified: Timestamp) -> io::Result<()> {
    // Only a new file is opened: what is already there might be a FIFO, or a link to another file.
    let create = || OpenOptions::new().write(true).create_new(true).mode(0o600).open(draft);
    let file = match create() {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            make_way(draft)?;
            create()?
        }
        created => created?,
    };
    let mut writer = BufWriter::with_capacity(BUFFER_BYTES, file);
    content.write_to(&mut writer)?;
    writer.flush()?;
    // A file system that cannot set the time still keeps the content.
    _ = writer.get_ref().set_modified(system_time(modified));
    if survives == Survives::PowerLoss {
        writer.get_ref().sync_all()?;
    }
    Ok(())
}

fn install(draft: &Path, path: &Path) -> io::Result<()> {
    match fs::rename(draft, path) {
        Err(error) if error.kind() == ErrorKind::IsADirectory => {
            set_aside(path)?;
            fs::rename(draft, path)
        }
        renamed => renamed,
    }
}

/// Frees a path. A directory there is not ours, so it is kept under another name.
fn make_way(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(metadata) if metadata.is_dir() => set_aside(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if is_missing(&error) => Ok(()),
        Err(error) => Err(error),
    }
}

/// Takes the place of what was last set aside, unless one of the two is a directory.
fn set_aside(path: &Path) -> io::Result<()> {
    let unique_ending = format!("{:08x}.{SET_ASIDE}", fastrand::u32(..));
    fs::rename(path, path.with_extension(SET_ASIDE)).or_else(|_| fs::rename(path, path.with_extension(unique_ending)))
}

fn remove_drafts_below(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let path = entry.path();
        let ending = path.extension().unwrap_or_default();
        if ending == DRAFT {
            _ = fs::remove_file(path);
        } else if ending != SET_ASIDE && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            remove_drafts_below(&path);
        }
    }
}

/// Opening a FIFO would otherwise wait for a writer.
fn open_without_waiting(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).custom_flags(O_NONBLOCK).open(path)
}

fn create_private(directory: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)
}

fn is_missing(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

fn in_use() -> io::Error {
    io::Error::new(ErrorKind::WouldBlock, "another agent is using the directory")
}

fn system_time(time: Timestamp) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(time.0)
}
