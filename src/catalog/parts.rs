//! What each registry has of a service, and which of those parts answer a lookup.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::filter::Filter;
use super::join::{Join, Source};
use super::listed::{Instances, Listed};
use super::rank::Rank;
use crate::clock::Moment;

/// What one registry has of one service.
#[derive(Clone)]
pub struct Part {
    pub registry: Arc<Rank>,
    /// Since when an answer that rests on this part is stale.
    pub stale_since: Option<Moment>,
    pub content: Content,
}

#[derive(Clone)]
pub enum Content {
    /// They include the disabled ones.
    Known(Instances),
    /// A live session is reading it.
    Loading(Wait),
    /// It cannot be read, for this reason. It counts as empty beside parts that are known.
    Failed(Arc<str>),
}

/// When a lookup that comes as far as a loading part waits for it. Later variants hold up fewer lookups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wait {
    Always,
    /// The load is slow, so it holds up no lookup that a registry of the same priority can answer.
    UnlessPeersAnswer,
    /// Lookups have been answered without this part, and must not stop now.
    UnlessAnyAnswers,
}

/// Why there is no list, or why names may be missing.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Unavailable {
    /// Waiting is likely to help.
    #[error("ZooKeeper has not answered yet")]
    Loading,
    /// ZooKeeper cannot be reached, or refuses the read.
    #[error("{0}")]
    Failed(Arc<str>),
}

/// The parts of one service, the preferred ones first.
#[derive(Clone, Default)]
pub struct Parts {
    parts: Arc<[Part]>,
    /// The large ones among the unions of [`Self::groups`].
    joins: Box<[Arc<Join>]>,
    /// No union has these.
    left_out: Box<[Shown]>,
}

/// An instance with the id that lookups give it, which may be a qualified one.
#[derive(Clone)]
pub struct Shown {
    pub id: String,
    pub listed: Arc<Listed>,
}

/// The registries that answer one filter.
pub struct Choice<'a> {
    /// They all have one priority. There are none if no registry has anything that passes.
    pub tier: Vec<&'a Part>,
    pub standing: Standing,
}

/// How far an answer can be relied on. Only the registries that it rests on count: its own, and those preferred to them.
#[derive(Clone, Default)]
pub struct Standing {
    /// When a live session last confirmed all of those, unless each is confirmed now.
    pub stale_since: Option<Moment>,
    /// Why the answer must not be given.
    pub gap: Option<Unavailable>,
    /// Whether none of the most preferred registries is known, so that an empty answer proves little.
    pub is_blind: bool,
    /// Whether any of those is unknown.
    pub is_partial: bool,
}

impl Part {
    pub fn instances(&self) -> Option<&Instances> {
        match &self.content {
            Content::Known(instances) => Some(instances),
            Content::Loading(_) | Content::Failed(_) => None,
        }
    }

    fn waits(&self, wait: Wait) -> bool {
        matches!(self.content, Content::Loading(own) if own == wait)
    }

    fn is_same_as(&self, other: &Self) -> bool {
        self.content.is_same_as(&other.content)
            && self.registry == other.registry
            && self.stale_since == other.stale_since
    }
}

impl Content {
    /// The reason for a failure does not count, since each attempt to connect may give another.
    pub fn is_same_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Known(own), Self::Known(others)) => own.are_same_as(others),
            (Self::Loading(own), Self::Loading(others)) => own == others,
            (Self::Failed(_), Self::Failed(_)) => true,
            _ => false,
        }
    }
}

impl Parts {
    pub fn new(parts: Vec<Part>) -> Self {
        Self::default().followed_by(parts)
    }

    /// The next version of the service, whose unions cost only what has changed since this one.
    pub fn followed_by(&self, mut parts: Vec<Part>) -> Self {
        // Of two registries with one priority, a confirmed one knows better what an instance is like now.
        parts.sort_by_key(|part| (part.registry.priority, part.stale_since.is_some(), part.registry.position));
        let mut next = Self { parts: parts.into(), ..Self::default() };
        let mut joins = Vec::<Arc<Join>>::new();
        for group in next.groups() {
            let sources = sources(&group);
            if !joins.iter().any(|join| join.is_of(&sources)) {
                let (_, join) = Join::of(&sources, self.join_of(&sources));
                joins.extend(join);
            }
        }
        next.joins = joins.into();
        next
    }

    /// The parts that are asked for together: all for the history, and for lookups those of one priority, with any
    /// name or with one.
    fn groups(&self) -> Vec<Vec<&Part>> {
        let mut groups = vec![self.by_position()];
        for tier in Vec::from_iter(self.iter()).chunk_by(have_one_priority) {
            groups.push(tier.to_vec());
            for name in BTreeSet::from_iter(tier.iter().map(|part| &part.registry.name)) {
                groups.push(tier.iter().copied().filter(|part| part.registry.name == *name).collect());
            }
        }
        groups.retain(|group| group.len() > 1);
        groups
    }

