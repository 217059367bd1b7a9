//! Finding the key whose indentation is the real cause of a missing key or of a syntax error.

use serde_saphyr::Location;
use serde_saphyr::granit_parser::Parser;

use super::sections::sections_with;
use crate::config::value::Problem;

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

/// Finds the key that the entry at `start` lacks, if it stands before the next entry but in another column.
pub fn of_missing_key(text: &str, key: &str, start: Location) -> Option<Problem> {
    let mut lines = key_lines(text).skip_while(|line| line.number < start.line());
    let first = lines.next().filter(|first| first.number == start.line() && first.column == start.column())?;
    let mut own = lines.take_while(|line| !line.starts_entry || line.column > first.column);
    let found = own.find(|line| line.key == key)?;
    Some(found.problem(format!("`{key}` is misplaced; line it up with `{}` on line {}", first.key, first.number)))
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
