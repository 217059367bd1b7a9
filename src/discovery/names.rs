//! The service names in each registry, as last known.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::listing::Listing;
use super::scope::Scope;
use crate::clock::Moment;

/// The part of the names that outlasts the process.
#[derive(Clone, Default)]
pub struct KnownNames {
    pub scope: Arc<Scope>,
    /// They follow the order of `scope`. A registry that was never listed has `None`.
    pub listings: Vec<Option<Listing>>,
    /// `None` while a live session confirms them all.
    pub stale_since: Option<Moment>,
}

/// What is known of the configured registries' names, and how each has answered on this connection.
pub struct Names {
    /// It keeps its scope until ZooKeeper answers, so a mistake in the settings that is undone loses nothing.
    known: KnownNames,
    configured: Arc<Scope>,
    answers: BTreeMap<usize, Answer>,
    /// Whether any listing is from a read-only server.
    are_provisional: bool,
}

#[derive(PartialEq)]
enum Answer {
    Listed,
    Late,
    Refused(Arc<str>),
}

impl Names {
    pub fn new(known: KnownNames, configured: Arc<Scope>) -> Self {
        Self { known, configured, answers: BTreeMap::new(), are_provisional: false }
    }

    pub fn known(&self) -> &KnownNames {
        &self.known
    }

    /// The registries are about to be asked afresh.
    pub fn restart(&mut self, configured: Arc<Scope>) {
        self.configured = configured;
        self.answers.clear();
    }

    pub fn unconfirm(&mut self, since: Moment) {
        self.known.stale_since.get_or_insert(since);
    }

    pub fn mark_late(&mut self, registry: usize, now: Moment) {
        self.answers.entry(registry).and_modify(|answer| {
            if *answer == Answer::Listed {
                *answer = Answer::Late;
            }
        });
        self.unconfirm(now);
    }

    /// Takes a registry's answer, and says whether it is news.
    pub fn answer(&mut self, registry: usize, listing: Result<Listing, Arc<str>>, now: Moment) -> bool {
        let answer = match &listing {
            Ok(_) => Answer::Listed,
            Err(refusal) => Answer::Refused(refusal.clone()),
        };
        let mut is_news = self.answers.get(&registry) != Some(&answer);
        self.answers.insert(registry, answer);
        match listing {
            Ok(listing) => {
                self.known.listings = self.listings().map(|listing| listing.cloned()).collect();
                self.known.scope = self.configured.clone();
                is_news |= self.known.listings[registry].as_ref() != Some(&listing);
                self.known.listings[registry] = Some(listing);
            }
            Err(_) => self.unconfirm(now),
        }
        if self.is_confirmed() {
            self.known.stale_since = None;
            self.are_provisional = false;
        }
        is_news
    }

    /// Takes a read-only server's answer for a registry that was never listed, and says whether it did.
    pub fn fill_gap(&mut self, registry: usize, listing: Result<Listing, Arc<str>>, now: Moment) -> bool {
        if self.listings().nth(registry).flatten().is_some() {
            return false;
        }
        let stale_since = self.known.stale_since.unwrap_or(now);
        self.answer(registry, listing, now);
        self.mark_late(registry, stale_since);
        self.are_provisional = true;
        true
    }

    pub fn are_provisional(&self) -> bool {
        self.are_provisional
    }

    /// Whether every registry has been listed on this connection, and is still followed.
    pub fn is_confirmed(&self) -> bool {
        self.answers.values().filter(|answer| **answer == Answer::Listed).count() == self.configured.len()
    }

    /// Whether there is nothing left to wait for. A registry that cannot be listed counts as empty beside others.
    pub fn are_known(&self, in_outage: bool) -> bool {
        let mut is_any_known = false;
        for (registry, listing) in self.listings().enumerate() {
            let is_refused = matches!(self.answers.get(&registry), Some(Answer::Refused(_)));
            if listing.is_none() && !is_refused && !in_outage {
                return false;
            }
            is_any_known |= listing.is_some();
        }
        is_any_known
    }

    pub fn refusals(&self) -> impl Iterator<Item = &Arc<str>> {
        self.answers.values().filter_map(|answer| match answer {
            Answer::Refused(refusal) => Some(refusal),
            Answer::Listed | Answer::Late => None,
        })
    }

    /// A name that is in several registries comes several times.
    pub fn all(&self) -> impl Iterator<Item = &Arc<str>> {
        self.listings().flatten().flat_map(|listing| listing.iter())
    }

    pub fn contains(&self, name: &str) -> bool {
        self.listings().flatten().any(|listing| listing.contains(name))
    }

    pub fn is_listed(&self, registry: usize) -> bool {
        self.listings().nth(registry).flatten().is_some()
    }

    /// One for each configured registry.
    fn listings(&self) -> impl Iterator<Item = Option<&Listing>> {
        let positions = self.configured.positions_in(&self.known.scope);
        positions.into_iter().map(|position| self.known.listings.get(position?)?.as_ref())
    }
}
