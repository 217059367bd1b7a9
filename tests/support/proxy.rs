//! A TCP proxy that breaks the link to ZooKeeper, and counts what crosses it.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fmt, io};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::network::free_address;

/// ZooKeeper's request types.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Opcode {
    Create = 1,
    Delete = 2,
    Exists = 3,
    GetData = 4,
    SetData = 5,
    GetAcl = 6,
    GetChildren = 8,
    Sync = 9,
    Ping = 11,
    GetChildren2 = 12,
    /// A multi that starts with a version check. The agent sends one on each connection, and it writes nothing.
    Check = 13,
    Multi = 14,
    Create2 = 15,
    RemoveWatches = 18,
    CreateContainer = 19,
    MultiRead = 22,
    SetWatches = 101,
    SetWatches2 = 105,
    AddWatch = 106,
    CloseSession = -11,
}

impl Opcode {
    pub const READS: &[Self] = &[Self::Exists, Self::GetData, Self::MultiRead];
    pub const LISTINGS: &[Self] = &[Self::GetChildren, Self::GetChildren2];
    /// The requests that can create an instance's node.
    pub const CREATES: &[Self] = &[Self::Create, Self::Create2, Self::Multi];
    pub const WRITES: &[Self] =
        &[Self::Create, Self::Create2, Self::CreateContainer, Self::Delete, Self::SetData, Self::Multi];
}

#[derive(Clone, Copy)]
struct Link {
    open: bool,
    flowing: bool,
    /// Lets a connection see a cut that was healed before it looked.
    cuts: usize,
}

#[derive(Default)]
struct Traffic {
    connections: Vec<Instant>,
    /// Their opcodes, in order.
    requests: Vec<i32>,
    reply_bytes: usize,
    drop_next_create_reply: bool,
    dropped_replies: usize,
}

struct Shared {
    upstream: Mutex<SocketAddr>,
    parse: bool,
    delay: Mutex<Duration>,
    link: watch::Sender<Link>,
    traffic: Mutex<Traffic>,
}

/// It displays as its connect string. It runs on the test's runtime, so a test that blocks its thread stalls it.
pub struct Proxy {
    pub address: SocketAddr,
    shared: Arc<Shared>,
    _server: JoinSet<()>,
}

impl Proxy {
    /// A proxy for ZooKeeper's plain client protocol.
    pub async fn start(upstream: SocketAddr) -> Self {
        Self::at(free_address(), upstream, true).await
    }

    /// A proxy for any other protocol, TLS included. It sees connections and bytes, but no requests.
    pub async fn opaque(upstream: SocketAddr) -> Self {
        Self::at(free_address(), upstream, false).await
    }

