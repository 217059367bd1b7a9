//! The known service names, each with a slot for its list.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hasher};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use tokio::sync::Notify;

use super::list::List;
use super::parts::{Content, Parts};
use super::runs::Runs;
use super::{Lookup, Unavailable};
use crate::clock::{AtomicMoment, Moment};
use crate::store::{AtomicPriority, Priority};

const JUST_NOW: Duration = Duration::from_secs(10);

/// What the letter case of a name in a lookup means.
#[derive(Clone, Copy, PartialEq)]
pub enum Spelling {
    /// If ZooKeeper has both `Orders` and `orders`, the one asked for. Otherwise letter case does not matter.
    AsGiven,
    /// The caller's letter case means nothing, as in DNS. Of several spellings, lower case wins.
    Any,
}

/// The top-level names at one moment. The writer replaces the whole directory when a name comes or goes, and carries
/// the slots over, so a change to a list needs no new directory.
#[derive(Default)]
pub struct Directory {
    /// They are in the order of their names.
    places: Vec<Place>,
    /// The position of the first place whose name has this [`hash_without_case`].
    first_by_hash: HashMap<u64, usize>,
    /// For the name `a.b.c` it holds `b.c` and `c`, in lower case.
    dotted_endings: OnceLock<HashSet<String>>,
    /// Whether a name that is not here is known not to exist, unless there is a `refusal`.
    pub is_known: bool,
    /// When a live session last confirmed the names, unless one does now.
    pub stale_since: Option<Moment>,
    /// The index of the empty list that stands for each unknown name.
    pub index: u64,
    /// The parts of that list.
    pub parts: Parts,
    /// Why nothing can be loaded now.
    pub outage: Option<Arc<str>>,
    /// Why some registry's names cannot be read, unless another ensemble's are known.
    pub refusal: Option<Arc<str>>,
}

struct Place {
    slot: Arc<Slot>,
    /// Whether a registry lists the name now.
    is_listed: bool,
    /// The position of the next place with the same hash, which is usually another spelling.
    next: Option<usize>,
}

/// One top-level name. Services nested below it, such as `com/example/orders`, share its slot.
pub struct Slot {
    pub name: Arc<str>,
    hash: u64,
    /// It is empty while the service is not loaded.
    pub view: ArcSwapOption<View>,
    changed: Notify,
    /// Whether a reader has come since the writer last asked.
    used: AtomicBool,
    /// The highest [`Priority`] that a reader has asked for on this connection.
    priority: AtomicPriority,
    /// The name appeared while all services were wanted, so the others are served without waiting for it.
    newcomer: AtomicBool,
    /// When the name appeared, if the agent saw that happen.
    appeared: AtomicMoment,
    /// How many readers wait for a change.
    waiters: AtomicUsize,
}

/// Counts as one of a slot's waiters until it is dropped.
struct Waiter<'a>(&'a AtomicUsize);

