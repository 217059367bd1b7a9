//! Joining the lists of several registries into one, at the cost of what has changed since they were last joined.

use std::borrow::Cow;
use std::sync::Arc;

use super::endpoints::{EndpointHash, Indexed};
use super::listed::{Instances, Key, Listed};
use super::rank::Rank;
use crate::model::Instance;

/// Lists with no more instances than this in all are quickly joined from nothing, and so keep no [`Join`].
const FEW: usize = if cfg!(test) { 2 } else { 16 };

/// One registry's list.
#[derive(Clone)]
pub struct Source {
    pub registry: Arc<Rank>,
    pub instances: Instances,
}

/// Some sources, and the list that they make.
///
/// An instance that several have, under one id or at one address and port, is listed once, as the first of them has it.
///
/// Two sites may each have an `orders-1`. So an instance becomes `<id>@<registry>` if an earlier registry of another
/// ensemble has its id at another address. That order is the one of the settings, so that an outage changes no id.
pub struct Join {
    members: Box<[Member]>,
    instances: Instances,
}

struct Member {
    registry: Arc<Rank>,
    list: Indexed,
}

/// The join of some lists of one ensemble, whose ranks make no difference to it.
#[derive(Default)]
pub struct Merged {
    pub instances: Instances,
    join: Option<Arc<Join>>,
}

impl Merged {
    /// The join of the lists' next versions.
    pub fn followed_by(&self, lists: impl IntoIterator<Item = Instances>) -> Self {
        let registry = Arc::<Rank>::default();
        let sources =
            Vec::from_iter(lists.into_iter().map(|instances| Source { registry: registry.clone(), instances }));
        let (instances, join) = Join::of(&sources, self.join.as_ref().filter(|join| join.is_of(&sources)));
        Self { instances, join }
    }
}

/// A key whose id may be a qualified one.
type OwnedKey<'a> = (Option<&'a str>, Cow<'a, str>);

impl Join {
    /// Gives the sources' list, with the join to keep for their next versions if that is worth its memory.
    ///
    /// `earlier` must be [of](Self::is_of) the same registries.
    pub fn of(sources: &[Source], earlier: Option<&Arc<Self>>) -> (Instances, Option<Arc<Self>>) {
        if let Some(earlier) = earlier {
            let join = earlier.updated(sources);
            return (join.instances.clone(), Some(join));
        }
        let mut filled = sources.iter().filter(|source| !source.instances.is_empty());
        let first = filled.next();
        if filled.next().is_none() {
            return (first.map(|source| source.instances.clone()).unwrap_or_default(), None);
        }
        let join = Self::empty(sources).updated(sources);
        let size: usize = sources.iter().map(|source| source.instances.len()).sum();
        (join.instances.clone(), (size > FEW).then_some(join))
    }

    /// Whether these are versions of its own sources, in its own order.
    pub fn is_of(&self, sources: &[Source]) -> bool {
        self.members.iter().map(|member| &member.registry).eq(sources.iter().map(|source| &source.registry))
    }

    fn empty(sources: &[Source]) -> Arc<Self> {
        let member = |source: &Source| Member { registry: source.registry.clone(), list: Indexed::default() };
        Arc::new(Self { members: sources.iter().map(member).collect(), instances: Instances::default() })
    }

    fn updated(self: &Arc<Self>, sources: &[Source]) -> Arc<Self> {
        let versions = || self.members.iter().zip(sources);
        if versions().all(|(member, source)| member.list.instances.is_clone_of(&source.instances)) {
            return self.clone();
        }
        let next = |(member, source): (&Member, &Source)| Member {
            registry: source.registry.clone(),
            list: member.list.followed_by(source.instances.clone()),
        };
        let members = Vec::from_iter(versions().map(next));
        let keys = affected_keys(&self.members, &members);
        let keys = || keys.iter().map(|(nested, id)| (*nested, &**id));
        let firsts = Vec::from_iter(keys().map(|key| first_with(key, &members)));
        let instances = self.instances.updated(keys().zip(firsts.iter().map(Option::as_ref)));
        Arc::new(Self { members: members.into(), instances })
    }
}

/// The keys under which two versions of a join may differ, in ascending order and with no repeats.
fn affected_keys<'a>(before: &'a [Member], members: &'a [Member]) -> Vec<OwnedKey<'a>> {
    let mut keys = Vec::new();
    // The endpoints that earlier members have taken or given up.
    let mut endpoints = Vec::new();
    for (Member { list: old, .. }, Member { list: new, .. }) in before.iter().zip(members) {
        let changed = [old.instances.not_in(&new.instances), new.instances.not_in(&old.instances)].concat();
        keys.extend(changed.iter().map(|listed| listed.key()));
        endpoints.sort_unstable();
        endpoints.dedup();
        keys.extend(endpoints.iter().flat_map(|endpoint| new.at(*endpoint)).map(|listed| listed.key()));
        let decisive = changed.iter().filter(|listed| old.has_endpoint_of(listed) != new.has_endpoint_of(listed));
        endpoints.extend(decisive.map(|listed| EndpointHash::of(listed)));
    }
    let mut all = Vec::from_iter(keys.iter().map(|(nested, id)| (*nested, Cow::Borrowed(*id))));
    for member in members.iter().filter(|member| member.earlier_sites(members).next().is_some()) {
        all.extend(keys.iter().map(|(nested, id)| (*nested, member.registry.qualify(id).into())));
    }
    all.sort();
    all.dedup();
    all
}

