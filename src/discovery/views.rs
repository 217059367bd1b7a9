//! Dividing what the registries have of a top-level name into its own list and those of the names nested in it.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::catalog::Indexes;
use crate::catalog::directory::{Hidden, View};
use crate::catalog::list::List;
use crate::catalog::listed::Instances;
use crate::catalog::parts::{Content, Part, Parts};
use crate::catalog::rank::Rank;
use crate::catalog::runs::Edit;
use crate::clock::Moment;
use crate::model::Timestamp;

/// What one registry has of a top-level name and of all those that are nested in it.
pub struct Holding {
    pub registry: Arc<Rank>,
    pub content: Content,
    pub is_stale: bool,
    /// The date for a list that becomes stale, if that is known.
    pub stale_since: Option<Moment>,
    pub hidden: Hidden,
}

/// The view that follows `before`, whose nested lists were made from `earlier`.
///
/// A list that did not change stays the same allocation, and so keeps its index.
pub fn next(
    top: &str,
    before: Option<&View>,
    earlier: &[Holding],
    holdings: &[Holding],
    indexes: &mut Indexes,
) -> View {
    let mut list_of = |nested: Option<&str>, old: Option<&Arc<List>>| {
        let name = nested.unwrap_or(top);
        let parts = holdings.iter().map(|holding| holding.part(name, nested, old)).collect();
        let parts = match old {
            Some(old) => old.parts.followed_by(parts),
            None => Parts::new(parts),
        };
        if let Some(old) = old.filter(|old| old.parts.are_same_as(&parts)) {
            note_registrations(&old.parts, &parts);
            return old.clone();
        }
        Arc::new(List::of(name.into(), indexes.next(Timestamp::now()), parts))
    };
    let own = list_of(None, before.and_then(View::own));

    let old_lists = before.and_then(View::nested).cloned().unwrap_or_default();
    let every_name = || old_lists.iter().map(|list| &*list.name).chain(holdings.iter().flat_map(Holding::nested_names));
    let mut edits = Vec::new();
    for name in changed_names(earlier, holdings).unwrap_or_else(|| every_name().collect()) {
        let (position, old) = old_lists.search(|list| str::cmp(&list.name, name));
        let new = holdings.iter().any(|holding| holding.has(name)).then(|| list_of(Some(name), old));
        edits.extend(Edit::between(old, new).map(|edit| (position, edit)));
    }

    let mut hidden = Hidden::default();
    for holding in holdings {
        hidden.extend(&holding.hidden);
    }
    View::Lists { own, nested: old_lists.edited(edits), hidden }
}

/// The nested names whose instances differ. It is `None` if there is a difference that bears on every name.
fn changed_names<'a>(earlier: &'a [Holding], later: &'a [Holding]) -> Option<BTreeSet<&'a str>> {
    if earlier.len() != later.len() {
        return None;
    }
    let mut names = BTreeSet::new();
    for (old, new) in earlier.iter().zip(later) {
        if old.registry != new.registry || old.is_stale != new.is_stale || old.hidden != new.hidden {
            return None;
        }
        match (&old.content, &new.content) {
            (Content::Known(old), Content::Known(new)) => {
                let changed = old.not_in(new).into_iter().chain(new.not_in(old));
                names.extend(changed.filter_map(|listed| listed.nested.as_deref()));
            }
            (old, new) if old.is_same_as(new) => {}
            _ => return None,
        }
    }
    Some(names)
}

impl Holding {
    fn nested_names(&self) -> Vec<&str> {
        let mut names = Vec::new();
        let Content::Known(all) = &self.content else { return names };
        while let Some(next) = all.get(all.partition_point(|listed| listed.nested.as_deref() <= names.last().copied()))
        {
            names.extend(next.nested.as_deref());
        }
        names
    }

    fn has(&self, nested: &str) -> bool {
        matches!(&self.content, Content::Known(all) if !instances_of(all, Some(nested)).is_empty())
    }

    /// The part of the list that is called `name`, which `nested` repeats unless it is the top-level one.
    fn part(&self, name: &str, nested: Option<&str>, old: Option<&Arc<List>>) -> Part {
        let content = match &self.content {
            Content::Known(all) => Content::Known(instances_of(all, nested)),
            unknown => unknown.clone(),
        };
        let is_stale = self.is_stale || self.hidden.refusal(name).is_some();
        let shown = old.and_then(|old| old.parts.of(&self.registry)).and_then(|part| part.stale_since);
        let stale_since = is_stale.then(|| shown.or(self.stale_since).unwrap_or_else(Moment::now));
        Part { registry: self.registry.clone(), stale_since, content }
    }
}

/// Shares the memory of `all` if that has no others.
fn instances_of(all: &Instances, nested: Option<&str>) -> Instances {
    let start = all.partition_point(|listed| listed.nested.as_deref() < nested);
    let end = all.partition_point(|listed| listed.nested.as_deref() <= nested);
    all.range(start..end)
}

/// Tells the instances of a list that stays when they last registered.
fn note_registrations(kept: &Parts, read: &Parts) {
    let lists = kept.iter().filter_map(Part::instances).zip(read.iter().filter_map(Part::instances));
    for (kept, read) in lists.filter(|(kept, read)| !kept.is_clone_of(read)) {
        for (kept, read) in kept.apart_from(read).zip(read.apart_from(kept)) {
            kept.set_registered_in(read.registered_in());
        }
    }
}
