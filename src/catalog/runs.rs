//! A sequence whose later versions share most of their memory with it.

use std::any::Any;
use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashSet;

use super::attachments::Attachments;

/// A change copies one run and the list of runs. This length balances the two for the largest services.
const LONGEST_RUN: usize = if cfg!(test) { 4 } else { 512 };
/// A changed run that is shorter than this joins the next one.
const SHORTEST_RUN: usize = LONGEST_RUN / 2;

/// A sequence that never changes, kept in runs. A version with a few changes has the same runs, but for those that it
/// touched. Whatever is derived from a run and attached to it therefore serves every version that has that run.
pub struct Runs<T>(Arc<[Placed<T>]>);

struct Placed<T> {
    /// The position after the run's last item.
    end: usize,
    run: Arc<Run<T>>,
}

/// Some neighbouring items. It is never empty.
pub struct Run<T> {
    items: Box<[T]>,
    attachments: Attachments,
}

impl<T> Run<T> {
    /// Gives `None` if there are no items.
    pub fn of(items: impl IntoIterator<Item = T>) -> Option<Arc<Self>> {
        let items = Box::from_iter(items);
        (!items.is_empty()).then(|| Arc::new(Self { items, attachments: Attachments::default() }))
    }

    pub fn items(&self) -> &[T] {
        &self.items
    }

    /// The caller's own state for this run. [`Attachments`] has the contract.
    pub fn attachment<A: Any + Default + Send + Sync>(&self) -> &A {
        self.attachments.get()
    }
}

impl<T> Runs<T> {
    pub fn join(runs: impl IntoIterator<Item = Arc<Run<T>>>) -> Self {
        let mut placed = Vec::new();
        let mut end = 0;
        for run in runs {
            end += run.items.len();
            placed.push(Placed { end, run });
        }
        Self(placed.into())
    }

    pub fn runs(&self) -> impl ExactSizeIterator<Item = &Arc<Run<T>>> + Clone {
        self.0.iter().map(|placed| &placed.run)
    }

    pub fn len(&self) -> usize {
        self.0.last().map_or(0, |placed| placed.end)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> + Clone {
        self.runs().flat_map(|run| run.items())
    }

    pub fn get(&self, position: usize) -> Option<&T> {
        let (number, offset) = self.locate(position);
        self.0.get(number)?.run.items.get(offset)
    }

    /// Gives the number of the run that has this position, and the position in that run.
    fn locate(&self, position: usize) -> (usize, usize) {
        let number = self.0.partition_point(|placed| placed.end <= position);
        (number, position - self.start_of(number))
    }

    fn start_of(&self, number: usize) -> usize {
        self.0[..number].last().map_or(0, |placed| placed.end)
    }

    /// As for a slice: the items for which `is_before` holds must come first.
    pub fn partition_point(&self, is_before: impl Fn(&T) -> bool) -> usize {
        let number = self.0.partition_point(|placed| placed.run.items.last().is_some_and(&is_before));
        let offset = self.0.get(number).map_or(0, |placed| placed.run.items.partition_point(&is_before));
        self.start_of(number) + offset
    }

    /// Gives the position that an item has or would have, and the item if it is there. `compare` says how any item
    /// stands to that one, and the items must be in its order.
    pub fn search(&self, compare: impl Fn(&T) -> Ordering) -> (usize, Option<&T>) {
        let position = self.partition_point(|item| compare(item).is_lt());
        (position, self.get(position).filter(|item| compare(item).is_eq()))
    }

    /// The item that [`Self::search`] finds.
    pub fn find_by(&self, compare: impl Fn(&T) -> Ordering) -> Option<&T> {
        let (_, item) = self.search(compare);
        item
    }

    /// Goes through all the items in slices, from `first` to the end and then from the start.
    pub fn slices_from(&self, first: usize) -> impl Iterator<Item = &[T]> {
        let (number, offset) = self.locate(first);
        let items = self.0.get(number).map(|placed| placed.run.items());
        let (front, back) = items.map(|items| items.split_at(offset)).unwrap_or_default();
        let others = self.0.iter().skip(number + 1).chain(&self.0[..number]);
        [back].into_iter().chain(others.map(|placed| placed.run.items())).chain([front])
    }

    /// Goes through the items but for those in runs that `other` has too.
    pub fn apart_from<'a>(&'a self, other: &Self) -> impl Iterator<Item = &'a T> + use<'a, T> {
        let shared = HashSet::from_iter(other.runs().map(|run| Arc::as_ptr(run).addr()));
        self.runs().filter(move |run| !shared.contains(&Arc::as_ptr(run).addr())).flat_map(|run| run.items())
    }

    /// Whether one is a clone of the other.
    pub fn is_clone_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// What to do at one position of a sequence.
pub enum Edit<T> {
    InsertBefore(T),
    Replace(T),
    Remove,
}

impl<T: Clone> Runs<T> {
    /// The items in a range of positions.
    pub fn range(&self, range: Range<usize>) -> Self {
        if range.len() == self.len() {
            return self.clone();
        }
        let mut runs = Vec::new();
        let (first, _) = self.locate(range.start);
        for Placed { end, run } in &self.0[first..] {
            let start = end - run.items.len();
            if start >= range.end {
                break;
            }
            let wanted = &run.items[range.start.saturating_sub(start)..range.end.min(*end) - start];
            if wanted.len() == run.items.len() {
                runs.push(run.clone());
            } else {
                runs.extend(Run::of(wanted.iter().cloned()));
            }
        }
        Self::join(runs)
    }

