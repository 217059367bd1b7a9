//! What systemd hears from the agent, and the sockets that it keeps for the next process.
//!
//! Without `NOTIFY_SOCKET`, none of this does anything.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixDatagram;
use std::sync::Mutex;
use std::time::Duration;

use listenfd::ListenFd;
use nix::libc;
use nix::sys::socket::{ControlMessage, MsgFlags, UnixAddr, sendmsg};
use sd_notify::NotifyState;
use socket2::Socket;
use tokio::runtime::Handle;

use crate::locked;
use crate::process::excerpt;
use crate::store::{Link, LinkWatch};

/// The messages for which systemd's socket had no room, oldest first. A task sends them while there are any.
static UNSENT: Mutex<VecDeque<Message>> = Mutex::new(VecDeque::new());

const MAX_UNSENT: usize = 64;
const SEND_AGAIN: Duration = Duration::from_millis(20);
const PINGS_PER_PERIOD: u32 = 4;

struct Message {
    text: String,
    descriptor: Option<OwnedFd>,
}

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

pub fn store(name: &str, socket: &impl AsFd) {
    if is_listening() {
        let descriptor = socket.as_fd().try_clone_to_owned().ok();
        send(Message { text: format!("FDSTORE=1\nFDNAME={name}\n"), descriptor });
    }
}

pub fn remove_from_store(name: &str) {
    send(Message { text: format!("FDSTOREREMOVE=1\nFDNAME={name}\n"), descriptor: None });
}

/// Waits until systemd has been sent every message so far. The caller sets the deadline.
pub async fn flush() {
    while !locked(&UNSENT).is_empty() {
        tokio::time::sleep(SEND_AGAIN).await;
    }
}

fn notify(states: &[NotifyState]) {
    send(Message { text: states.iter().map(|state| format!("{state}\n")).collect(), descriptor: None });
}

fn is_listening() -> bool {
    std::env::var_os("NOTIFY_SOCKET").is_some_and(|path| !path.is_empty())
}

/// It never waits, and keeps the messages in order.
fn send(message: Message) {
    if !is_listening() {
        return;
    }
    let mut unsent = locked(&UNSENT);
    if unsent.is_empty() {
        if is_dealt_with(&message) {
            return;
        }
        tokio::spawn(send_later());
    }
    unsent.retain(|earlier| earlier.text != message.text);
    if unsent.len() == MAX_UNSENT {
        // Only status lines and reloads come in such numbers, and a later one makes up for each.
        let outdated = unsent
            .iter()
            .position(|earlier| earlier.text.starts_with("STATUS=") || earlier.text.starts_with("RELOADING="));
        unsent.remove(outdated.unwrap_or(0));
    }
    unsent.push_back(message);
}

async fn send_later() {
    loop {
        tokio::time::sleep(SEND_AGAIN).await;
        let mut unsent = locked(&UNSENT);
        while unsent.front().is_some_and(is_dealt_with) {
            unsent.pop_front();
        }
        if unsent.is_empty() {
            return;
        }
    }
}

/// Tries to send the message, and says `false` if the socket has no room for it now.
fn is_dealt_with(message: &Message) -> bool {
    match try_to_send(message) {
        Ok(()) => true,
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => false,
        Err(error) => {
            tracing::warn!(%error, "cannot notify systemd");
            true
        }
    }
}

/// `sd_notify::notify` knows no abstract socket, and would wait for ever on a full one.
fn try_to_send(message: &Message) -> io::Result<()> {
    let path = std::env::var_os("NOTIFY_SOCKET").unwrap_or_default();
    let address = match path.as_bytes() {
        [b'@', name @ ..] => UnixAddr::new_abstract(name)?,
        path => UnixAddr::new(path)?,
    };
    let descriptors = Vec::from_iter(message.descriptor.iter().map(AsRawFd::as_raw_fd));
    let rights = (!descriptors.is_empty()).then_some(ControlMessage::ScmRights(&descriptors));
    let socket = UnixDatagram::unbound()?;
    let text = [IoSlice::new(message.text.as_bytes())];
    sendmsg(socket.as_raw_fd(), &text, rights.as_slice(), MsgFlags::MSG_DONTWAIT, Some(&address))?;
    Ok(())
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
