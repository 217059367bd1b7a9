//! Reading a service's backends back out of a file, when nothing else remembers them.
//!
//! The template is rendered with two marked backends for every call. That shows which fixed lines come before and
//! after a call's backends, and how their lines begin. Wherever that leaves a doubt, nothing is recovered.

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;

use super::answers::{Answer, Answers, Backend, Call, MAX_WEIGHT};
use super::render::render;
use crate::config::template::Template;
use crate::model::DEFAULT_WEIGHT;

/// The marked addresses are from the range for benchmarks, and their port is the call's number.
const MARKED_NETWORK: &str = "198.19.254.";
const MARKED_WEIGHT: u64 = 987_654;
/// So many characters before a weight, such as `weight=`, tell it from the line's other numbers.
const WEIGHT_LABEL_CHARS: usize = 7;

/// The lines that a template prints around and for its backends.
pub struct Outline {
    /// The calls for backends, in the order of their numbers.
    calls: Vec<Call>,
    /// The text when each of those calls has two marked backends.
    marked: String,
    /// The text when no service has a backend.
    empty: String,
}

impl Outline {
    /// It blocks. `answers` serve the calls that are not for backends.
    pub fn of(template: &Template, answers: &Answers) -> Option<Self> {
        let (marked, calls) = render_with(template, answers, marked_backends)?;
        let (empty, _) = render_with(template, answers, |_| Answer::Nothing)?;
        Some(Self { calls, marked, empty })
    }

    /// The backends that `file` has for the call, or `None` if that cannot be told.
    pub fn recover(&self, call: &Call, file: &str) -> Option<Vec<Backend>> {
        let service = call.service()?;
        let number = self.calls.iter().position(|known| known == call)?;
        if self.marked.contains(service) && !file.contains(service) && !endpoints(file).is_empty() {
            // The file was written before the template named this service.
            return Some(Vec::new());
        }
        let own = marked_endpoints(number);
        let marked = Vec::from_iter(self.marked.lines());
        let run = marked_run(&marked, own)?;
        let pattern = Pattern::of(&marked[run.clone()], own)?;
        let lines = Vec::from_iter(file.lines());
        let empty = Vec::from_iter(self.empty.lines());
        let mut backends = Vec::new();
        let place = locate(&marked, run, &lines)?;
        for line in &lines[place] {
            if !empty.contains(line) {
                backends.extend(pattern.read(line)?);
            }
        }
        Some(backends)
    }
}

/// Answers calls for backends with made-up ones, and numbers those calls in the order in which they first come.
struct StandIns {
    answers: Answers,
    backends: fn(usize) -> Answer,
    calls: Vec<Call>,
}

impl StandIns {
    fn answer(&mut self, call: &Call) -> Arc<Answer> {
        if !matches!(call, Call::Backends(_)) {
            return self.answers.get(call).cloned().unwrap_or_else(|| Answer::Nothing.into());
        }
        let number = match self.calls.iter().position(|known| known == call) {
            Some(number) => number,
            None => {
                self.calls.push(call.clone());
                self.calls.len() - 1
            }
        };
        Arc::new((self.backends)(number))
    }
}

/// Gives the text, and the calls for backends in the order of their numbers.
fn render_with(template: &Template, answers: &Answers, backends: fn(usize) -> Answer) -> Option<(String, Vec<Call>)> {
    let stand_ins = StandIns { answers: answers.clone(), backends, calls: Vec::new() };
    let (text, stand_ins) = render(&template.name, &template.text.0, stand_ins, StandIns::answer);
    let text = String::from_utf8(text.ok()?).ok()?;
    Some((text, stand_ins.calls))
}

fn marked_backends(number: usize) -> Answer {
    let backends = marked_endpoints(number).map(|endpoint| Backend::bare(endpoint, MARKED_WEIGHT));
    Answer::Backends(backends.into())
}

fn marked_endpoints(number: usize) -> [SocketAddr; 2] {
    let port = u16::try_from(number + 1).unwrap_or(0);
    [1, 2].map(|host| SocketAddr::from(([198, 19, 254, host], port)))
}

