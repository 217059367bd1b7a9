//! The names that a refused service file seems to declare.

use serde_saphyr::granit_parser::{Event, Parser};

use super::ServiceName;
use crate::config::value::FromText;
use crate::model::closest;

const MAX_NAMES: usize = 64;

/// What comes next in a list or a map that is open.
enum Next {
    Item,
    Key,
    ValueOf(String),
}

/// Gives the `name` of each service that comes before the first mistake in YAML's own syntax.
pub fn names(text: &str) -> Vec<String> {
    let mut names = Vec::new();
    let mut open = Vec::new();
    for (event, _) in Parser::new_from_str(text.trim_start_matches('\u{feff}')).map_while(Result::ok) {
        // Each event that comes past this ends a key, a value or an item.
        let scalar = match event {
            Event::MappingStart { .. } => {
                open.push(Next::Key);
                continue;
            }
            Event::SequenceStart { .. } => {
                open.push(Next::Item);
                continue;
            }
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => {
                open.pop();
                String::new()
            }
            Event::Scalar { value, .. } => value.into(),
            Event::Alias { .. } => String::new(),
            _ => continue,
        };
        if is_at_name(&open)
            && let Ok(ServiceName(name)) = ServiceName::from_text(&scalar)
        {
            names.push(name);
        }
        match open.last_mut() {
            Some(next @ Next::Key) => *next = Next::ValueOf(scalar),
            Some(next @ Next::ValueOf(_)) => *next = Next::Key,
            Some(Next::Item) | None => {}
        }
    }
    names.truncate(MAX_NAMES);
    names
}

fn is_at_name(open: &[Next]) -> bool {
    match open {
        [Next::ValueOf(key)] | [Next::Item, Next::ValueOf(key)] => key == "name",
        [Next::ValueOf(list), Next::Item, Next::ValueOf(key)] => key == "name" && closest(list, ["services"]).is_some(),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::names;

    #[test]
    fn only_the_name_of_a_service_counts() {
        for text in [
            "# name: b\nname: a # name: b\nport: [80",
            "\u{feff}metadata:\r\n  name: b\r\nname: 'a'\r\n",
            "payload: [{name: b}]\nzone: 'x, name: b'\ntags: name\nname: a",
            "servcies:\n- checks: [{name: b}]\n  name: a",
            "{\"services\": [{\"metadata\": {\"name\": \"b\"}, \"name\": \"a\"}]}",
            "- name: a",
        ] {
            assert_eq!(names(text), ["a"], "{text}");
        }
    }
}
