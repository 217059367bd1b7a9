//! What reaches the terminal. Anyone who can write a znode chooses some of this text, so none of it may carry escapes.

use std::fmt::{Display, Write as _};
use std::io::{self, Write};

use comfy_table::{Table, presets};

/// Prints a line, or several.
macro_rules! say {
    ($($arguments:tt)*) => { $crate::cli::output::print(format!($($arguments)*)) };
}
pub(super) use say;

/// Text as one line that a terminal only displays. The escapes are JSON's, so JSON keeps its meaning.
pub fn inert(text: &str) -> String {
    let reorders_or_breaks =
        |c| matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' => line.push_str(r"\n"),
            c if c.is_control() || reorders_or_breaks(c) => _ = write!(line, r"\u{:04x}", u32::from(c)),
            c => line.push(c),
        }
    }
    line
}

/// Each line of the text made [`inert`], and ended.
pub fn inert_lines(text: impl Display) -> String {
    text.to_string().split('\n').map(|line| inert(line) + "\n").collect()
}

fn write_lines(mut stream: impl Write, text: impl Display) -> io::Result<()> {
    stream.write_all(inert_lines(text).as_bytes())
}

pub fn print(text: impl Display) -> io::Result<()> {
    write_lines(io::stdout(), text)
}

/// On standard error, where it does not disturb a script.
pub fn remark(text: impl Display) {
    _ = write_lines(io::stderr(), text);
}

/// Whether the reader has had enough, as after `| head`.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Aligned columns, with no borders, so that `awk` and `grep` can read them too.
pub fn columns(rows: impl IntoIterator<Item = impl IntoIterator<Item = impl AsRef<str>>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    for row in rows {
        table.add_row(Vec::from_iter(row.into_iter().map(|cell| inert(cell.as_ref()))));
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// Columns under headings. A column with nothing in it is left out, and any other gap shows as `-`.
pub fn table<const N: usize>(headings: [&str; N], rows: &[[String; N]]) -> String {
    let used = Vec::from_iter((0..N).filter(|column| rows.iter().any(|row| !row[*column].is_empty())));
    let rows = rows.iter().map(|row| row.each_ref().map(|cell| if cell.is_empty() { "-" } else { cell }));
    columns([headings].into_iter().chain(rows).map(|row| Vec::from_iter(used.iter().map(|column| row[*column]))))
}

/// As in `1 instance` and `2 instances`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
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
