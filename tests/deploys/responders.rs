//! HTTP checks of servers that bend the rules, beside curl.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixListener;
use std::time::Duration;

use crate::oracle::Trials;
use crate::support::*;

const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nUP";
const BAD_REQUEST: &str = "HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n";

/// Each connection gets a thread, which answers as promptly as a separate process would.
pub fn serve(respond: impl Fn(TcpStream) + Clone + Send + 'static) -> u16 {
    let listener = TcpListener::bind(free_address()).unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let respond = respond.clone();
            std::thread::spawn(move || respond(stream));
        }
    });
    port
}

/// Reads a request with its body, and minds the letter case of `Content-Length`.
pub fn read_request(stream: impl Read) -> String {
    let mut reader = BufReader::new(stream);
    let mut request = String::new();
    while !request.ends_with("\r\n\r\n") && reader.read_line(&mut request).is_ok_and(|length| length > 0) {}
    let length = request.lines().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
    _ = reader.take(length.unwrap_or(0)).read_to_string(&mut request);
    request
}

fn replying(reply: impl Into<String>) -> u16 {
    let reply = reply.into();
    serve(move |mut stream| {
        read_request(&stream);
        _ = stream.write_all(reply.as_bytes());
    })
}

/// It passes only a request that has each of these parts.
fn demanding(parts: &'static [&str]) -> u16 {
    serve(move |mut stream| {
        let request = read_request(&stream);
        let reply = if parts.iter().all(|part| request.contains(part)) { OK } else { BAD_REQUEST };
        _ = stream.write_all(reply.as_bytes());
    })
}

fn reset(stream: TcpStream) {
    socket2::SockRef::from(&stream).set_linger(Some(Duration::ZERO)).unwrap();
}

#[tokio::test]
async fn a_server_that_answers_before_it_reads_passes_every_run() {
    let mut trials = Trials::default();
    let lingering = serve(|mut stream| {
        _ = stream.write_all(OK.as_bytes());
        std::thread::sleep(ms(100));
    });
    let closing = serve(|mut stream| _ = stream.write_all(OK.as_bytes()));
    let resetting = serve(|mut stream| {
        _ = stream.write_all(OK.as_bytes());
        reset(stream);
    });
    let resetting_after_reading = serve(|mut stream| {
        read_request(&stream);
        _ = stream.write_all(OK.as_bytes());
        reset(stream);
    });
    for (id, port) in [("lingers", lingering), ("closes", closing), ("reads-and-resets", resetting_after_reading)] {
        trials.passes(id, port, json!({"http": "/", "body": "UP"}));
    }
    let unsynced = serve(|mut stream| _ = stream.write_all(b"HTTP/1.1 503 Service Unavailable\r\n\r\nnot synced"));
    trials.fails("unsynced", unsynced, json!({"http": "/"}), "HTTP 503 Service Unavailable not synced");
    trials.compare(30).await;

    // curl mostly loses this race.
    let checks = json!([{"http": "/", "body": "UP", "interval": "10ms"}, {"tcp": resetting, "interval": "10ms"}]);
    let agent = crate::offline(json!({"services": [crate::service("resets", resetting, checks)]})).await;
    eventually("both have run", async || agent.metric("zoocar_checks_total", &[("result", "pass")]).await >= 100.0)
        .await;
    assert_eq!(agent.metric("zoocar_checks_total", &[("result", "fail")]).await, 0.0);
}

