//! A TCP proxy that breaks the link to ZooKeeper, and counts what crosses it.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{fmt, io};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until};

use super::network::free_address;

/// The error with which an overloaded server refuses a request.
const THROTTLED: i32 = -127;
/// A frame crosses the link in pieces of at most this many bytes.
const PIECE: usize = 16 * 1024;
/// Like TCP's window, this bounds the bytes that are under way in one direction of a connection.
const WINDOW: usize = 4 * 1024 * 1024;
/// Timers are coarser than the time that a small piece takes, so a slow link may make up for this much lost time.
const BURST: Duration = Duration::from_millis(10);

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
    /// This count lets a connection see a cut that was healed before it looked.
    cuts: usize,
}

/// What the proxy does to the frames that it passes.
#[derive(Default)]
struct Settings {
    delay: Duration,
    latency: Duration,
    bandwidth: Option<usize>,
    /// All connections share the bandwidth. This is when the replies that were sent so far will have used it up.
    busy_until: Option<Instant>,
    drop_next_create_reply: bool,
    reads_to_throttle: usize,
    throttled_path: String,
}

/// A request and its reply.
struct Exchange {
    asked: Instant,
    delivered: Instant,
    reply_bytes: usize,
}

#[derive(Default)]
struct Traffic {
    connections: Vec<Instant>,
    /// The opcode of each request, in order.
    requests: Vec<i32>,
    reply_bytes: usize,
    dropped_replies: usize,
    throttled_reads: usize,
    largest_request: usize,
    largest_reply: usize,
    exchanges: Vec<Exchange>,
}

struct Shared {
    upstream: Mutex<SocketAddr>,
    parse: bool,
    settings: Mutex<Settings>,
    link: watch::Sender<Link>,
    traffic: Mutex<Traffic>,
}

