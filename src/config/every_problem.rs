//! Finding all the problems of a file, with a parser that stops at the first.
//!
//! The key or value at fault is taken out of the document, and the rest is parsed again. So no section needs code to
//! go on after a problem. One that only follows from an earlier removal is not reported.

mod outline;

use std::collections::{HashMap, HashSet};

use self::outline::{NodeId, Outline, Part};
use super::pasted;
use super::service::DUPLICATE_ID;
use super::value::{ExpansionError, Malformed, Problem};

/// Each problem costs one or two parses of the whole file.
const MAX_PARSES: usize = 200;
/// The entries with these keys cannot be checked without them, so a value that is missing or removed gets a stand-in.
/// A `#` becomes a number that no other stand-in has, so that two services do not get one id.
const STAND_INS: [(&str, &str); 8] = [
    ("name", "a#"),
    ("port", "#"),
    ("username", "a"),
    ("servers", "a"),
    ("http", "/"),
    ("tcp", "1"),
    ("grpc", ""),
    ("ttl", "1s"),
];

/// The problems of a file, and what it gives without them.
pub struct Problems<T> {
    /// These are in the order of the file. After a mistake in YAML's own syntax, no others can be found.
    pub found: Vec<Problem>,
    pub remainder: Option<T>,
    /// Whether the search has stopped at its limit, so that there may be more.
    pub is_cut_short: bool,
}

/// A key or an item that has been taken out.
struct Removal {
    key: Option<String>,
    message: String,
}

impl Removal {
    /// Whether it has taken out a key that is a part of a service's id and has no stand-in, or a misspelling of one.
    fn may_change_an_id(&self) -> bool {
        let Some(key) = &self.key else { return false };
        ["id", "address"].into_iter().any(|part| key == part || self.message.contains(&format!("`{part}`")))
    }
}

