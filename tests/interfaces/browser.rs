//! Headless Chromium and Firefox, through `tests/clients/js-browser`.

use std::fmt::Debug;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use futures_util::future::join_all;
use tempfile::TempDir;

use crate::support::peer::peers_dir;
use crate::support::{PATIENCE, Peer, Signal, Value, eventually, json, ms};

/// Several browsers in step. Each does every action, and each must meet every expectation.
pub struct Browsers {
    peers: Vec<(&'static str, Peer)>,
    _profiles: TempDir,
}

impl Browsers {
    pub async fn start() -> Self {
        Self::of(&["chromium", "firefox"]).await
    }

    pub async fn of(names: &[&'static str]) -> Self {
        let profiles = TempDir::new().unwrap();
        let start = async |name: &&'static str| {
            let mut node = Command::new("node");
            node.arg(peers_dir().join("js-browser/peer.js")).arg(name);
            node.env("TMPDIR", profiles.path()).env("HOME", profiles.path());
            (*name, Peer::start(name, &mut node).await)
        };
        let peers = join_all(names.iter().map(start)).await;
        Self { peers, _profiles: profiles }
    }

    /// Gives each browser's name and answer.
    async fn ask(&mut self, request: Value) -> Vec<(&'static str, Value)> {
        let ask =
            async |(name, peer): &mut (&'static str, Peer)| (*name, peer.call(request.clone()).await["value"].take());
        join_all(self.peers.iter_mut().map(ask)).await
    }

    /// `options` may have a `password`, a `viewport` and a `colorScheme`.
    pub async fn open(&mut self, url: &str, options: Value) {
        self.ask(json!({"op": "open", "url": url, "options": options})).await;
    }

    pub async fn run(&mut self, script: &str) {
        self.ask(json!({"op": "evaluate", "script": format!("{{ {script} }}; null")})).await;
    }

    pub async fn search(&mut self, text: &str) {
        self.ask(json!({"op": "fill", "selector": "#search", "text": text})).await;
    }

    pub async fn click(&mut self, selector: &str) {
        self.shows(selector, "").await;
        self.ask(json!({"op": "click", "selector": selector})).await;
    }

    /// Presses the mouse button on an element, until [`Self::release`].
    pub async fn hold(&mut self, selector: &str) {
        self.ask(json!({"op": "hold", "selector": selector})).await;
    }

    pub async fn release(&mut self) {
        self.ask(json!({"op": "release"})).await;
    }

    pub async fn press(&mut self, key: &str) {
        self.ask(json!({"op": "press", "key": key})).await;
    }

    pub async fn screenshot(&mut self, path: &Path) {
        self.ask(json!({"op": "screenshot", "path": path})).await;
    }

    /// Fails if there has been an error, a breach of the page's policy, a dialog or a request to another site.
    pub async fn assert_no_complaints(&mut self) {
        for (name, complaints) in self.ask(json!({"op": "complaints"})).await {
            assert_eq!(complaints, json!([]), "{name}");
        }
    }

    /// Waits until the script gives this value.
    pub async fn gives(&mut self, script: &str, expected: impl Into<Value>) {
        let expected = expected.into();
        self.waits(script, &expected, |value| *value == expected).await;
    }

    /// Waits until the first element that matches is wholly in the window, with nothing on top of it.
    pub async fn has_in_view(&mut self, selector: &str) {
        let script = format!(
            "{{ const found = document.querySelector({});
                const box = found?.getBoundingClientRect();
                const front = box && document.elementFromPoint(box.left + box.width / 2, box.top + box.height / 2);
                Boolean(box && box.top >= 0 && box.bottom <= innerHeight && found.contains(front)) }}",
            json!(selector)
        );
        self.gives(&script, true).await;
    }

    /// Waits until a visible element that matches has this in its text.
    pub async fn shows(&mut self, selector: &str, part: &str) {
        let has_part = |text: &Value| text.as_str().unwrap().contains(part);
        self.waits(&texts(selector), part, |texts| texts.as_array().unwrap().iter().any(has_part)).await;
    }

    /// Waits until the visible elements that match have exactly these texts.
    pub async fn lists(&mut self, selector: &str, expected: &[&str]) {
        self.gives(&texts(selector), expected).await;
    }

    /// Waits until this many visible elements match.
    pub async fn counts(&mut self, selector: &str, expected: usize) {
        self.gives(&format!("{}.length", texts(selector)), expected).await;
    }

    async fn waits(&mut self, script: &str, wanted: impl Debug, is_right: impl Fn(&Value) -> bool) {
        eventually(format!("{wanted:?} from {script}"), async || {
            let mut answers = self.ask(json!({"op": "evaluate", "script": script})).await;
            answers.retain(|(_, value)| !is_right(value));
            if answers.is_empty() { Ok(()) } else { Err(answers) }
        })
        .await;
    }
}

/// A peer that is simply killed would leave its browser running. On SIGINT, Puppeteer kills the browser and exits.
impl Drop for Browsers {
    fn drop(&mut self) {
        let deadline = Instant::now() + PATIENCE;
        for (_, peer) in &mut self.peers {
            if peer.process.ended().is_none() {
                peer.process.signal(Signal::SIGINT);
            }
            while peer.process.ended().is_none() && Instant::now() < deadline {
                std::thread::sleep(ms(10));
            }
        }
    }
}

/// A script that gives the text of each visible element that matches.
fn texts(selector: &str) -> String {
    let all = format!("[...document.querySelectorAll({})]", json!(selector));
    format!("{all}.filter((found) => found.checkVisibility()).map((found) => found.innerText.trim())")
}
