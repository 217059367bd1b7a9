use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use super::activity::HEAD_TIMEOUT;
use super::*;

const HOUR: Duration = Duration::from_secs(3600);
const LARGE_BYTES: usize = 4 << 20;

struct Pages;

impl Handler for Pages {
    async fn handle(&self, request: Request, _: ListenerKind) -> Reply {
        match request.uri().path() {
            "/slow" => sleep(HOUR).await,
            "/large" => return Ok(reply::body("text/plain", "x".repeat(LARGE_BYTES) + "end")),
            _ => {}
        }
        Ok(reply::body("text/plain", "end"))
    }

    fn handle_http2(&self, _: Request, _: ListenerKind) -> GrpcResponse {
        tonic::Status::unimplemented("no service").into_http()
    }

    fn may_be_long_poll(&self, _: &Uri) -> bool {
        false
    }
}

/// A listener whose clients come in through socket pairs.
struct Bench {
    server: Arc<Server<Pages>>,
    connections: Arc<Connections>,
    permits: Arc<Semaphore>,
}

impl Bench {
    fn with_limit(limit: usize) -> Self {
        let server = Server::new(Pages, Limits { connections: limit, waiting: 0 }, CancellationToken::new());
        Self { server, connections: Arc::default(), permits: Arc::new(Semaphore::new(limit)) }
    }

    /// Gives `None` if the connection gets no place.
    fn connect(&self) -> Option<UnixStream> {
        let place = self.connections.admit(self.permits.clone().try_acquire_owned().ok())?;
        let (client, accepted) = UnixStream::pair().unwrap();
        self.server.spawn_connection(accepted, None, Some(place), ListenerKind::Main);
        Some(client)
    }
}

async fn send(client: &mut UnixStream, path: &str) {
    client.write_all(format!("GET {path} HTTP/1.1\r\n\r\n").as_bytes()).await.unwrap();
}

/// Reads one reply, or up to the close.
async fn receive(client: &mut UnixStream) -> String {
    let mut reply = Vec::new();
    while !reply.ends_with(b"end") && client.read_buf(&mut reply).await.unwrap() > 0 {}
    String::from_utf8(reply).unwrap()
}

async fn is_served(client: &mut UnixStream) -> bool {
    send(client, "/").await;
    receive(client).await.starts_with("HTTP/1.1 200")
}

/// Lets the server's tasks run. Paused time jumps to the next timer whenever they wait for a socket, so it must be near.
async fn settle() {
    for _ in 0..10 {
        sleep(Duration::from_millis(1)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_connection_lasts_but_a_later_head_has_its_deadline() {
    let mut client = Bench::with_limit(1).connect().unwrap();
    send(&mut client, "/").await;
    settle().await;
    assert!(receive(&mut client).await.ends_with("end"));
    for pause in [Duration::from_secs(13), Duration::from_secs(91), 24 * HOUR] {
        sleep(pause).await;
        assert!(is_served(&mut client).await, "after {pause:?}");
    }

    sleep(HOUR).await;
    let began = Instant::now();
    client.write_all(b"GET / HT").await.unwrap();
    settle().await;
    assert!(receive(&mut client).await.starts_with("HTTP/1.1 408"));
    assert!((HEAD_TIMEOUT..2 * HEAD_TIMEOUT).contains(&began.elapsed()));
}

#[tokio::test(start_paused = true)]
async fn at_the_limit_only_idle_connections_give_way_and_the_longest_idle_first() {
    let bench = Bench::with_limit(4);
    let mut clients = Vec::new();
    for path in ["/slow", "/large", "/", "/"] {
        let mut client = bench.connect().unwrap();
        send(&mut client, path).await;
        settle().await;
        clients.push(client);
    }
    let [slow, unread, recent, old] = &mut clients[..] else { unreachable!() };
    receive(old).await;
    receive(recent).await;
    assert!(is_served(recent).await);

    let _first = bench.connect().unwrap();
    settle().await;
    assert_eq!(receive(old).await, "");

    send(recent, "/slow").await;
    settle().await;
    assert!(bench.connect().is_none());
    assert!(receive(unread).await.len() > LARGE_BYTES);
    assert!(receive(slow).await.ends_with("end"));
}

#[test]
fn the_canned_refusals_give_their_true_lengths() {
    for refusal in [TOO_MANY, TOO_SLOW] {
        let (head, body) = str::from_utf8(refusal).unwrap().split_once("\r\n\r\n").unwrap();
        assert!(head.contains(&format!("content-length: {}\r\n", body.len())), "{}", body.len());
    }
}
