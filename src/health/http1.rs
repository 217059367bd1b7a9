//! One exchange of HTTP/1, read as leniently as curl reads it.
//!
//! Health endpoints are often shell scripts behind xinetd or netcat. They answer before they read, end lines as they
//! please, miscount their length and close at once. hyper rightly refuses much of that, since it may reuse a connection.

use std::io::{self, ErrorKind};

use bytes::Bytes;
use hyper::{Method, StatusCode};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use super::request::Request;

/// This bounds all of a reply's lines together. It is curl's limit too.
const MAX_LINE_BYTES: u64 = 300 << 10;
/// A TLS record starts with one of these: an alert or a handshake.
const TLS_RECORD_TYPES: [u8; 2] = [0x15, 0x16];

/// Why there is no status.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the server closed the connection without a reply; if it wants a client certificate, give a `cert_file`")]
    Closed,
    #[error("the server closed the connection without a reply; if this port speaks TLS, set `tls: true`")]
    ClosedWithoutTls,
    #[error("this port speaks TLS; set `tls: true`, or use an https:// URL")]
    SpeaksTls,
    #[error("the reply is not HTTP/1; for another protocol, use a `grpc` or `tcp` check")]
    NotHttp,
    #[error("the reply's headers are over {} KiB", MAX_LINE_BYTES >> 10)]
    TooLong,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The rest of a reply whose head has been read.
pub struct Body<S> {
    reader: BufReader<S>,
    line_bytes_left: u64,
    is_chunked: bool,
    /// The bytes that are left of the body, or of the present chunk.
    left: u64,
}

/// Sends the request, and reads the head of the final reply.
pub async fn send<S: AsyncRead + AsyncWrite + Unpin>(
    mut stream: S,
    request: &Request<'_>,
) -> Result<(StatusCode, Body<S>), Error> {
    // A server that has answered and closed makes these fail, and its answer can still be read.
    _ = stream.write_all(&encode(request)).await;
    _ = stream.flush().await;

    let mut body = Body { reader: BufReader::new(stream), line_bytes_left: MAX_LINE_BYTES, is_chunked: false, left: 0 };
    loop {
        let Some(status) = body.read_status().await? else {
            return Err(if request.is_secure { Error::Closed } else { Error::ClosedWithoutTls });
        };
        body.read_headers().await?;
        if status.is_informational() && status != StatusCode::SWITCHING_PROTOCOLS {
            continue;
        }
        if request.method == Method::HEAD || matches!(status.as_u16(), 101 | 204 | 304) {
            body.is_chunked = false;
            body.left = 0;
        }
        return Ok((status, body));
    }
}

fn encode(request: &Request) -> Vec<u8> {
    let Request { method, path, authority, .. } = request;
    let mut head = format!("{method} {path} HTTP/1.1\r\nHost: {authority}\r\n");
    for (name, value) in &request.headers {
        head += &format!("{name}: {value}\r\n");
    }
    [head.as_bytes(), b"\r\n", &request.body].concat()
}

impl<S: AsyncRead + Unpin> Body<S> {
    /// Gives the next piece of the body. Gives `None` at its end, and also if the rest is missing or malformed.
    pub async fn next(&mut self) -> Option<Bytes> {
        if self.is_chunked && self.left == 0 {
            let line = self.read_filled_line().await.ok()??;
            let size = line.trim_start().split(|c: char| !c.is_ascii_hexdigit()).next()?;
            self.left = u64::from_str_radix(size, 16).ok()?;
            self.is_chunked = self.left > 0;
        }
        if self.left == 0 {
            return None;
        }
        let buffered = self.reader.fill_buf().await.ok()?;
        let length = self.left.min(buffered.len() as u64);
        let piece = Bytes::copy_from_slice(&buffered[..length as usize]);
        self.reader.consume(piece.len());
        self.left -= length;
        if piece.is_empty() { None } else { Some(piece) }
    }

    async fn read_status(&mut self) -> Result<Option<StatusCode>, Error> {
        // A binary protocol may never send a line's end.
        match self.reader.fill_buf().await {
            Ok([first, ..]) if TLS_RECORD_TYPES.contains(first) => return Err(Error::SpeaksTls),
            Ok([first, ..]) if !first.is_ascii_alphabetic() && !first.is_ascii_whitespace() => {
                return Err(Error::NotHttp);
            }
            Err(error) if !is_close(&error) => return Err(error.into()),
            _ => {}
        }
        let Some(line) = self.read_filled_line().await? else { return Ok(None) };
        status_in(&line).map(Some).ok_or(Error::NotHttp)
    }

