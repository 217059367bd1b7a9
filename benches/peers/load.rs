//! Load from wrk and dnsperf. They run on one core and the server on the other.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use crate::support::run;
use crate::table::percentile;
use crate::usage::cpu_seconds;

const SERVER_CORE: &str = "0";
const LOAD_CORE: &str = "1";
const ROUNDS: usize = 3;

fn on_core(core: &str, program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new("taskset");
    command.args(["-c", core]).arg(program);
    command
}

pub fn on_server_core(program: impl AsRef<std::ffi::OsStr>) -> Command {
    on_core(SERVER_CORE, program)
}

pub async fn pin_to_server_core(pid: u32) {
    run(Command::new("taskset").args(["-apc", SERVER_CORE, &pid.to_string()])).await.success();
}

/// One request, which is repeated as fast as the server answers it.
#[derive(Clone)]
pub enum Load {
    Http {
        url: String,
        headers: Vec<&'static str>,
    },
    /// `query` is a name and a type; every reply must have the code `expect`.
    Dns {
        server: SocketAddr,
        query: String,
        tcp: bool,
        expect: &'static str,
    },
}

/// What wrk or dnsperf printed about one run.
pub struct Report {
    pub answers: f64,
    text: String,
}

impl Report {
    /// The 99th percentile of latency in seconds. Only wrk reports it.
    pub fn p99(&self) -> f64 {
        let figure = word_after(&self.text, "     99%");
        let (number, unit) = figure.split_at(figure.find(char::is_alphabetic).unwrap());
        let seconds_per_unit = match unit {
            "us" => 1e-6,
            "ms" => 1e-3,
            "s" => 1.0,
            _ => panic!("unknown unit in {figure}"),
        };
        number.parse::<f64>().unwrap() * seconds_per_unit
    }
}

impl Load {
    pub fn http(url: String) -> Self {
        Self::Http { url, headers: Vec::new() }
    }

    pub fn dns(server: SocketAddr, query: impl Into<String>) -> Self {
        Self::Dns { server, query: query.into(), tcp: false, expect: "NOERROR" }
    }

    /// Runs the load, and panics if any answer is an error.
    pub async fn apply(&self, seconds: u32) -> Report {
        match self {
            Self::Http { url, headers } => wrk(url, headers, seconds).await,
            Self::Dns { server, query, tcp, expect } => dnsperf(*server, query, *tcp, expect, seconds).await,
        }
    }

    /// Runs the load, and returns the answers per CPU-second of the server with this pid.
    pub async fn rate(&self, pid: u32, seconds: u32) -> f64 {
        let cpu_before = cpu_seconds(pid);
        let report = self.apply(seconds).await;
        report.answers / (cpu_seconds(pid) - cpu_before)
    }
}

async fn wrk(url: &str, headers: &[&str], seconds: u32) -> Report {
    let mut command = on_core(LOAD_CORE, "wrk");
    command.args(["--latency", "--timeout", "10s", "-t1", "-c32", "-d", &seconds.to_string(), url]);
    for header in headers {
        command.args(["-H", header]);
    }
    let text = run(&mut command).await.success();
    assert!(!text.contains("Non-2xx") && !text.contains("Socket errors"), "{text}");
    let (up_to_count, _) = text.split_once(" requests in").unwrap();
    let answers = up_to_count.split_whitespace().last().unwrap().parse().unwrap();
    Report { answers, text }
}

async fn dnsperf(server: SocketAddr, query: &str, tcp: bool, expect: &str, seconds: u32) -> Report {
    let queries = tempfile::NamedTempFile::new().unwrap();
    fs::write(&queries, format!("{query}\n").repeat(1000)).unwrap();
    let transport = if tcp { "tcp" } else { "udp" };
    let mut command = on_core(LOAD_CORE, "dnsperf");
    command.args(["-e", "-c4", "-q64", "-s127.0.0.1", "-p", &server.port().to_string()]);
    command.args(["-l", &seconds.to_string(), "-m", transport, "-d"]).arg(queries.path());
    let text = run(&mut command).await.success();
    let answers = word_after(&text, "Queries completed:");
    assert_eq!(word_after(&text, expect), answers, "{text}");
    Report { answers: answers.parse().unwrap(), text }
}

fn word_after<'a>(text: &'a str, label: &str) -> &'a str {
    text.split_once(label)
        .and_then(|(_, rest)| rest.split_whitespace().next())
        .unwrap_or_else(|| panic!("no {label} in {text}"))
}

/// Answers per CPU-second for each server's pid and load: the median of three rounds, taken in turn after a warm-up.
pub async fn compare<const N: usize>(servers: [(u32, Load); N], seconds: u32) -> [f64; N] {
    for (_, load) in &servers {
        load.apply(1).await;
    }
    let mut rates = [const { Vec::new() }; N];
    for _ in 0..ROUNDS {
        for ((pid, load), rates) in servers.iter().zip(&mut rates) {
            let rate = load.rate(*pid, seconds).await;
            rates.push(rate);
        }
    }
    rates.map(|rates| percentile(&rates, 50))
}
