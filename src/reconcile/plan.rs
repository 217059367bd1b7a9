//! The next write, if any, that brings one path closer to what is wanted there.

use std::borrow::Cow;
use std::sync::Arc;

use crate::store::{Mode, Node, Version, Znode};

/// One instance's wish for a node. Several share a path when it is sequential or a shared list.
#[derive(Clone, Debug, PartialEq)]
pub struct Wanted {
    pub id: Arc<str>,
    pub node: Node,
    pub provisional: bool,
}

#[derive(Clone, Debug)]
pub struct Found {
    pub path: String,
    pub node: Znode,
}

#[derive(Clone, Copy)]
pub struct Owners<'a> {
    pub live: i64,
    pub earlier: &'a [i64],
}

#[derive(Debug, PartialEq)]
pub enum Step<'a> {
    Create {
        node: Cow<'a, Node>,
        replacing: Option<Version>,
    },
    Update(Version, Vec<u8>),
    Delete(Version),
    /// One standing for each wanted node, in order.
    Settled(Vec<Standing>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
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

pub fn next<'a>(wanted: &'a [Wanted], found: &[Found], owners: Owners) -> Step<'a> {
    match wanted.first().map(|first| first.node.mode) {
        Some(Mode::Ephemeral) => single(wanted, found.first(), owners),
        Some(Mode::Document | Mode::ListItem) => shared(wanted, found.first()),
        Some(Mode::Sequential) | None => set(wanted, found, owners),
    }
}

fn single<'a>(wanted: &'a [Wanted], found: Option<&Found>, owners: Owners) -> Step<'a> {
    let Wanted { node, provisional, .. } = wanted.iter().find(|wanted| !wanted.provisional).unwrap_or(&wanted[0]);
    let all = |standing| Step::Settled(vec![standing; wanted.len()]);
    let node = match found {
        // New data may name an address that no check has passed yet.
        Some(found) if *provisional => Cow::Owned(Node { data: found.node.data.clone(), ..node.clone() }),
        _ => Cow::Borrowed(node),
    };
    match found {
        Some(found) if found.node.owner == owners.live && found.node.data == node.data => {
            all(Standing::At(found.path.clone()))
        }
        Some(found) if found.node.owner == owners.live => Step::Update(found.version(), node.data.clone()),
        Some(found) if owners.include(found) => Step::Create { node, replacing: Some(found.version()) },
        _ if *provisional => all(Standing::Absent),
        None => Step::Create { node, replacing: None },
        // A persistent node would never go by itself, and no session is there to fight.
        Some(found) if found.node.owner == 0 => Step::Create { node, replacing: Some(found.version()) },
        Some(found) => all(Standing::HeldBy(found.node.owner)),
    }
}

fn shared<'a>(wanted: &'a [Wanted], found: Option<&Found>) -> Step<'a> {
    let mut firm = wanted.iter().filter(|wanted| !wanted.provisional).map(|wanted| &wanted.node);
    let standing =
        |wanted: &Wanted| if wanted.provisional { Standing::Absent } else { Standing::At(wanted.node.path.clone()) };
    let step = match found {
        None => firm.next().map(|node| Step::Create { node: Cow::Borrowed(node), replacing: None }),
        Some(found) => {
            let items = || found.node.data.split(|byte| *byte == b',').filter(|item| !item.is_empty());
            let missing = firm.find(|node| node.mode == Mode::ListItem && !items().any(|item| item == node.data));
            missing.map(|node| {
                Step::Update(found.version(), items().chain([&node.data[..]]).collect::<Vec<_>>().join(&b','))
            })
        }
    };
    step.unwrap_or_else(|| Step::Settled(wanted.iter().map(standing).collect()))
}

/// Sequential nodes have no fixed name, so ours are matched to the wanted ones by their data.
fn set<'a>(wanted: &'a [Wanted], found: &[Found], owners: Owners) -> Step<'a> {
    let mut spare: Vec<&Found> = found.iter().filter(|found| owners.include(found)).collect();
    spare.sort_by_key(|found| found.node.owner != owners.live);
    let mut claim =
        |wanted: &Wanted| Some(spare.remove(spare.iter().position(|found| found.node.data == wanted.node.data)?));
    let matches: Vec<Option<&Found>> = wanted.iter().map(&mut claim).collect();
    // With more than one to choose from, the spare node may be another instance's, which would then be missing.
    let is_one_for_one = spare.len() == 1 && matches.iter().filter(|matched| matched.is_none()).count() == 1;
    let predecessor = spare.first().copied().filter(|_| is_one_for_one);
    let mut standings = Vec::new();
    for (Wanted { node, provisional, .. }, matched) in wanted.iter().zip(matches) {
        standings.push(match matched {
            Some(found) if found.node.owner == owners.live => Standing::At(found.path.clone()),
            None if *provisional => Standing::Absent,
            _ => {
                return Step::Create {
                    node: Cow::Borrowed(node),
                    replacing: matched.or(predecessor).map(Found::version),
                };
            }
        });
    }
    // A predecessor's node may be that of a service whose settings changed, and which awaits its first verdict.
    let inherited = spare.iter().filter(|found| found.node.owner != owners.live).count();
    let undecided = standings.iter().filter(|standing| **standing == Standing::Absent).count();
    spare.truncate(spare.len() - inherited.min(undecided));
    spare.first().map_or(Step::Settled(standings), |found| Step::Delete(found.version()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::store::Parents;

    const OWNERS: Owners = Owners { live: 1, earlier: &[2] };
    const TWIN: i64 = 3;

    fn wanted(mode: Mode, data: &str, provisional: bool) -> Wanted {
        Wanted { id: data.into(), node: Node::new("/p".into(), data, mode, Parents::Persistent), provisional }
    }

    fn found(path: &str, data: &str, owner: i64) -> Found {
        Found { path: path.into(), node: Znode { data: data.into(), owner, ..Znode::default() } }
    }

    fn converge(wanted: &[Wanted], mut nodes: Vec<Found>) -> (Vec<Found>, Vec<Standing>) {
        for sequence in 0..20 {
            match next(wanted, &nodes, OWNERS) {
                Step::Settled(standings) => return (nodes, standings),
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
        let at = || Standing::At("/p".into());
        for (owner, provisional, expected) in [
            (None, false, at()),
            (None, true, Standing::Absent),
            (Some(0), false, at()),
            (Some(1), false, at()),
            (Some(2), true, at()),
            (Some(TWIN), false, Standing::HeldBy(TWIN)),
        ] {
            let before = Vec::from_iter(owner.map(|owner| found("/p", "old", owner)));
            let (after, standings) = converge(&[wanted(Mode::Ephemeral, "new", provisional)], before);
            let data = if provisional { b"old" } else { b"new" };
            assert_eq!(after.iter().any(|found| found.node.owner == 1 && found.node.data == data), expected == at());
            assert_eq!(standings, [expected]);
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
