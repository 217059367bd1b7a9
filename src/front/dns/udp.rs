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
use super::wire::Transport;
use super::{Client, Server};
use crate::net::owed;

const BATCH: usize = 32;
const MAX_QUERY_BYTES: usize = 1232;

/// Queries that wait for a first load or another resolver. Beyond these, one gets SERVFAIL at once.
static WAITING: Semaphore = Semaphore::const_new(1024);

/// Blocks until `closing`. Queries that have to wait move to `runtime`.
pub fn serve(socket: UdpSocket, server: &Arc<Server>, runtime: &Handle, closing: &CancellationToken) {
    let socket = Arc::new(socket);
    let mut incoming = MultiHeaders::preallocate(BATCH, destination_buffer(&socket));
    let mut outgoing = MultiHeaders::preallocate(BATCH, None);
    let (mut queries, mut replies) = (vec![[0; MAX_QUERY_BYTES]; BATCH], vec![Vec::new(); BATCH]);
    let (mut received, mut peers) = (Vec::with_capacity(BATCH), Vec::with_capacity(BATCH));
    while !closing.is_cancelled() {
        let mut buffers = queries.iter_mut();
        let mut buffers: [_; BATCH] =
            std::array::from_fn(|_| [IoSliceMut::new(buffers.next().map_or(&mut [], |query| query))]);
        let Ok(batch) = recvmmsg::<_, SockaddrStorage, _>(
            socket.as_raw_fd(),
            &mut incoming,
            &mut buffers,
            MsgFlags::MSG_WAITFORONE,
            None,
        ) else {
            continue;
        };
        let _owed = owed::first_reply();
        received.extend(batch.map(|message| (message.bytes, Peer::of(&message))));

        peers.clear();
        for (query, (length, peer)) in queries.iter().zip(received.drain(..)) {
            let Some(peer) = peer else { continue };
            let (query, client) = (&query[..length], Client { ip: peer.ip(), transport: Transport::Udp });
            match server.try_answer(query, client, WAITING.available_permits() > 0, &mut replies[peers.len()]) {
                Outcome::Replied if peer.fits_a_batch() => peers.push(Some(peer.address)),
                Outcome::Replied => peer.send(&socket, &replies[peers.len()]),
                Outcome::Ignored => {}
                Outcome::Wait(_) => {
                    let owed = owed::first_reply();
                    let (place, server, socket, query) =
                        (WAITING.try_acquire(), server.clone(), socket.clone(), query.to_vec());
                    runtime.spawn(async move {
                        if let Some(reply) = server.answer(&query, client).await {
                            peer.send(&socket, &reply);
                        }
                        drop((place, owed));
                    });
                }
            }
        }

        let slices: [_; BATCH] = std::array::from_fn(|position| [IoSlice::new(&replies[position])]);
        let mut sent = 0;
        while sent < peers.len() {
            // A peer that cannot be sent to stops the call, and must not cost the others their replies.
            let results = sendmmsg(
                socket.as_raw_fd(),
                &mut outgoing,
                &slices[sent..],
                &peers[sent..],
                [],
                MsgFlags::MSG_DONTWAIT,
            );
            sent += results.map_or(1, |results| results.count().max(1));
        }
    }
}