impl<'a> Waiter<'a> {
    fn new(waiters: &'a AtomicUsize) -> Self {
        waiters.fetch_add(1, Relaxed);
        Self(waiters)
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// What lookups of a slot's names give.
pub enum View {
    Lists {
        own: Arc<List>,
        /// They are in the order of their names.
        nested: Runs<Arc<List>>,
        hidden: Hidden,
    },
    /// There is no list, for this reason.
    Refused(Arc<str>),
}

/// The names whose instances may lie behind nodes that ZooKeeper refuses to show, each with the refusal.
#[derive(Clone, Default, PartialEq)]
pub struct Hidden(BTreeMap<String, Arc<str>>);

impl Hidden {
    pub fn insert(&mut self, name: &str, refusal: Arc<str>) {
        self.0.entry(name.to_ascii_lowercase()).or_insert(refusal);
    }

    pub fn extend(&mut self, other: &Self) {
        for (name, refusal) in &other.0 {
            self.insert(name, refusal.clone());
        }
    }

    /// The refusal that hides this name, or a name that it is nested in.
    pub fn refusal(&self, name: &str) -> Option<&Arc<str>> {
        if self.0.is_empty() {
            return None;
        }
        let name = lower_case(name);
        let outer_names = name.match_indices('/').map(|(slash, _)| &name[..slash]);
        outer_names.chain([&*name]).find_map(|name| self.0.get(name))
    }
}

impl Directory {
    /// `slots` is in the order of the names, each with whether a registry lists it now.
    pub fn of(slots: Vec<(Arc<Slot>, bool)>) -> Self {
        let mut places =
            Vec::from_iter(slots.into_iter().map(|(slot, is_listed)| Place { slot, is_listed, next: None }));
        let mut first_by_hash = HashMap::with_capacity_and_hasher(places.len(), Default::default());
        for (position, place) in places.iter_mut().enumerate().rev() {
            place.next = first_by_hash.insert(place.slot.hash, position);
        }
        Self { places, first_by_hash, ..Self::default() }
    }

    /// Succeeds if a name that is not here is known not to exist.
    pub fn names_are_known(&self) -> Result<(), Unavailable> {
        match &self.refusal {
            Some(refusal) => Err(Unavailable::Failed(refusal.clone())),
            None if self.is_known => Ok(()),
            None => Err(self.why_not_loaded()),
        }
    }

    pub(super) fn why_not_loaded(&self) -> Unavailable {
        match &self.outage {
            Some(outage) => Unavailable::Failed(outage.clone()),
            None => Unavailable::Loading,
        }
    }

    /// The slot of the name, or of the top-level name that it is nested in.
    pub fn find(&self, name: &str, spelling: Spelling) -> Option<&Arc<Slot>> {
        let top = name.split_once('/').map_or(name, |(top, _)| top);
        let first = self.first_by_hash.get(&hash_without_case(top)).map(|position| &self.places[*position]);
        let alike = std::iter::successors(first, |place| place.next.map(|position| &self.places[position]));
        let spellings = alike.filter(|place| *place.slot.name == *top || place.slot.name.eq_ignore_ascii_case(top));
        // A name that is only cached must not hide a listed one that differs in case.
        let claim = |place: &Place| {
            let name = &*place.slot.name;
            (place.is_listed, spelling == Spelling::AsGiven && name == top, lower_case(name) == name)
        };
        let best = spellings.reduce(|best, other| if claim(other) > claim(best) { other } else { best })?;
        Some(&best.slot)
    }

    /// The name's list if it is loaded. This counts as no use of it.
    pub fn loaded(&self, name: &str) -> Option<Arc<List>> {
        match self.find(name, Spelling::AsGiven)?.view.load().as_deref()?.lookup(name) {
            Lookup::Found(list) => Some(list),
            Lookup::Unknown | Lookup::Loading | Lookup::Unavailable(_) => None,
        }
    }

    /// Whether some listed name ends with a dot and this text.
    pub fn ends_a_dotted_name(&self, lower_case: &str) -> bool {
        self.dotted_endings.get_or_init(|| self.collect_dotted_endings()).contains(lower_case)
    }

    fn collect_dotted_endings(&self) -> HashSet<String> {
        let mut endings = HashSet::default();
        for name in self.listed() {
            for (dot, _) in name.match_indices('.') {
                endings.insert(name[dot + 1..].to_ascii_lowercase());
            }
        }
        endings
    }

    pub fn slots(&self) -> impl DoubleEndedIterator<Item = &Arc<Slot>> {
        self.places.iter().map(|place| &place.slot)
    }

    pub fn slot_count(&self) -> usize {
        self.places.len()
    }

    /// The top-level names that the registries list.
    pub fn listed(&self) -> impl Iterator<Item = &Arc<str>> {
        self.listed_slots().map(|slot| &slot.name)
    }

    pub fn listed_slots(&self) -> impl Iterator<Item = &Arc<Slot>> {
        self.places.iter().filter(|place| place.is_listed).map(|place| &place.slot)
    }

    /// The names to show. Nested ones appear once their top-level name is loaded.
    pub fn names(&self) -> Vec<Arc<str>> {
        let mut names = Vec::new();
        for Place { slot, is_listed, .. } in &self.places {
            let count_before = names.len();
            if let Some(view) = &*slot.view.load() {
                let with_instances = view.lists().filter(|list| !list.instances.is_empty());
                names.extend(with_instances.map(|list| list.name.clone()));
            }
            if *is_listed && names.len() == count_before {
                names.push(slot.name.clone());
            }
        }
        names
    }
}

/// It is the same only within one process.
pub fn hash_without_case(name: &str) -> u64 {
    static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::default);
    let mut hasher = SEED.build_hasher();
    for byte in name.bytes() {
        hasher.write_u8(byte.to_ascii_lowercase());
    }
    hasher.finish()
}

fn lower_case(name: &str) -> Cow<'_, str> {
    if name.bytes().any(|byte| byte.is_ascii_uppercase()) { name.to_ascii_lowercase().into() } else { name.into() }
}

