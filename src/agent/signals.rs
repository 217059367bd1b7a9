//! The signals that end the process. SIGHUP belongs to `reload`.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

/// What becomes of this host's nodes when the process ends.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    /// The nodes are removed, and the session is closed.
    Stop,
    /// The nodes and the session are left for the next process.
    Restart,
}

/// Catches the signals from its creation on, so one that comes during the start is heard after it.
pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
    restart: Signal,
    on_terminate: Ending,
}

impl Signals {
    /// SIGINT is a stop and SIGUSR2 a restart. SIGTERM is a stop, unless `keep_registrations` is set.
    pub fn new(keep_registrations: bool) -> io::Result<Self> {
        // A write past the limit on file sizes must only fail. The handler outlives the value that this gives.
        _ = signal(SignalKind::from_raw(nix::libc::SIGXFSZ))?;
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            restart: signal(SignalKind::user_defined2())?,
            on_terminate: if keep_registrations { Ending::Restart } else { Ending::Stop },
        })
    }

    pub async fn next(&mut self) -> Ending {
        tokio::select! {
            _ = self.terminate.recv() => self.on_terminate,
            _ = self.interrupt.recv() => Ending::Stop,
            _ = self.restart.recv() => Ending::Restart,
        }
    }
}
