//! Finding and reading the config file and the files that it names.

use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use super::Config;
use super::problem::Problem;

const MAX_FILE_BYTES: u64 = 4 << 20;
const LOCAL_PATH: &str = "agent.yaml";
const SYSTEM_PATH: &str = "/etc/zoocar/agent.yaml";

/// The outcome of reading a config file.
pub struct Loaded {
    pub config: Result<Config, LoadError>,
    /// The other files that were read or tried. A change to one of them can mend a refusal.
    pub included_files: Vec<PathBuf>,
}

/// Why a file gives no settings. The message holds the cause.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("no {LOCAL_PATH} here and no {SYSTEM_PATH}; name a file with --config, or try `zoocar dev`")]
    NotFound,
    #[error("cannot read {}: it is a pipe, which is read only at the start", .0.display())]
    Pipe(PathBuf),
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{} is larger than the limit of 4 MiB", .0.display())]
    TooLarge(PathBuf),
    #[error("{}:{problem}", path.display())]
    Invalid { path: PathBuf, problem: Problem },
}

/// What to do with a file that is a pipe. Reading one waits for a writer, who may never come again after the start.
#[derive(Clone, Copy, PartialEq)]
pub enum Pipes {
    Read,
    Refuse,
}

/// Returns the given path, or else the first of the usual ones that exists.
pub fn find(given: Option<PathBuf>) -> Result<PathBuf, LoadError> {
    if let Some(path) = given {
        return Ok(path);
    }
    let mut usual = [LOCAL_PATH, SYSTEM_PATH].into_iter().map(PathBuf::from);
    usual.find(|path| path.exists()).ok_or(LoadError::NotFound)
}

/// Reads a whole file, which must be UTF-8 and within the limit of size.
pub fn read_text(path: &Path, pipes: Pipes) -> Result<String, LoadError> {
    if pipes == Pipes::Refuse && is_pipe(path) {
        return Err(LoadError::Pipe(path.into()));
    }
    let bytes = read_bytes(path).map_err(|cause| LoadError::Unreadable { path: path.into(), cause })?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(LoadError::TooLarge(path.into()));
    }
    String::from_utf8(bytes).map_err(|error| LoadError::Invalid { path: path.into(), problem: not_utf8(&error) })
}

fn is_pipe(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.file_type().is_fifo())
}

/// Reads one byte past the limit, so that the caller can tell a file that is too large.
fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let file = std::fs::File::open(path)?;
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Points at the first byte that is not UTF-8.
pub fn not_utf8(error: &std::string::FromUtf8Error) -> Problem {
    let valid = String::from_utf8_lossy(&error.as_bytes()[..error.utf8_error().valid_up_to()]);
    let line = valid.split('\n').count();
    let column = valid.chars().rev().take_while(|c| *c != '\n').count() + 1;
    Problem::on_line(line as u64, column as u64, "this is not UTF-8; save the file in that encoding")
}
