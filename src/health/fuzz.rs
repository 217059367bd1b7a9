//! The fuzz target for what checks read: replies of HTTP/1, of gRPC and of the kernel.

use std::io::Read;

use flate2::Compression;
use flate2::read::GzEncoder;
use futures_util::FutureExt;
use hyper::header::{HeaderName, HeaderValue};
use hyper::{Method, StatusCode};
use tokio::io::AsyncReadExt;

use super::quote::quote;
use super::request::Request;
use super::{grpc, http1, sock_diag};
use crate::model::check::{Channel, GrpcCall};
use crate::model::{Endpoint, Secret};

const SECRET: &str = "hunter2";

pub fn reply(input: &[u8]) {
    let headers = vec![("Authorization".into(), Secret(format!("Bearer {SECRET}")))];
    let channel = Channel { headers, quotes_reply: true, ..Channel::default() };
    assert!(!quote(input, channel.header_pairs()).contains(SECRET), "the output shows a secret");
    let whole = read_http(input, &[], &channel);
    let (start, rest) = input.split_at(input.len() / 2);
    assert_eq!(read_http(start, rest, &channel), whole, "the outcome depends on how the bytes arrive");
    read_grpc(input, channel);
    _ = sock_diag::read_listeners(input, &mut Vec::new());
    _ = sock_diag::owner_in(input);
}

/// Gives the status and the body of a reply that comes in two reads.
fn read_http(start: &[u8], rest: &[u8], channel: &Channel) -> Option<(StatusCode, Vec<u8>)> {
    let request = Request::new(Method::GET, &Endpoint { host: "a".into(), port: 1 }, "/".into(), channel);
    let stream = tokio::io::join(AsyncReadExt::chain(start, rest), tokio::io::sink());
    let reading = async {
        let (status, mut body) = http1::send(stream, &request).await.ok()?;
        let mut text = Vec::new();
        while let Some(piece) = body.next().await {
            text.extend(piece);
        }
        Some((status, text))
    };
    reading.now_or_never().expect("nothing to wait for")
}

/// The input has a line for each header, and then the body.
fn read_grpc(input: &[u8], channel: Channel) {
    let mut lines = input.splitn(4, |byte| *byte == b'\n');
    let names = ["grpc-status", "grpc-encoding", "grpc-message"].map(HeaderName::from_static);
    let pairs = names.into_iter().zip(&mut lines);
    let metadata = pairs.filter_map(|(name, line)| Some((name, HeaderValue::from_bytes(line).ok()?))).collect();
    let answer = grpc::Answer { status: StatusCode::OK, metadata, body: lines.next().unwrap_or_default().into() };
    _ = grpc::interpret(&answer, &GrpcCall { channel, service: String::new() });
}

pub fn seeds() -> Vec<Vec<u8>> {
    const SERVING: &[u8] = b"\x08\x01";
    let mut packed = Vec::new();
    GzEncoder::new(SERVING, Compression::fast()).read_to_end(&mut packed).expect("bytes in memory");
    let listener = [&88_u32.to_ne_bytes()[..], &20_u16.to_ne_bytes(), &[0; 10], &[2, 10], &[1; 70]].concat();
    let end_of_list = [&20_u32.to_ne_bytes()[..], &3_u16.to_ne_bytes(), &[0; 14]].concat();
    vec![
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nUP".into(),
        b"HTTP/1.0 503\nTransfer-Encoding: chunked\n\n7;a\nhunter2\n0\na: b\n\n".into(),
        b"16\n\nBearer%20hunter2\n".into(),
        [b"0\n\n\n", &grpc::frame(SERVING)[..]].concat(),
        [b"0\ngzip\n\n\x01", &grpc::frame(&packed)[1..]].concat(),
        [listener, end_of_list].concat(),
    ]
}
