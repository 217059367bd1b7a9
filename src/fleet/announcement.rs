//! All that this agent publishes, kept so that a change to one instance encodes little more than that instance.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::page::{self, Absence, Agent, Item, Member, NameFilter, PageName, ROSTER_CHAPTER};

/// The agent and its instances, by the chapters that [`page`] describes.
pub struct Announcement {
    agent: Agent,
    listed: BTreeMap<Arc<str>, Listing>,
    absences: BTreeMap<String, Absence>,
    chapters: BTreeMap<u8, Chapter>,
    arrivals: u64,
}

/// Where an instance is.
struct Listing {
    arrival: u64,
    absence_chapter: u8,
}

struct Chapter {
    /// They are in the order of arrival, so that a newcomer changes only the last page.
    items: BTreeMap<u64, Item>,
    revision: u64,
}

/// The pages that were last made of an announcement.
#[derive(Default)]
pub struct Pages {
    max_bytes: usize,
    chapters: BTreeMap<u8, Paginated>,
}

#[derive(Default)]
struct Paginated {
    revision: Option<u64>,
    pages: Vec<(NameFilter, Text)>,
}

/// A page's content.
#[derive(Clone, Debug, PartialEq)]
pub struct Text {
    pub json: Arc<String>,
    pub digest: u64,
}

/// No two states of any chapter get the same number, even in different announcements.
fn next_revision() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

impl Announcement {
    pub fn new(agent: Agent) -> Self {
        let chapters = BTreeMap::from([(ROSTER_CHAPTER, Chapter::new())]);
        Self { agent, listed: BTreeMap::new(), absences: BTreeMap::new(), chapters, arrivals: 0 }
    }

    /// It rises with each change.
    pub fn revision(&self) -> u64 {
        self.chapters.values().map(|chapter| chapter.revision).max().unwrap_or_default()
    }

    pub fn ids(&self) -> impl Iterator<Item = &Arc<str>> {
        self.listed.keys()
    }

    pub fn has_members(&self) -> bool {
        !self.listed.is_empty()
    }

    pub fn absences(&self) -> &BTreeMap<String, Absence> {
        &self.absences
    }

    pub fn set_agent(&mut self, agent: Agent) {
        if agent != self.agent {
            self.agent = agent;
            for chapter in self.chapters.values_mut() {
                chapter.revision = next_revision();
            }
        }
    }

    /// Adds an instance, or replaces the one with its id.
    pub fn set(&mut self, mut member: Member) {
        let absence_chapter = page::absence_chapter(&member.service);
        if self.listed.get(member.id.as_str()).is_some_and(|old| old.absence_chapter != absence_chapter) {
            self.remove(&member.id);
        }
        self.arrivals += 1;
        let newcomer = Listing { arrival: self.arrivals, absence_chapter };
        let arrival = self.listed.entry(member.id.as_str().into()).or_insert(newcomer).arrival;
        let absent_item = member.absence.is_some().then(|| Item::of(&member));
        self.set_item(absence_chapter, arrival, absent_item);
        match member.absence.take() {
            Some(absence) => self.absences.insert(member.id.clone(), absence),
            None => self.absences.remove(&member.id),
        };
        self.set_item(ROSTER_CHAPTER, arrival, Some(Item::of(&member)));
    }

    pub fn remove(&mut self, id: &str) {
        let Some(Listing { arrival, absence_chapter }) = self.listed.remove(id) else { return };
        self.absences.remove(id);
        self.set_item(absence_chapter, arrival, None);
        self.set_item(ROSTER_CHAPTER, arrival, None);
    }

    fn set_item(&mut self, chapter: u8, arrival: u64, item: Option<Item>) {
        if self.chapters.get(&chapter).and_then(|chapter| chapter.items.get(&arrival)) == item.as_ref() {
            return;
        }
        let chapter = self.chapters.entry(chapter).or_insert_with(Chapter::new);
        match item {
            Some(item) => chapter.items.insert(arrival, item),
            None => chapter.items.remove(&arrival),
        };
        chapter.revision = next_revision();
    }
}