/// A link to one server that a test can break or slow down. It displays as its connect string.
///
/// It runs on the test's runtime, so a test that blocks its thread stalls it.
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
            settings: Mutex::default(),
            link,
            traffic: Mutex::default(),
        });
        let mut server = JoinSet::new();
        let accepting = shared.clone();
        server.spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let (client, _) = listener.accept().await.unwrap();
                connections.spawn(accepting.clone().serve(client));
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
        self.shared.link.send_modify(|link| *link = Link { open: true, flowing: false, ..*link });
    }

    pub fn heal(&self) {
        self.shared.link.send_modify(|link| *link = Link { open: true, flowing: true, ..*link });
    }

    /// Holds each frame back for this long, both ways and one after another, which sets frames apart in time.
    pub fn delay(&self, delay: Duration) {
        self.shared.settings().delay = delay;
    }

    /// Makes everything arrive this much later, both ways. Frames overlap in flight, as they do on a long link.
    pub fn latency(&self, one_way: Duration) {
        self.shared.settings().latency = one_way;
    }

    /// Limits the replies of all connections together. A large frame arrives in pieces, and the server has to wait.
    pub fn bandwidth(&self, bytes_per_second: Option<usize>) {
        self.shared.settings().bandwidth = bytes_per_second;
    }

    /// Answers the next `count` reads and listings with error -127, in order and without carrying them out.
    /// A count of zero ends that.
    pub fn throttle_reads(&self, count: usize) {
        self.throttle_reads_of("", count);
    }

    /// Does the same for only those that name a path which contains `text`. A bulk read is refused as a whole.
    pub fn throttle_reads_of(&self, text: &str, count: usize) {
        let mut settings = self.shared.settings();
        settings.reads_to_throttle = count;
        settings.throttled_path = text.to_owned();
    }

    pub fn throttled_reads(&self) -> usize {
        self.shared.traffic().throttled_reads
    }

    /// Sends new connections to another server.
    pub fn point_to(&self, upstream: SocketAddr) {
        *self.shared.upstream.lock().unwrap() = upstream;
    }

    /// Lets the next of [`Opcode::CREATES`] that succeeds take effect, then closes the connection in place of the reply.
    pub fn drop_next_create_reply(&self) {
        self.shared.settings().drop_next_create_reply = true;
    }

    /// Calls off [`Self::drop_next_create_reply`], unless a create has met it already.
    pub fn keep_create_replies(&self) {
        self.shared.settings().drop_next_create_reply = false;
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

    /// The size of the largest request, without its length prefix. That is what `jute.maxbuffer` limits.
    pub fn largest_request(&self) -> usize {
        self.shared.traffic().largest_request
    }

    /// The size of the largest reply, without its length prefix.
    pub fn largest_reply(&self) -> usize {
        self.shared.traffic().largest_reply
    }

    /// The most reply bytes that were ever asked for and not yet delivered, which a server may have to hold in memory.
    /// A reply counts from its request on, but only if it arrived in the end.
    pub fn most_bytes_in_flight(&self) -> usize {
        let mut changes = Vec::new();
        for exchange in &self.shared.traffic().exchanges {
            changes.push((exchange.asked, exchange.reply_bytes as isize));
            changes.push((exchange.delivered, -(exchange.reply_bytes as isize)));
        }
        changes.sort();
        let mut in_flight = 0;
        let mut most = 0;
        for (_, change) in changes {
            in_flight += change;
            most = most.max(in_flight);
        }
        most as usize
    }

    /// Starts all the counts again from zero.
    pub fn reset_counts(&self) {
        *self.shared.traffic() = Traffic::default();
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

/// A request that the server has yet to answer.
struct Pending {
    asked: Instant,
    throttled: bool,
    /// The connection ends in place of the reply, if the request succeeds.
    doomed: bool,
}

/// The unanswered requests of one connection, by xid.
type Unanswered = Mutex<HashMap<i32, Pending>>;

struct Piece {
    bytes: Vec<u8>,
    due: Instant,
    _room: OwnedSemaphorePermit,
}

/// The sending end of one direction of a connection.
struct Wire {
    pieces: mpsc::UnboundedSender<Piece>,
    window: Arc<Semaphore>,
}

impl Wire {
    async fn send(&self, bytes: &[u8], latency: Duration) {
        let room = self.window.clone().acquire_many_owned(bytes.len() as u32).await.unwrap();
        let piece = Piece { bytes: bytes.to_vec(), due: Instant::now() + latency, _room: room };
        // The receiving end only goes away when the connection ends.
        let _ = self.pieces.send(piece);
    }
}

// After the handshake, a request is a length, an xid and an opcode. A reply is a length, an xid, a zxid and an error.
const XID_AT: usize = 4;
const OPCODE_AT: usize = 8;
const ERROR_AT: usize = 16;

fn int(frame: &[u8], at: usize) -> i32 {
    i32::from_be_bytes(frame[at..at + 4].try_into().unwrap())
}

fn opcode(request: &[u8]) -> i32 {
    let opcode = int(request, OPCODE_AT);
    if opcode == Opcode::Multi as i32 && int(request, OPCODE_AT + 4) == Opcode::Check as i32 {
        return Opcode::Check as i32;
    }
    opcode
}

fn is_among(opcode: i32, opcodes: &[Opcode]) -> bool {
    opcodes.iter().any(|&known| known as i32 == opcode)
}

fn framed(fields: &[&[u8]]) -> Vec<u8> {
    let body = fields.concat();
    [&(body.len() as u32).to_be_bytes(), &body[..]].concat()
}

/// A request that has no effect, and whose reply holds the place of a throttled one's: whether `/` exists.
fn stand_in(xid: i32) -> Vec<u8> {
    let no_watch = [0];
    framed(&[&xid.to_be_bytes(), &(Opcode::Exists as i32).to_be_bytes(), &1_i32.to_be_bytes(), b"/", &no_watch])
}

impl Shared {
    fn traffic(&self) -> MutexGuard<'_, Traffic> {
        self.traffic.lock().unwrap()
    }

    fn settings(&self) -> MutexGuard<'_, Settings> {
        self.settings.lock().unwrap()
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
        let (from_client, to_client) = client.split();
        let (from_server, to_server) = server.split();
        let unanswered = Unanswered::default();
        tokio::select! {
            result = self.carry(|wire| self.send_requests(from_client, wire, &unanswered), to_server) => result,
            result = self.carry(|wire| self.send_replies(from_server, wire, &unanswered), to_client) => result,
        }
    }

    /// Delivers each piece that `sender` puts on the wire when it is due. Ends when the sender has and all have arrived.
    async fn carry<F: Future>(
        &self,
        sender: impl FnOnce(Wire) -> F,
        mut receiver: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let (pieces, mut under_way) = mpsc::unbounded_channel();
        let sending = async {
            sender(Wire { pieces, window: Arc::new(Semaphore::new(WINDOW)) }).await;
            Ok(())
        };
        let delivering = async {
            while let Some(piece) = under_way.recv().await {
                if piece.due > Instant::now() {
                    sleep_until(piece.due.into()).await;
                }
                self.flowing().await;
                receiver.write_all(&piece.bytes).await?;
            }
            io::Result::Ok(())
        };
        tokio::try_join!(sending, delivering)?;
        Ok(())
    }

    async fn send_requests(&self, mut client: impl AsyncRead + Unpin, wire: Wire, unanswered: &Unanswered) {
        let mut greeted = false;
        while let Ok(mut frame) = self.next(&mut client).await {
            if self.parse && greeted {
                let xid = int(&frame, XID_AT);
                let pending = self.admit(&frame);
                if pending.throttled {
                    frame = stand_in(xid);
                }
                unanswered.lock().unwrap().insert(xid, pending);
            }
            greeted = true;
            let latency = self.settings().latency;
            for piece in frame.chunks(PIECE) {
                wire.send(piece, latency).await;
            }
        }
    }

    /// Counts a request, and decides its fate.
    fn admit(&self, request: &[u8]) -> Pending {
        let opcode = opcode(request);
        let mut settings = self.settings();
        let mut traffic = self.traffic();
        traffic.requests.push(opcode);
        traffic.largest_request = traffic.largest_request.max(request.len() - 4);

        let is_read = is_among(opcode, Opcode::READS) || is_among(opcode, Opcode::LISTINGS);
        let throttled = is_read
            && settings.reads_to_throttle > 0
            && String::from_utf8_lossy(request).contains(&settings.throttled_path);
        if throttled {
            settings.reads_to_throttle -= 1;
            traffic.throttled_reads += 1;
        }
        let doomed = settings.drop_next_create_reply && is_among(opcode, Opcode::CREATES);
        Pending { asked: Instant::now(), throttled, doomed }
    }

    async fn send_replies(&self, mut server: impl AsyncRead + Unpin, wire: Wire, unanswered: &Unanswered) {
        let mut greeted = false;
        while let Ok(mut frame) = self.next(&mut server).await {
            self.traffic().reply_bytes += frame.len();
            let mut pending = None;
            if self.parse && greeted {
                pending = unanswered.lock().unwrap().remove(&int(&frame, XID_AT));
                let mut traffic = self.traffic();
                traffic.largest_reply = traffic.largest_reply.max(frame.len() - 4);
            }
            greeted = true;
            if let Some(pending) = &pending {
                if pending.throttled {
                    frame = framed(&[&frame[XID_AT..ERROR_AT], &THROTTLED.to_be_bytes()]);
                }
                if pending.doomed && int(&frame, ERROR_AT) == 0 && self.settings().drop_next_create_reply {
                    self.settings().drop_next_create_reply = false;
                    self.traffic().dropped_replies += 1;
                    return;
                }
            }
            let latency = self.settings().latency;
            let mut delivered = Instant::now();
            for piece in frame.chunks(PIECE) {
                self.use_bandwidth(piece.len()).await;
                delivered = Instant::now() + latency;
                wire.send(piece, latency).await;
            }
            if let Some(Pending { asked, .. }) = pending {
                self.traffic().exchanges.push(Exchange { asked, delivered, reply_bytes: frame.len() });
            }
        }
    }

    /// Waits for as long as the link takes to send this many bytes of a reply.
    async fn use_bandwidth(&self, bytes: usize) {
        let now = Instant::now();
        let sent = {
            let mut settings = self.settings();
            let Some(bytes_per_second) = settings.bandwidth else { return };
            let start = settings.busy_until.unwrap_or(now).max(now - BURST);
            let sent = start + Duration::from_secs_f64(bytes as f64 / bytes_per_second as f64);
            settings.busy_until = Some(sent);
            sent
        };
        if sent > now {
            sleep_until(sent.into()).await;
        }
    }

    /// The next frame or the end of the stream, once the link lets it through.
    async fn next(&self, reader: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
        let read = async {
            if self.parse {
                let length = reader.read_u32().await?;
                // A client with a read-only session sends this word in place of a frame, on a connection of its own.
                if length.to_be_bytes() == *b"isro" {
                    return Err(io::ErrorKind::InvalidData.into());
                }
                let mut frame = length.to_be_bytes().to_vec();
                frame.resize(4 + length as usize, 0);
                reader.read_exact(&mut frame[4..]).await?;
                return Ok(frame);
            }
            let mut bytes = Vec::with_capacity(16_384);
            let length = reader.read_buf(&mut bytes).await?;
            if length == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(bytes) }
        };
        let result = read.await;
        let delay = self.settings().delay;
        if !delay.is_zero() {
            sleep(delay).await;
        }
        self.flowing().await;
        result
    }
}
