//! One application's members, kept up to date at the cost of what changes in its lists.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;

use super::member::Member;
use super::status::Status;
use crate::node::{Edit, Filter, Instances, List, Runs};

/// It has several lists where services differ in letter case alone.
pub struct Application {
    name: Arc<str>,
    /// Each service's name and instances, as the members have them.
    lists: Vec<(Arc<str>, Instances)>,
    /// They are sorted by id and unique in it.
    members: Runs<Arc<Member>>,
    /// Those that are not shown, since another has their id.
    shadowed: Vec<Arc<Member>>,
}

/// How the members differ after new lists. A changed instance is in both.
#[derive(Default)]
pub struct MemberChanges {
    pub gone: Vec<Arc<Member>>,
    pub new: Vec<Arc<Member>>,
}

impl Application {
    pub fn empty(name: Arc<str>) -> Self {
        Self { name, lists: Vec::new(), members: Runs::default(), shadowed: Vec::new() }
    }

    pub fn members(&self) -> impl Iterator<Item = &Arc<Member>> {
        self.members.iter()
    }

    pub fn find(&self, id: &str) -> Option<&Arc<Member>> {
        self.members.get(self.position_of(id)).filter(|member| member.id() == id)
    }

    fn position_of(&self, id: &str) -> usize {
        self.members.partition_point(|member| member.id() < id)
    }

    pub fn is_empty(&self) -> bool {
        self.lists.is_empty()
    }

    /// Adds to `changes` how the members differ with these lists.
    pub fn update(&mut self, lists: &[Arc<List>], changes: &mut MemberChanges) {
        self.replace(lists.iter().map(|list| (list.name.clone(), list.instances.clone())).collect(), changes);
    }

    /// The same for new instances of some services, of which those with none are gone. The others stay as they are.
    pub fn update_some(&mut self, services: BTreeMap<Arc<str>, Instances>, changes: &mut MemberChanges) {
        let mut lists = self.lists.clone();
        lists.retain(|(name, _)| !services.contains_key(name));
        lists.extend(services.into_iter().filter(|(_, instances)| !instances.is_empty()));
        lists.shrink_to_fit();
        self.replace(lists, changes);
    }

    /// Of two members with one id, one that is up wins.
    fn replace(&mut self, lists: Vec<(Arc<str>, Instances)>, changes: &mut MemberChanges) {
        let left = self.members_only_in(&self.lists, &lists);
        let came = self.members_only_in(&lists, &self.lists);
        self.lists = lists;
        if left.is_empty() && came.is_empty() {
            return;
        }
        let sources_that_left = HashSet::from_iter(left.iter().map(|member| member.source()));
        let was_shadowed = std::mem::take(&mut self.shadowed);
        let mut affected = Vec::from_iter(left.iter().chain(&came).chain(&was_shadowed));
        affected.sort_by(|a, b| a.id().cmp(b.id()));

        let mut edits = Vec::new();
        for namesakes in affected.chunk_by(|a, b| a.id() == b.id()) {
            let id = namesakes[0].id();
            let old = self.find(id).cloned();
            let mut present = Vec::from_iter(old.iter().chain(namesakes.iter().copied()).cloned());
            present.retain(|member| !sources_that_left.contains(&member.source()));
            present.sort_by_key(|member| (member.status != Status::Up, member.fingerprint));
            let mut present = present.into_iter();
            let new = present.next();
            self.shadowed.extend(present);
            let Some(edit) = Edit::between(old.as_ref(), new.clone()) else { continue };
            edits.push((self.position_of(id), edit));
            changes.gone.extend(old);
            changes.new.extend(new);
        }
        self.members = self.members.edited(edits);
    }

    /// Makes a member of each instance that `lists` have and `others` lack.
    fn members_only_in(&self, lists: &[(Arc<str>, Instances)], others: &[(Arc<str>, Instances)]) -> Vec<Arc<Member>> {
        // Eureka's clients cannot ask for a tag.
        let everyone = Filter::default();
        let mut members = Vec::new();
        for (service, instances) in lists {
            let other = others.iter().find(|(name, _)| name == service);
            let other = other.map(|(_, instances)| instances.clone()).unwrap_or_default();
            let shown =
                instances.not_in(&other).into_iter().filter(|listed| everyone.meets_reservation(&listed.instance));
            members.extend(shown.map(|listed| Arc::new(Member::new(&self.name, service, listed))));
        }
        members
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::catalog::list::tests::listed;
    use crate::model::Instance;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_series_of_updates_gives_what_a_fresh_start_would(
            steps in vec((0..2usize, "[a-h]", any::<Option<bool>>()), 1..40),
        ) {
            let mut instances = [Instances::default(), Instances::default()];
            let mut application = Application::empty("A".into());
            for (service, id, enabled) in steps {
                let new = enabled.map(|enabled| listed(Instance { enabled, ..Instance::new(&id, "h", Some(1)) }));
                instances[service] = instances[service].updated([((None, &*id), new.as_ref())]);
                let named = ["a", "A"].into_iter().zip(&instances).filter(|(_, instances)| !instances.is_empty());
                let lists = Vec::from_iter(named.map(|(name, instances)| Arc::new(List::new(name.into(), 1, None, instances.clone()))));
                application.update(&lists, &mut MemberChanges::default());

                let mut fresh = Application::empty("A".into());
                fresh.update(&lists, &mut MemberChanges::default());
                prop_assert!(application.members().map(|member| member.summary()).eq(fresh.members().map(|member| member.summary())));
                prop_assert_eq!(application.members.len() + application.shadowed.len(), instances[0].len() + instances[1].len());
            }
        }
    }
}
