//! What reaches the terminal. Anyone who can write a znode chooses some of this text, so none of it may carry escapes.

use std::fmt::{Display, Write as _};
use std::io::{self, Write};

use comfy_table::{Table, presets};

/// Prints a line, or several.
macro_rules! say {
    ($($arguments:tt)*) => { $crate::cli::output::print(format!($($arguments)*)) };
}
pub(super) use say;

/// Returns the text as one line that a terminal only displays. The escapes are JSON's, so JSON keeps its meaning.
pub fn inert(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' => line.push_str(r"\n"),
            c if c.is_control() || reorders_or_breaks_text(c) => _ = write!(line, r"\u{:04x}", u32::from(c)),
            c => line.push(c),
        }
    }
    line
}

fn reorders_or_breaks_text(c: char) -> bool {
    matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Makes each line of the text [`inert`], and ends it.
pub fn inert_lines(text: impl Display) -> String {
    text.to_string().split('\n').map(|line| inert(line) + "\n").collect()
}

fn write_lines(mut stream: impl Write, text: impl Display) -> io::Result<()> {
    stream.write_all(inert_lines(text).as_bytes())
}

pub fn print(text: impl Display) -> io::Result<()> {
    write_lines(io::stdout(), text)
}

/// Prints on standard error, where it does not disturb a script.
pub fn remark(text: impl Display) {
    _ = write_lines(io::stderr(), text);
}

/// Says whether the reader has had enough, as after `| head`.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Aligns columns without borders, so that `awk` and `grep` can read them too.
pub fn columns(rows: impl IntoIterator<Item = impl IntoIterator<Item = impl AsRef<str>>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    for row in rows {
        let cells: Vec<String> = row.into_iter().map(|cell| inert(cell.as_ref())).collect();
        table.add_row(cells);
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// Aligns columns under headings. A column with nothing in it is left out, and any other gap shows as `-`.
pub fn table<const N: usize>(headings: [&str; N], rows: &[[String; N]]) -> String {
    let is_used = |column: &usize| rows.iter().any(|row| !row[*column].is_empty());
    let used: Vec<usize> = (0..N).filter(is_used).collect();
    let used_cells = |row: [&str; N]| -> Vec<String> { used.iter().map(|column| row[*column].into()).collect() };
    let mut lines = vec![used_cells(headings)];
    for row in rows {
        let filled = row.each_ref().map(|cell| if cell.is_empty() { "-" } else { cell });
        lines.push(used_cells(filled));
    }
    columns(lines)
}

/// Puts a number before its noun, as in `1 instance` and `2 instances`.
pub fn count(number: usize, noun: &str) -> String {
    let ending = if number == 1 { "" } else { "s" };
    format!("{number} {noun}{ending}")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_table_aligns_by_displayed_width_and_drops_empty_columns() {
        let rows = [["注文", "", "1"], ["a\nb", "", ""]].map(|row| row.map(String::from));
        assert_eq!(table(["N", "ZONE", "PORT"], &rows), "N     PORT\n注文  1\na\\nb  -");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn inert_json_has_no_controls_and_the_same_meaning(text in "[\\x00-\\xa0\\u{202e}😀]{0,20}") {
            let json = inert(&serde_json::to_string(&text).unwrap());
            prop_assert!(!json.contains(|c: char| c.is_control() || c == '\u{202e}'), "{:?}", json);
            prop_assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
        }
    }
}