    /// Notes how the body ends, and passes over every other line. A close ends the headers as a blank line does.
    async fn read_headers(&mut self) -> Result<(), Error> {
        let mut length = None;
        self.is_chunked = false;
        while let Some(line) = self.read_line().await?
            && !line.trim_end_matches(['\r', '\n']).is_empty()
        {
            let line = line.to_ascii_lowercase();
            if let Some(value) = line.strip_prefix("content-length:") {
                length = value.trim().parse().ok();
            } else if let Some(value) = line.strip_prefix("transfer-encoding:") {
                self.is_chunked |= value.contains("chunked");
            }
        }
        self.left = if self.is_chunked { 0 } else { length.unwrap_or(u64::MAX) };
        Ok(())
    }

    async fn read_filled_line(&mut self) -> Result<Option<String>, Error> {
        loop {
            let line = self.read_line().await?;
            if line.as_ref().is_none_or(|line| !line.trim().is_empty()) {
                return Ok(line);
            }
        }
    }

    /// Gives `None` once the server has closed the connection.
    async fn read_line(&mut self) -> Result<Option<String>, Error> {
        let mut line = Vec::new();
        let mut bounded = (&mut self.reader).take(self.line_bytes_left);
        if let Err(error) = bounded.read_until(b'\n', &mut line).await
            && !is_close(&error)
        {
            return Err(error.into());
        }
        self.line_bytes_left -= line.len() as u64;
        if self.line_bytes_left == 0 {
            return Err(Error::TooLong);
        }
        Ok(if line.is_empty() { None } else { Some(String::from_utf8_lossy(&line).into()) })
    }
}

/// A server that closes without reading sends a reset, and many end TLS without saying so.
fn is_close(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::BrokenPipe | ErrorKind::UnexpectedEof)
}

fn status_in(line: &str) -> Option<StatusCode> {
    let mut words = line.split_ascii_whitespace();
    let protocol = words.next()?.split('/').next()?;
    let code = words.next()?.split(|c: char| !c.is_ascii_digit()).next()?;
    if protocol.eq_ignore_ascii_case("HTTP") { code.parse().ok() } else { None }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use proptest::prelude::*;

    use super::*;
    use crate::model::Endpoint;
    use crate::model::check::Channel;

    /// The reply comes in two reads, split at `cut`.
    fn read(reply: &[u8], cut: usize) -> Result<(u16, Vec<u8>), Error> {
        let channel = Channel::default();
        let request = Request::new(Method::GET, &Endpoint { host: "a".into(), port: 1 }, "/".into(), &channel);
        let (start, rest) = reply.split_at(cut.min(reply.len()));
        let reading = async {
            let (status, mut body) = send(tokio::io::join(start.chain(rest), tokio::io::sink()), &request).await?;
            let mut text = Vec::new();
            while let Some(piece) = body.next().await {
                text.extend(piece);
            }
            Ok((status.as_u16(), text))
        };
        reading.now_or_never().unwrap()
    }

    #[test]
    fn what_is_no_reply_is_named() {
        let endless = format!("HTTP/1.1 200 OK\r\n{}", "a: b\r\n".repeat(60_000));
        assert!(matches!(read(endless.as_bytes(), 0), Err(Error::TooLong)));
        assert!(matches!(read(b"", 0), Err(Error::ClosedWithoutTls)));
        assert!(matches!(read(b"HTTP/1.1 100 Continue\r\n\r\n", 0), Err(Error::ClosedWithoutTls)));
        assert!(matches!(read(b"\x15\x03\x01\x00\x02\x02\x46", 0), Err(Error::SpeaksTls)));
        for reply in ["SSH-2.0-OpenSSH_9.2\r\n", "OK 200\n", "HTTP/1.1 2000 OK\r\n\r\n", "\0\0\0\x04"] {
            assert!(matches!(read(reply.as_bytes(), 0), Err(Error::NotHttp)), "{reply:?}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_body_is_read_whole_in_each_framing(
            chunks in prop::collection::vec("[a-z\r\n]{1,40}", 0..5),
            end in "\r?\n",
            cut in 0..200usize,
        ) {
            let text = chunks.concat();
            let framed = String::from_iter(chunks.iter().map(|chunk| format!("{:X};a{end}{chunk}{end}", chunk.len())));
            for rest in [
                format!("{end}{text}"),
                format!("Content-Length: {}{end}{end}{text}surplus", text.len()),
                format!("Content-Length: 1{end}TRANSFER-ENCODING: Chunked{end}{end}{framed}0{end}a: b{end}{end}"),
            ] {
                let reply = format!("HTTP/1.1 103 Early Hints{end}{end}HTTP/1.1 200{end}{rest}");
                prop_assert_eq!(read(reply.as_bytes(), cut).unwrap(), (200, text.clone().into_bytes()));
            }
        }

        #[test]
        fn no_reply_causes_a_panic(rest in "(content-length:|transfer-encoding:chunked|[0-9f]{1,17}|\r?\n|\\PC){0,20}", cut in 0..60usize) {
            let reply = format!("HTTP/1.1 200 OK\n{rest}");
            let (status, text) = read(reply.as_bytes(), cut).unwrap();
            prop_assert!(status == 200 && text.len() <= rest.len());
        }
    }
}
