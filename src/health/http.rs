//! The HTTP and HTTPS probe.

use std::time::Duration;

use bytes::Bytes;
use hyper::{Method, StatusCode};
use tokio::time::{Instant, timeout, timeout_at};

use super::connection::{Connection, HTTP_1, HTTP_2, Route, Stream};
use super::quote::quote;
use super::request::{Request, basic_credentials};
use super::{ProbeError, http1, http2};
use crate::model::check::{HttpExchange, HttpProbe};

const MAX_BODY_BYTES: usize = 64 << 10;
/// A body that the verdict does not need is still read briefly, or the server would log a broken pipe.
const UNNEEDED_BODY_WAIT: Duration = Duration::from_millis(100);

/// The start of a reply's body, and the source of the rest.
struct Body<'a> {
    text: Vec<u8>,
    rest: Rest<'a>,
}

enum Rest<'a> {
    Http1(http1::Body<&'a mut Stream>),
    Http2(http2::Reply<'a>),
}

pub async fn probe(probe: &HttpProbe, route: &Route<'_>, deadline: Instant) -> Result<String, ProbeError> {
    let mut connection = Connection::open(route, &[HTTP_1, HTTP_2], deadline).await?;
    let finding = ask(&mut connection, probe, deadline).await;
    connection.close(finding)
}

async fn ask(connection: &mut Connection, probe: &HttpProbe, deadline: Instant) -> Result<String, ProbeError> {
    let exchange = &probe.exchange;
    let (status, rest) = send(connection, &Request::of_http(probe)).await?;
    let mut body = Body { text: Vec::new(), rest };
    let is_accepted = exchange.statuses.iter().any(|range| range.contains(&status.as_u16()));
    let mut lacks_text = false;
    if is_accepted && let Some(wanted) = &exchange.body {
        let Ok(has_text) = timeout_at(deadline, body.read_until(wanted.as_bytes())).await else {
            let summary =
                format!("{}, but timed out with the body still lacking the expected text.", summary_of(status));
            return Err(failure(summary, &body.close(), probe));
        };
        lacks_text = !has_text;
    }
    if !lacks_text {
        let time_left = deadline - Instant::now();
        _ = timeout(UNNEEDED_BODY_WAIT.min(time_left / 2), body.read_to_end()).await;
    }
    let text = body.close();
    if lacks_text {
        return Err(failure(lack_of_text(status, exchange), &text, probe));
    }
    if !is_accepted {
        return Err(failure(summary_of(status), &text, probe));
    }
    Ok(summary_of(status))
}

async fn send<'a>(connection: &'a mut Connection, request: &Request<'_>) -> Result<(StatusCode, Rest<'a>), ProbeError> {
    if connection.speaks_http2() {
        let reply = http2::send(&mut connection.stream, request).await.map_err(ProbeError::failed)?;
        return Ok((reply.status, Rest::Http2(reply)));
    }
    match http1::send(&mut connection.stream, request).await {
        Ok((status, body)) => Ok((status, Rest::Http1(body))),
        Err(http1::Error::Io(error)) => Err(error.into()),
        Err(error) => Err(ProbeError::failed(error)),
    }
}

impl Body<'_> {
    /// Says whether the text came. How the body goes on or ends after it does not matter.
    async fn read_until(&mut self, wanted: &[u8]) -> bool {
        let mut searched = 0;
        while !wanted.is_empty() && !self.text[searched..].windows(wanted.len()).any(|window| window == wanted) {
            searched = self.text.len().saturating_sub(wanted.len());
            if !self.read_more().await {
                return false;
            }
        }
        true
    }

    async fn read_to_end(&mut self) {
        while self.read_more().await {}
    }

    /// Says whether there was more, within the size limit.
    async fn read_more(&mut self) -> bool {
        let room = MAX_BODY_BYTES - self.text.len();
        if room == 0 {
            return false;
        }
        let piece: Option<Bytes> = match &mut self.rest {
            Rest::Http1(body) => body.next().await,
            Rest::Http2(reply) => reply.next().await.unwrap_or_default(),
        };
        let Some(piece) = piece else { return false };
        self.text.extend(piece.iter().take(room));
        true
    }

    fn close(self) -> Vec<u8> {
        if let Rest::Http2(reply) = self.rest {
            reply.close();
        }
        self.text
    }
}

fn summary_of(status: StatusCode) -> String {
    match status.canonical_reason() {
        Some(reason) => format!("HTTP {} {reason}", status.as_u16()),
        None => format!("HTTP {}", status.as_u16()),
    }
}

fn lack_of_text(status: StatusCode, exchange: &HttpExchange) -> String {
    // In Consul's checks, `body` is what is sent.
    let may_mean_to_send = exchange.method != Method::GET && exchange.request_body.is_none();
    let hint = if may_mean_to_send { " (to send a body, use `request_body`)" } else { "" };
    format!("{}, but the body lacks the expected text{hint}.", summary_of(status))
}

/// Adds the start of the body to the summary, if the probe may show it.
fn failure(summary: String, body: &[u8], probe: &HttpProbe) -> ProbeError {
    let channel = &probe.exchange.channel;
    if !channel.quotes_reply {
        return ProbeError::Failed(summary);
    }
    let credentials = basic_credentials(&probe.url);
    let of_url = credentials.as_deref().into_iter().chain(probe.url.password()).map(|value| ("authorization", value));
    ProbeError::Quoting { summary, quote: format!(" {}", quote(body, channel.header_pairs().chain(of_url))) }
}
