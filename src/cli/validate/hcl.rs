//! HCL, in which most of Consul's files are written, as the JSON that Consul takes in its place.

use hcl_edit::expr::{Expression, ObjectKey};
use hcl_edit::structure::{Body, Structure};
use serde_json::{Map, Value};

use super::foreign::text_of;
use crate::config::value::MAX_DEPTH;

/// Gives `None` if the text is not HCL.
pub fn parse(text: &str) -> Option<Value> {
    let body = hcl_edit::parser::parse_body(&one_key_a_line(text)?).ok()?;
    Some(json_of_body(&body))
}

/// Consul reads version 1 of HCL, which allows several keys and nested blocks on one line. The parser's version does not.
///
/// It gives `None` for a text that is nested too deeply, since the parser recurses without a limit.
fn one_key_a_line(text: &str) -> Option<String> {
    let mut spread = String::new();
    let mut open = Vec::new();
    for line in text.lines() {
        let mut is_quoted = false;
        let mut is_escaped = false;
        for (position, c) in line.char_indices() {
            match c {
                '"' if !is_escaped => is_quoted = !is_quoted,
                _ if is_quoted => {}
                _ if c == '#' || line[position..].starts_with("//") => break,
                '{' | '[' | '(' => open.push(c),
                '}' | ']' | ')' => _ = open.pop(),
                _ => {}
            }
            is_escaped = c == '\\' && !is_escaped;
            match c {
                '{' if !is_quoted => spread += "{\n",
                '}' if !is_quoted => spread += "\n}",
                ',' if !is_quoted && open.last() == Some(&'{') => spread.push('\n'),
                _ => spread.push(c),
            }
            if open.len() > MAX_DEPTH {
                return None;
            }
        }
        spread.push('\n');
    }
    Some(spread)
}

/// A block that is repeated becomes a list.
fn json_of_body(body: &Body) -> Value {
    let mut keys = Map::new();
    for structure in body {
        let (key, value) = match structure {
            Structure::Attribute(attribute) => (attribute.key.as_str(), json_of(&attribute.value)),
            Structure::Block(block) => (block.ident.as_str(), json_of_body(&block.body)),
        };
        match keys.get_mut(key) {
            None => _ = keys.insert(key.into(), value),
            Some(Value::Array(earlier)) => earlier.push(value),
            Some(earlier) => *earlier = Value::Array(vec![earlier.take(), value]),
        }
    }
    keys.into()
}

/// Consul computes nothing, so any expression but a literal stays text.
fn json_of(expression: &Expression) -> Value {
    match expression {
        Expression::Bool(flag) => (**flag).into(),
        Expression::Number(number) => number.as_u64().map_or_else(|| number.value().to_string().into(), Value::from),
        Expression::String(text) => text.as_str().into(),
        Expression::Array(items) => items.iter().map(json_of).collect(),
        Expression::Object(pairs) => pairs.iter().map(|(key, value)| (key_of(key), json_of(value.expr()))).collect(),
        other => other.to_string().trim().trim_matches('"').into(),
    }
}

fn key_of(key: &ObjectKey) -> String {
    match key {
        ObjectKey::Ident(word) => word.as_str().into(),
        ObjectKey::Expression(expression) => text_of(&json_of(expression)),
    }
}
