//! The latest large replies about one application or one virtual host name, from which the next ones borrow.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use foldhash::HashMap;
use tokio::sync::OwnedMutexGuard;
use tokio::time::sleep;

use super::application::Application;
use super::document::Frame;
use super::encoding::Encoding;
use super::member::VipKind;
use super::rendering::{Rendering, Row};
use crate::front::server::pieces::Pieces;
use crate::locked;

/// A reply with fewer instances is quickly made from nothing.
const FEWEST_KEPT: usize = 100;
const MAX_KEPT: usize = 32;
/// An excerpt goes once a whole period has passed without a request for it.
const SWEEP_PERIOD: Duration = Duration::from_secs(60);

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Subject {
    Application(Arc<str>),
    Vip(VipKind, Arc<str>),
}

/// What the last replies about one subject left.
#[derive(Default)]
pub struct Excerpt {
    /// The members of a virtual host name come from the registry instead.
    pub application: Option<Application>,
    pub renderings: Renderings,
}

#[derive(Default)]
pub struct Renderings(HashMap<Encoding, Rendering>);

impl Renderings {
    pub fn render(&mut self, encoding: Encoding, frame: &Frame, rows: &[Row]) -> Pieces {
        let rendering = self.0.entry(encoding).or_default();
        *rendering = Rendering::new(encoding, frame, rows, std::mem::take(rendering));
        rendering.body.clone()
    }
}

#[derive(Default)]
pub struct Excerpts(Arc<Mutex<HashMap<Subject, Kept>>>);

#[derive(Default)]
struct Kept {
    excerpt: Arc<tokio::sync::Mutex<Excerpt>>,
    was_used: bool,
}

impl Excerpts {
    /// Requests for one subject take turns, so that each finds the work of the one before it.
    pub async fn lock(&self, subject: Subject, instances: usize) -> OwnedMutexGuard<Excerpt> {
        self.kept(subject, instances).unwrap_or_default().lock_owned().await
    }

    fn kept(&self, subject: Subject, instances: usize) -> Option<Arc<tokio::sync::Mutex<Excerpt>>> {
        let mut all = locked(&self.0);
        if !all.contains_key(&subject) {
            if instances < FEWEST_KEPT || all.len() >= MAX_KEPT {
                return None;
            }
            tokio::spawn(drop_when_unused(self.0.clone(), subject.clone()));
        }
        let kept = all.entry(subject).or_default();
        kept.was_used = true;
        Some(kept.excerpt.clone())
    }
}

async fn drop_when_unused(all: Arc<Mutex<HashMap<Subject, Kept>>>, subject: Subject) {
    loop {
        sleep(SWEEP_PERIOD).await;
        let mut all = locked(&all);
        let Some(kept) = all.get_mut(&subject).filter(|kept| kept.was_used) else {
            all.remove(&subject);
            return;
        };
        kept.was_used = false;
    }
}
