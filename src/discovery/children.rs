//! The names that an index's children stand for, kept so that a new listing costs little but for what has changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::listing::Listing;
use crate::store::PathHash;

/// The children of one directory.
#[derive(Default)]
pub struct Children(HashMap<PathHash, Child>);

struct Child {
    /// `None` if it stands for no service.
    name: Option<Arc<str>>,
    is_spelled_otherwise: bool,
    /// Whether the name is in the [`Tally`] on this child's account.
    is_counted: bool,
    /// Whether the latest listing has it.
    is_present: bool,
}

/// How many children, in all of a registry's directories, stand for each name.
#[derive(Default)]
pub struct Tally {
    /// The names that any child stands for.
    listing: Listing,
    /// The children beyond the first, for the few names that have several.
    further: BTreeMap<Arc<str>, usize>,
}

impl Children {
    /// Takes a listing. `name_of` is asked only about new children. Call [`Self::count`] next.
    pub fn note_listing(&mut self, listing: Vec<String>, name_of: impl Fn(String) -> Option<String>) {
        for child in self.0.values_mut() {
            child.is_present = false;
        }
        for child in listing {
            let new = || {
                let name = name_of(child.clone());
                let is_spelled_otherwise = name.as_ref() != Some(&child);
                Child { name: name.map(Arc::from), is_spelled_otherwise, is_counted: false, is_present: true }
            };
            self.0.entry(PathHash::of(&child)).or_insert_with(new).is_present = true;
        }
    }

    /// Each name in the latest listing, with whether its child is spelled otherwise.
    pub fn names(&self) -> impl Iterator<Item = (&Arc<str>, bool)> {
        let present = self.0.values().filter(|child| child.is_present);
        present.filter_map(|child| Some((child.name.as_ref()?, child.is_spelled_otherwise)))
    }

    /// Brings the tally up to date, and forgets the children that are gone.
    pub fn count(&mut self, tally: &mut Tally, is_service: impl Fn(&str) -> bool) {
        let mut differences = BTreeMap::<Arc<str>, isize>::new();
        self.0.retain(|_, child| {
            let Some(name) = &child.name else { return child.is_present };
            let counts = child.is_present && is_service(name);
            if counts != child.is_counted {
                *differences.entry(name.clone()).or_default() += if counts { 1 } else { -1 };
            }
            child.is_counted = counts;
            child.is_present
        });
        self.0.shrink_to(self.0.len() * 2);
        tally.add(differences);
    }
}

impl Tally {
    fn add(&mut self, differences: BTreeMap<Arc<str>, isize>) {
        let mut changes = Vec::new();
        for (name, difference) in differences {
            let before = usize::from(self.listing.contains(&name)) + self.further.remove(&name).unwrap_or(0);
            let after = before.saturating_add_signed(difference);
            if after > 1 {
                self.further.insert(name.clone(), after - 1);
            }
            changes.push((name, after > 0));
        }
        self.listing = self.listing.updated(changes);
    }

    pub fn listing(&self) -> &Listing {
        &self.listing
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
