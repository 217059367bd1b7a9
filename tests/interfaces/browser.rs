//! Headless Chromium, through `tests/clients/js-browser`.

use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::support::peer::peers_dir;
use crate::support::{Peer, Value, eventually, json};

pub struct Browser {
    peer: Peer,
    _profile: TempDir,
}

impl Browser {
    pub async fn start() -> Self {
        let mut node = Command::new("node");
        let profile = TempDir::new().unwrap();
        node.arg(peers_dir().join("js-browser/peer.js")).env("TMPDIR", profile.path());
        Self { peer: Peer::start("browser", &mut node).await, _profile: profile }
    }

    async fn ask(&mut self, request: Value) -> Value {
        self.peer.call(request).await["value"].take()
    }

    /// `options` are those of a Playwright context. Gives the HTTP status.
    pub async fn open(&mut self, url: &str, options: Value) -> Value {
        self.ask(json!({"op": "open", "url": url, "options": options})).await
    }

    pub async fn evaluate(&mut self, script: &str) -> Value {
        self.ask(json!({"op": "evaluate", "script": script})).await
    }

    pub async fn search(&mut self, text: &str) {
        self.ask(json!({"op": "fill", "selector": "#search", "text": text})).await;
    }

    pub async fn click(&mut self, selector: &str) {
        self.ask(json!({"op": "click", "selector": selector})).await;
    }

    pub async fn screenshot(&mut self, path: &Path) {
        self.ask(json!({"op": "screenshot", "path": path})).await;
    }

    /// Errors, breaches of the page's policy, dialogs and requests to other sites, since the last call.
    pub async fn complaints(&mut self) -> Value {
        self.ask(json!({"op": "complaints"})).await
    }

    /// The text of each visible element that matches.
    pub async fn texts(&mut self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let script = format!("{all}.filter((found) => found.checkVisibility()).map((found) => found.innerText)");
        serde_json::from_value(self.evaluate(&script).await).unwrap()
    }

    /// Waits until a visible element that matches has this in its text.
    pub async fn shows(&mut self, selector: &str, part: &str) {
        self.waits(selector, part, |texts| texts.iter().any(|text| text.contains(part))).await;
    }

    /// Waits until the visible elements that match have exactly these texts.
    pub async fn lists(&mut self, selector: &str, expected: &[&str]) {
        self.waits(selector, expected, |texts| texts == expected).await;
    }

    async fn waits(&mut self, selector: &str, wanted: impl std::fmt::Debug, is_right: impl Fn(&[String]) -> bool) {
        eventually(format!("{wanted:?} in {selector}"), async || {
            let texts = self.texts(selector).await;
            if is_right(&texts) { Ok(()) } else { Err(texts) }
        })
        .await;
    }
}