impl Chapter {
    fn new() -> Self {
        Self { items: BTreeMap::new(), revision: next_revision() }
    }
}

impl Pages {
    /// Gives all of an agent's nodes. Each has at most `max_bytes`, unless one instance alone needs more.
    pub fn of(&mut self, announcement: &Announcement, session: i64, max_bytes: usize) -> BTreeMap<PageName, Text> {
        if max_bytes != self.max_bytes {
            *self = Self { max_bytes, chapters: BTreeMap::new() };
        }
        let mut named = BTreeMap::new();
        for (&number, chapter) in &announcement.chapters {
            let paginated = self.chapters.entry(number).or_default();
            if paginated.revision != Some(chapter.revision) {
                let mut pages = Vec::new();
                if number == ROSTER_CHAPTER || !chapter.items.is_empty() {
                    pages = page::paginate(&announcement.agent, chapter.items.values(), max_bytes);
                }
                let pages = pages.into_iter().map(|(filter, json)| (filter, Text::new(json))).collect();
                *paginated = Paginated { revision: Some(chapter.revision), pages };
            }
            for (page, (filter, text)) in (0..).zip(&paginated.pages) {
                named.insert(PageName { session, position: (number, page), filter: *filter }, text.clone());
            }
        }
        named
    }
}

impl Text {
    fn new(json: String) -> Self {
        Self { digest: xxhash_rust::xxh3::xxh3_64(json.as_bytes()), json: Arc::new(json) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fleet::page::tests::{agent, member};
    use crate::fleet::page::{MAX_PAGE_BYTES, Page};
    use crate::local::standing::InstanceState;

    #[test]
    fn a_healthy_agent_has_one_page_which_no_failure_changes() {
        let mut announcement = Announcement::new(agent("h"));
        let mut pages = Pages::default();
        for n in 0..2000 {
            announcement.set(member(&format!("service-{n}"), &format!("id-{n}"), 1, None));
        }
        let healthy = pages.of(&announcement, 1, MAX_PAGE_BYTES);
        assert_eq!(healthy.len(), 1);
        announcement.set(member("service-7", "id-7", 1, Some(InstanceState::Down)));
        let ailing = pages.of(&announcement, 1, MAX_PAGE_BYTES);
        assert_eq!(ailing.len(), 2);
        assert_eq!(ailing.first_key_value(), healthy.first_key_value());
        announcement.set(member("service-7", "id-7", 1, None));
        assert_eq!(pages.of(&announcement, 1, MAX_PAGE_BYTES), healthy);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn after_any_changes_the_pages_have_each_instance_under_its_name_and_no_other(
            session: i64,
            changes in proptest::collection::vec((1..20_u16, proptest::option::of("[a-cA\"/é]{1,2}"), any::<bool>()), 0..40),
            max_bytes in 300..2000_usize,
        ) {
            let mut announcement = Announcement::new(agent("h"));
            let mut pages = Pages::default();
            let mut members = BTreeMap::new();
            for (port, name, is_down) in changes {
                let id = port.to_string();
                if let Some(name) = name {
                    let member = member(&name, &id, port, is_down.then_some(InstanceState::Down));
                    announcement.set(member.clone());
                    members.insert(id, member);
                } else {
                    announcement.remove(&id);
                    members.remove(&id);
                }
                pages.of(&announcement, session, max_bytes);
            }
            // The roster comes first, so an instance's absence takes the place of its entry there.
            let mut found = BTreeMap::new();
            for (name, text) in pages.of(&announcement, session, max_bytes) {
                prop_assert!(text.json.len() <= max_bytes);
                prop_assert_eq!(PageName::parse(&name.to_string()), Some(name));
                for member in serde_json::from_str::<Page>(&text.json).unwrap().instances {
                    prop_assert!(name.filter.covers(NameFilter::of(&member.service.to_ascii_uppercase())));
                    found.insert(member.id.clone(), member);
                }
            }
            prop_assert_eq!(found, members);
        }
    }
}
