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

impl Message {
    /// Only status lines and reloads come in great numbers, and a later one makes up for each.
    fn is_replaceable(&self) -> bool {
        self.text.starts_with("STATUS=") || self.text.starts_with("RELOADING=")
    }
}

/// systemd's socket is full for now.
struct NoRoom;

pub fn ready() {
    notify(&[NotifyState::Ready]);
}

/// The reload lasts, for systemd, until [`ready`] is called.
pub fn reloading() {
    let mut states = vec![NotifyState::Reloading];
    if let Ok(now) = NotifyState::monotonic_usec_now() {
        states.push(now);
    }
    notify(&states);
}

/// Asks for `needed`, since `shutdown_grace` may be longer than the unit's time to stop.
pub fn stopping(needed: Duration) {
    let extension = format!("EXTEND_TIMEOUT_USEC={}", needed.as_micros());
    notify(&[NotifyState::Stopping, NotifyState::Custom(&extension)]);
}

/// Keeps the line in `systemctl status` true.
pub async fn show_link(mut link: LinkWatch) {
    loop {
        let line = match &*link.borrow_and_update() {
            Link::Connecting => "Connecting to ZooKeeper".into(),
            Link::Up(connection) => format!("Connected to ZooKeeper at {}", connection.server),
            Link::Down { error, .. } => format!("ZooKeeper is out of reach: {error}"),
        };
        notify(&[NotifyState::Status(&excerpt(line.as_bytes()))]);
        if link.changed().await.is_err() {
            return;
        }
    }
}

/// Feeds the watchdog for as long as both the calling thread and that of `other` run.
pub async fn feed_watchdog(other: Handle) {
    if let Some(period) = sd_notify::watchdog_enabled()
        && !period.is_zero()
    {
        while_both_run(other, period / PINGS_PER_PERIOD, || notify(&[NotifyState::Watchdog])).await;
    }
}

async fn while_both_run(other: Handle, pause: Duration, mut ping: impl FnMut()) {
    while other.spawn(async {}).await.is_ok() {
        ping();
        tokio::time::sleep(pause).await;
    }
}

/// Takes the sockets that the previous process stored, with their names.
pub fn stored_sockets() -> Vec<(String, Socket)> {
    // The names are read first, since `ListenFd` clears the environment that holds them.
    let names: Vec<String> = match sd_notify::listen_fds_with_names() {
        Ok(descriptors) => descriptors.map(|(_, name)| name).collect(),
        Err(_) => Vec::new(),
    };
    let mut passed = ListenFd::from_env();
    let mut sockets = Vec::new();
    for (position, name) in names.into_iter().enumerate() {
        if let Some(socket) = take_socket(&mut passed, position) {
            sockets.push((name, socket));
        }
    }
    sockets
}

/// Gives `None` if the descriptor is of no kind that the agent listens on.
fn take_socket(passed: &mut ListenFd, position: usize) -> Option<Socket> {
    let kinds =
        [(libc::AF_INET, libc::SOCK_STREAM), (libc::AF_INET, libc::SOCK_DGRAM), (libc::AF_UNIX, libc::SOCK_STREAM)];
    for (family, kind) in kinds {
        if let Ok(Some(socket)) = passed.take_custom(position, family, kind, "socket") {
            return Some(socket);
        }
    }
    None
}

/// Has systemd keep the socket open for the next process.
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
    let text = states.iter().map(|state| format!("{state}\n")).collect();
    send(Message { text, descriptor: None });
}

fn is_listening() -> bool {
    std::env::var_os("NOTIFY_SOCKET").is_some_and(|path| !path.is_empty())
}

/// Never waits, and keeps the messages in order.
fn send(message: Message) {
    if !is_listening() {
        return;
    }
    let mut unsent = locked(&UNSENT);
    if unsent.is_empty() {
        match deliver(&message) {
            Ok(()) => return,
            Err(NoRoom) => {
                tokio::spawn(send_later());
            }
        }
    }
    unsent.retain(|earlier| earlier.text != message.text);
    if unsent.len() == MAX_UNSENT {
        let oldest_replaceable = unsent.iter().position(Message::is_replaceable);
        unsent.remove(oldest_replaceable.unwrap_or(0));
    }
    unsent.push_back(message);
}

async fn send_later() {
    loop {
        tokio::time::sleep(SEND_AGAIN).await;
        if deliver_unsent().is_ok() {
            return;
        }
    }
}

fn deliver_unsent() -> Result<(), NoRoom> {
    let mut unsent = locked(&UNSENT);
    while let Some(message) = unsent.front() {
        deliver(message)?;
        unsent.pop_front();
    }
    Ok(())
}

/// Only a full socket is worth another try. After any other failure, the message is logged as lost.
fn deliver(message: &Message) -> Result<(), NoRoom> {
    match try_to_send(message) {
        Ok(()) => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Err(NoRoom),
        Err(error) => {
            tracing::warn!(%error, "cannot notify systemd");
            Ok(())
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
    let rights = if descriptors.is_empty() { None } else { Some(ControlMessage::ScmRights(&descriptors)) };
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
