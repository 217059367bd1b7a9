//! One exchange of HTTP/2. It runs in the probe's own task, so a timeout leaves nothing behind.

use std::pin::pin;

use bytes::Bytes;
use futures_util::FutureExt;
use h2::RecvStream;
use hyper::{HeaderMap, StatusCode};

use super::connection::Stream;
use super::request::Request;

const MAX_HEADER_BYTES: u32 = 300 << 10;
/// These belong to HTTP/1, and HTTP/2 forbids them.
const CONNECTION_HEADERS: [&str; 5] = ["connection", "keep-alive", "proxy-connection", "transfer-encoding", "upgrade"];

/// Why an exchange broke off.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the path or the `Host` header is not valid in HTTP/2")]
    InvalidRequest,
    #[error("HTTP/2 failed: {}", cause_of(.0))]
    Broken(#[from] h2::Error),
}

/// Leaves out the text of a server's GOAWAY, which may repeat a header.
fn cause_of(error: &h2::Error) -> String {
    match error.reason() {
        Some(reason) if error.is_go_away() && error.is_remote() => format!("the server ended the connection: {reason}"),
        _ => error.to_string(),
    }
}

/// A reply whose head has been read.
pub struct Reply<'a> {
    pub status: StatusCode,
    pub headers: HeaderMap,
    body: RecvStream,
    driver: Driver<'a>,
}

/// The connection's reading and writing, which goes on only while someone waits through it. `None` once it has ended.
struct Driver<'a>(Option<Box<h2::client::Connection<&'a mut Stream>>>);

pub async fn send<'a>(stream: &'a mut Stream, request: &Request<'_>) -> Result<Reply<'a>, Error> {
    let head = head_of(request).ok_or(Error::InvalidRequest)?;
    let mut builder = h2::client::Builder::new();
    let (sender, connection) =
        builder.enable_push(false).max_header_list_size(MAX_HEADER_BYTES).handshake(stream).await?;
    let mut driver = Driver(Some(Box::new(connection)));
    let mut sender = driver.during(sender.ready()).await?;
    let (response, mut upload) = sender.send_request(head, request.body.is_empty())?;
    if !request.body.is_empty() {
        upload.send_data(request.body.clone(), true)?;
    }
    let (head, body) = driver.during(response).await?.into_parts();
    Ok(Reply { status: head.status, headers: head.headers, body, driver })
}

fn head_of(request: &Request) -> Option<hyper::Request<()>> {
    let scheme = if request.is_secure { "https" } else { "http" };
    let uri = hyper::Uri::builder().scheme(scheme).authority(request.authority.trim()).path_and_query(&request.path);
    let mut head = hyper::Request::builder().method(&request.method).uri(uri.build().ok()?);
    for (name, value) in &request.headers {
        if !CONNECTION_HEADERS.iter().any(|forbidden| name.eq_ignore_ascii_case(forbidden)) {
            head = head.header(*name, value.trim());
        }
    }
    head.body(()).ok()
}

impl Reply<'_> {
    /// Gives the next piece of the body, or `None` at its end.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        let Some(piece) = self.driver.during(self.body.data()).await.transpose()? else { return Ok(None) };
        _ = self.body.flow_control().release_capacity(piece.len());
        Ok(Some(piece))
    }

    /// Call it after the body's end.
    pub async fn trailers(&mut self) -> Result<Option<HeaderMap>, Error> {
        Ok(self.driver.during(self.body.trailers()).await?)
    }

    /// Tells the server that we are leaving, so that it logs no error. It never waits.
    pub fn close(self) {
        drop(self.body);
        if let Driver(Some(connection)) = self.driver {
            _ = connection.now_or_never();
        }
    }
}

impl Driver<'_> {
    async fn during<T>(&mut self, waiting: impl Future<Output = T>) -> T {
        let mut waiting = pin!(waiting);
        if let Some(connection) = &mut self.0 {
            tokio::select! {
                biased;
                output = &mut waiting => return output,
                // The stream hears of any error, and keeps what came before it.
                _ = connection => self.0 = None,
            }
        }
        waiting.await
    }
}
