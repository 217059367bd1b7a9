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
/// Only what an address, a version or a plain name needs gets through: no space, quote, brace, slash, `;`, `#` or `$`.
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b':').remove(b'[').remove(b']');

/// Why a template gives no text. The message has the template's name and line, and every cause.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct RenderError(anyhow::Error);

impl From<Error> for RenderError {
    fn from(error: Error) -> Self {
        Self(error.into())
    }
}

/// Serves a template's call.
type Ask = Arc<dyn Fn(Call) -> Value + Send + Sync>;

pub fn check_syntax(name: &str, text: &str) -> Result<(), RenderError> {
    language()?.template_from_named_str(name, text)?;
    Ok(())
}

/// Has `answer` serve the template's calls from `source`, which it then gives back. It blocks.
pub fn render<S: Send + 'static>(
    name: &str,
    text: &str,
    source: S,
    answer: impl Fn(&mut S, &Call) -> Arc<Answer> + Send + Sync + 'static,
) -> (Result<Vec<u8>, RenderError>, S) {
    const IS_THERE: &str = "the source is taken back only after the last call";
    // The language's functions must own what they use, so the source is shared with them for the time being.
    let source = Arc::new(Mutex::new(Some(source)));
    let lent = source.clone();
    let ask = move |call: Call| {
        let mut source = locked(&lent);
        let answer = answer(source.as_mut().expect(IS_THERE), &call);
        value_of(&answer)
    };
    let rendered = evaluate(name, text, Arc::new(ask));
    let source = locked(&source).take().expect(IS_THERE);
    (rendered, source)
}

fn evaluate(name: &str, text: &str, ask: Ask) -> Result<Vec<u8>, RenderError> {
    let mut language = language()?;
    add_functions(&mut language, ask);
    let template = language.template_from_named_str(name, text)?;
    let mut out = Bounded::default();
    template.render_captured_to((), &mut out)?;
    Ok(out.0)
}

fn language<'source>() -> Result<Environment<'source>, Error> {
    let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).keep_trailing_newline(true).build()?;
    let mut language = Environment::new();
    language.set_syntax(syntax);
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

fn add_functions(language: &mut Environment, ask: Ask) {
    let ask_names = ask.clone();
    language.add_function("services", move || ask_names(Call::Names));
    let ask_instances = ask.clone();
    language.add_function("service", move |name: &str, options: Kwargs| {
        let all = options.get::<Option<bool>>("all")?.unwrap_or(false);
        let query = Query { all, ..query(name, &options)? };
        Ok::<_, Error>(ask_instances(Call::Instances(query)))
    });
    language.add_function("backends", move |name: &str, options: Kwargs| {
        let query = query(name, &options)?;
        Ok::<_, Error>(ask(Call::Backends(query)))
    });
}

fn query(service: &str, options: &Kwargs) -> Result<Query, Error> {
    let query = Query {
        service: service.into(),
        tag: options.get("tag")?,
        not_tag: options.get("not_tag")?,
        zone: options.get("zone")?,
        all: false,
    };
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

/// A buffer that refuses to grow past [`MAX_TEXT_BYTES`].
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
