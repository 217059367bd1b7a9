//! wrk and dnsperf on one core, the server on the other, and the server's CPU time for the answers.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use crate::support::run;

const SERVER_CORE: &str = "0";
const LOAD_CORE: &str = "1";
const TICKS_PER_SECOND: f64 = 100.0;

pub fn on_server_core(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new("taskset");
    command.args(["-c", SERVER_CORE]).arg(program);
    command
}

pub async fn pin_to_server_core(pid: u32) {
    run(Command::new("taskset").args(["-apc", SERVER_CORE, &pid.to_string()])).await.success();
}

/// The process and its descendants, since NSD answers from a child.
pub fn family(pid: u32) -> Vec<u32> {
    let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    children.split_whitespace().flat_map(|child| family(child.parse().unwrap())).chain([pid]).collect()
}

pub fn cpu_seconds(pid: u32) -> f64 {
    let ticks = |pid| {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
        stat.rsplit_once(')')
            .unwrap()
            .1
            .split_whitespace()
            .skip(11)
            .take(2)
            .map(|field| field.parse::<f64>().unwrap())
            .sum::<f64>()
    };
    family(pid).into_iter().map(ticks).sum::<f64>() / TICKS_PER_SECOND
}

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

pub struct Report {
    pub answers: f64,
    text: String,
}

impl Report {
    /// wrk's figure, in seconds.
    pub fn p99(&self) -> f64 {
        let figure = word_after(&self.text, "     99%");
        let (number, unit) = figure.split_at(figure.find(char::is_alphabetic).unwrap());
        number.parse::<f64>().unwrap()
            * [("us", 1e-6), ("ms", 1e-3), ("s", 1.0)].iter().find(|known| known.0 == unit).unwrap().1
    }
}

impl Load {
    pub fn http(url: String) -> Self {
        Self::Http { url, headers: Vec::new() }
    }

    pub fn dns(server: SocketAddr, query: impl Into<String>) -> Self {
        Self::Dns { server, query: query.into(), tcp: false, expect: "NOERROR" }
    }

    /// Fails if any answer is an error.
    pub async fn apply(&self, seconds: u32) -> Report {
        let (mut command, seconds) = (Command::new("taskset"), seconds.to_string());
        command.args(["-c", LOAD_CORE]);
        match self {
            Self::Http { url, headers } => {
                command.args(["wrk", "--latency", "--timeout", "10s", "-t1", "-c32", "-d", &seconds, url]);
                let text = run(command.args(headers.iter().flat_map(|header| ["-H", header]))).await.success();
                assert!(!text.contains("Non-2xx") && !text.contains("Socket errors"), "{text}");
                let answers =
                    text.split_once(" requests in").unwrap().0.split_whitespace().last().unwrap().parse().unwrap();
                Report { answers, text }
            }
            Self::Dns { server, query, tcp, expect } => {
                let file = tempfile::NamedTempFile::new().unwrap();
                fs::write(&file, format!("{query}\n").repeat(1000)).unwrap();
                command.args([
                    "dnsperf",
                    "-e",
                    "-c4",
                    "-q64",
                    "-s127.0.0.1",
                    "-p",
                    &server.port().to_string(),
                    "-l",
                    &seconds,
                ]);
                let text =
                    run(command.args(["-m", if *tcp { "tcp" } else { "udp" }, "-d"]).arg(file.path())).await.success();
                let answers = word_after(&text, "Queries completed:");
                assert_eq!(word_after(&text, expect), answers, "{text}");
                Report { answers: answers.parse().unwrap(), text }
            }
        }
    }
}

pub fn word_after<'a>(text: &'a str, label: &str) -> &'a str {
    text.split_once(label)
        .and_then(|(_, rest)| rest.split_whitespace().next())
        .unwrap_or_else(|| panic!("no {label} in {text}"))
}

/// Answers per CPU-second for each server and load: the median of three rounds, taken in turn after a warm-up.
pub async fn compare<const N: usize>(entrants: [(u32, Load); N], seconds: u32) -> [f64; N] {
    let mut rates = [const { Vec::new() }; N];
    for round in 0..=3 {
        for ((pid, load), rates) in entrants.iter().zip(&mut rates) {
            let before = cpu_seconds(*pid);
            let answers = load.apply(if round == 0 { 1 } else { seconds }).await.answers;
            rates.push(answers / (cpu_seconds(*pid) - before));
        }
    }
    rates.map(|rates| crate::table::percentile(&rates[1..], 50))
}
