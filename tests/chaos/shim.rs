//! The test's side of `shim.c`, which makes one agent's disk, log and clock misbehave.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::time::Duration;

use tempfile::{NamedTempFile, TempPath};
use tokio::time::sleep;

use crate::support::{Agent, run};

const CELL_BYTES: u64 = 8;

/// A number in the control file. The order is that of `enum cell` in `shim.c`.
#[derive(Clone, Copy)]
pub enum Cell {
    // The test sets these, and zero means that there is no fault.
    DiskStalled,
    DiskFull,
    LogBlocked,
    /// The seconds that are added to the wall clock.
    ClockOffset,
    // The library counts these.
    StalledCalls,
    RefusedWrites,
    BlockedLogWrites,
    ShiftedReadings,
}

/// The compiled library. Its file lasts as long as this does.
pub struct Library(TempPath);

impl Library {
    pub async fn build() -> Self {
        let path = NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap().into_temp_path();
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/chaos/shim.c");
        run(Command::new("cc").args(["-shared", "-fPIC", source, "-ldl", "-o"]).arg(&path)).await.success();
        Self(path)
    }
}

/// The control file of one agent. A fault that is set here outlasts the agent's restarts, as a host's would.
pub struct Shim(File);

impl Shim {
    /// Applies from the agent's next start.
    pub fn install(library: &Library, agent: &mut Agent) -> Self {
        let path = agent.path("shim-control");
        let control = File::create_new(&path).unwrap();
        control.set_len((Cell::ShiftedReadings as u64 + 1) * CELL_BYTES).unwrap();
        let variables =
            [("LD_PRELOAD", &*library.0), ("SHIM_CONTROL", &path), ("SHIM_STATE_DIRECTORY", &agent.state_dir())];
        for (name, value) in variables {
            agent.env.push((name.into(), value.display().to_string()));
        }
        Self(control)
    }

    /// Sets the cell, and clears it after that long.
    pub async fn hold(&self, cell: Cell, value: i64, length: Duration) {
        self.set(cell, value);
        sleep(length).await;
        self.set(cell, 0);
    }

    fn set(&self, cell: Cell, value: i64) {
        self.0.write_all_at(&value.to_ne_bytes(), cell as u64 * CELL_BYTES).unwrap();
    }

    pub fn count(&self, cell: Cell) -> usize {
        let mut bytes = [0; CELL_BYTES as usize];
        self.0.read_exact_at(&mut bytes, cell as u64 * CELL_BYTES).unwrap();
        u64::from_ne_bytes(bytes) as usize
    }
}