    /// The same parts, whose unions lack these instances. All others keep their ids.
    pub fn without(&self, left_out: Vec<Shown>) -> Self {
        Self { left_out: left_out.into(), ..self.clone() }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Part> {
        self.parts.iter()
    }

    /// The parts in the order of the settings, which no staleness changes.
    pub fn by_position(&self) -> Vec<&Part> {
        let mut parts = Vec::from_iter(self.iter());
        parts.sort_by_key(|part| part.registry.position);
        parts
    }

    /// The instances of some of these parts together.
    pub fn union(&self, parts: &[&Part]) -> Instances {
        let sources = sources(parts);
        let (instances, _) = Join::of(&sources, self.join_of(&sources));
        let mut removals = BTreeMap::new();
        for Shown { id, listed } in &self.left_out {
            // A caller may have had the id from any union, so it counts in all of them.
            let with_id = instances.find(id);
            // A union without the instance's namesake has it under its own id.
            let unqualified = instances.find(&listed.instance.id).filter(|own| own.endpoint() == listed.endpoint());
            removals.extend(with_id.into_iter().chain(unqualified).map(|found| (found.key(), None)));
        }
        instances.updated(removals)
    }

    fn join_of(&self, sources: &[Source]) -> Option<&Arc<Join>> {
        self.joins.iter().find(|join| join.is_of(sources))
    }

    /// The part of the same registry, in an earlier version of the service.
    pub fn of(&self, registry: &Rank) -> Option<&Part> {
        self.iter().find(|part| part.registry.position == registry.position)
    }

    pub fn are_all_known(&self) -> bool {
        self.iter().all(|part| part.instances().is_some())
    }

    /// Whether no lookup could tell them apart.
    pub fn are_same_as(&self, other: &Self) -> bool {
        self.parts.len() == other.parts.len()
            && self.iter().zip(other.iter()).all(|(own, others)| own.is_same_as(others))
    }

    /// Chooses the lowest priority that has a usable instance for `filter`. Failing that, it chooses the lowest that
    /// has any instance for it, so that a lookup with `all` shows those.
    pub fn choose(&self, filter: &Filter) -> Choice<'_> {
        let is_asked = |part: &&Part| filter.registry.as_ref().is_none_or(|name| *name == part.registry.name);
        let asked = Vec::from_iter(self.iter().filter(is_asked));
        let tiers = || asked.chunk_by(have_one_priority);
        let preferred = tiers().next().unwrap_or_default();
        let is_partial = preferred.iter().any(|part| part.instances().is_none());
        let mut standing =
            Standing { is_blind: is_partial && are_unknown(preferred), is_partial, ..Standing::default() };
        let mut is_awaited = false;
        let mut answering = None;
        for tier in tiers() {
            standing.stale_since = tier.iter().filter_map(|part| part.stale_since).chain(standing.stale_since).min();
            is_awaited |= tier.iter().any(|part| part.waits(Wait::Always));
            let is_only_choice = tier.len() == asked.len() && tier.iter().all(|part| part.instances().is_some());
            if is_only_choice || filter.admits_any_for_calls(&self.union(tier)) {
                answering = Some(tier);
                break;
            }
            is_awaited |= tier.iter().any(|part| part.waits(Wait::UnlessPeersAnswer));
        }
        if answering.is_none() {
            is_awaited |= asked.iter().any(|part| part.waits(Wait::UnlessAnyAnswers));
            answering = tiers().find(|tier| filter.describes_any(&self.union(tier)));
        }
        standing.gap = if is_awaited { Some(Unavailable::Loading) } else { why_unknown(&asked, filter) };
        Choice { tier: answering.unwrap_or_default().to_vec(), standing }
    }
}

fn are_unknown(parts: &[&Part]) -> bool {
    parts.iter().all(|part| part.instances().is_none())
}

/// Gives `None` if any of the parts is known.
fn why_unknown(asked: &[&Part], filter: &Filter) -> Option<Unavailable> {
    if !are_unknown(asked) {
        return None;
    }
    match (asked.first().map(|part| &part.content), &filter.registry) {
        (Some(Content::Failed(reason)), _) => Some(Unavailable::Failed(reason.clone())),
        (None, Some(name)) => Some(Unavailable::Failed(format!("no registry is named {name:?}").into())),
        _ => None,
    }
}

/// The lists of those parts that are known.
fn sources(parts: &[&Part]) -> Vec<Source> {
    let source = |part: &&Part| Some(Source { registry: part.registry.clone(), instances: part.instances()?.clone() });
    parts.iter().filter_map(source).collect()
}

