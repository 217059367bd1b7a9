//! The blocking calls on the directory, and the format of its files.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::libc::O_NONBLOCK;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::content::Content;
use super::held::OpenFile;
use super::{Amended, CACHE_FOLDER, Stored, Survives, is_in_cache, is_missing};
use crate::model::Timestamp;
use crate::{json, locked};

const FORMAT_VERSION: u32 = 1;
const DRAFT: &str = "draft";
const SET_ASIDE: &str = "unreadable";
const BUFFER_BYTES: usize = 32 << 10;
const TEMPLATES_FOLDER: &str = "templates";
/// Each held file costs a descriptor. Beyond this many, no more of the templates' files are held.
const MAX_HELD: usize = 64;

/// The directory as the file system has it. Every method but `path` and `forget` may block for any length of time.
pub struct Files {
    root: PathBuf,
    /// The directory that we have locked, which may no longer be the one at `root`.
    lock: Mutex<Option<Arc<OpenFile>>>,
    /// One thread at a time takes the lock, or it would take another of ours for another agent.
    claiming: Mutex<()>,
    /// What was last read, written or created under each name. Of the cache, only the folder is held.
    held: Mutex<BTreeMap<String, Arc<OpenFile>>>,
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    version: u32,
    data: T,
}

impl<T: Serialize + Send + Sync> Content for T {
    fn write_to(&self, file: &mut BufWriter<File>) -> io::Result<()> {
        Ok(serde_json::to_writer(file, &Envelope { version: FORMAT_VERSION, data: self })?)
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Damage {
    #[error("it is not a regular file")]
    NotAFile,
    #[error("its format, version {0}, is from a later release")]
    LaterVersion(u32),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

impl Files {
    pub fn new(root: &Path) -> Self {
        Self { root: root.into(), lock: Mutex::default(), claiming: Mutex::default(), held: Mutex::default() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        if name.is_empty() { self.root.clone() } else { self.root.join(name) }
    }

    fn is_locked(&self) -> io::Result<bool> {
        let lock = locked(&self.lock).clone();
        match lock {
            Some(directory) => directory.is_at(&self.root),
            None => Ok(false),
        }
    }

    /// Says whether the lock is ours, which it is not while another process holds it. A directory that was removed
    /// or replaced is created and locked anew.
    pub fn claim(&self) -> io::Result<bool> {
        if self.is_locked()? {
            return Ok(true);
        }
        let _claiming = locked(&self.claiming);
        if self.is_locked()? {
            return Ok(true);
        }
        create_private(&self.root)?;
        let directory = File::open(&self.root)?;
        // A file system that has no locks is used without one.
        if let Err(TryLockError::WouldBlock) = directory.try_lock() {
            return Ok(false);
        }
        let directory = Arc::new(OpenFile::new(directory)?);
        let earlier = locked(&self.lock).replace(directory);
        if earlier.is_none() {
            self.remove_drafts();
        }
        Ok(true)
    }

    pub fn ensure_locked(&self) -> io::Result<()> {
        if self.claim()? { Ok(()) } else { Err(in_use()) }
    }

    /// Gives the names under which the directory no longer has what is held.
    pub fn lost(&self) -> io::Result<Vec<String>> {
        self.ensure_locked()?;
        let held = locked(&self.held).clone();
        let mut lost = Vec::new();
        for (name, file) in held {
            // A path that cannot be examined may be whole.
            let is_gone = matches!(file.is_at(&self.path(&name)), Ok(false));
            let is_latest = locked(&self.held).get(&name).is_some_and(|latest| Arc::ptr_eq(latest, &file));
            if is_gone && is_latest {
                lost.push(name);
            }
        }
        Ok(lost)
    }

    /// Makes [`Self::lost`] watch a folder or a socket, if it exists.
    pub fn watch(&self, name: &str) -> io::Result<()> {
        match OpenFile::without_content(&self.path(name)) {
            Ok(held) => self.hold(name, held),
            Err(error) if is_missing(&error) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    pub fn forget(&self, name: &str) {
        let _closed_outside_the_lock = locked(&self.held).remove(name);
    }

    fn hold(&self, name: &str, file: OpenFile) {
        let _closed_outside_the_lock = locked(&self.held).insert(name.into(), Arc::new(file));
    }

    fn should_hold(&self, name: &str) -> bool {
        let held = locked(&self.held);
        let has_room = held.len() < MAX_HELD || held.contains_key(name) || !name.starts_with(TEMPLATES_FOLDER);
        has_room && !is_in_cache(name)
    }

    /// Writes a lost file again, with the content that it had.
    pub fn restore(&self, name: &str) -> io::Result<()> {
        let Some(held) = locked(&self.held).get(name).cloned() else { return Ok(()) };
        self.replace(name, &*held, Survives::PowerLoss, Timestamp::now())
    }

    /// The directory may hold files that are not ours, so this looks only where the agent writes.
    fn remove_drafts(&self) {
        for name in ["local", "sessions", "service-files"] {
            _ = fs::remove_file(self.path(name).with_extension(DRAFT));
        }
        for folder in [CACHE_FOLDER, "eureka", "fleet", TEMPLATES_FOLDER] {
            remove_drafts_below(&self.path(folder));
        }
    }

    pub fn read<T: DeserializeOwned>(&self, name: &str) -> io::Result<Option<Stored<T>>> {
        self.read_with(name, parse)
    }

    pub fn read_amended<T: DeserializeOwned, A: DeserializeOwned>(
        &self,
        name: &str,
    ) -> io::Result<Option<Stored<Amended<T, A>>>> {
        self.read_with(name, |bytes| parse_amended(bytes, &self.path(name)))
    }

    fn read_with<T>(&self, name: &str, parse: impl Fn(&[u8]) -> Result<T, Damage>) -> io::Result<Option<Stored<T>>> {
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
            Ok(data) => {
                if self.should_hold(name) {
                    let file = Arc::new(OpenFile::new(file)?);
                    // What this process has written is at least as new.
                    locked(&self.held).entry(name.into()).or_insert_with(|| file.clone());
                }
                Ok(Some(Stored { data, modified: metadata.modified()?.into() }))
            }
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
        if is_in_cache(name) && !locked(&self.held).contains_key(CACHE_FOLDER) {
            self.watch(CACHE_FOLDER)?;
        }
        let written = write_draft(&draft, content, survives, modified);
        let installed = written.and_then(|()| self.install_and_hold(&draft, name));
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

    /// The length of the file that was last read or written under this name.
    pub fn held_length(&self, name: &str) -> io::Result<u64> {
        self.held(name)?.length()
    }

    fn held(&self, name: &str) -> io::Result<Arc<OpenFile>> {
        locked(&self.held).get(name).cloned().ok_or_else(|| ErrorKind::NotFound.into())
    }

    /// Adds to the file that was last written under this name, if that is still there and has this `length`.
    pub fn append(&self, name: &str, length: u64, bytes: &[u8], survives: Survives) -> io::Result<()> {
        self.ensure_locked()?;
        let mut file = OpenOptions::new().append(true).custom_flags(O_NONBLOCK).open(self.path(name))?;
        let metadata = file.metadata()?;
        if !self.held(name)?.is(&metadata) || metadata.len() != length {
            return Err(io::Error::other("someone else has changed the file"));
        }
        file.write_all(bytes)?;
        if survives == Survives::PowerLoss {
            file.sync_data()?;
        }
        Ok(())
    }

    fn install_and_hold(&self, draft: &Path, name: &str) -> io::Result<()> {
        if !self.should_hold(name) {
            return install(draft, &self.path(name));
        }
        // It is opened anew, since a descriptor for writing would keep the file system from being made read-only.
        let file = OpenFile::new(open_without_waiting(draft)?)?;
        install(draft, &self.path(name))?;
        self.hold(name, file);
        Ok(())
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        self.ensure_locked()?;
        self.forget(name);
        make_way(&self.path(name))
    }

    pub fn touch(&self, name: &str, modified: Timestamp) -> io::Result<()> {
        self.ensure_locked()?;
        open_without_waiting(&self.path(name))?.set_modified(system_time(modified))
    }
}

pub(super) fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Damage> {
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

pub(super) fn parse_amended<T: DeserializeOwned, A: DeserializeOwned>(
    bytes: &[u8],
    path: &Path,
) -> Result<Amended<T, A>, Damage> {
    // The content may take several lines, if someone has formatted it.
    let mut documents = serde_json::Deserializer::from_slice(bytes).into_iter::<IgnoredAny>();
    documents.next().transpose()?;
    let (content, rest) = bytes.split_at(documents.byte_offset());
    let content = parse(content)?;
    let mut amendments = Vec::new();
    for line in rest.split(|byte| *byte == b'\n').filter(|line| !line.trim_ascii().is_empty()) {
        match json::parse_own(line) {
            Ok(amendment) => amendments.push(amendment),
            Err(error) => {
                warn!(path = %path.display(), %error, "cannot use a line of this state file; going on without it")
            }
        }
    }
    Ok(Amended { content, amendments })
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

fn in_use() -> io::Error {
    io::Error::new(ErrorKind::WouldBlock, "another agent is using the directory")
}

fn system_time(time: Timestamp) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(time.0)
}
