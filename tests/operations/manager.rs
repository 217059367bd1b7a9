//! A stand-in for systemd's side of the notification socket and the descriptor store.

use std::io::IoSliceMut;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixDatagram;
use std::sync::{Arc, Mutex};

use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};

use crate::support::*;

#[derive(Default)]
struct Heard {
    lines: Vec<String>,
    store: Vec<(String, RawFd)>,
}

/// Every child inherits what is stored, so use it only in an [`isolated`] test, which has a process to itself.
pub struct Manager(Arc<Mutex<Heard>>);

impl Manager {
    pub fn of(agent: &mut Agent) -> Self {
        let path = agent.path("notify");
        let heard = Arc::<Mutex<Heard>>::default();
        let socket = UnixDatagram::bind(&path).unwrap();
        let shared = heard.clone();
        agent.env.push(("NOTIFY_SOCKET".into(), path.display().to_string()));
        std::thread::spawn(move || {
            loop {
                let (text, descriptors) = receive(&socket);
                shared.lock().unwrap().note(&text, descriptors);
            }
        });
        Self(heard)
    }

    /// Makes the agent's next start pass the stored descriptors as numbers 3 and up.
    pub fn hand_over(&self, agent: &mut Agent) {
        let store = self.0.lock().unwrap().store.clone();
        let names = Vec::from_iter(store.iter().map(|(name, _)| name.as_str())).join(":");
        let aside = store.iter().zip(100..).map(|((_, stored), spare)| format!("exec {spare}<&{stored}-;"));
        let in_place = (0..store.len()).map(|n| format!("exec {}<&{}-;", n + 3, n + 100));
        let moves = String::from_iter(aside.chain(in_place));
        let count = store.len();
        let script = format!("{moves} LISTEN_PID=$$ LISTEN_FDS={count} LISTEN_FDNAMES={names} exec \"$@\"");
        agent.wrapper = ["bash", "-c", &script, "bash"].map(String::from).into();
    }

    /// Sorted by name.
    pub fn stored(&self) -> Vec<String> {
        let mut names = Vec::from_iter(self.0.lock().unwrap().store.iter().map(|(name, _)| name.clone()));
        names.sort();
        names
    }

    /// Waits for a line that starts like this, and forgets it and all before it.
    pub async fn hears(&self, start: &str) {
        eventually(start, async || {
            let lines = &mut self.0.lock().unwrap().lines;
            let position = lines.iter().position(|line| line.starts_with(start)).ok_or_else(|| lines.clone())?;
            lines.drain(..=position);
            Ok::<_, Vec<String>>(())
        })
        .await;
    }
}

impl Heard {
    fn note(&mut self, text: &str, descriptors: Vec<RawFd>) {
        let has = |wanted| text.lines().any(|line| line == wanted);
        let name = text.lines().find_map(|line| line.strip_prefix("FDNAME=")).unwrap_or("stored");
        if has("FDSTOREREMOVE=1") {
            // Late, as a busy systemd would be.
            std::thread::sleep(ms(100));
            for (_, descriptor) in self.store.extract_if(.., |(stored, _)| stored == name) {
                nix::unistd::close(descriptor).unwrap();
            }
        } else if has("FDSTORE=1") {
            self.store.extend(descriptors.into_iter().map(|descriptor| (name.to_owned(), descriptor)));
        }
        self.lines.extend(text.lines().map(String::from));
    }
}

fn receive(socket: &UnixDatagram) -> (String, Vec<RawFd>) {
    let mut text = [0; 4096];
    let mut control = nix::cmsg_space!([RawFd; 16]);
    let mut buffers = [IoSliceMut::new(&mut text)];
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut buffers, Some(&mut control), MsgFlags::empty()).unwrap();
    let rights = |control| if let ControlMessageOwned::ScmRights(rights) = control { rights } else { Vec::new() };
    let length = message.bytes;
    let descriptors = message.cmsgs().unwrap().flat_map(rights).collect();
    (String::from_utf8_lossy(&text[..length]).into(), descriptors)
}