impl Slot {
    pub fn new(name: Arc<str>) -> Arc<Self> {
        Arc::new(Self {
            hash: hash_without_case(&name),
            name,
            view: ArcSwapOption::empty(),
            changed: Notify::new(),
            used: false.into(),
            priority: AtomicPriority::new(Priority::Bulk),
            newcomer: false.into(),
            appeared: AtomicMoment::new(Moment::LONG_AGO),
            waiters: 0.into(),
        })
    }

    /// Notes a use. It writes only once between two sweeps, so that lookups on several threads share the memory.
    pub(super) fn touch(&self) {
        if !self.used.load(Relaxed) {
            self.used.store(true, Relaxed);
        }
    }

    /// Raises the priority to at least this one, and says whether it was lower.
    pub fn raise_priority(&self, priority: Priority) -> bool {
        self.priority.raise(priority)
    }

    pub fn priority(&self) -> Priority {
        self.priority.load()
    }

    /// Sets the priority by recent use alone, for the loads of a new connection.
    pub fn reset_priority(&self) {
        let is_in_use = self.used.load(Relaxed) || self.waiters.load(Relaxed) > 0;
        let priority = if is_in_use { Priority::InUse } else { Priority::Bulk };
        self.priority.store(priority);
    }

    pub fn mark_as_just_appeared(&self) {
        self.appeared.store(Moment::now());
    }

    /// Whether the instances of a first load are known to have only just come.
    pub fn has_just_appeared(&self) -> bool {
        self.appeared.load().elapsed() < JUST_NOW
    }

    pub fn mark_as_newcomer(&self) {
        self.newcomer.store(true, Relaxed);
    }

    pub(super) fn is_newcomer(&self) -> bool {
        self.newcomer.load(Relaxed)
    }

    /// Hears every change after this call. The service counts as in use meanwhile.
    pub(super) fn changed(&self) -> impl Future<Output = ()> {
        let waiter = Waiter::new(&self.waiters);
        let changed = self.changed.notified();
        async move {
            changed.await;
            drop(waiter);
        }
    }

    /// Says whether the service was in use since the last call.
    pub fn take_used(&self) -> bool {
        let was_used = self.used.swap(false, Relaxed);
        was_used || self.waiters.load(Relaxed) > 0
    }

    /// With `None` the service is no longer loaded, and its next lookup asks for it again.
    pub fn show(&self, view: Option<View>) {
        if view.is_none() {
            self.priority.store(Priority::Bulk);
            self.newcomer.store(false, Relaxed);
        }
        self.view.store(view.map(Arc::new));
        self.changed.notify_waiters();
    }
}

impl View {
    pub fn lists(&self) -> impl Iterator<Item = &Arc<List>> {
        self.own().into_iter().chain(self.nested().into_iter().flat_map(Runs::iter))
    }

    pub fn own(&self) -> Option<&Arc<List>> {
        if let Self::Lists { own, .. } = self { Some(own) } else { None }
    }

    pub fn nested(&self) -> Option<&Runs<Arc<List>>> {
        if let Self::Lists { nested, .. } = self { Some(nested) } else { None }
    }

    /// Its lists, less most of the nested ones that `other` has too.
    pub fn lists_apart_from<'a>(&'a self, other: Option<&Self>) -> impl Iterator<Item = &'a Arc<List>> + use<'a> {
        let shared = other.and_then(Self::nested).cloned().unwrap_or_default();
        self.own().into_iter().chain(self.nested().into_iter().flat_map(move |nested| nested.apart_from(&shared)))
    }

    pub(super) fn lookup(&self, name: &str) -> Lookup {
        match self {
            Self::Refused(reason) => Lookup::Unavailable(reason.clone()),
            Self::Lists { own, .. } if !name.contains('/') => Lookup::Found(own.clone()),
            Self::Lists { own, nested, hidden } => {
                let is_loading = || own.parts.iter().any(|part| matches!(part.content, Content::Loading(_)));
                let exact = nested.find_by(|list| str::cmp(&list.name, name));
                let list = exact.or_else(|| nested.iter().find(|list| list.name.eq_ignore_ascii_case(name)));
                match (list, hidden.refusal(name)) {
                    (Some(list), _) => Lookup::Found(list.clone()),
                    (None, Some(refusal)) => Lookup::Unavailable(refusal.clone()),
                    (None, None) if is_loading() => Lookup::Loading,
                    (None, None) => Lookup::Unknown,
                }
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
