//! An HTTP client for one listener, on TCP or a Unix socket.

use std::net::SocketAddr;
use std::path::Path;

use reqwest::header::HeaderMap;
use reqwest::{Client, ClientBuilder, Method, RequestBuilder, Response};
use serde_json::Value;

use super::wait::{promptly, secs};

/// A client that uses no proxy and follows no redirect. Only [`try_get`](Self::try_get) survives a failed request.
#[derive(Clone)]
pub struct Http {
    client: Client,
    base: String,
}

impl Http {
    pub fn tcp(address: SocketAddr) -> Self {
        Self { client: Self::builder().build().unwrap(), base: format!("http://{address}") }
    }

    pub fn unix(socket: &Path) -> Self {
        Self { client: Self::builder().unix_socket(socket).build().unwrap(), base: "http://localhost".into() }
    }

    fn builder() -> ClientBuilder {
        // Without roots the client is quick to build.
        Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .redirect(reqwest::redirect::Policy::none())
            .read_timeout(secs(90))
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.base)
    }

    /// Begins a request that needs more than the other methods give. [`Reply::to`] sends it.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, self.url(path))
    }

    /// A GET that may find nobody listening.
    pub async fn try_get(&self, path: &str) -> reqwest::Result<Reply> {
        let response = self.request(Method::GET, path).send().await?;
        Reply::read(response).await
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.get_with(path, &[]).await
    }

    pub async fn get_with(&self, path: &str, headers: &[(&str, &str)]) -> Reply {
        let mut request = self.request(Method::GET, path);
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        Reply::to(request).await
    }

    /// The body of a GET that must give 200.
    pub async fn json(&self, path: &str) -> Value {
        self.get(path).await.expect(200).json()
    }

    /// `Value::Null` sends no body.
    pub async fn put(&self, path: &str, body: Value) -> Reply {
        self.send(Method::PUT, path, body).await
    }

    /// `Value::Null` sends no body.
    pub async fn post(&self, path: &str, body: Value) -> Reply {
        self.send(Method::POST, path, body).await
    }

    pub async fn delete(&self, path: &str) -> Reply {
        self.send(Method::DELETE, path, Value::Null).await
    }

    async fn send(&self, method: Method, path: &str, body: Value) -> Reply {
        let request = self.request(method, path);
        Reply::to(if body.is_null() { request } else { request.json(&body) }).await
    }

    /// Opens a stream of server-sent events.
    pub async fn events(&self, path: &str) -> Events {
        let response = self.request(Method::GET, path).send().await.unwrap();
        assert_eq!(response.status(), 200);
        super::assert_contains(response.headers()["content-type"].to_str().unwrap(), "text/event-stream");
        Events { response, buffer: Vec::new() }
    }
}

/// A response whose body has been read whole.
#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Reply {
    pub async fn to(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        Self::read(response).await.unwrap()
    }

    async fn read(response: Response) -> reqwest::Result<Self> {
        let status = response.status().as_u16();
        let headers = response.headers().clone();
        let text = response.text().await?;
        Ok(Self { status, headers, text })
    }

    #[track_caller]
    pub fn expect(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.text);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|error| panic!("{error} in: {self:?}"))
    }

    /// The cause named by a refusal, which must have this status.
    #[track_caller]
    pub fn error(self, status: u16) -> String {
        let body = self.expect(status).json();
        body["error"].as_str().filter(|cause| !cause.is_empty()).unwrap_or_else(|| panic!("no cause in {body}")).into()
    }

    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).unwrap_or_else(|| panic!("no {name} in {self:?}")).to_str().unwrap()
    }
}

/// An open stream of server-sent events.
pub struct Events {
    response: Response,
    buffer: Vec<u8>,
}

impl Events {
    /// The next event's name and data. Keep-alive comments are skipped.
    pub async fn next(&mut self) -> (String, Value) {
        promptly("an event", async {
            loop {
                let block = self.next_block().await;
                let field = |name| block.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
                if let Some(data) = field("data:") {
                    let name = field("event:").unwrap_or("message");
                    return (name.to_owned(), serde_json::from_str(data).unwrap());
                }
            }
        })
        .await
    }

    /// Waits until the agent ends the stream.
    pub async fn end(mut self) {
        promptly("the end of the stream", async { while self.response.chunk().await.unwrap().is_some() {} }).await;
    }

    /// Reads the lines up to the next empty one.
    async fn next_block(&mut self) -> String {
        loop {
            if let Some(end) = self.buffer.windows(2).position(|pair| pair == b"\n\n") {
                let block = self.buffer.drain(..end + 2).collect();
                return String::from_utf8(block).unwrap();
            }
            let chunk = self.response.chunk().await.unwrap().expect("the stream has ended");
            self.buffer.extend(chunk);
        }
    }
}
