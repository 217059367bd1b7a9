//! The gRPC health probe: one call of `grpc.health.v1.Health/Check`.

use std::io::Read;

use bytes::{Buf, Bytes};
use flate2::read::{GzDecoder, ZlibDecoder};
use hyper::{HeaderMap, Method, StatusCode};
use percent_encoding::percent_decode;
use prost::Message;
use tokio::time::Instant;

use super::connection::{Connection, HTTP_2, Route};
use super::quote::quote;
use super::request::Request;
use super::{ProbeError, http2};
use crate::model::check::GrpcCall;

const PATH: &str = "/grpc.health.v1.Health/Check";
const MAX_MESSAGE_BYTES: usize = 64 << 10;

const SERVING: i32 = 1;
/// The names of the health service's answers, by their numbers.
const HEALTH_NAMES: [&str; 4] = ["UNKNOWN", "SERVING", "NOT_SERVING", "SERVICE_UNKNOWN"];

const OK: usize = 0;
const NOT_FOUND: usize = 5;
const UNIMPLEMENTED: usize = 12;
const UNAUTHENTICATED: usize = 16;
/// The names of gRPC's status codes, by their numbers.
const STATUS_NAMES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

/// All that the server sent.
pub(super) struct Answer {
    pub(super) status: StatusCode,
    /// The headers, and the trailers in place of those of the same name.
    pub(super) metadata: HeaderMap,
    pub(super) body: Vec<u8>,
}

pub async fn probe(call: &GrpcCall, route: &Route<'_>, deadline: Instant) -> Result<String, ProbeError> {
    let mut request = Request::new(Method::POST, route.target, PATH.into(), &call.channel);
    request.add_default("content-type", "application/grpc");
    request.add_default("te", "trailers");
    // Request and reply each have a single field, number 1, which is how prost encodes a bare string or integer.
    request.body = frame(&call.service.encode_to_vec());

    let mut connection = Connection::open(route, &[HTTP_2], deadline).await?;
    let finding = match http2::send(&mut connection.stream, &request).await {
        Ok(reply) => read(reply).await.map_err(ProbeError::failed).and_then(|answer| interpret(&answer, call)),
        Err(error) => {
            // Some servers refuse a client without an alert.
            let cure = if request.is_secure {
                "give a `cert_file` if it wants one"
            } else {
                "set `tls: true` if it needs TLS"
            };
            Err(ProbeError::Failed(format!("{error}; check that this port speaks gRPC, and {cure}")))
        }
    };
    connection.close(finding)
}

async fn read(mut reply: http2::Reply<'_>) -> Result<Answer, http2::Error> {
    let mut answer = Answer { status: reply.status, metadata: std::mem::take(&mut reply.headers), body: Vec::new() };
    while let Some(piece) = reply.next().await? {
        answer.body.extend(piece);
        if answer.body.len() > MAX_MESSAGE_BYTES {
            return Ok(answer);
        }
    }
    answer.metadata.extend(reply.trailers().await?.unwrap_or_default());
    reply.close();
    Ok(answer)
}

/// A message is preceded by a flag for compression, and by its length.
pub(super) fn frame(message: &[u8]) -> Bytes {
    let mut frame = vec![0];
    frame.extend((message.len() as u32).to_be_bytes());
    frame.extend(message);
    frame.into()
}

/// Gives the health status in the first message.
fn health_in(answer: &Answer) -> Option<i32> {
    let mut body = answer.body.as_slice();
    let is_compressed = body.try_get_u8().ok()? != 0;
    let length = body.try_get_u32().ok()?;
    let message = body.get(..length as usize)?;
    if !is_compressed {
        return i32::decode(message).ok();
    }
    let decoder: Box<dyn Read> = match answer.metadata.get("grpc-encoding")?.as_bytes() {
        b"gzip" => Box::new(GzDecoder::new(message)),
        b"deflate" => Box::new(ZlibDecoder::new(message)),
        _ => return None,
    };
    let mut plain = Vec::new();
    decoder.take(MAX_MESSAGE_BYTES as u64).read_to_end(&mut plain).ok()?;
    i32::decode(plain.as_slice()).ok()
}

pub(super) fn interpret(answer: &Answer, call: &GrpcCall) -> Result<String, ProbeError> {
    let code = answer.metadata.get("grpc-status").and_then(|code| code.to_str().ok()?.parse().ok());
    let failure = match (code, health_in(answer)) {
        (Some(code), _) if code != OK => return Err(refusal(code, answer, call)),
        _ if !answer.status.is_success() => format!("HTTP {}; check that this port speaks gRPC", answer.status),
        (_, None) => "the reply is no gRPC health reply".into(),
        (None, Some(_)) => "the reply ends without a gRPC status; a proxy may be dropping its trailers".into(),
        (Some(_), Some(SERVING)) => return Ok("SERVING".into()),
        (Some(_), Some(other)) => match HEALTH_NAMES.get(other as usize) {
            Some(name) => (*name).into(),
            None => format!("health status {other}, which is not SERVING"),
        },
    };
    Err(ProbeError::Failed(failure))
}

fn refusal(code: usize, answer: &Answer, call: &GrpcCall) -> ProbeError {
    let name = STATUS_NAMES.get(code).unwrap_or(&"no known code");
    let summary = match code {
        NOT_FOUND => format!("the server knows no service {:?} ({name})", call.service),
        UNIMPLEMENTED => format!("the server has no health service ({name}); add grpc.health.v1, or use a `tcp` check"),
        UNAUTHENTICATED => format!("the server wants credentials ({name}); give them in `headers`"),
        _ => format!("gRPC status {code} ({name})"),
    };
    if call.channel.quotes_reply
        && let Some(message) = answer.metadata.get("grpc-message")
        && !message.is_empty()
    {
        let message = Vec::from_iter(percent_decode(message.as_bytes()));
        let quote = format!(". It says: {}", quote(&message, call.channel.header_pairs()));
        return ProbeError::Quoting { summary, quote };
    }
    ProbeError::Failed(summary)
}