/// `first` is the problem that `parse` has found in `text`.
pub fn find<T>(text: &str, first: Problem, parse: impl Fn(&str) -> Result<T, Problem>) -> Problems<T> {
    let mut problems = Problems { found: vec![first], remainder: None, is_cut_short: false };
    let Some(mut outline) = Outline::parse(text).filter(|_| pasted::find(text).is_none()) else {
        // The parser came past the syntax to find such a problem, so the file is too large for an outline.
        problems.is_cut_short = problems.found[0].depends_on_host;
        return problems;
    };
    let mut removals = HashMap::<NodeId, Vec<Removal>>::new();
    let mut stand_ins = HashSet::new();
    for round in 0..=MAX_PARSES {
        let written = outline.write();
        let problem = match parse(&written.text) {
            Ok(remainder) => {
                problems.remainder = Some(remainder);
                break;
            }
            Err(problem) => problem,
        };
        if round == MAX_PARSES {
            problems.is_cut_short = true;
            break;
        }
        let numbered = |stand_in: &str| stand_in.replace('#', &(usize::from(u16::MAX) - round).to_string());
        let node = written.nodes.get(&(problem.line, problem.column)).copied();
        let is_missing = |(key, _): &(&'static str, _)| Malformed::MissingKey(key).to_string() == problem.message;
        let missing = STAND_INS.into_iter().find(is_missing);
        let is_of_stand_in = node.is_some_and(|node| stand_ins.contains(&node));
        let follows = is_of_stand_in || follows_from(&removals, &outline, node, missing.map(|(key, _)| key), &problem);
        // The first round finds `first` again, which the text as it was written may have explained better.
        if round > 0 && !follows {
            let (line, column) = node.map_or((problem.line, problem.column), |node| outline.place(node));
            let is_of_entry = missing.is_some() || problem.message.starts_with(DUPLICATE_ID);
            problems.add(Problem { line, column, message: problem.message.clone(), ..problem }, is_of_entry);
        }
        // Taking values out one by one would cost a parse each, and show the same problem again.
        if problem.message.contains(&ExpansionError::FileTooLarge.to_string()) {
            problems.is_cut_short = true;
            break;
        }
        let Some(node) = node else { break };
        if let Some((key, value)) = missing {
            stand_ins.extend(outline.insert(node, key, &numbered(value)));
            continue;
        }
        let is_own_value = matches!(outline.part(node), Part::Value { .. }) && !is_of_stand_in;
        let Some((parent, key)) = outline.remove(node) else { break };
        if is_own_value && let Some((key, value)) = STAND_INS.iter().find(|(known, _)| Some(*known) == key.as_deref()) {
            stand_ins.extend(outline.insert(parent, key, &numbered(value)));
        }
        // A list that has lost its last item, such as that of `exec`, is as good as removed from its entry.
        if key.is_none()
            && outline.is_empty(parent)
            && let Part::Value { parent: entry } = outline.part(parent)
        {
            removals.entry(entry).or_default().push(Removal { key: None, message: String::new() });
        }
        removals.entry(parent).or_default().push(Removal { key, message: problem.message });
    }
    problems.found.sort_by_key(|problem| (problem.line, problem.column));
    problems
}

impl<T> Problems<T> {
    /// A value is reported once, however many aliases use it. One entry can have several problems, such as missing keys.
    fn add(&mut self, problem: Problem, is_of_entry: bool) {
        let is_at_its_place = |known: &Problem| (known.line, known.column) == (problem.line, problem.column);
        let is_known = if is_of_entry { self.found.contains(&problem) } else { self.found.iter().any(is_at_its_place) };
        if !is_known {
            self.found.push(problem);
        }
    }
}

/// Whether a problem at this node would not be there but for an earlier removal.
fn follows_from(
    removals: &HashMap<NodeId, Vec<Removal>>,
    outline: &Outline,
    node: Option<NodeId>,
    missing: Option<&str>,
    problem: &Problem,
) -> bool {
    let names_key_of = |removal: &Removal| removal.key.as_ref().is_some_and(|key| names(&problem.message, key));
    let Some(node) = node else { return removals.values().flatten().any(names_key_of) };
    let from = |container| removals.get(&container).map_or(&[][..], Vec::as_slice);
    if let Some(key) = missing {
        let meant = format!("did you mean `{key}`");
        return from(node).iter().any(|removal| names_key_of(removal) || removal.message.contains(&meant));
    }
    if problem.message.starts_with(DUPLICATE_ID) {
        return removals.values().flatten().any(Removal::may_change_an_id);
    }
    // A check stands in a list, in the service whose keys it depends on.
    let around = |list| match outline.part(list) {
        Part::Value { parent } => from(parent),
        Part::Root | Part::Key => &[],
    };
    match outline.part(node) {
        Part::Root => !from(node).is_empty() || removals.values().flatten().any(names_key_of),
        Part::Key => false,
        Part::Value { parent } => !from(node).is_empty() || from(parent).iter().chain(around(parent)).any(names_key_of),
    }
}

/// Whether the message names the key, alone or as a part of a path such as `http.token`.
fn names(message: &str, key: &str) -> bool {
    let mut quoted = message.split('`').skip(1).step_by(2);
    quoted.any(|path| path.split('.').any(|part| part == key))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::config::tests::parse;

    fn lines_of_problems(text: &str) -> Vec<u64> {
        let Err(first) = parse(text) else { return Vec::new() };
        find(text, first, parse).found.iter().map(|problem| problem.line).collect()
    }

    /// Each line with a comment has one mistake.
    const MISTAKES: &str = "\
advertise: 192.0.2.10
zookeeper:
  servers: [zk:port] #
  session_timeout: 5 #
http:
  listen: 0.0.0.0:1
  token_file: /no/such/file #
servces: [] #
services:
  - name: a
    prot: 80 #
    tags: x #
    checks: &checks
      - http: health #
        fall: 0 #
      - tcp: 80
        interval: 2 #
        args: [x] #
  - name: b
    port: 70000 #
    weight: heavy #
    warm_up: soon #
    checks: *checks
  - port: 1 #
    drained: maybe #
  - &c { name: c, port: 1 }
  - { <<: *c } #
  - { name: d, port: 2, registries: [none] } #
zone: a
zone: b #
";

    #[test]
    fn each_mistake_is_reported_once_on_its_line() {
        let marked = (1..).zip(MISTAKES.lines()).filter(|(_, line)| line.ends_with('#'));
        let expected = Vec::from_iter(marked.map(|(number, _)| number));
        assert_eq!(lines_of_problems(MISTAKES), expected);
        assert_eq!(lines_of_problems(&format!("\u{feff}{}", MISTAKES.replace('\n', "\r\n"))), expected);
    }

    #[test]
    fn a_misplaced_key_is_one_problem() {
        assert_eq!(lines_of_problems("zookeeper: { servers: zk }\nadvertise: ::1\nservices:\n- name: a\nport: 1"), [5]);
    }

    #[test]
    fn an_outline_is_read_as_its_file_is() {
        let example = format!("{}\nadvertise: 192.0.2.10", include_str!("../../agent.yaml"));
        let written = Outline::parse(&example).unwrap().write();
        assert_eq!(parse(&written.text).unwrap(), parse(&example).unwrap());
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, ..crate::seeded() })]

        #[test]
        fn every_problem_of_a_damaged_file_lies_in_it(at in 0..MISTAKES.len(), junk in "[ -~\n\t]{0,4}") {
            let text = format!("{}{junk}{}", &MISTAKES[..at], &MISTAKES[at..]);
            prop_assert!(lines_of_problems(&text).iter().all(|line| *line as usize <= text.lines().count() + 1));
        }
    }
}
