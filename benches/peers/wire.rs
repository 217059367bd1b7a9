//! A bare, blocking HTTP client, whose own time stays out of the figures.

#![allow(clippy::disallowed_methods, reason = "the rule on threads is for the agent")]

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::task::{JoinHandle, spawn_blocking};

/// A reply that never comes fails the run.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// The time of day, which a Java peer can report too.
pub fn wall_seconds() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
}

/// One connection to an agent. It panics on any reply but 200.
pub struct Wire {
    stream: BufReader<TcpStream>,
    body: Vec<u8>,
}

/// A reply or an event that another thread waited for.
pub struct Arrival {
    /// The [`wall_seconds`] at which it was whole.
    pub at: f64,
    /// The length of the body, or of the event's data.
    pub bytes: usize,
    pub wire: Wire,
}

impl Wire {
    pub fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(LONGEST_WAIT)).unwrap();
        Self { stream: BufReader::with_capacity(1024, stream), body: Vec::new() }
    }

    pub fn ask(&mut self, path: &str) {
        self.stream.get_mut().write_all(format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes()).unwrap();
    }

    /// Reads up to the next line with the prefix, and returns the rest of that line.
    fn line_starting(&mut self, prefix: &str) -> String {
        for line in (&mut self.stream).lines() {
            if let Some(rest) = line.unwrap().strip_prefix(prefix) {
                return rest.to_owned();
            }
        }
        panic!("the connection ended before a line with {prefix:?}");
    }

    /// Reads a whole reply, and returns its index. That of a pick is empty.
    pub fn reply(&mut self) -> String {
        let status = self.line_starting("HTTP/1.1 ");
        assert_eq!(status, "200 OK");
        let mut index = String::new();
        let mut length = 0;
        while let Some((name, value)) = self.line_starting("").split_once(": ") {
            match name {
                "etag" => index = value.trim_matches('"').into(),
                "content-length" => length = value.parse().unwrap(),
                _ => {}
            }
        }
        self.body.resize(length, 0);
        self.stream.read_exact(&mut self.body).unwrap();
        index
    }

    /// Reads the next event of a stream, and returns its data.
    pub fn event(&mut self) -> String {
        self.line_starting("data: ")
    }

    /// Sends a request that the agent answers at the service's next change.
    pub fn long_poll(&mut self, service: &str) {
        self.ask(&format!("/v1/services/{service}"));
        let index = self.reply();
        self.ask(&format!("/v1/services/{service}?index={index}&wait=5m"));
    }

    pub fn reply_in_background(mut self) -> JoinHandle<Arrival> {
        spawn_blocking(move || {
            self.reply();
            Arrival { at: wall_seconds(), bytes: self.body.len(), wire: self }
        })
    }

    pub fn event_in_background(mut self) -> JoinHandle<Arrival> {
        spawn_blocking(move || {
            let data = self.event();
            Arrival { at: wall_seconds(), bytes: data.len(), wire: self }
        })
    }
}
