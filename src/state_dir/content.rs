//! The one thing that a write needs of what it writes.

use std::fs::File;
use std::io::{self, BufWriter};

/// What can be written as a file.
pub trait Content: Send + Sync {
    fn write_to(&self, file: &mut BufWriter<File>) -> io::Result<()>;
}
