//! Between XML and the JSON that Eureka writes for it, where `@name` is an attribute and `$` an element's text.

use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion, escape};
use serde_json::{Map, Value};

const MAX_DEPTH: usize = 16;

/// Why a text is not read as XML.
#[derive(Debug, thiserror::Error)]
pub enum XmlError {
    #[error(transparent)]
    Syntax(#[from] quick_xml::Error),
    #[error(transparent)]
    Entity(#[from] escape::EscapeError),
    #[error("its elements are nested too deeply")]
    TooDeep,
    #[error("an element is closed twice")]
    ClosedTwice,
    #[error("<{0}> is not closed")]
    NotClosed(String),
}

/// Whether every client's parser takes `name` for an element's. They follow old editions of the standard, and a
/// colon would need a namespace.
pub fn is_name(name: &str) -> bool {
    name.starts_with(can_start_name) && name.chars().all(|c| can_start_name(c) || matches!(c, '0'..='9' | '.' | '-'))
}

fn can_start_name(c: char) -> bool {
    let is_latin = matches!(c, 'a'..='z' | 'A'..='Z' | 'À'..='Ö' | 'Ø'..='ö' | 'ø'..='ÿ');
    is_latin || matches!(c, '_' | 'А'..='я' | '\u{4e00}'..='\u{9fa5}')
}

/// Appends an element. `name` and the keys below it must pass [`is_name`].
pub fn write(out: &mut String, name: &str, value: &Value) {
    let fields = || value.as_object().into_iter().flatten();
    out.extend(["<", name]);
    for (key, value) in fields() {
        if let Some(attribute) = key.strip_prefix('@') {
            out.extend([" ", attribute, "=\""]);
            write_scalar(out, value);
            out.push('"');
        }
    }
    out.push('>');
    write_scalar(out, value.get("$").unwrap_or(value));
    for (key, value) in fields().filter(|(key, _)| !key.starts_with(['@', '$'])) {
        write(out, key, value);
    }
    out.extend(["</", name, ">"]);
}

fn write_scalar(out: &mut String, value: &Value) {
    match value {
        Value::String(text) => {
            for c in text.chars() {
                write_character(out, c);
            }
        }
        Value::Number(_) | Value::Bool(_) => out.push_str(&value.to_string()),
        _ => {}
    }
}

fn write_character(out: &mut String, c: char) {
    match c {
        '<' => out.push_str("&lt;"),
        '>' => out.push_str("&gt;"),
        '&' => out.push_str("&amp;"),
        '"' => out.push_str("&quot;"),
        // A parser would turn it into a line feed.
        '\r' => out.push_str("&#13;"),
        '\t' | '\n' => out.push(c),
        // XML has no spelling at all for these.
        ..' ' | '\u{fffe}' | '\u{ffff}' => out.push(char::REPLACEMENT_CHARACTER),
        _ => out.push(c),
    }
}

/// An element whose end has not been read yet.
#[derive(Default)]
struct Element {
    name: String,
    fields: Map<String, Value>,
    text: String,
}

impl Element {
    fn open(tag: &BytesStart) -> Result<Self, quick_xml::Error> {
        let mut element = Self { name: tag.name().0.into(), ..Self::default() };
        for attribute in tag.attributes() {
            let attribute = attribute?;
            let value = attribute.normalized_value(XmlVersion::Implicit1_0)?;
            element.fields.insert(format!("@{}", attribute.key.0), value.into());
        }
        Ok(element)
    }

    fn close(mut self) -> (String, Value) {
        if self.fields.is_empty() {
            return (self.name, self.text.into());
        }
        if !self.text.trim().is_empty() {
            self.fields.insert("$".into(), self.text.into());
        }
        (self.name, self.fields.into())
    }
}

/// Reads a document. Of two elements with one name, the later wins. Only XML's own five entities are known.
pub fn read(text: &str) -> Result<Value, XmlError> {
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    let mut current = Element::default();
    let mut parents = Vec::new();
    loop {
        match reader.read_event()? {
            Event::Start(_) if parents.len() == MAX_DEPTH => return Err(XmlError::TooDeep),
            Event::Start(tag) => {
                parents.push(current);
                current = Element::open(&tag)?;
            }
            Event::End(_) => {
                let (name, value) = current.close();
                current = parents.pop().ok_or(XmlError::ClosedTwice)?;
                current.fields.insert(name, value);
            }
            Event::Text(text) => current.text.push_str(&text.xml10_content()),
            Event::CData(text) => current.text.push_str(&text.xml10_content()),
            Event::GeneralRef(name) => {
                let reference = format!("&{};", &*name);
                current.text.push_str(&escape::unescape(&reference)?);
            }
            Event::Eof if parents.is_empty() => return Ok(current.fields.into()),
            Event::Eof => return Err(XmlError::NotClosed(current.name)),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn reads_attributes_entities_and_character_data() {
        let text = "<?xml version='1.0'?><a>\n <p on='x&amp;y'>8&#48;</p><!-- c --><m/><t><![CDATA[<]]>&lt;</t></a>";
        assert_eq!(read(text).unwrap(), json!({"a": {"p": {"@on": "x&y", "$": "80"}, "m": "", "t": "<<"}}));
        let with_entity = "<!DOCTYPE a [<!ENTITY e 'x'>]><a>&e;</a>";
        for broken in ["<a>", "<a></b>", "</a>", "<a b></a>", with_entity, &"<a>".repeat(9999)] {
            assert!(read(broken).is_err(), "{broken}");
        }
    }

    #[test]
    fn a_name_is_one_that_needs_no_namespace() {
        assert!(["management.port", "_a-1", "größe"].into_iter().all(is_name));
        assert!(!["", "1a", "a b", "a:b", "a/b", "@class", "$", "-a", "a×"].into_iter().any(is_name));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn text_stays_text(text in r#"([<>&"'\]\r\n\t\x00-\x1f\u{fffe}\u{ffff}]|\PC){0,12}"#) {
            let mut written = String::new();
            write(&mut written, "a", &json!(text));
            let is_illegal =
                |c| matches!(c, '\0'..='\x08' | '\x0b' | '\x0c' | '\x0e'..='\x1f' | '\u{fffe}' | '\u{ffff}');
            prop_assert!(!written.contains(is_illegal) && !written.contains("]]>"));
            prop_assert_eq!(read(&written).unwrap(), json!({"a": text.replace(is_illegal, "\u{fffd}")}));
        }

        #[test]
        fn no_input_panics(text in r#"(<a>|</a>|<a |<!\[CDATA\[|<!DOCTYPE|<\?|[<>/&#;="'\]x1é]){0,16}"#) {
            _ = read(&text);
        }
    }
}
