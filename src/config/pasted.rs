//! Characters that come along when text is pasted from a web page, and that only look like YAML's own.

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use super::value::Problem;

/// The first such character that YAML would take for part of a key or a value, or stumble over. Comments, quoted text
/// and block text may hold anything.
pub fn find(text: &str) -> Option<Problem> {
    let text = text.trim_start_matches('\u{feff}');
    if !text.contains(|c| lookalike(c).is_some()) {
        return None;
    }
    Parser::new_from_str(text).find_map(|event| match event {
        Ok((Event::Scalar { value, style: ScalarStyle::Plain { .. }, .. }, span)) => {
            // Further into a value, quotes and dashes are prose.
            let (_, c) =
                value.char_indices().find(|(at, c)| is_invisible(*c) || *at == 0 && lookalike(*c).is_some())?;
            place(text, span.start.line(), span.start.col(), |found| found == c)
        }
        Ok(_) => None,
        Err(error) => {
            // A key without its colon is noticed on its own line or on the next.
            let line = error.marker().line();
            place(text, line.saturating_sub(1).max(1), 0, |_| true).filter(|found| found.line <= line as u64)
        }
    })
}

/// Looks from a line, counted from 1, and a column, counted from 0.
fn place(text: &str, line: usize, column: usize, is_wanted: impl Fn(char) -> bool) -> Option<Problem> {
    (1..).zip(text.lines()).skip(line - 1).find_map(|(number, written)| {
        let before = [' '].into_iter().chain(written.chars());
        let characters = written.chars().zip(before).enumerate().skip(if number == line { column } else { 0 });
        let mut code = characters.take_while(|(_, (c, before))| !(*c == '#' && before.is_ascii_whitespace()));
        code.find_map(|(at, (c, _))| {
            let (name, fix) = lookalike(c).filter(|_| is_wanted(c))?;
            let message = format!("this is {name} (U+{:04X}); {fix}, or quote the value to keep it", u32::from(c));
            Some(Problem { line: number as u64, column: at as u64 + 1, message })
        })
    })
}

fn is_invisible(c: char) -> bool {
    !c.is_ascii() && c.is_whitespace() || matches!(c, '\u{200b}' | '\u{2060}' | '\u{feff}')
}

/// Its name, and what to do about it.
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
