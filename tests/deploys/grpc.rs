//! gRPC checks of the forms of reply that grpc-java's health service never sends.

use std::io::Write;

use bytes::Bytes;
use flate2::write::GzEncoder;
use hyper::{HeaderMap, Response};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};

use crate::checks::quick;
use crate::support::*;
use crate::{fails_with, offline};

const SERVING: &[u8] = &[8, 1];

fn frame(is_compressed: bool, message: &[u8]) -> Bytes {
    [&[u8::from(is_compressed), 0, 0, 0, message.len() as u8], message].concat().into()
}

/// The request's `form` header says how to answer.
async fn answer(stream: impl AsyncRead + AsyncWrite + Unpin) -> Option<()> {
    let mut connection = h2::server::handshake(stream).await.ok()?;
    let (request, mut responder) = connection.accept().await?.ok()?;
    let form = request.headers()["form"].to_str().unwrap();
    let mut gzip = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(SERVING).unwrap();
    let (message, code) = match form {
        "serving" => (Some(frame(false, SERVING)), Some(0)),
        "compressed" => (Some(frame(true, &gzip.finish().unwrap())), Some(0)),
        "unknown" => (Some(frame(false, &[])), Some(0)),
        "serving-then-error" => (Some(frame(false, SERVING)), Some(13)),
        "no-trailers" => (Some(frame(false, SERVING)), None),
        "not-found" => (None, Some(5)),
        _ => (None, Some(12)),
    };
    let mut trailers = HeaderMap::new();
    if let Some(code) = code {
        trailers.insert("grpc-status", code.into());
        trailers.insert("grpc-message", format!("its%20words%20on%20{form}").parse().unwrap());
    }
    let head = Response::builder().header("content-type", "application/grpc").header("grpc-encoding", "gzip");
    let mut head = head.body(()).unwrap();
    if form == "trailers-only" {
        head.headers_mut().extend(trailers);
        responder.send_response(head, true).ok()?;
    } else {
        let mut body = responder.send_response(head, false).ok()?;
        body.send_data(message.unwrap_or_default(), code.is_none()).ok()?;
        if code.is_some() {
            body.send_trailers(trailers).ok()?;
        }
    }
    while connection.accept().await.is_some_and(|request| request.is_ok()) {}
    Some(())
}

#[tokio::test]
async fn the_status_counts_wherever_it_comes() {
    let listener = TcpListener::bind(free_address()).await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("grpc.sock");
    let socket = UnixListener::bind(&path).unwrap();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                Ok((stream, _)) = listener.accept() => tokio::spawn(answer(stream)),
                Ok((stream, _)) = socket.accept() => tokio::spawn(answer(stream)),
            };
        }
    });
    let failures = [
        ("unknown", "UNKNOWN"),
        ("serving-then-error", "gRPC status 13 (INTERNAL). It says: its words on ***"),
        ("no-trailers", "without a gRPC status"),
        ("not-found", "knows no service \"a.B\" (NOT_FOUND)"),
        ("unimplemented", "no health service (UNIMPLEMENTED)"),
        ("trailers-only", "no health service (UNIMPLEMENTED)"),
    ];
    let check = |form| json!({"grpc": "a.B", "headers": {"form": form}});
    let mut services = Vec::from_iter(failures.map(|(form, _)| quick(form, port, check(form))));
    services.extend(["serving", "compressed"].map(|form| quick(form, port, check(form))));
    let mut through_socket = check("serving");
    through_socket["unix_socket"] = json!(path);
    services.push(quick("socket", free_port(), through_socket));
    let agent = offline(json!({"services": services})).await;
    for id in ["serving", "compressed", "socket"] {
        agent.judges(id, "up").await;
    }
    for (id, cause) in failures {
        fails_with(&agent, id, cause).await;
    }
}