/// The instance that the joined list has under a key.
fn first_with(key: Key, members: &[Member]) -> Option<Arc<Listed>> {
    members.iter().enumerate().find_map(|(position, member)| {
        let is_covered =
            |listed: &Listed| members[..position].iter().any(|earlier| earlier.list.has_endpoint_of(listed));
        let qualified = member.qualified_as(key, members).filter(|listed| !is_covered(listed));
        let own = member.list.instances.with_key(key);
        qualified.or_else(|| own.filter(|listed| !member.has_namesake(listed, members) && !is_covered(listed)).cloned())
    })
}

impl Member {
    /// Its instance that goes by this key because it has a namesake.
    fn qualified_as(&self, (nested, id): Key, members: &[Self]) -> Option<Arc<Listed>> {
        let own_id = self.registry.unqualify(id)?;
        let listed = self.list.instances.with_key((nested, own_id)).filter(|own| self.has_namesake(own, members))?;
        let qualified = Listed::new(listed.nested.clone(), Instance { id: id.into(), ..listed.instance.clone() });
        qualified.set_registered_in(listed.registered_in());
        Some(qualified)
    }

    fn has_namesake(&self, listed: &Listed, members: &[Self]) -> bool {
        let mut with_its_id = self.earlier_sites(members).filter_map(|site| site.list.instances.with_key(listed.key()));
        with_its_id.any(|other| other.endpoint() != listed.endpoint())
    }

    fn earlier_sites<'a>(&'a self, members: &'a [Self]) -> impl Iterator<Item = &'a Self> {
        let own = &self.registry;
        members.iter().filter(|other| other.registry.ensemble != own.ensemble && other.registry.position < own.position)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;

    use super::*;
    use crate::catalog::list::tests::listed;
    use crate::model::registry::EnsembleId;

    fn source(position: usize, ensemble: usize, instances: Instances) -> Source {
        let registry = Rank { name: format!("r{position}"), ensemble: EnsembleId(ensemble), priority: 1, position };
        Source { registry: registry.into(), instances }
    }

    /// Each id's port and weight, by the rules as the manual gives them.
    fn expected(sources: &[Source]) -> BTreeMap<String, (u16, u32)> {
        let mut joined = BTreeMap::new();
        for (number, Source { registry, instances }) in sources.iter().enumerate() {
            for Instance { id, port, weight, .. } in instances.iter().map(|listed| &listed.instance) {
                let sites = sources.iter().filter(|other| {
                    other.registry.ensemble != registry.ensemble && other.registry.position < registry.position
                });
                let mut of_sites = sites.flat_map(|site| site.instances.iter());
                let has_namesake = of_sites.any(|other| other.instance.id == *id && other.instance.port != *port);
                let id = if has_namesake { format!("{id}@{}", registry.name) } else { id.clone() };
                let mut earlier = sources[..number].iter().flat_map(|source| source.instances.iter());
                if earlier.all(|other| other.instance.port != *port) {
                    joined.entry(id).or_insert((port.unwrap(), *weight));
                }
            }
        }
        joined
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_series_of_changes_gives_what_the_rules_say(
            positions in Just(vec![0, 1, 2]).prop_shuffle(),
            ensembles in vec(0..2usize, 3),
            steps in vec(vec((0..3usize, btree_map("[a-f](@r[12])?", prop::option::of(1..9u16), 0..8)), 1..3), 1..12),
        ) {
            let mut sources = Vec::from_iter((0..3).map(|n| source(positions[n], ensembles[n], Instances::default())));
            let mut kept = None;
            for step in steps {
                for (number, changes) in step {
                    // The weight records the source.
                    let instance = |id, port| listed(Instance { weight: number as u32, ..Instance::new(id, "h", Some(port)) });
                    let changes = Vec::from_iter(changes.iter().map(|(id, port)| (id, port.map(|port| instance(id, port)))));
                    let instances = &mut sources[number].instances;
                    *instances = instances.updated(changes.iter().map(|(id, new)| ((None, id.as_str()), new.as_ref())));
                }
                let (joined, join) = Join::of(&sources, kept.as_ref());
                kept = join;
                let shown = joined.iter().map(|listed| &listed.instance).map(|each| (each.id.clone(), (each.port.unwrap(), each.weight)));
                prop_assert_eq!(Vec::from_iter(shown), Vec::from_iter(expected(&sources)));
            }
        }
    }

    #[test]
    fn a_change_leaves_the_other_runs_shared() {
        let ports =
            |ports: std::ops::Range<u16>| ports.map(|port| listed(Instance::new(port.to_string(), "h", Some(port))));
        let mut sources = [source(0, 0, ports(100..200).collect()), source(1, 0, ports(150..250).collect())];
        let (before, join) = Join::of(&sources, None);
        sources[0].instances = sources[0].instances.updated([((None, "120"), None)]);
        let (after, _) = Join::of(&sources, join.as_ref());
        assert_eq!([before.len(), after.len()], [150, 149]);
        assert!(after.apart_from(&before).count() <= 8);
    }
}