/// The first run of marked lines that has both of a call's endpoints.
fn marked_run(marked: &[&str], own: [SocketAddr; 2]) -> Option<Range<usize>> {
    let mut start = 0;
    for run in marked.chunk_by(|a, b| is_marked(a) == is_marked(b)) {
        let found = Vec::from_iter(run.iter().flat_map(|line| endpoints(line)).map(|(endpoint, _)| endpoint));
        if own.iter().all(|endpoint| found.contains(endpoint)) {
            return Some(start..start + run.len());
        }
        start += run.len();
    }
    None
}

fn is_marked(line: &str) -> bool {
    line.contains(MARKED_NETWORK)
}

/// The lines of the file that stand where `run` does, found by the fixed lines before and after it.
fn locate(marked: &[&str], run: Range<usize>, file: &[&str]) -> Option<Range<usize>> {
    let start = if run.start == 0 {
        0
    } else {
        let mut headings = (0..run.start).rev().map(|first| &marked[first..run.start]);
        let heading = headings.find(|heading| only_position(marked, heading).is_some())?;
        only_position(file, heading)? + heading.len()
    };
    let length = match marked.get(run.end) {
        Some(next) => file[start..].iter().position(|line| line == next)?,
        None => file.len() - start,
    };
    Some(start..start + length)
}

fn only_position(lines: &[&str], wanted: &[&str]) -> Option<usize> {
    let mut positions = lines.windows(wanted.len()).enumerate().filter(|(_, window)| *window == wanted);
    let (position, _) = positions.next()?;
    match positions.next() {
        Some(_) => None,
        None => Some(position),
    }
}

/// How to read the lines of one run.
struct Pattern<'a> {
    /// How the call's lines begin.
    own_start: &'a str,
    /// How the lines of other calls in the same run begin.
    other_starts: Vec<&'a str>,
    weight_label: Option<&'a str>,
    /// Endpoints that the template itself puts on those lines.
    fixed: Vec<SocketAddr>,
}

impl<'a> Pattern<'a> {
    fn of(run: &[&'a str], own: [SocketAddr; 2]) -> Option<Self> {
        let mut own_start: Option<&str> = None;
        let mut other_starts = Vec::new();
        let mut weight_label = None;
        let mut fixed = Vec::new();
        for line in run {
            let start = line.split(MARKED_NETWORK).next()?;
            let found = Vec::from_iter(endpoints(line).into_iter().map(|(endpoint, _)| endpoint));
            if !found.iter().any(|endpoint| own.contains(endpoint)) {
                other_starts.push(start);
                continue;
            }
            own_start = Some(common_start(own_start.unwrap_or(start), start));
            weight_label = label_of_weight(line);
            fixed.extend(found.into_iter().filter(|endpoint| !own.contains(endpoint)));
        }
        let own_start = own_start?;
        let shares_a_line = fixed.iter().any(|endpoint| is_marked(&endpoint.to_string()));
        let looks_like_another =
            other_starts.iter().any(|other| other.starts_with(own_start) || own_start.starts_with(other));
        if shares_a_line || looks_like_another {
            return None;
        }
        Some(Self { own_start, other_starts, weight_label, fixed })
    }

    /// The call's backends on a line of the file, or `None` if the template cannot have printed that line.
    fn read(&self, line: &str) -> Option<Vec<Backend>> {
        if !line.starts_with(self.own_start) {
            let is_harmless =
                endpoints(line).is_empty() || self.other_starts.iter().any(|start| line.starts_with(start));
            return if is_harmless { Some(Vec::new()) } else { None };
        }
        let mut backends = Vec::<Backend>::new();
        for (endpoint, rest) in endpoints(line) {
            let weight = self.weight_in(rest).unwrap_or(DEFAULT_WEIGHT.into());
            let backend = Backend::bare(endpoint, weight);
            let is_repeated = backends.last().is_some_and(|last| last.endpoint == backend.endpoint);
            if !is_repeated && !self.fixed.contains(&endpoint) {
                backends.push(backend);
            }
        }
        if backends.is_empty() { None } else { Some(backends) }
    }

    fn weight_in(&self, text: &str) -> Option<u64> {
        let (_, after_label) = text.split_once(self.weight_label?)?;
        let digits = after_label.split(|c: char| !c.is_ascii_digit()).next()?;
        digits.parse().ok().filter(|weight| (1..=MAX_WEIGHT).contains(weight))
    }
}

/// The text just before the marked weight on a line, if the template prints weights.
fn label_of_weight(line: &str) -> Option<&str> {
    let (before, _) = line.split_once(&MARKED_WEIGHT.to_string())?;
    let label = before.rsplit(|c: char| c.is_ascii_digit()).next()?;
    let (start, _) = label.char_indices().rev().take(WEIGHT_LABEL_CHARS).last()?;
    Some(&label[start..])
}

fn common_start<'a>(a: &'a str, b: &str) -> &'a str {
    let shared = a.chars().zip(b.chars()).take_while(|(a, b)| a == b);
    let length: usize = shared.map(|(c, _)| c.len_utf8()).sum();
    &a[..length]
}