    pub async fn at(address: SocketAddr, upstream: SocketAddr, parse: bool) -> Self {
        let listener = TcpListener::bind(address).await.unwrap();
        let link = watch::Sender::new(Link { open: true, flowing: true, cuts: 0 });
        let shared = Arc::new(Shared {
            upstream: upstream.into(),
            parse,
            delay: Mutex::default(),
            link,
            traffic: Mutex::default(),
        });
        let (mut server, accepting) = (JoinSet::new(), shared.clone());
        server.spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                connections.spawn(accepting.clone().serve(listener.accept().await.unwrap().0));
                while connections.try_join_next().is_some() {}
            }
        });
        Self { address, shared, _server: server }
    }

    /// Closes every connection, and each new one at once.
    pub fn cut(&self) {
        self.shared.link.send_modify(|link| *link = Link { open: false, flowing: false, cuts: link.cuts + 1 });
    }

    /// Passes nothing either way, not even a close. What was held back arrives on healing, as TCP would resend it.
    pub fn blackhole(&self) {
        self.shared.link.send_modify(|link| (link.open, link.flowing) = (true, false));
    }

    pub fn heal(&self) {
        self.shared.link.send_modify(|link| (link.open, link.flowing) = (true, true));
    }

    /// Holds each frame back for this long, both ways, as distance would.
    pub fn delay(&self, delay: Duration) {
        *self.shared.delay.lock().unwrap() = delay;
    }

    /// Sends new connections to another server.
    pub fn point_to(&self, upstream: SocketAddr) {
        *self.shared.upstream.lock().unwrap() = upstream;
    }

    /// Lets the next of [`Opcode::CREATES`] that succeeds take effect, then closes the connection in place of the reply.
    pub fn drop_next_create_reply(&self) {
        self.shared.traffic().drop_next_create_reply = true;
    }

    pub fn dropped_replies(&self) -> usize {
        self.shared.traffic().dropped_replies
    }

    /// Connection attempts, those during a cut included.
    pub fn connections(&self) -> usize {
        self.shared.traffic().connections.len()
    }

    pub fn connection_times(&self) -> Vec<Instant> {
        self.shared.traffic().connections.clone()
    }

    /// The number of requests of these types.
    pub fn requests(&self, opcodes: &[Opcode]) -> usize {
        self.positions(opcodes).len()
    }

    /// Where the requests of these types came among all requests.
    pub fn positions(&self, opcodes: &[Opcode]) -> Vec<usize> {
        let requests = &self.shared.traffic().requests;
        (0..requests.len()).filter(|&at| opcodes.iter().any(|&opcode| opcode as i32 == requests[at])).collect()
    }

    /// Bytes from the server, which show a bulk read that counts as one request.
    pub fn reply_bytes(&self) -> usize {
        self.shared.traffic().reply_bytes
    }

    /// Starts all the counts again from zero.
    pub fn reset_counts(&self) {
        let mut traffic = self.shared.traffic();
        *traffic = Traffic { drop_next_create_reply: traffic.drop_next_create_reply, ..Traffic::default() };
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

impl Shared {
    fn traffic(&self) -> std::sync::MutexGuard<'_, Traffic> {
        self.traffic.lock().unwrap()
    }

    async fn serve(self: Arc<Self>, client: TcpStream) {
        self.traffic().connections.push(Instant::now());
        let mut link = self.link.subscribe();
        let cuts = link.borrow().cuts;
        tokio::select! {
            biased;
            _ = link.wait_for(|link| !link.open || link.cuts != cuts) => {}
            _ = self.relay(client) => {}
        }
    }

    async fn flowing(&self) {
        self.link.subscribe().wait_for(|link| link.flowing).await.unwrap();
    }

    async fn relay(&self, mut client: TcpStream) -> io::Result<()> {
        self.flowing().await;
        let upstream = *self.upstream.lock().unwrap();
        let mut server = TcpStream::connect(upstream).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let ((mut from_client, mut to_client), (mut from_server, mut to_server)) = (client.split(), server.split());

        // After the handshake, a request is a length, an xid and an opcode; a reply is a length, an xid, a zxid and
        // an error code.
        let int = |frame: &[u8], at: usize| i32::from_be_bytes(frame[at..at + 4].try_into().unwrap());
        let creates = Mutex::new(Vec::new());
        let requests = async {
            for number in 0_u64.. {
                let frame = self.next(&mut from_client).await?;
                if self.parse && number > 0 {
                    let is_check = int(&frame, 8) == Opcode::Multi as i32 && int(&frame, 12) == Opcode::Check as i32;
                    let opcode = int(&frame, if is_check { 12 } else { 8 });
                    let mut traffic = self.traffic();
                    traffic.requests.push(opcode);
                    if traffic.drop_next_create_reply && Opcode::CREATES.iter().any(|&create| create as i32 == opcode) {
                        creates.lock().unwrap().push(int(&frame, 4));
                    }
                }
                to_server.write_all(&frame).await?;
            }
            Ok(())
        };
        let replies = async {
            loop {
                let frame = self.next(&mut from_server).await?;
                {
                    let mut traffic = self.traffic();
                    traffic.reply_bytes += frame.len();
                    let created =
                        creates.lock().unwrap().iter().any(|&xid| xid == int(&frame, 4) && int(&frame, 16) == 0);
                    if created && std::mem::take(&mut traffic.drop_next_create_reply) {
                        traffic.dropped_replies += 1;
                        return Ok(());
                    }
                }
                to_client.write_all(&frame).await?;
            }
        };
        tokio::select! {
            result = requests => result,
            result = replies => result,
        }
    }

    /// The next frame or the end of the stream, once the link lets it through.
    async fn next(&self, reader: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
        let read = async {
            if self.parse {
                let length = reader.read_u32().await?;
                let mut frame = length.to_be_bytes().to_vec();
                frame.resize(4 + length as usize, 0);
                reader.read_exact(&mut frame[4..]).await?;
                return Ok(frame);
            }
            let mut bytes = Vec::with_capacity(16_384);
            if reader.read_buf(&mut bytes).await? == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(bytes) }
        };
        let result = read.await;
        let delay = *self.delay.lock().unwrap();
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        self.flowing().await;
        result
    }
}
