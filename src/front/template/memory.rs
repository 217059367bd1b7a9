//! What a destination last held for each call, for when the catalog cannot say.

use std::cell::LazyCell;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::answers::{Answer, Answers, Call};
use super::recover::Outline;
use crate::config::template::Template;
use crate::state_dir::{StateDir, Survives};

/// The answers from which one text was rendered.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct RenderRecord {
    /// It shows whether the file still has that text.
    text_hash: u64,
    answers: Vec<(Call, Arc<Answer>)>,
}

/// Keeps the record of one destination across restarts.
pub struct Memory {
    directory: StateDir,
    name: String,
    record: Option<Arc<RenderRecord>>,
}

impl Memory {
    pub fn new(directory: StateDir, destination: &Path) -> Self {
        let name = format!("templates/{:016x}.json", xxh3_64(destination.as_os_str().as_encoded_bytes()));
        Self { directory, name, record: None }
    }

    /// Call it once the file has the text. It does not wait for the disk.
    pub fn keep(&mut self, text: &[u8], answers: &Answers) {
        let answers = answers.clone().into_iter().collect();
        let record = Arc::new(RenderRecord { text_hash: xxh3_64(text), answers });
        if self.record.as_ref() != Some(&record) {
            self.directory.save(&self.name, record.clone(), Survives::Crash);
            self.record = Some(record);
        }
    }

    /// The latest record. Until this process has one of its own, it reads the one on disk.
    pub async fn record(&mut self) -> Option<Arc<RenderRecord>> {
        if self.record.is_none()
            && let Ok(Some(stored)) = self.directory.read(&self.name).await
        {
            self.record = Some(stored.data);
        }
        self.record.clone()
    }
}

/// All that can tell what a file holds for a call.
pub struct Evidence {
    pub template: Arc<Template>,
    /// It is empty if there is no file.
    pub file: Vec<u8>,
    pub record: Option<Arc<RenderRecord>>,
    /// The answers that are known.
    pub answers: Answers,
    /// The text with those answers, and an empty list for every other call.
    pub text: Option<Vec<u8>>,
}

impl Evidence {
    /// What the file holds for those of the calls where that can be told. It blocks.
    pub fn recall(&self, calls: Vec<Call>) -> Answers {
        let file = String::from_utf8_lossy(&self.file);
        let holds_nothing = file.trim().is_empty() || self.text.as_ref() == Some(&self.file);
        let exact_record = self.record.as_ref().filter(|record| record.text_hash == xxh3_64(&self.file));
        // An outline takes two renderings, so it is made only if a call needs it.
        let outline = LazyCell::new(|| Outline::of(&self.template, &self.answers));
        let mut recalled = Answers::new();
        for call in calls {
            if let Some(answer) = exact_record.and_then(|record| record.answer(&call)) {
                recalled.insert(call, answer);
            } else if holds_nothing || exact_record.is_some_and(|record| record.never_asked_about(&call)) {
                recalled.insert(call, Arc::new(Answer::Nothing));
            } else if let Some(backends) = outline.as_ref().and_then(|outline| outline.recover(&call, &file)) {
                recalled.insert(call, Arc::new(Answer::Backends(backends)));
            } else if let Some(answer) = self.record.as_ref().and_then(|record| record.answer(&call)) {
                // A record of another text may be out of date, so it must not empty anything.
                if !answer.is_empty() {
                    recalled.insert(call, answer);
                }
            }
        }
        recalled
    }
}

impl RenderRecord {
    fn answer(&self, call: &Call) -> Option<Arc<Answer>> {
        self.answers.iter().find(|(known, _)| known == call).map(|(_, answer)| answer.clone())
    }

    fn never_asked_about(&self, call: &Call) -> bool {
        call.service().is_some() && self.answers.iter().all(|(known, _)| known.service() != call.service())
    }
}
