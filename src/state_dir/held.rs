//! Descriptors on what the directory should hold.
//!
//! A descriptor shows whether a path still leads to the same file, and keeps the content of a file that was removed.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, BufWriter, Seek};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use nix::libc::O_PATH;

use super::content::Content;
use super::is_missing;

/// An open file, folder or socket. While it is open, no other file can get its inode number.
pub struct OpenFile {
    file: File,
    identity: (u64, u64),
}

impl OpenFile {
    pub fn new(file: File) -> io::Result<Self> {
        let identity = identity(&file.metadata()?);
        Ok(Self { file, identity })
    }

    /// Holds something whose content is not needed. This works for a socket too.
    pub fn without_content(path: &Path) -> io::Result<Self> {
        Self::new(OpenOptions::new().read(true).custom_flags(O_PATH).open(path)?)
    }

    pub fn length(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    pub fn is(&self, other: &Metadata) -> bool {
        identity(other) == self.identity
    }

    pub fn is_at(&self, path: &Path) -> io::Result<bool> {
        match fs::metadata(path) {
            Ok(metadata) => Ok(self.is(&metadata)),
            Err(error) if is_missing(&error) => Ok(false),
            Err(error) => Err(error),
        }
    }
}

impl Content for OpenFile {
    fn write_to(&self, copy: &mut BufWriter<File>) -> io::Result<()> {
        let mut original = &self.file;
        original.rewind()?;
        io::copy(&mut original, copy)?;
        Ok(())
    }
}

fn identity(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}
