//! Every signal as an event, with its sender.

use std::io;

use async_io::Async;
use nix::libc;
use nix::sys::signal::{SigSet, Signal, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use tokio::signal::unix::{SignalKind, signal};

/// The signals are blocked and read from a descriptor. Unlike handlers, that leaves a signal that `nohup` has set to
/// be ignored as it is for the program.
pub struct Signals(Async<SignalFd>);

pub struct Received {
    pub signal: Signal,
    /// This is `None` for the kernel, which sends a terminal's signals.
    pub sender: Option<Pid>,
}

impl Signals {
    pub fn catch_all() -> io::Result<Self> {
        // If SIGCHLD was inherited as ignored, the kernel would discard the children's statuses. A handler ends that.
        drop(signal(SignalKind::child())?);
        let all = SigSet::all();
        all.thread_block()?;
        let descriptor = SignalFd::with_flags(&all, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        Ok(Self(Async::new(descriptor)?))
    }

    /// Skips real-time signals, which [`Signal`] cannot name. Dropping the future loses no signal.
    pub async fn next(&self) -> io::Result<Received> {
        let read = |descriptor: &SignalFd| descriptor.read_signal()?.ok_or(io::ErrorKind::WouldBlock.into());
        loop {
            let info = self.0.read_with(read).await?;
            if let Ok(signal) = Signal::try_from(info.ssi_signo.cast_signed()) {
                let sender = (info.ssi_code != libc::SI_KERNEL).then(|| Pid::from_raw(info.ssi_pid.cast_signed()));
                return Ok(Received { signal, sender });
            }
        }
    }
}

/// Lets a blocked signal have its usual effect on this process. After a stop, it returns once that is continued.
pub fn submit_to(signal: Signal) -> nix::Result<()> {
    let only_this = SigSet::from(signal);
    raise(signal)?;
    only_this.thread_unblock()?;
    only_this.thread_block()
}

/// The status that a shell gives for a program that this signal has ended.
pub fn status_after(signal: i32) -> u8 {
    (128 + signal) as u8
}
