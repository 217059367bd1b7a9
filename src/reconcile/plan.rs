//! The next write, if any, that brings one path closer to what is wanted there.

use std::borrow::Cow;
use std::sync::Arc;

use crate::store::{Mode, NodeSpec, Version, Znode};

/// One instance's wish for a node. Several share a path when it is sequential or a shared list.
#[derive(Clone, Debug, PartialEq)]
pub struct Wanted {
    pub id: Arc<str>,
    pub node: NodeSpec,
    pub provisional: bool,
}

/// A node that ZooKeeper holds at the path.
#[derive(Clone, Debug)]
pub struct Found {
    pub path: String,
    pub node: Znode,
}

/// The sessions whose nodes are ours: the present one, and those of earlier connections and processes.
#[derive(Clone, Copy)]
pub struct Owners<'a> {
    pub live: i64,
    pub earlier: &'a [i64],
}

/// The one write to make next, or the outcome if none is left.
#[derive(Debug, PartialEq)]
pub enum Step<'a> {
    Create {
        node: Cow<'a, NodeSpec>,
        replacing: Option<Version>,
    },
    Update(Version, Vec<u8>),
    Delete(Version),
    /// It holds one state for each wanted node, in order.
    Settled(Vec<NodeState>),
}

/// Where a wanted node is, once nothing is left to write.
#[derive(Clone, Debug, PartialEq)]
pub enum NodeState {
    Absent,
    At(String),
    /// Taking the node would start a fight, so we wait for it to go.
    HeldBy(i64),
}

impl Owners<'_> {
    pub fn include(&self, found: &Found) -> bool {
        found.node.owner == self.live || self.earlier.contains(&found.node.owner)
    }
}

impl Found {
    fn version(&self) -> Version {
        Version { path: self.path.clone(), number: self.node.version }
    }
}

/// The caller makes the write, reads the path again, and asks again until the step is [`Step::Settled`].
pub fn next<'a>(wanted: &'a [Wanted], found: &[Found], owners: Owners) -> Step<'a> {
    match wanted.first().map(|first| first.node.mode) {
        Some(Mode::Ephemeral) => single(wanted, found.first(), owners),
        Some(Mode::Document | Mode::ListItem) => shared(wanted, found.first()),
        Some(Mode::Sequential) | None => sequential(wanted, found, owners),
    }
}

/// A fixed path has room for one node, which the first instance with a verdict decides.
fn single<'a>(wanted: &'a [Wanted], found: Option<&Found>, owners: Owners) -> Step<'a> {
    let Wanted { node, provisional, .. } = wanted.iter().find(|wanted| !wanted.provisional).unwrap_or(&wanted[0]);
    let all = |state| Step::Settled(vec![state; wanted.len()]);
    let node = match found {
        // New data may name an address that no check has passed yet.
        Some(found) if *provisional => Cow::Owned(NodeSpec { data: found.node.data.clone(), ..node.clone() }),
        _ => Cow::Borrowed(node),
    };
    match found {
        Some(found) if found.node.owner == owners.live && found.node.data == node.data => {
            all(NodeState::At(found.path.clone()))
        }
        Some(found) if found.node.owner == owners.live => Step::Update(found.version(), node.data.clone()),
        Some(found) if owners.include(found) => Step::Create { node, replacing: Some(found.version()) },
        _ if *provisional => all(NodeState::Absent),
        None => Step::Create { node, replacing: None },
        // A persistent node would never go by itself, and no session is there to fight.
        Some(found) if found.node.owner == 0 => Step::Create { node, replacing: Some(found.version()) },
        Some(found) => all(NodeState::HeldBy(found.node.owner)),
    }
}

/// A shared node is created if it is missing, and a list gains our items. Nothing is ever taken out.
fn shared<'a>(wanted: &'a [Wanted], found: Option<&Found>) -> Step<'a> {
    let mut states = Vec::new();
    for Wanted { node, provisional, .. } in wanted {
        if *provisional {
            states.push(NodeState::Absent);
            continue;
        }
        let Some(found) = found else {
            return Step::Create { node: Cow::Borrowed(node), replacing: None };
        };
        if node.mode == Mode::ListItem
            && let Some(longer_list) = with_item(&found.node.data, &node.data)
        {
            return Step::Update(found.version(), longer_list);
        }
        states.push(NodeState::At(node.path.clone()));
    }
    Step::Settled(states)
}

/// Gives `None` if the comma-separated list has the item already.
fn with_item(list: &[u8], item: &[u8]) -> Option<Vec<u8>> {
    let mut items: Vec<&[u8]> = list.split(|byte| *byte == b',').filter(|item| !item.is_empty()).collect();
    if items.contains(&item) {
        return None;
    }
    items.push(item);
    Some(items.join(&b','))
}

