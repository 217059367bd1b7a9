//! Characters that come along when text is pasted from a web page, and that only look like YAML's own.

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use super::value::Problem;

/// Finds the first such character that YAML would take for part of a key or a value, or stumble over. Comments, quoted text
/// and block text may hold anything.
pub fn find(text: &str) -> Option<Problem> {
    let text = text.trim_start_matches('\u{feff}');
    if !text.contains(|c| lookalike(c).is_some()) {
        return None;
    }
    Parser::new_from_str(text).find_map(|event| match event {
        Ok((Event::Scalar { value, style: ScalarStyle::Plain { .. }, .. }, span)) => {
            let suspect = suspect_in(&value)?;
            search(text, span.start.line(), span.start.col(), |c| c == suspect)
        }
        Ok(_) => None,
        Err(error) => near_error(text, error.marker().line()),
    })
}

/// Only a lookalike at the start of a value is suspect, since quotes and dashes further on are prose.
/// An invisible character is suspect anywhere.
fn suspect_in(value: &str) -> Option<char> {
    let first = value.chars().next()?;
    if lookalike(first).is_some() { Some(first) } else { value.chars().find(|c| is_invisible(*c)) }
}

/// The parser notices a key without its colon on the key's own line or on the next, so both are searched.
fn near_error(text: &str, line: usize) -> Option<Problem> {
    let line_before = line.saturating_sub(1).max(1);
    search(text, line_before, 0, |_| true).filter(|found| found.line <= line as u64)
}

/// Finds a lookalike outside of comments, from a line, counted from 1, and a column, counted from 0.
fn search(text: &str, first_line: usize, first_column: usize, is_wanted: impl Fn(char) -> bool) -> Option<Problem> {
    for (line, written) in (1..).zip(text.lines()).skip(first_line - 1) {
        let start = if line == first_line { first_column } else { 0 };
        let mut previous = ' ';
        for (column, c) in written.chars().enumerate() {
            let starts_comment = c == '#' && previous.is_ascii_whitespace();
            previous = c;
            if column < start {
                continue;
            }
            if starts_comment {
                break;
            }
            if let Some((name, fix)) = lookalike(c)
                && is_wanted(c)
            {
                let message = format!("this is {name} (U+{:04X}); {fix}, or quote the value to keep it", u32::from(c));
                return Some(Problem::on_line(line as u64, column as u64 + 1, message));
            }
        }
    }
    None
}

fn is_invisible(c: char) -> bool {
    (!c.is_ascii() && c.is_whitespace()) || matches!(c, '\u{200b}' | '\u{2060}' | '\u{feff}')
}

/// Returns the name of a lookalike, and what to do about it.
fn lookalike(c: char) -> Option<(&'static str, &'static str)> {
    Some(match c {
        '\u{a0}' | '\u{2007}' | '\u{202f}' => ("a no-break space", "type a plain space"),
        _ if is_invisible(c) => ("an invisible character", "delete it or type a plain space"),
        '‘' | '’' | '“' | '”' | '„' => ("a smart quote", "type a straight quote"),
        '–' | '—' => ("a long dash", "type `-`"),
        '：' => ("a full-width colon", "type `: `"),
        _ => return None,
    })
}
