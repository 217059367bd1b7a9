//! The template language: Jinja, with functions that read the catalog, and output that a znode cannot break out of.

use std::io;
use std::sync::{Arc, Mutex};

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde};
use minijinja::{AutoEscape, Environment, Error, UndefinedBehavior, Value};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;

use super::answers::{Answer, Call, Query};
use crate::locked;

const MAX_STEPS: u64 = 20_000_000;
const MAX_TEXT_BYTES: usize = 16 << 20;
/// All but what an address, a version or a plain name needs: no space, quote, brace, slash, `;`, `#` or `$`.
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b':').remove(b'[').remove(b']');

pub fn check_syntax(name: &str, text: &str) -> Result<(), String> {
    language().and_then(|language| language.template_from_named_str(name, text).map(drop)).map_err(explain)
}

/// Has `answer` serve the template's calls from `source`, which it then gives back. It blocks.
pub fn render<S: Send + 'static>(
    name: &str,
    text: &str,
    source: S,
    answer: impl Fn(&mut S, &Call) -> Arc<Answer> + Send + Sync + 'static,
) -> (Result<Vec<u8>, String>, S) {
    const IS_THERE: &str = "the source is taken back only after the last call";
    let source = Arc::new(Mutex::new(Some(source)));
    let lent = source.clone();
    let ask = move |call: Call| value_of(&answer(locked(&lent).as_mut().expect(IS_THERE), &call));
    let mut out = Bounded::default();
    let rendered = language().and_then(|mut language| {
        add_functions(&mut language, Arc::new(ask));
        language.template_from_named_str(name, text)?.render_captured_to((), &mut out).map(drop)
    });
    let source = locked(&source).take().expect(IS_THERE);
    (rendered.map(|()| out.0).map_err(explain), source)
}

fn explain(error: Error) -> String {
    format!("{:#}", anyhow::Error::new(error))
}

fn language<'source>() -> Result<Environment<'source>, Error> {
    let mut language = Environment::new();
    language
        .set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).keep_trailing_newline(true).build()?);
    language.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    language.set_fuel(Some(MAX_STEPS));
    language.set_debug(false);
    language.set_auto_escape_callback(|_| AutoEscape::Custom("word".into()));
    language.set_formatter(|out, state, value| match state.auto_escape() {
        AutoEscape::Custom(_) if value.is_safe() => Ok(write!(out, "{value}")?),
        AutoEscape::Custom(_) => Ok(write!(out, "{}", utf8_percent_encode(&value.to_string(), ESCAPED))?),
        _ => minijinja::escape_formatter(out, state, value),
    });
    Ok(language)
}

fn add_functions(language: &mut Environment, ask: Arc<dyn Fn(Call) -> Value + Send + Sync>) {
    let ask_names = ask.clone();
    language.add_function("services", move || ask_names(Call::Names));
    let ask_instances = ask.clone();
    language.add_function("service", move |name: &str, options: Kwargs| {
        let all = options.get::<Option<bool>>("all")?.unwrap_or(false);
        Ok::<_, Error>(ask_instances(Call::Instances(Query { all, ..query(name, &options)? })))
    });
    language.add_function("backends", move |name: &str, options: Kwargs| {
        Ok::<_, Error>(ask(Call::Backends(query(name, &options)?)))
    });
}

fn query(service: &str, options: &Kwargs) -> Result<Query, Error> {
    let query = Query { service: service.into(), tag: options.get("tag")?, zone: options.get("zone")?, all: false };
    options.assert_all_used()?;
    Ok(query)
}

fn value_of(answer: &Answer) -> Value {
    match answer {
        Answer::Nothing => Value::from(Vec::<Value>::new()),
        Answer::Names(names) => list_of(names),
        Answer::Instances(instances) => list_of(instances),
        Answer::Backends(backends) => list_of(backends),
    }
}

/// The items go by way of JSON, since a payload is kept as raw JSON text.
fn list_of(items: &[impl Serialize]) -> Value {
    items.iter().map(|item| Value::from(Serde(serde_json::to_value(item).unwrap_or_default()))).collect()
}

#[derive(Default)]
struct Bounded(Vec<u8>);

impl io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_TEXT_BYTES {
            return Err(io::Error::other(format!("the limit for a rendered file is {} MiB", MAX_TEXT_BYTES >> 20)));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn printed_text_stays_one_word(text in "[ -~\n\r\té\u{2028}]{0,20}", form in 0..5usize) {
            let source = [
                "{{ text }}",
                "{{ [text, text]|join('-') }}",
                "{{ [text, text]|join('-'|safe) }}",
                "{{ {'key': text} }}",
                "{% macro show(x) %}{{ x|upper }}{% endmacro %}{{ show(text) }}",
            ][form];
            let printed = language().unwrap().render_str(source, minijinja::context! { text }).unwrap();
            prop_assert!(printed.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:[]%".contains(c)), "{printed}");
        }
    }
}