fn have_one_priority(a: &&Part, b: &&Part) -> bool {
    a.registry.priority == b.registry.priority
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::list::List;
    use crate::catalog::list::tests::listed;
    use crate::model::Instance;
    use crate::model::registry::EnsembleId;

    /// A priority, and then the content. A capital is a disabled instance, `t` has a tag, and `~` makes a part stale.
    fn part(position: usize, word: &str) -> Part {
        let (priority, rest) = word.split_at(1);
        let instance = |id: char| {
            let tags = if id == 't' { vec!["t".into()] } else { Vec::new() };
            listed(Instance {
                enabled: id.is_lowercase(),
                tags: tags.into(),
                ..Instance::new(id, id.to_ascii_lowercase(), Some(1))
            })
        };
        let content = match rest.trim_matches('~') {
            "?" => Content::Failed("down".into()),
            "..." => Content::Loading(Wait::Always),
            ".." => Content::Loading(Wait::UnlessPeersAnswer),
            "." => Content::Loading(Wait::UnlessAnyAnswers),
            ids => Content::Known(ids.chars().map(instance).collect()),
        };
        let name = format!("r{position}");
        let priority = priority.parse().unwrap();
        let registry = Arc::new(Rank { name, ensemble: EnsembleId(position), priority, position });
        Part { registry, stale_since: rest.contains('~').then(Moment::now), content }
    }

    fn answer(parts: &str, filter: &Filter) -> String {
        let parts = parts.split(' ').enumerate().map(|(position, word)| part(position, word));
        let selection = List::of("s".into(), 1, Parts::new(parts.collect())).select(filter);
        match &selection.standing.gap {
            Some(Unavailable::Loading) => "wait".into(),
            Some(Unavailable::Failed(_)) => "503".into(),
            None => {
                let ids = selection.instances.iter().map(|listed| &*listed.instance.id);
                ids.chain(selection.standing.stale_since.map(|_| "~")).collect()
            }
        }
    }

    #[test]
    fn the_lowest_priority_with_a_usable_instance_answers() {
        for (parts, expected) in [
            ("1ab 1bc 2x", "abc"),
            ("2x 1a", "a"),
            ("1 2 3x", "x"),
            ("1A 2x", "x"),
            ("1A 1a 2x", "x"),
            ("1A~ 1a 2x", "a~"),
            ("1a~ 2x", "a~"),
            ("1a 2x~", "a"),
            ("1~ 2x", "x~"),
            ("1?~ 2x", "x~"),
            ("1a 2?~", "a"),
            ("1 2?~", "~"),
            ("1?~ 2?~", "503"),
        ] {
            assert_eq!(answer(parts, &Filter::default()), expected, "{parts}");
        }
    }

    #[test]
    fn one_id_at_two_addresses_is_two_instances_only_in_two_ensembles() {
        let site = |position: usize, ensemble: usize, address: &str| {
            let registry = Rank { name: format!("r{position}"), ensemble: EnsembleId(ensemble), priority: 1, position };
            let content = Content::Known(Instances::from_iter([listed(Instance::new("i", address, Some(1)))]));
            Part { registry: registry.into(), stale_since: None, content }
        };
        let ids = |parts: Vec<Part>| {
            let list = List::of("s".into(), 1, Parts::new(parts));
            Vec::from_iter(
                list.instances.iter().map(|listed| format!("{} {}", listed.instance.id, listed.instance.address)),
            )
        };
        assert_eq!(ids(vec![site(0, 0, "a"), site(1, 0, "b")]), ["i a"]);
        assert_eq!(ids(vec![site(0, 0, "a"), site(1, 1, "a")]), ["i a"]);
        assert_eq!(ids(vec![site(0, 0, "a"), site(1, 1, "b"), site(2, 2, "b")]), ["i a", "i@r1 b"]);
        let stale = Part { stale_since: Some(Moment::now()), ..site(0, 0, "a") };
        assert_eq!(ids(vec![stale, site(1, 1, "b")]), ["i a", "i@r1 b"]);
    }

    #[test]
    fn a_load_is_awaited_only_by_lookups_that_it_can_change() {
        for (parts, expected) in [
            ("1... 2x", "wait"),
            ("1a 1...", "wait"),
            ("1a 2...", "a"),
            ("1 2...", "wait"),
            ("1a 1..~", "a~"),
            ("1..~ 2x", "wait"),
            ("1.~ 2x", "x~"),
            ("1.~ 2", "wait"),
        ] {
            assert_eq!(answer(parts, &Filter::default()), expected, "{parts}");
        }
    }

    #[test]
    fn each_filter_fails_over_by_itself() {
        let tagged = Filter { tags: vec!["t".into()], ..Filter::default() };
        let all = Filter { all: true, ..Filter::default() };
        let only = |name: &str| Filter { registry: Some(name.into()), ..Filter::default() };
        for (parts, filter, expected) in [
            ("1a 2tx", &tagged, "t"),
            ("1a 2...", &tagged, "wait"),
            ("1Ab 2x", &all, "Ab"),
            ("1A 2Xy", &all, "Xy"),
            ("1 2X 3Y", &all, "X"),
            ("1a 1a 1b", &only("r1"), "a"),
            ("1... 2x", &only("r1"), "x"),
            ("1a 2?~", &only("r1"), "503"),
            ("1a", &only("gone"), "503"),
        ] {
            assert_eq!(answer(parts, filter), expected, "{parts} {filter:?}");
        }
    }
}
