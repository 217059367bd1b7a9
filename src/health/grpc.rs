//! The gRPC health probe: one call of `grpc.health.v1.Health/Check`.

use std::net::SocketAddr;

use prost::Message;

use super::ProbeError;
use super::client::{read_body, send};
use crate::model::Endpoint;

/// A message is preceded by a compression flag and its length.
const FRAME_HEAD_BYTES: usize = 5;
const SERVING: i32 = 1;
const NOT_SERVING: i32 = 2;

/// Request and reply each have a single field, number 1, which is how prost encodes a bare string or integer.
pub async fn probe(
    client: &reqwest::Client,
    target: &Endpoint,
    addresses: &[SocketAddr],
    service: &str,
    tls: bool,
) -> Result<String, ProbeError> {
    let scheme = if tls { "https" } else { "http" };
    let request = client
        .post(format!("{scheme}://{target}/grpc.health.v1.Health/Check"))
        .header("content-type", "application/grpc")
        .header("te", "trailers")
        .body(frame(&service.to_owned().encode_to_vec()));
    let mut response = send(request, addresses).await?;
    let mut body = Vec::new();
    read_body(&mut response, &mut body).await?;
    interpret(&response, &body, service)
}

fn frame(message: &[u8]) -> Vec<u8> {
    let mut frame = vec![0];
    frame.extend((message.len() as u32).to_be_bytes());
    frame.extend(message);
    frame
}

fn interpret(response: &reqwest::Response, body: &[u8], service: &str) -> Result<String, ProbeError> {
    if !response.status().is_success() {
        return Err(ProbeError::Failed(format!("HTTP {}", response.status())));
    }
    let health = body.get(FRAME_HEAD_BYTES..).and_then(|message| i32::decode(message).ok());
    let grpc_status = response.headers().get("grpc-status").map(|code| code.as_bytes());
    let failure = match (health, grpc_status) {
        (Some(SERVING), _) => return Ok("SERVING".into()),
        (Some(NOT_SERVING), _) => "NOT_SERVING".into(),
        (Some(other), _) => format!("health status {other}, which is not SERVING"),
        (None, Some(b"5")) => format!("the server knows no service {service:?} (NOT_FOUND)"),
        (None, Some(b"12")) => "the server has no health service (UNIMPLEMENTED)".into(),
        (None, Some(code @ ([_] | [_, _]))) => format!("gRPC status {}", code.escape_ascii()),
        (None, _) => "the reply is no gRPC health reply".into(),
    };
    Err(ProbeError::Failed(failure))
}
