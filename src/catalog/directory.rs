//! The known service names, each with a slot for its list.

use std::borrow::Cow;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwapOption;
use foldhash::{HashMap, HashSet};
use tokio::sync::Notify;

use super::Lookup;
use super::list::List;
use crate::model::Timestamp;

#[derive(Clone, Copy, PartialEq)]
pub enum Spelling {
    /// If ZooKeeper has both `Orders` and `orders`, the one asked for. Otherwise letter case does not matter.
    AsGiven,
    /// The caller's letter case means nothing, as in DNS. Of several spellings, lower case wins.
    Any,
}

#[derive(Default)]
pub struct Directory {
    /// In the order of the names, each with whether a registry lists it now.
    slots: Vec<(Arc<Slot>, bool)>,
    /// Under each exact name, and under its lower case unless another has a better claim to that.
    by_name: HashMap<Arc<str>, Arc<Slot>>,
    /// `b.c` and `c` for the name `a.b.c`, in lower case.
    dotted_endings: OnceLock<HashSet<String>>,
    /// Whether a name that is not here is known not to exist.
    pub is_known: bool,
    pub stale_since: Option<Timestamp>,
    /// The index of the empty list that stands for each unknown name.
    pub index: u64,
    /// Why nothing can be loaded now.
    pub outage: Option<Arc<str>>,
    /// Why some registry's names cannot be read.
    pub refusal: Option<Arc<str>>,
}

/// One top-level name. Services nested below it, such as `com/example/orders`, share its slot.
pub struct Slot {
    pub name: Arc<str>,
    pub view: ArcSwapOption<View>,
    changed: Notify,
    used: AtomicBool,
    demanded: AtomicBool,
    waiters: AtomicUsize,
}

pub enum View {
    Lists { own: Arc<List>, nested: Vec<Arc<List>> },
    Refused(Arc<str>),
}

impl Directory {
    /// `slots` is in the order of the names.
    pub fn of(slots: Vec<(Arc<Slot>, bool)>) -> Self {
        let mut by_name = HashMap::<Arc<str>, Arc<Slot>>::default();
        // A name that is only cached must not hide a listed one that differs in case.
        for wanted in [true, false] {
            let group = || slots.iter().filter(|(_, listed)| *listed == wanted).map(|(slot, _)| slot);
            let fresh: Vec<_> = group().filter(|slot| !by_name.contains_key(&*lower_case(&slot.name))).collect();
            by_name.extend(fresh.iter().map(|slot| (slot.name.clone(), Arc::clone(slot))));
            for slot in fresh {
                if let Cow::Owned(lower) = lower_case(&slot.name) {
                    by_name.entry(lower.into()).or_insert_with(|| slot.clone());
                }
            }
        }
        Self { slots, by_name, ..Self::default() }
    }

    pub fn find(&self, name: &str, spelling: Spelling) -> Option<&Arc<Slot>> {
        let top = name.split_once('/').map_or(name, |(top, _)| top);
        let exact = if spelling == Spelling::AsGiven { self.by_name.get(top) } else { None };
        exact.or_else(|| self.by_name.get(&*lower_case(top)))
    }

    pub fn ends_a_dotted_name(&self, lower_case: &str) -> bool {
        let endings = |name: &Arc<str>| {
            Vec::from_iter(name.match_indices('.').map(|(dot, _)| name[dot + 1..].to_ascii_lowercase()))
        };
        self.dotted_endings.get_or_init(|| self.listed().flat_map(endings).collect()).contains(lower_case)
    }

    pub fn slots(&self) -> impl Iterator<Item = &Arc<Slot>> {
        self.slots.iter().map(|(slot, _)| slot)
    }

    /// The top-level names that the registries list.
    pub fn listed(&self) -> impl Iterator<Item = &Arc<str>> {
        self.slots.iter().filter(|(_, listed)| *listed).map(|(slot, _)| &slot.name)
    }

    /// The names to show. Nested ones appear once their top-level name is loaded.
    pub fn names(&self) -> Vec<Arc<str>> {
        let of_slot = |(slot, listed): &(Arc<Slot>, bool)| {
            let view = slot.view.load();
            let with_instances = view.iter().flat_map(|view| view.lists()).filter(|list| !list.instances.is_empty());
            let names: Vec<_> = with_instances.map(|list| list.name.clone()).collect();
            if names.is_empty() && *listed { vec![slot.name.clone()] } else { names }
        };
        self.slots.iter().flat_map(of_slot).collect()
    }
}

fn lower_case(name: &str) -> Cow<'_, str> {
    if name.bytes().any(|byte| byte.is_ascii_uppercase()) { name.to_ascii_lowercase().into() } else { name.into() }
}

impl Slot {
    pub fn new(name: Arc<str>) -> Arc<Self> {
        Arc::new(Self {
            name,
            view: ArcSwapOption::empty(),
            changed: Notify::new(),
            used: false.into(),
            demanded: false.into(),
            waiters: 0.into(),
        })
    }

    /// Notes a use, and says whether this is the first since the slot was last emptied.
    pub(super) fn touch(&self) -> bool {
        if !self.used.load(Relaxed) {
            self.used.store(true, Relaxed);
        }
        !self.demanded.load(Relaxed) && !self.demanded.swap(true, Relaxed)
    }

    /// Hears every change after this call. The service counts as in use meanwhile.
    pub(super) fn changed(&self) -> impl Future<Output = ()> {
        struct Waiter<'a>(&'a AtomicUsize);
        impl Drop for Waiter<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Relaxed);
            }
        }
        self.waiters.fetch_add(1, Relaxed);
        let (waiter, changed) = (Waiter(&self.waiters), self.changed.notified());
        async move {
            changed.await;
            drop(waiter);
        }
    }

    pub fn take_used(&self) -> bool {
        self.used.swap(false, Relaxed) || self.waiters.load(Relaxed) > 0
    }

    pub fn show(&self, view: Option<View>) {
        self.demanded.store(view.is_some(), Relaxed);
        self.view.store(view.map(Arc::new));
        self.changed.notify_waiters();
    }
}

impl View {
    pub fn lists(&self) -> impl Iterator<Item = &Arc<List>> {
        let lists =
            if let Self::Lists { own, nested } = self { Some(std::iter::once(own).chain(nested)) } else { None };
        lists.into_iter().flatten()
    }

    pub(super) fn lookup(&self, name: &str) -> Lookup {
        match self {
            Self::Refused(reason) => Lookup::Unavailable(reason.clone()),
            Self::Lists { own, .. } if !name.contains('/') => Lookup::Found(own.clone()),
            Self::Lists { nested, .. } => {
                let exact = nested.iter().find(|list| *list.name == *name);
                exact
                    .or_else(|| nested.iter().find(|list| list.name.eq_ignore_ascii_case(name)))
                    .cloned()
                    .map_or(Lookup::Unknown, Lookup::Found)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn letter_case_matters_only_between_two_listed_names() {
        let names = [("Cart", true), ("OLD", false), ("Old", true), ("Orders", true), ("orders", true)];
        let directory = Directory::of(names.map(|(name, listed)| (Slot::new(name.into()), listed)).into());
        let found = |name, spelling| &*directory.find(name, spelling).unwrap().name;
        assert_eq!(
            ["Orders", "ORDERS", "cart", "OLD"].map(|name| found(name, Spelling::AsGiven)),
            ["Orders", "orders", "Cart", "Old"]
        );
        assert_eq!(found("Orders/nested", Spelling::Any), "orders");
    }
}