/// Sequential nodes have no fixed name, so ours are matched to the wanted ones by their data.
fn sequential<'a>(wanted: &'a [Wanted], found: &[Found], owners: Owners) -> Step<'a> {
    let mut spare: Vec<&Found> = found.iter().filter(|found| owners.include(found)).collect();
    spare.sort_by_key(|found| found.node.owner != owners.live);
    let mut matches = Vec::new();
    for wanted in wanted {
        match spare.iter().position(|found| found.node.data == wanted.node.data) {
            Some(position) => matches.push(Some(spare.remove(position))),
            None => matches.push(None),
        }
    }
    // With more than one to choose from, the spare node may be another instance's, which would then be missing.
    let unmatched = matches.iter().filter(|matched| matched.is_none()).count();
    let predecessor = if spare.len() == 1 && unmatched == 1 { Some(spare[0]) } else { None };
    let mut states = Vec::new();
    for (Wanted { node, provisional, .. }, matched) in wanted.iter().zip(matches) {
        match matched {
            Some(found) if found.node.owner == owners.live => states.push(NodeState::At(found.path.clone())),
            None if *provisional => states.push(NodeState::Absent),
            _ => {
                let replacing = matched.or(predecessor).map(Found::version);
                return Step::Create { node: Cow::Borrowed(node), replacing };
            }
        }
    }
    // A predecessor's node may be that of a service whose settings changed, and which awaits its first verdict.
    let inherited = spare.iter().filter(|found| found.node.owner != owners.live).count();
    let undecided = states.iter().filter(|state| **state == NodeState::Absent).count();
    spare.truncate(spare.len() - inherited.min(undecided));
    match spare.first() {
        Some(found) => Step::Delete(found.version()),
        None => Step::Settled(states),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::store::Parents;

    const OWNERS: Owners = Owners { live: 1, earlier: &[2] };
    const TWIN: i64 = 3;

    fn wanted(mode: Mode, data: &str, provisional: bool) -> Wanted {
        Wanted { id: data.into(), node: NodeSpec::new("/p".into(), data, mode, Parents::Persistent), provisional }
    }

    fn found(path: &str, data: &str, owner: i64) -> Found {
        Found { path: path.into(), node: Znode { data: data.into(), owner, ..Znode::default() } }
    }

    fn converge(wanted: &[Wanted], mut nodes: Vec<Found>) -> (Vec<Found>, Vec<NodeState>) {
        for sequence in 0..20 {
            match next(wanted, &nodes, OWNERS) {
                Step::Settled(states) => return (nodes, states),
                Step::Delete(old) => nodes.retain(|node| node.path != old.path),
                Step::Update(old, data) => {
                    nodes.iter_mut().find(|node| node.path == old.path).unwrap().node.data = data
                }
                Step::Create { node, replacing } => {
                    nodes.retain(|node| Some(&node.path) != replacing.as_ref().map(|old| &old.path));
                    let path = if node.mode == Mode::Sequential { format!("/p{sequence}") } else { node.path.clone() };
                    nodes.push(found(&path, str::from_utf8(&node.data).unwrap(), OWNERS.live));
                }
            }
        }
        panic!("no convergence");
    }

    #[test]
    fn a_fixed_path_is_taken_from_a_predecessor_but_not_from_a_twin() {
        let at = || NodeState::At("/p".into());
        for (owner, provisional, expected) in [
            (None, false, at()),
            (None, true, NodeState::Absent),
            (Some(0), false, at()),
            (Some(1), false, at()),
            (Some(2), true, at()),
            (Some(TWIN), false, NodeState::HeldBy(TWIN)),
        ] {
            let before = Vec::from_iter(owner.map(|owner| found("/p", "old", owner)));
            let (after, states) = converge(&[wanted(Mode::Ephemeral, "new", provisional)], before);
            let data = if provisional { b"old" } else { b"new" };
            assert_eq!(after.iter().any(|found| found.node.owner == 1 && found.node.data == data), expected == at());
            assert_eq!(states, [expected]);
        }
    }

    #[test]
    fn an_inherited_sequential_node_waits_for_the_verdict_even_if_its_data_changed() {
        for (provisional, expected) in [(true, "old"), (false, "new")] {
            let (after, _) = converge(&[wanted(Mode::Sequential, "new", provisional)], vec![found("/p9", "old", 2)]);
            assert_eq!(Vec::from_iter(after.iter().map(|found| &*found.node.data)), [expected.as_bytes()]);
        }
    }

    #[test]
    fn two_sequential_nodes_that_change_together_never_replace_each_other() {
        let wanted = [wanted(Mode::Sequential, "a2", false), wanted(Mode::Sequential, "b2", false)];
        let old = [found("/p0", "b1", OWNERS.live), found("/p1", "a1", OWNERS.live)];
        assert!(matches!(next(&wanted, &old, OWNERS), Step::Create { replacing: None, .. }));
        assert!(matches!(next(&wanted[..1], &old[1..], OWNERS), Step::Create { replacing: Some(_), .. }));
    }

    #[test]
    fn a_shared_list_keeps_the_items_of_others() {
        let items = [wanted(Mode::ListItem, "app", false), wanted(Mode::ListItem, "ap", false)];
        assert_eq!(converge(&items, vec![found("/p", "java,app", 0)]).0[0].node.data, b"java,app,ap");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn sequential_nodes_converge_on_the_wanted_set_and_spare_those_of_others(
            mut data in proptest::collection::vec("[abc]", 0..4),
            existing in proptest::collection::vec(("[abcd]", 0..=TWIN), 0..6),
        ) {
            let wanted: Vec<_> = data.iter().map(|data| wanted(Mode::Sequential, data, false)).collect();
            let before: Vec<_> = existing.iter().enumerate().map(|(n, (data, owner))| found(&format!("/old{n}"), data, *owner)).collect();
            let foreign = |nodes: &[Found]| nodes.iter().filter(|found| !OWNERS.include(found)).count();
            let (after, _) = converge(&wanted, before.clone());
            let mut ours: Vec<_> = after.iter().filter(|found| found.node.owner == 1).map(|found| String::from_utf8(found.node.data.clone()).unwrap()).collect();
            ours.sort();
            data.sort();
            prop_assert_eq!(after.len(), foreign(&before) + data.len());
            prop_assert_eq!(foreign(&after), foreign(&before));
            prop_assert_eq!(ours, data);
        }
    }
}
