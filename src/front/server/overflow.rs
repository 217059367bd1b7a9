//! Connections past the limit. Each may make one probe of the agent's health, and is otherwise turned away.
//!
//! A supervisor would take a refused probe for a dead agent, and restart one that is only busy.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;

use super::{MAX_HEAD_BYTES, TOO_MANY};
use crate::front::{App, Door, routes};
use crate::locked;
use crate::net::accept;
use crate::net::accept::Stream;
use crate::resources::Use;
use crate::telemetry::metrics::METRICS;

const PROBES: [&[u8]; 4] = [b"GET /healthz", b"GET /readyz", b"HEAD /healthz", b"HEAD /readyz"];
const REQUEST_WAIT: Duration = Duration::from_secs(1);
const EXCHANGE_WAIT: Duration = Duration::from_secs(2);
const MAX_SILENT: usize = 16;

/// The connections that have yet to show what they want, oldest first. Dropping an entry turns its connection away.
static SILENT: Mutex<VecDeque<oneshot::Sender<()>>> = Mutex::new(VecDeque::new());
static ANSWERING: Semaphore = Semaphore::const_new(16);

pub fn serve(mut stream: impl Stream, door: Door, app: Arc<App>) {
    if !Use::Supervision.may_keep(&stream) {
        return turn_away(stream);
    }
    let displaced = join_the_silent();
    tokio::spawn(async move {
        let start = tokio::select! {
            biased;
            start = timeout(REQUEST_WAIT, read_start_of_probe(&mut stream)) => start.ok().flatten(),
            _ = displaced => None,
        };
        match (start, ANSWERING.try_acquire()) {
            (Some(start), Ok(_place)) => _ = timeout(EXCHANGE_WAIT, answer(&start, stream, door, &app)).await,
            _ => turn_away(stream),
        }
    });
}

fn turn_away(stream: impl Stream) {
    METRICS.reject("limit");
    accept::turn_away(stream, TOO_MANY);
}

/// The oldest connection gives way, so that silent ones cannot keep a probe out.
fn join_the_silent() -> oneshot::Receiver<()> {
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
    PROBES.iter().any(|probe| start.starts_with(probe)).then_some(start)
}

async fn answer(start: &[u8], stream: impl Stream, door: Door, app: &Arc<App>) {
    let (rest, writer) = tokio::io::split(stream);
    let stream = tokio::io::join(start.chain(rest), writer);
    let service = hyper::service::service_fn(|request| async move {
        let response = routes::route(request, door, app).await.unwrap_or_else(Into::into);
        Ok::<_, std::convert::Infallible>(response)
    });
    let mut builder = http1::Builder::new();
    builder.keep_alive(false).half_close(true).max_buf_size(MAX_HEAD_BYTES);
    _ = builder.serve_connection(TokioIo::new(stream), service).await;
}
