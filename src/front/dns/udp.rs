//! DNS over UDP, on a thread of its own that takes packets in batches.

use std::io::{IoSlice, IoSliceMut};
use std::net::UdpSocket;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use nix::sys::socket::{MsgFlags, MultiHeaders, SockaddrStorage, recvmmsg, sendmmsg};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::answer::Outcome;
use super::peer::{Peer, destination_buffer};
use super::wire::{MAX_UDP_QUERY_BYTES, Transport};
use super::{Client, Server};
use crate::net::first_replies;

const BATCH: usize = 32;
const MAX_QUERY_BYTES: usize = MAX_UDP_QUERY_BYTES as usize;
/// A buffer that a larger reply has grown gives the rest back.
const KEPT_REPLY_BYTES: usize = 16 << 10;

/// The limit on queries that wait for a first load or another resolver. Beyond it, a query gets SERVFAIL at once.
static WAITING: Semaphore = Semaphore::const_new(1024);

/// Blocks until `closing`. Queries that have to wait move to `runtime`.
pub fn serve(socket: UdpSocket, server: &Arc<Server>, runtime: &Handle, closing: &CancellationToken) {
    let socket = Arc::new(socket);
    let listens_at = server.config.borrow().dns.listen.ip();
    let mut inbox = Inbox::new(&socket);
    let mut outbox = Outbox::new();
    while !closing.is_cancelled() {
        if inbox.receive(&socket).is_err() {
            continue;
        }
        let _first_reply = first_replies::pending();
        for (query, peer) in inbox.queries() {
            let asked_at = peer.asked_at().unwrap_or(listens_at);
            let client = Client { ip: peer.ip(), asked_at, transport: Transport::Udp };
            let may_wait = WAITING.available_permits() > 0;
            let reply = outbox.next_buffer();
            match server.try_answer(query, client, may_wait, reply) {
                Outcome::Replied if peer.fits_a_batch() => outbox.queue_for(peer),
                Outcome::Replied => peer.send(&socket, reply),
                Outcome::Ignored => {}
                Outcome::Wait(_) => {
                    runtime.spawn(answer_later(server.clone(), socket.clone(), query.to_vec(), client, *peer));
                }
            }
        }
        outbox.flush(&socket);
    }
}

/// The query counts as waiting from this call on, and not only from the future's first poll.
fn answer_later(
    server: Arc<Server>,
    socket: Arc<UdpSocket>,
    query: Vec<u8>,
    client: Client,
    peer: Peer,
) -> impl Future<Output = ()> {
    let first_reply = first_replies::pending();
    let permit = WAITING.try_acquire();
    async move {
        if let Some(reply) = server.answer(&query, client).await {
            peer.send(&socket, &reply);
        }
        drop(permit);
        drop(first_reply);
    }
}

/// One batch of queries. Its buffers serve every batch.
struct Inbox {
    headers: MultiHeaders<SockaddrStorage>,
    buffers: Box<[[u8; MAX_QUERY_BYTES]; BATCH]>,
    /// The length and the sender of the query in each buffer that is in use.
    received: Vec<(usize, Option<Peer>)>,
}

impl Inbox {
    fn new(socket: &UdpSocket) -> Self {
        Self {
            headers: MultiHeaders::preallocate(BATCH, destination_buffer(socket)),
            buffers: Box::new([[0; MAX_QUERY_BYTES]; BATCH]),
            received: Vec::with_capacity(BATCH),
        }
    }

    /// Blocks for one query, and takes those that have come with it.
    fn receive(&mut self, socket: &UdpSocket) -> nix::Result<()> {
        self.received.clear();
        let mut slices = self.buffers.each_mut().map(|buffer| [IoSliceMut::new(buffer)]);
        let batch = recvmmsg(socket.as_raw_fd(), &mut self.headers, &mut slices, MsgFlags::MSG_WAITFORONE, None)?;
        self.received.extend(batch.map(|message| (message.bytes, Peer::of(&message))));
        Ok(())
    }

    /// The queries that have a sender to reply to.
    fn queries(&self) -> impl Iterator<Item = (&[u8], &Peer)> {
        let filled = self.buffers.iter().zip(&self.received);
        filled.filter_map(|(buffer, (length, peer))| Some((&buffer[..*length], peer.as_ref()?)))
    }
}

/// The replies to one batch, which leave together. Its buffers serve every batch.
struct Outbox {
    headers: MultiHeaders<SockaddrStorage>,
    buffers: [Vec<u8>; BATCH],
    /// The receiver of the reply in each buffer that is in use.
    receivers: Vec<Option<SockaddrStorage>>,
}

impl Outbox {
    fn new() -> Self {
        Self {
            headers: MultiHeaders::preallocate(BATCH, None),
            buffers: Default::default(),
            receivers: Vec::with_capacity(BATCH),
        }
    }

    /// There is a buffer for each query of a batch.
    fn next_buffer(&mut self) -> &mut Vec<u8> {
        &mut self.buffers[self.receivers.len()]
    }

    /// Queues what was written to [`Self::next_buffer`].
    fn queue_for(&mut self, peer: &Peer) {
        self.receivers.push(Some(peer.address));
    }

    fn flush(&mut self, socket: &UdpSocket) {
        let slices = self.buffers.each_ref().map(|buffer| [IoSlice::new(buffer)]);
        let mut done = 0;
        while done < self.receivers.len() {
            let receivers = &self.receivers[done..];
            let results =
                sendmmsg(socket.as_raw_fd(), &mut self.headers, &slices[done..], receivers, [], MsgFlags::MSG_DONTWAIT);
            // A peer that cannot be sent to stops the call. It is skipped, so that the others get their replies.
            done += match results {
                Ok(sent) => sent.count().max(1),
                Err(_) => 1,
            };
        }
        for buffer in &mut self.buffers[..done] {
            buffer.clear();
            buffer.shrink_to(KEPT_REPLY_BYTES);
        }
        self.receivers.clear();
    }
}