#[tokio::test]
async fn replies_that_curl_reads_are_read() {
    let many_headers = format!("HTTP/1.1 200 OK\r\n{}\r\nUP", "Set-Cookie: a=b\r\n".repeat(500));
    let long_header = format!("HTTP/1.1 200 OK\r\nPolicy: {}\r\n\r\nUP", "a".repeat(60_000));
    let mut trials = Trials::default();
    for (id, reply) in [
        ("version-1-0", "HTTP/1.0 200 OK\r\n\r\nUP"),
        ("bare-line-feeds", "HTTP/1.1 200 OK\nContent-Type: text/plain\n\nUP\n"),
        ("no-reason", "HTTP/1.1 200\r\n\r\nUP"),
        ("foreign-reason", "HTTP/1.1 200 Très bien\x7f\r\n\r\nUP"),
        ("odd-headers", "HTTP/1.1 200 OK\r\nA b: c\r\nD : e\r\nF: g\r\n h\r\nÜ: \x01\r\n\r\nUP"),
        ("many-headers", &many_headers),
        ("long-header", &long_header),
        (
            "interim",
            "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 200 OK\r\n\r\nUP",
        ),
        ("short-body", "HTTP/1.1 200 OK\r\nContent-Length: 40\r\n\r\nUP"),
        ("long-body", "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nUP\r\n\r\n"),
        ("split-chunks", "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1;a=b\r\nU\r\n1\r\nP\r\n0\r\n\r\n"),
        ("words-after-size", "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2 x\r\nUP\r\n0\r\n\r\n"),
        ("no-last-chunk", "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nUP\r\n"),
        (
            "chunks-and-length",
            "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nUP\r\n0\r\n\r\n",
        ),
    ] {
        trials.passes(id, replying(reply), json!({"http": "/", "body": "UP"}));
    }
    trials.passes("status-line-alone", replying("HTTP/1.1 200 OK\n"), json!({"http": "/"}));
    let stalling = serve(|mut stream| {
        _ = stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n");
        _ = std::io::copy(&mut stream, &mut std::io::sink());
    });
    trials.passes("no-content", stalling, json!({"http": "/"}));
    trials.fails("other-text", replying(OK), json!({"http": "/", "body": "READY"}), "lacks the expected text");
    trials.fails("silent", replying(""), json!({"http": "/"}), "closed the connection without a reply");
    trials.fails("not-http", replying("+PONG\r\n"), json!({"http": "/"}), "not HTTP");
    let plain = serve(|mut stream| _ = stream.write_all(BAD_REQUEST.as_bytes()));
    trials.fails("not-tls", plain, json!({"http": "/", "verify": false}), "set `tls: false`");
    trials.compare(2).await;
}

#[tokio::test]
async fn requests_are_written_as_curl_writes_them() {
    let mut trials = Trials::default();
    let form = demanding(&["POST /a?b=c HTTP/1.1\r\nHost: 127.0.0.1:", "x-www-form-urlencoded\r\n", "\r\n\r\na=é"]);
    trials.passes("form", form, json!({"http": "/a?b=c", "request_body": "a=é"}));
    let typed = demanding(&["PUT /", "\r\nContent-Type: application/json\r\n", "\r\nX-API-key: k\r\n", "\r\n\r\n{}"]);
    let headers = json!({"Content-Type": "application/json", "X-API-key": "k"});
    trials.passes("typed", typed, json!({"http": "/", "method": "PUT", "headers": headers, "request_body": "{}"}));
    let guarded = demanding(&["\r\nAuthorization: Basic dTpwQHM=\r\n", "\r\nAccept: */*\r\n"]);
    trials.passes("guarded", guarded, json!({"http": format!("http://u:p%40s@localhost:{guarded}/")}));

    let directory = tempfile::tempdir().unwrap();
    let socket = directory.path().join("app.sock");
    let listener = UnixListener::bind(&socket).unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            read_request(&stream);
            _ = stream.write_all(OK.as_bytes());
        }
    });
    trials.passes("socket", free_port(), json!({"http": "/", "unix_socket": socket}));
    trials.passes("socket-by-url", free_port(), json!({"http": "http://app.invalid/", "unix_socket": socket}));
    let missing = directory.path().join("missing.sock");
    trials.fails("no-socket", replying(OK), json!({"http": "/", "unix_socket": missing}), "missing.sock: No such file");
    trials.compare(2).await;
}

#[tokio::test]
async fn a_reply_that_repeats_a_header_does_not_show_it() {
    let port = serve(|mut stream| {
        let request = read_request(&stream);
        _ = write!(stream, "HTTP/1.1 401 No\r\n\r\n{request}");
    });
    let mut trials = Trials::default();
    let headers = json!({"Authorization": "Bearer hunter2"});
    trials.fails("header", port, json!({"http": "/", "headers": headers}), "Authorization: *** ");
    trials.fails("url", port, json!({"http": format!("http://u:hunter2@127.0.0.1:{port}/")}), "Authorization: ***");
    trials.compare(1).await;
}

#[tokio::test]
async fn a_timeout_says_what_was_awaited() {
    let stalling = |reply: &'static str| {
        serve(move |mut stream| {
            _ = stream.write_all(reply.as_bytes());
            _ = std::io::copy(&mut stream, &mut std::io::sink());
        })
    };
    let services = [
        crate::service("body", stalling("HTTP/1.1 200 OK\r\n\r\nDOWN"), json!([{"http": "/", "body": "UP"}])),
        crate::service("handshake", stalling(""), json!([{"http": "/", "verify": false}])),
    ];
    let agent = crate::offline(json!({"services": services})).await;
    crate::fails_with(&agent, "body", "lacking the expected text. DOWN").await;
    crate::fails_with(&agent, "handshake", "timed out in the TLS handshake").await;
}
