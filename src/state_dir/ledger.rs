//! Files that may be large and change a little at a time.
//!
//! Such a file begins like any other, with its whole content. Each later line is an amendment. Once the amendments
//! outweigh the content, the file is replaced by one without any, so a change costs about twice its own size.

use std::io;
use std::sync::{Arc, Mutex};

use serde::Serialize;

use super::files::Files;
use super::writes::{Backlog, Operation};
use super::{StateDir, Survives, Write};
use crate::locked;
use crate::model::Timestamp;

/// A disk writes whole blocks, so a file of up to this size is simply replaced, and stays one JSON document.
const SMALL_BYTES: u64 = 8 << 10;

/// The only writer of one such file, with the content that the file should have. Its writes are made on the terms of
/// [`StateDir::save`].
pub struct Ledger<T> {
    directory: StateDir,
    name: &'static str,
    shared: Arc<Shared<T>>,
}

struct Shared<T> {
    /// What the file outlasts when it is replaced.
    survives: Survives,
    /// Nobody waits for the disk while holding this.
    state: Mutex<State<T>>,
}

struct State<T> {
    content: T,
    /// It is `None` if the next write has to replace the file, as the first does.
    unwritten: Option<Amendments>,
    /// The bytes of amendments that the file can still take.
    room: u64,
    /// The length at which the last write left the file.
    length: u64,
    is_amended: bool,
    is_closed: bool,
}

#[derive(Default)]
struct Amendments {
    lines: Vec<u8>,
    needs_sync: bool,
}

impl<T: Serialize + Clone + Send + Sync + 'static> Ledger<T> {
    /// Writes nothing yet. `content` should be cheap to clone, since its owner waits meanwhile.
    pub fn new(directory: StateDir, name: &'static str, content: T, survives: Survives) -> Self {
        let state = State { content, unwritten: None, room: 0, length: 0, is_amended: false, is_closed: false };
        let shared = Arc::new(Shared { survives, state: Mutex::new(state) });
        locked(&directory.ledgers).insert(name, shared.clone());
        Self { directory, name, shared }
    }

    pub fn read<R>(&self, look: impl FnOnce(&T) -> R) -> R {
        look(&locked(&self.shared.state).content)
    }

    /// Changes the content with `apply`. A reader of the file must get the same result from `amendment`.
    pub fn amend(&self, amendment: &impl Serialize, survives: Survives, apply: impl FnOnce(&mut T)) -> Write {
        let mut state = locked(&self.shared.state);
        apply(&mut state.content);
        state.queue(amendment, survives);
        drop(state);
        self.request()
    }

    /// Changes the content with `apply`, and replaces the file.
    pub fn rewrite(&self, apply: impl FnOnce(&mut T)) -> Write {
        let mut state = locked(&self.shared.state);
        apply(&mut state.content);
        state.unwritten = None;
        drop(state);
        self.request()
    }

    fn request(&self) -> Write {
        self.directory.writes.request(self.name, Operation::CatchUp(self.shared.clone()))
    }
}

impl StateDir {
    /// From now on each ledger's file is one JSON document, which releases that know no amendments can read too.
    pub fn close_ledgers(&self) {
        for (name, backlog) in locked(&self.ledgers).iter() {
            let needs_write = backlog.close();
            if needs_write {
                self.writes.request(name, Operation::CatchUp(backlog.clone()));
            }
        }
    }
}

impl<T> State<T> {
    /// Keeps the amendment for the next write, or leaves it to a replacement of the file if there is no room for it.
    fn queue(&mut self, amendment: &impl Serialize, survives: Survives) {
        let Some(mut unwritten) = self.unwritten.take() else { return };
        // The line break comes first, so that it also ends the content.
        unwritten.lines.push(b'\n');
        unwritten.needs_sync |= survives == Survives::PowerLoss;
        let encoded = serde_json::to_writer(&mut unwritten.lines, amendment);
        if encoded.is_ok() && !self.is_closed {
            self.unwritten = Some(unwritten).filter(|unwritten| unwritten.lines.len() as u64 <= self.room);
        }
    }
}

impl<T: Serialize + Clone + Send + Sync> Shared<T> {
    /// Says whether the file is now up to date. Otherwise it may end in a part of a line.
    fn append(&self, name: &str, files: &Files) -> bool {
        let mut state = locked(&self.state);
        let Some(Amendments { lines, needs_sync }) = state.unwritten.as_mut().map(std::mem::take) else { return false };
        let old_length = state.length;
        let added = lines.len() as u64;
        // While the file was being replaced, amendments were queued by the room that its predecessor had.
        let Some(room) = state.room.checked_sub(added) else { return false };
        state.room = room;
        state.length += added;
        state.is_amended = true;
        drop(state);
        let survives = if needs_sync { Survives::PowerLoss } else { Survives::Crash };
        files.append(name, old_length, &lines, survives).is_ok()
    }

    fn replace(&self, name: &str, files: &Files) -> io::Result<()> {
        let mut state = locked(&self.state);
        let content = state.content.clone();
        state.unwritten = Some(Amendments::default());
        state.room = state.length;
        drop(state);
        let outcome = files.replace(name, &content, self.survives, Timestamp::now());
        let outcome = outcome.and_then(|()| files.held_length(name));
        let mut state = locked(&self.state);
        match outcome {
            Ok(length) => {
                state.length = length;
                state.room = if length > SMALL_BYTES { length } else { 0 };
                state.is_amended = false;
                Ok(())
            }
            Err(error) => {
                state.unwritten = None;
                Err(error)
            }
        }
    }
}

impl<T: Serialize + Clone + Send + Sync> Backlog for Shared<T> {
    /// Whatever keeps a file from being amended, a new one mends it or gives the error.
    fn write(&self, name: &str, files: &Files) -> io::Result<()> {
        let is_up_to_date = self.append(name, files);
        if is_up_to_date { Ok(()) } else { self.replace(name, files) }
    }

    fn close(&self) -> bool {
        let mut state = locked(&self.state);
        state.is_closed = true;
        let has_queue = state.unwritten.as_ref().is_some_and(|unwritten| !unwritten.lines.is_empty());
        state.unwritten = None;
        state.is_amended || has_queue
    }
}
