//! The state directory: one agent's lock on it, and the versioned JSON files inside.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tracing::warn;

pub const CONTROL_SOCKET: &str = "control.sock";
const FORMAT_VERSION: u32 = 1;
/// A predecessor that was just told to exit gets this long to let go. It may spend 2 s on its last replies and writes.
const LOCK_WAIT: Duration = Duration::from_secs(3);

/// A directory that cannot be written costs persistence, never the agent's service.
#[derive(Clone)]
pub struct StateDir {
    path: PathBuf,
    _lock: Arc<Option<File>>,
    /// Whether the last write failed. It is held while writing: a save outlives its future, and could meet the next.
    failing: Arc<Mutex<bool>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Survives {
    /// For what can be fetched again or is worthless after a reboot.
    Crash,
    PowerLoss,
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    version: u32,
    data: T,
}

impl StateDir {
    pub fn lock(path: &Path) -> anyhow::Result<Self> {
        let directory = create_private(path).and_then(|()| File::open(path));
        let directory = directory
            .inspect_err(|error| warn!(path = %path.display(), %error, "cannot open the state directory"))
            .ok();
        let deadline = Instant::now() + LOCK_WAIT;
        while let Some(Err(TryLockError::WouldBlock)) = directory.as_ref().map(File::try_lock) {
            anyhow::ensure!(
                Instant::now() < deadline,
                "another agent is using the state directory {}; give each its own `state_dir`",
                path.display()
            );
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(Self { path: path.into(), _lock: Arc::new(directory), failing: Arc::default() })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    /// A file that cannot be understood is set aside, so that the next write does not destroy it.
    pub fn read<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        let path = self.path(name);
        let parse = |bytes: Vec<u8>| match serde_json::from_slice(&bytes)? {
            Envelope::<&serde_json::value::RawValue> { version: FORMAT_VERSION, data } => {
                Ok(serde_json::from_str(data.get())?)
            }
            Envelope { version, .. } => {
                Err(io::Error::other(format!("its format, version {version}, is from a later release")))
            }
        };
        match fs::read(&path).and_then(parse) {
            Ok(data) => Some(data),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => {
                warn!(path = %path.display(), %error, "cannot use this state file; going on without it");
                _ = fs::rename(&path, path.with_extension("unreadable"));
                None
            }
        }
    }

    /// Replaces the file atomically. It blocks.
    pub fn write(&self, name: &str, data: &impl Serialize, survives: Survives) -> io::Result<()> {
        let path = self.path(name);
        let mut failing = crate::locked(&self.failing);
        let written = replace(&path, &Envelope { version: FORMAT_VERSION, data }, survives);
        if let (false, Err(error)) = (std::mem::replace(&mut *failing, written.is_err()), &written) {
            warn!(path = %path.display(), %error, "cannot write to the state directory");
        }
        written
    }

    pub async fn save(
        &self,
        name: &'static str,
        data: impl Serialize + Send + 'static,
        survives: Survives,
    ) -> io::Result<()> {
        let directory = self.clone();
        tokio::task::spawn_blocking(move || directory.write(name, &data, survives)).await?
    }
}

fn create_private(directory: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)
}

fn replace(path: &Path, content: &impl Serialize, survives: Survives) -> io::Result<()> {
    let (directory, draft) = (path.parent().unwrap_or(path), path.with_extension("draft"));
    create_private(directory)?;
    let mut file = BufWriter::with_capacity(
        32 << 10,
        OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?,
    );
    serde_json::to_writer(&mut file, content)?;
    file.flush()?;
    if survives == Survives::Crash {
        return fs::rename(draft, path);
    }
    file.get_ref().sync_all()?;
    fs::rename(draft, path)?;
    File::open(directory)?.sync_all()
}
