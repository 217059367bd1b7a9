//! Finding the key whose indentation is the real cause of a missing key or of a syntax error.

use serde_saphyr::Location;
use serde_saphyr::granit_parser::Parser;

use super::sections::sections_with;
use crate::config::value::Problem;

/// The maps whose keys the user chooses.
const FREE_MAPS: [&str; 4] = ["metadata", "headers", "parameters", "payload"];

/// A line that starts with `key:`, after its indentation and any dash.
struct KeyLine<'a> {
    number: u64,
    /// The key's column, counted from 1.
    column: u64,
    key: &'a str,
    starts_entry: bool,
}

impl<'a> KeyLine<'a> {
    fn parse(number: u64, line: &'a str) -> Option<Self> {
        let rest = line.trim_start_matches([' ', '-']);
        let prefix = &line[..line.len() - rest.len()];
        let (key, _) = rest.split_once(':')?;
        let is_word = key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        is_word.then_some(Self { number, column: prefix.len() as u64 + 1, key, starts_entry: prefix.contains('-') })
    }

    fn problem(&self, message: String) -> Problem {
        Problem::on_line(self.number, self.column, message)
    }
}

fn key_lines(text: &str) -> impl Iterator<Item = KeyLine<'_>> {
    let lines = text.trim_start_matches('\u{feff}').lines();
    (1..).zip(lines).filter_map(|(number, line)| KeyLine::parse(number, line))
}

/// Finds the key that the entry at `start` lacks, if it stands in another column or behind a stray dash.
pub fn of_missing_key(text: &str, key: &str, start: Location) -> Option<Problem> {
    let lines = Vec::from_iter(key_lines(text).skip_while(|line| line.number < start.line()));
    let first = lines.first().filter(|first| first.number == start.line() && first.column == start.column())?;
    let mut entries = lines.chunk_by(|_, line| !line.starts_entry || line.column > first.column);
    if let Some(found) = entries.next()?.iter().find(|line| line.key == key) {
        let message = format!("`{key}` is misplaced; line it up with `{}` on line {}", first.key, first.number);
        return Some(found.problem(message));
    }
    let next = entries.next()?;
    let has = |key| next.iter().any(|line| line.key == key && line.column == first.column);
    if !has(key) || has(first.key) {
        return None;
    }
    Some(next[0].problem(format!(
        "this dash starts a new entry, so the one on line {} has no `{key}`; put a space in its place",
        first.number
    )))
}

/// Blames the indentation if an unknown key comes right after an empty map that takes any key.
pub fn of_unknown_key(text: &str, key: &str, at: Location) -> Option<Problem> {
    let lines = (1..at.line()).zip(text.lines());
    let uncommented = lines.map(|(number, line)| (number, line.split('#').next().unwrap_or_default().trim_end()));
    let (number, line) = uncommented.filter(|(_, line)| !line.is_empty()).last()?;
    let map = KeyLine::parse(number, line).filter(|map| FREE_MAPS.contains(&map.key) && line.ends_with(':'))?;
    // What follows a colon may be a password.
    if map.column != at.column() || key.contains(':') {
        return None;
    }
    Some(Problem::at(at, format!("`{key}` is misplaced; indent it further than `{}` on line {number}", map.key)))
}

/// Blames the indentation if the parser stumbles over one of our keys, and the text is whole up to that line.
pub fn of_syntax_error(text: &str, at: Location) -> Option<Problem> {
    let line = key_lines(text).find(|line| line.number == at.line())?;
    let colon = line.column + line.key.len() as u64;
    if line.starts_entry || at.column() > colon {
        return None;
    }
    let sections = sections_with(line.key)?;
    let before: String = text.split_inclusive('\n').take(line.number as usize - 1).collect();
    if Parser::new_from_str(&before).any(|event| event.is_err()) {
        return None;
    }
    Some(line.problem(format!("`{}` is misplaced; line it up with the other keys of {sections}", line.key)))
}
