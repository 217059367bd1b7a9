//! The names that an index's children stand for, kept so that a new listing costs little but for what has changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::names::Listing;

/// The children of one directory.
#[derive(Default)]
pub struct Children(HashMap<Arc<str>, Child>);

struct Child {
    /// `None` if it stands for no service.
    name: Option<Arc<str>>,
    /// Whether the name is in the [`Tally`] on this child's account.
    is_counted: bool,
    /// Whether the latest listing has it.
    is_present: bool,
}

/// How many children, in all of a registry's directories, stand for each name.
#[derive(Default)]
pub struct Tally(BTreeMap<Arc<str>, usize>);

impl Children {
    /// Takes a listing. `name_of` is asked only about new children. Call [`Self::count`] next.
    pub fn note_listing(&mut self, listing: Vec<String>, name_of: impl Fn(String) -> Option<String>) {
        for child in self.0.values_mut() {
            child.is_present = false;
        }
        for child in listing {
            if let Some(known) = self.0.get_mut(child.as_str()) {
                known.is_present = true;
                continue;
            }
            let key = Arc::<str>::from(child.as_str());
            let name = name_of(child).map(|name| if *name == *key { key.clone() } else { name.into() });
            self.0.insert(key, Child { name, is_counted: false, is_present: true });
        }
    }

    /// Each name in the latest listing, with whether its child is spelled otherwise.
    pub fn names(&self) -> impl Iterator<Item = (&Arc<str>, bool)> {
        let present = self.0.iter().filter(|(_, child)| child.is_present);
        present.filter_map(|(key, child)| child.name.as_ref().map(|name| (name, !Arc::ptr_eq(name, key))))
    }

    /// Brings the tally up to date, and forgets the children that are gone.
    pub fn count(&mut self, tally: &mut Tally, is_service: impl Fn(&str) -> bool) {
        self.0.retain(|_, child| {
            let Some(name) = &child.name else { return child.is_present };
            let counts = child.is_present && is_service(name);
            match (child.is_counted, counts) {
                (false, true) => tally.add(name),
                (true, false) => tally.remove(name),
                _ => {}
            }
            child.is_counted = counts;
            child.is_present
        });
        self.0.shrink_to(self.0.len() * 2);
    }
}

impl Tally {
    fn add(&mut self, name: &Arc<str>) {
        *self.0.entry(name.clone()).or_default() += 1;
    }

    fn remove(&mut self, name: &str) {
        match self.0.get_mut(name) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = self.0.remove(name),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn listing(&self) -> Listing {
        Arc::new(self.0.keys().cloned().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_while_any_child_stands_for_it() {
        let mut children = Children::default();
        let mut tally = Tally::default();
        for (listing, no_service, expected) in
            [("a A b _", "", "a b"), ("A b", "b", "a"), ("b c _", "", "b c"), ("", "", "")]
        {
            let listing = listing.split_whitespace().map(String::from).collect();
            children.note_listing(listing, |child| (child != "_").then(|| child.to_lowercase()));
            children.count(&mut tally, |name| name != no_service);
            assert!(tally.listing().iter().map(|name| &**name).eq(expected.split_whitespace()), "{expected}");
        }
    }
}