/// Each `ip:port` in the text, with the text that follows it.
fn endpoints(text: &str) -> Vec<(SocketAddr, &str)> {
    let is_separator = |c: char| !(c.is_ascii_alphanumeric() || ".:[]".contains(c));
    let mut found = Vec::new();
    let mut rest = text;
    while !rest.is_empty() {
        rest = rest.trim_start_matches(is_separator);
        let word_end = rest.find(is_separator).unwrap_or(rest.len());
        let (word, after) = rest.split_at(word_end);
        if let Ok(endpoint) = word.parse() {
            found.push((endpoint, after));
        }
        rest = after;
    }
    found
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;
    use crate::front::template::answers::Query;
    use crate::model::Secret;

    const READABLE: [&str; 3] = [
        include_str!("../../../examples/nginx/upstreams.conf.j2"),
        include_str!("../../../examples/haproxy/backends.cfg.j2"),
        "{% for name in ['orders', 'payments'] %}\n{{ name }}:{% for b in backends(name) %} {{ b.endpoint }} w={{ b.weight }}{% endfor %} end\n{% endfor %}",
    ];
    const DOUBTFUL: [&str; 3] = [
        "{% for b in backends('orders') + backends('payments') %}{{ b.endpoint }} {% endfor %}",
        "{% for b in backends('orders') + backends('payments') %}\nserver {{ b.endpoint }}\n{% endfor %}",
        "{% for b in backends('payments') %}\n- {{ b.endpoint }}\n  up\n{% endfor %}",
    ];

    fn call(service: &str) -> Call {
        Call::Backends(Query { service: service.into(), ..Query::default() })
    }

    fn outline(source: &str) -> Outline {
        let template = Template {
            name: "test".into(),
            text: Secret(source.into()),
            destination: "out".into(),
            mode: 0o644,
            check: Vec::new(),
            reload: Vec::new(),
            debounce: Duration::ZERO,
            timeout: Duration::ZERO,
        };
        Outline::of(&template, &Answers::new()).unwrap()
    }

    fn backends(given: &[(bool, u64)]) -> Vec<Backend> {
        let endpoint = |n: usize, is_v6| if is_v6 { format!("[2001:db8::1]:8{n}") } else { format!("192.0.2.1:8{n}") };
        let backend =
            |(n, (is_v6, weight)): (usize, &(bool, u64))| Backend::bare(endpoint(n, *is_v6).parse().unwrap(), *weight);
        given.iter().enumerate().map(backend).collect()
    }

    fn file(source: &str, orders: Vec<Backend>, payments: Vec<Backend>) -> String {
        let answer = |backends| Arc::new(Answer::Backends(backends));
        let answers = Answers::from([(call("orders"), answer(orders)), (call("payments"), answer(payments))]);
        String::from_utf8(render("test", source, answers, |answers, call| answers[call].clone()).0.unwrap()).unwrap()
    }

    #[test]
    fn nothing_is_recovered_where_the_lines_could_be_another_services() {
        for source in DOUBTFUL {
            let file = file(source, backends(&[(false, 1)]), backends(&[(true, 1), (true, 2)]));
            assert_eq!(outline(source).recover(&call("payments"), &file), None, "{source}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_was_rendered_is_recovered(
            source in proptest::sample::select(&READABLE[..]),
            orders in proptest::collection::vec((any::<bool>(), 1..=256u64), 0..4),
            payments in proptest::collection::vec((any::<bool>(), 1..=256u64), 0..4),
        ) {
            let file = file(source, backends(&orders), backends(&payments));
            let outline = outline(source);
            prop_assert_eq!(outline.recover(&call("orders"), &file), Some(backends(&orders)));
            prop_assert_eq!(outline.recover(&call("payments"), &file), Some(backends(&payments)));
        }
    }
}
