//! Connections past the limit. Each may make one probe of the agent's health, and is otherwise turned away.
//!
//! A supervisor would take a refused probe for a dead agent, and restart one that is only busy.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;

use super::reply::Response;
use super::{Handler, ListenerKind, MAX_HEAD_BYTES, Server, TOO_MANY};
use crate::locked;
use crate::net::accept;
use crate::net::accept::Stream;
use crate::resources::Use;
use crate::telemetry::metrics::METRICS;

const PROBES: [&[u8]; 4] = [b"GET /healthz", b"GET /readyz", b"HEAD /healthz", b"HEAD /readyz"];
const REQUEST_WAIT: Duration = Duration::from_secs(1);
const EXCHANGE_WAIT: Duration = Duration::from_secs(2);
const MAX_SILENT: usize = 16;
const MAX_ANSWERING: usize = 16;

/// The connections that have yet to show what they want, oldest first. Dropping an entry turns its connection away.
static SILENT: Mutex<VecDeque<oneshot::Sender<()>>> = Mutex::new(VecDeque::new());
static ANSWERING: Semaphore = Semaphore::const_new(MAX_ANSWERING);

pub fn serve(mut stream: impl Stream, kind: ListenerKind, server: Arc<Server<impl Handler>>) {
    if !Use::Supervision.may_keep(&stream) {
        turn_away(stream);
        return;
    }
    let displaced = register_as_silent();
    tokio::spawn(async move {
        let start = tokio::select! {
            biased;
            start = timeout(REQUEST_WAIT, read_start_of_probe(&mut stream)) => start.ok().flatten(),
            _ = displaced => None,
        };
        if let Some(start) = start
            && let Ok(_permit) = ANSWERING.try_acquire()
        {
            _ = timeout(EXCHANGE_WAIT, answer(&start, stream, kind, &server.handler)).await;
        } else {
            turn_away(stream);
        }
    });
}

fn turn_away(stream: impl Stream) {
    METRICS.reject("limit");
    accept::turn_away(stream, TOO_MANY);
}

/// The oldest connection gives way, so that silent ones cannot keep a probe out.
fn register_as_silent() -> oneshot::Receiver<()> {
    let (entry, displaced) = oneshot::channel();
    let mut silent = locked(&SILENT);
    silent.retain(|entry| !entry.is_closed());
    if silent.len() >= MAX_SILENT {
        silent.pop_front();
    }
    silent.push_back(entry);
    displaced
}

/// Gives the bytes that it read, or `None` as soon as they cannot be a probe's.
async fn read_start_of_probe(stream: &mut (impl AsyncRead + Unpin)) -> Option<Vec<u8>> {
    let mut start = Vec::with_capacity(64);
    while PROBES.iter().any(|probe| probe.starts_with(&start)) {
        let length = stream.read_buf(&mut start).await.ok()?;
        if length == 0 {
            return None;
        }
    }
    let is_probe = PROBES.iter().any(|probe| start.starts_with(probe));
    is_probe.then_some(start)
}

async fn answer(start: &[u8], stream: impl Stream, kind: ListenerKind, handler: &impl Handler) {
    let (rest, writer) = tokio::io::split(stream);
    let stream = tokio::io::join(start.chain(rest), writer);
    let service = hyper::service::service_fn(|request| async move {
        let response = handler.handle(request, kind).await.unwrap_or_else(Response::from);
        Ok::<_, Infallible>(response)
    });
    let mut builder = http1::Builder::new();
    builder.keep_alive(false).half_close(true).max_buf_size(MAX_HEAD_BYTES);
    _ = builder.serve_connection(TokioIo::new(stream), service).await;
}
