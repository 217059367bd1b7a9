//! Holding `http` checks to curl's verdict on the same server.

use std::process::Command;

use crate::checks::quick;
use crate::support::*;
use crate::{fails_with, offline};

/// The status keeps this many results of a check.
const HISTORY: usize = 30;

/// Checks with the verdicts that they must have.
#[derive(Default)]
pub struct Trials(Vec<Trial>);

struct Trial {
    id: String,
    port: u16,
    check: Value,
    /// Text that the output of a failure must have. `None` if it must pass.
    failure: Option<String>,
}

impl Trials {
    pub fn passes(&mut self, id: &str, port: u16, check: Value) {
        self.0.push(Trial { id: id.into(), port, check, failure: None });
    }

    pub fn fails(&mut self, id: &str, port: u16, check: Value, cause: &str) {
        self.0.push(Trial { id: id.into(), port, check, failure: Some(cause.into()) });
    }

    /// curl must give each verdict, and the agent must give it in each of several runs.
    pub async fn compare(self, runs: usize) {
        assert!(runs <= HISTORY);
        for trial in &self.0 {
            let verdict = async || {
                let output = run(&mut trial.curl()).await;
                if trial.is_passed_by(&output) == trial.failure.is_none() { Ok(()) } else { Err(output) }
            };
            // The server may still be starting, and curl itself can lose the race with a reset.
            eventually(format!("curl agrees on {}", trial.id), verdict).await;
        }
        let services = Vec::from_iter(self.0.iter().map(|trial| quick(&trial.id, trial.port, trial.check.clone())));
        let agent = offline(json!({"services": services})).await;
        for Trial { id, failure, .. } in &self.0 {
            let check = eventually(format!("{id} has run {runs} times"), async || {
                let check = agent.local(id).await["checks"][0].clone();
                if check["history"].as_array().unwrap().len() >= runs { Ok(check) } else { Err(check) }
            })
            .await;
            assert!(
                check["history"].as_array().unwrap().iter().all(|passed| *passed == failure.is_none()),
                "{id}: {check}"
            );
            assert!(!check.to_string().contains("Other"), "{id}: {check}");
            if let Some(cause) = failure {
                fails_with(&agent, id, cause).await;
            }
        }
    }
}

impl Trial {
    /// Writes the check as curl's arguments.
    fn curl(&self) -> Command {
        let text = |key: &str| self.check[key].as_str();
        let mut curl = Command::new("curl");
        curl.args(["--disable", "--noproxy", "*", "--max-time", "5", "-fsS"]);
        let options = [
            ("ca_file", "--cacert"),
            ("cert_file", "--cert"),
            ("key_file", "--key"),
            ("unix_socket", "--unix-socket"),
            ("method", "--request"),
            ("request_body", "--data-raw"),
        ];
        for (key, option) in options {
            if let Some(value) = text(key) {
                curl.args([option, value]);
            }
        }
        for (name, value) in self.check["headers"].as_object().into_iter().flatten() {
            curl.args(["--header", &format!("{name}: {}", value.as_str().unwrap())]);
        }
        if self.check["verify"] == false {
            curl.arg("--insecure");
        }
        let written = text("http").unwrap();
        if !written.starts_with('/') {
            curl.arg(written);
            return curl;
        }
        let has_tls = ["tls", "verify", "ca_file"].iter().any(|key| !self.check[key].is_null());
        let scheme = if has_tls { "https" } else { "http" };
        let host = text("server_name").unwrap_or("127.0.0.1");
        let port = self.port;
        curl.args(["--connect-to", "::127.0.0.1:", &format!("{scheme}://{host}:{port}{written}")]);
        curl
    }

    /// A check of the body is `curl | grep`, which does not mind how the body ends.
    fn is_passed_by(&self, output: &Output) -> bool {
        match self.check["body"].as_str() {
            Some(wanted) => output.stdout.contains(wanted),
            None => output.code == Some(0),
        }
    }
}
