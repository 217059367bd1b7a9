//! A local HTTP service that misbehaves on request.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::network::free_address;
use super::wait::{eventually, ms};

/// How a [`Target`] answers each request.
#[derive(Clone, Debug)]
pub enum Behaviour {
    /// This status, with the body `request N`, which differs every time.
    Status(u16),
    /// These statuses in turn, for ever.
    Cycle(Vec<u16>),
    /// This status and body.
    Body(u16, String),
    /// 302 to this URL.
    Redirect(String),
    /// No reply.
    Hang,
    /// A header that grows by a byte at a time and never ends.
    DripHead,
    /// 200, then a body that grows by a byte at a time and never ends.
    DripBody,
    /// 200, then a body as fast as the client takes it, without end.
    Endless,
}

struct State {
    behaviour: Behaviour,
    connections: usize,
    requests: usize,
    open: usize,
    most_open: usize,
    last_request: String,
}

/// A service for the agent to check.
///
/// It runs on the test's runtime, so a test that blocks its thread stalls it.
pub struct Target {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
    server: JoinSet<()>,
}

impl Target {
    /// A service on loopback that answers 200.
    pub async fn start() -> Self {
        Self::with(Behaviour::Status(200)).await
    }

    pub async fn with(behaviour: Behaviour) -> Self {
        Self::at(free_address(), behaviour).await
    }

    pub async fn at(address: SocketAddr, behaviour: Behaviour) -> Self {
        let state =
            State { behaviour, connections: 0, requests: 0, open: 0, most_open: 0, last_request: String::new() };
        let mut target = Self { address, state: Arc::new(Mutex::new(state)), server: JoinSet::new() };
        target.listen().await;
        target
    }

    /// Closes the port and every connection.
    pub async fn stop(&mut self) {
        self.server.shutdown().await;
    }

    /// Opens the port again after [`stop`](Self::stop).
    pub async fn listen(&mut self) {
        // A child that another test is starting holds the old listener until its exec.
        let listener = eventually("the port is free", async || TcpListener::bind(self.address).await).await;
        let state = self.state.clone();
        self.server.spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let (stream, _) = listener.accept().await.unwrap();
                connections.spawn(serve(stream, state.clone()));
                while connections.try_join_next().is_some() {}
            }
        });
    }

    /// Changes the behaviour from the next request on.
    pub fn set(&self, behaviour: Behaviour) {
        self.state.lock().unwrap().behaviour = behaviour;
    }

    pub fn port(&self) -> u16 {
        self.address.port()
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    /// An entry for `services` with the id `<name>-1` and a quick HTTP check of this target.
    pub fn service(&self, name: &str) -> Value {
        let check = json!({"http": "/health", "interval": "100ms", "timeout": "5s", "rise": 2, "fall": 2});
        json!({"name": name, "id": format!("{name}-1"), "port": self.port(), "checks": [check]})
    }

    pub fn connections(&self) -> usize {
        self.state.lock().unwrap().connections
    }

    pub fn requests(&self) -> usize {
        self.state.lock().unwrap().requests
    }

    /// Waits for `count` further requests.
    #[track_caller]
    pub fn receives(&self, count: usize) -> impl Future<Output = ()> {
        let goal = self.requests() + count;
        eventually(format!("{count} more requests"), async move || self.requests() >= goal)
    }

    /// The most requests that were ever in progress at once.
    pub fn most_open(&self) -> usize {
        self.state.lock().unwrap().most_open
    }

    /// The request line and headers of the latest request.
    pub fn last_request(&self) -> String {
        self.state.lock().unwrap().last_request.clone()
    }
}

async fn serve(mut stream: TcpStream, state: Arc<Mutex<State>>) -> io::Result<()> {
    state.lock().unwrap().connections += 1;
    let (reader, mut writer) = stream.split();
    let mut reader = BufReader::new(reader);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if reader.read_line(&mut head).await? == 0 {
            return Ok(());
        }
    }
    let (behaviour, number) = {
        let mut state = state.lock().unwrap();
        state.requests += 1;
        state.open += 1;
        state.most_open = state.most_open.max(state.open);
        state.last_request = head;
        (state.behaviour.clone(), state.requests)
    };
    // Reading on is how a request that hangs learns that its client gave up.
    let mut sink = tokio::io::sink();
    tokio::select! {
        biased;
        _ = respond(&mut writer, behaviour, number) => {}
        _ = tokio::io::copy(&mut reader, &mut sink) => {}
    }
    state.lock().unwrap().open -= 1;
    Ok(())
}

async fn respond(writer: &mut (impl AsyncWrite + Unpin), behaviour: Behaviour, number: usize) -> io::Result<()> {
    const OPEN_BODY: &str = "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n";
    let whole = |status: u16, headers: &str, body: &str| {
        format!("HTTP/1.1 {status} Test\r\n{headers}connection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len())
    };
    let numbered = |status| whole(status, "", &format!("request {number}"));
    // The start is sent once, and then `repeat` bytes are sent again and again.
    let (start, repeat) = match behaviour {
        Behaviour::Status(status) => (numbered(status), 0),
        Behaviour::Cycle(statuses) => (numbered(statuses[(number - 1) % statuses.len()]), 0),
        Behaviour::Body(status, body) => (whole(status, "", &body), 0),
        Behaviour::Redirect(url) => (whole(302, &format!("location: {url}\r\n"), ""), 0),
        Behaviour::Hang => std::future::pending().await,
        Behaviour::DripHead => ("HTTP/1.1 200 OK\r\nx-drip: ".into(), 1),
        Behaviour::DripBody => (OPEN_BODY.into(), 1),
        Behaviour::Endless => (OPEN_BODY.into(), 65_536),
    };
    writer.write_all(start.as_bytes()).await?;
    let filler = vec![b'x'; repeat];
    if filler.is_empty() {
        return Ok(());
    }
    loop {
        writer.write_all(&filler).await?;
        if repeat == 1 {
            tokio::time::sleep(ms(25)).await;
        }
    }
}