    /// The edits name positions in this version, in ascending order. At one position, insertions come first.
    pub fn edited(&self, edits: Vec<(usize, Edit<T>)>) -> Self {
        if edits.is_empty() {
            return self.clone();
        }
        let mut edits = edits.into_iter().peekable();
        let mut runs = Vec::with_capacity(self.0.len() + 1);
        // The items since the last finished run.
        let mut open = Vec::new();
        let mut start = 0;
        for Placed { end, run } in self.0.iter() {
            let is_last = *end == self.len();
            let is_touched = edits.peek().is_some_and(|(position, _)| position < end || is_last);
            if !is_touched && open.is_empty() {
                runs.push(run.clone());
                start = *end;
                continue;
            }
            for (position, item) in (start..).zip(run.items()) {
                let mut is_kept = true;
                while let Some((_, edit)) = edits.next_if(|(at, _)| *at == position) {
                    is_kept &= matches!(edit, Edit::InsertBefore(_));
                    open.extend(edit.into_item());
                }
                if is_kept {
                    open.push(item.clone());
                }
            }
            if open.len() >= SHORTEST_RUN && !is_last {
                runs.extend(split(std::mem::take(&mut open)));
            }
            start = *end;
        }
        open.extend(edits.filter_map(|(_, edit)| edit.into_item()));
        runs.extend(split(open));
        Self::join(runs)
    }
}

impl<T> Edit<Arc<T>> {
    /// What puts `new` in the place of `old`, unless the two are the same allocation.
    pub fn between(old: Option<&Arc<T>>, new: Option<Arc<T>>) -> Option<Self> {
        match (old, new) {
            (None, Some(new)) => Some(Self::InsertBefore(new)),
            (Some(old), Some(new)) if !Arc::ptr_eq(old, &new) => Some(Self::Replace(new)),
            (Some(_), None) => Some(Self::Remove),
            _ => None,
        }
    }
}

impl<T> Edit<T> {
    fn into_item(self) -> Option<T> {
        match self {
            Self::InsertBefore(item) | Self::Replace(item) => Some(item),
            Self::Remove => None,
        }
    }
}

/// Makes as few runs as will do, of about one length.
fn split<T>(items: Vec<T>) -> impl Iterator<Item = Arc<Run<T>>> {
    let count = items.len().div_ceil(LONGEST_RUN);
    let mut items = items.into_iter();
    (1..=count).rev().filter_map(move |runs_left| {
        let length = items.len().div_ceil(runs_left);
        Run::of(items.by_ref().take(length))
    })
}

impl<T> FromIterator<T> for Runs<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::join(split(Vec::from_iter(items)))
    }
}

impl<T> Clone for Runs<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Default for Runs<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    /// Inserts each number that is missing, and removes each that is there.
    fn toggled(sorted: &Runs<u8>, numbers: impl IntoIterator<Item = u8>) -> Runs<u8> {
        let edit = |number: u8| {
            let position = sorted.partition_point(|other| *other < number);
            let is_there = sorted.get(position) == Some(&number);
            (position, if is_there { Edit::Remove } else { Edit::InsertBefore(number) })
        };
        sorted.edited(numbers.into_iter().map(edit).collect())
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_series_of_edits_gives_what_a_vector_would(
            batches in prop::collection::vec(prop::collection::btree_set(0..40u8, 0..20), 1..12),
            [a, b] in any::<[prop::sample::Index; 2]>(),
        ) {
            let mut runs = Runs::default();
            let mut is_present = BTreeMap::<u8, bool>::new();
            for batch in batches {
                for number in &batch {
                    *is_present.entry(*number).or_default() ^= true;
                }
                runs = toggled(&runs, batch);
                let expected = Vec::from_iter(is_present.iter().filter(|(_, is)| **is).map(|(number, _)| *number));
                prop_assert!(runs.iter().eq(&expected));
                prop_assert_eq!(runs.len(), expected.len());
                prop_assert!(runs.runs().all(|run| run.items().len() <= LONGEST_RUN));
                prop_assert!(runs.runs().len() <= expected.len() / SHORTEST_RUN + 1);

                let [a, b] = [a, b].map(|index| index.index(expected.len() + 1));
                let range = a.min(b)..a.max(b);
                prop_assert!(runs.range(range.clone()).iter().eq(&expected[range]));
                prop_assert!(runs.slices_from(a).flatten().eq(expected[a..].iter().chain(&expected[..a])));
            }
        }
    }

    #[test]
    fn one_change_leaves_the_other_runs_shared() {
        let before = Runs::from_iter((0..250).step_by(2));
        for number in 0..=250 {
            let after = toggled(&before, [number]);
            assert!(after.apart_from(&before).count() <= 2 * LONGEST_RUN, "{number}");
        }
    }
}
