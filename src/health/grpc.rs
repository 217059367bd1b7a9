//! The gRPC health probe: one call of `grpc.health.v1.Health/Check`.

use std::net::SocketAddr;

use prost::Message;

use super::client::{read_body, send};
use super::{Miss, Outcome};
use crate::model::Endpoint;

/// A message is preceded by a compression flag and its length.
const FRAME_HEAD_BYTES: usize = 5;

/// Request and reply each have a single field, number 1, which is how prost encodes a bare string or integer.
pub async fn probe(
    client: &reqwest::Client,
    target: &Endpoint,
    addresses: &[SocketAddr],
    service: &str,
    tls: bool,
) -> Result<String, Miss> {
    let message = service.to_owned().encode_to_vec();
    let request = client
        .post(format!("{}://{target}/grpc.health.v1.Health/Check", if tls { "https" } else { "http" }))
        .header("content-type", "application/grpc")
        .header("te", "trailers")
        .body([&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat());
    let mut response = send(request, addresses).await?;
    let mut body = Vec::new();
    read_body(&mut response, &mut body).await?;
    interpret(&response, &body, service).map_err(Miss::Failed)
}

fn interpret(response: &reqwest::Response, body: &[u8], service: &str) -> Outcome {
    match (
        body.get(FRAME_HEAD_BYTES..).map(i32::decode),
        response.headers().get("grpc-status").map(|code| code.as_bytes()),
    ) {
        _ if !response.status().is_success() => Err(format!("HTTP {}", response.status())),
        (Some(Ok(1)), _) => Ok("SERVING".into()),
        (Some(Ok(2)), _) => Err("NOT_SERVING".into()),
        (Some(Ok(other)), _) => Err(format!("health status {other}, which is not SERVING")),
        (_, Some(b"5")) => Err(format!("the server knows no service {service:?} (NOT_FOUND)")),
        (_, Some(b"12")) => Err("the server has no health service (UNIMPLEMENTED)".into()),
        (_, Some(code @ ([_] | [_, _]))) => Err(format!("gRPC status {}", code.escape_ascii())),
        _ => Err("the reply is no gRPC health reply".into()),
    }
}
