//! What systemd hears from the agent, and the sockets that it keeps for the next process.
//!
//! Without `NOTIFY_SOCKET`, none of this does anything.

use std::io::{self, IoSlice};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use listenfd::ListenFd;
use nix::libc;
use nix::sys::socket::{ControlMessage, MsgFlags, UnixAddr, sendmsg};
use sd_notify::NotifyState;
use socket2::Socket;
use tokio::runtime::Handle;

use crate::process::excerpt;
use crate::store::{Link, LinkWatch};

const SEND_TIMEOUT: Duration = Duration::from_secs(1);
const PINGS_PER_PERIOD: u32 = 4;

pub fn ready() {
    notify(&[NotifyState::Ready]);
}

/// [`ready`] ends it.
pub fn reloading() {
    notify(&Vec::from_iter([NotifyState::Reloading].into_iter().chain(NotifyState::monotonic_usec_now())));
}

/// Asks for `needed`, since `shutdown_grace` may be longer than the unit's time to stop.
pub fn stopping(needed: Duration) {
    notify(&[NotifyState::Stopping, NotifyState::Custom(&format!("EXTEND_TIMEOUT_USEC={}", needed.as_micros()))]);
}

/// Keeps the line in `systemctl status` true.
pub async fn show_link(mut link: LinkWatch) {
    loop {
        let line = match &*link.borrow_and_update() {
            Link::Connecting => "Connecting to ZooKeeper".into(),
            Link::Up(connection) => format!("Connected to ZooKeeper at {}", connection.server),
            Link::Down { error } => format!("ZooKeeper is out of reach: {error}"),
        };
        notify(&[NotifyState::Status(&excerpt(line.as_bytes()))]);
        if link.changed().await.is_err() {
            return;
        }
    }
}

/// Feeds the watchdog for as long as both the calling thread and that of `other` run.
pub async fn feed_watchdog(other: Handle) {
    if let Some(period) = sd_notify::watchdog_enabled().filter(|period| !period.is_zero()) {
        while_both_run(other, period / PINGS_PER_PERIOD, || notify(&[NotifyState::Watchdog])).await;
    }
}

async fn while_both_run(other: Handle, pause: Duration, mut ping: impl FnMut()) {
    while other.spawn(async {}).await.is_ok() {
        ping();
        tokio::time::sleep(pause).await;
    }
}

/// The sockets that the previous process stored, with their names.
pub fn stored_sockets() -> Vec<(String, Socket)> {
    let names = Vec::from_iter(sd_notify::listen_fds_with_names().into_iter().flatten().map(|(_, name)| name));
    let mut passed = ListenFd::from_env();
    let kinds =
        [(libc::AF_INET, libc::SOCK_STREAM), (libc::AF_INET, libc::SOCK_DGRAM), (libc::AF_UNIX, libc::SOCK_STREAM)];
    let mut take = |position| {
        kinds.iter().find_map(|(family, kind)| passed.take_custom::<Socket>(position, *family, *kind, "socket").ok()?)
    };
    names.into_iter().enumerate().filter_map(|(position, name)| Some((name, take(position)?))).collect()
}

pub fn store(name: &str, socket: &impl AsRawFd) {
    send(&format!("FDSTORE=1\nFDNAME={name}\n"), &[socket.as_raw_fd()]);
}

pub fn remove_from_store(name: &str) {
    send(&format!("FDSTOREREMOVE=1\nFDNAME={name}\n"), &[]);
}

fn notify(states: &[NotifyState]) {
    send(&String::from_iter(states.iter().map(|state| format!("{state}\n"))), &[]);
}

/// `sd_notify::notify` knows no abstract socket, and would wait for ever on a full one.
fn send(message: &str, descriptors: &[RawFd]) {
    let Some(path) = std::env::var_os("NOTIFY_SOCKET").filter(|path| !path.is_empty()) else { return };
    let send = || -> io::Result<usize> {
        let address = match path.as_bytes() {
            [b'@', name @ ..] => UnixAddr::new_abstract(name)?,
            path => UnixAddr::new(path)?,
        };
        let socket = UnixDatagram::unbound()?;
        socket.set_write_timeout(Some(SEND_TIMEOUT))?;
        let rights = (!descriptors.is_empty()).then_some(ControlMessage::ScmRights(descriptors));
        let message = [IoSlice::new(message.as_bytes())];
        Ok(sendmsg(socket.as_raw_fd(), &message, rights.as_slice(), MsgFlags::empty(), Some(&address))?)
    };
    if let Err(error) = send() {
        tracing::warn!(%error, "cannot notify systemd");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn pings_wait_for_the_other_thread() {
        let other = crate::agent::runtime().unwrap();
        let (ping, mut pings) = tokio::sync::mpsc::unbounded_channel();
        tokio::spawn(while_both_run(other.handle().clone(), Duration::from_millis(1), move || _ = ping.send(())));
        assert!(tokio::time::timeout(Duration::from_millis(100), pings.recv()).await.is_err());

        let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
        std::thread::spawn(move || other.block_on(stopped));
        assert_eq!(pings.recv().await, Some(()));
        drop(stop);
        while pings.recv().await.is_some() {}
    }
}
