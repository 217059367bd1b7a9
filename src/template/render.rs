//! The template language: Jinja, with functions that read the catalog, and output that a znode cannot break out of.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde};
use minijinja::{AutoEscape, Environment, Error, UndefinedBehavior, Value};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;

use super::inputs::Inputs;
use crate::catalog::list::Listed;
use crate::catalog::query::Filter;
use crate::locked;
use crate::model::Instance;

const MAX_STEPS: u64 = 20_000_000;
const MAX_TEXT_BYTES: usize = 16 << 20;
/// HAProxy's limit.
const MAX_WEIGHT: u64 = 256;
/// All but what an address, a version or a plain name needs: no space, quote, brace, slash, `;`, `#` or `$`.
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b':').remove(b'[').remove(b']');

/// An instance that a load balancer can use as it stands.
#[derive(Serialize)]
struct Backend<'a> {
    /// `ip:port`.
    endpoint: String,
    ip: String,
    port: u16,
    /// From 1 to 256.
    weight: u64,
    instance: &'a Instance,
}

pub fn check_syntax(name: &str, text: &str) -> Result<(), String> {
    language().and_then(|language| language.template_from_named_str(name, text).map(drop)).map_err(explain)
}

/// It blocks. The text is worthless if the inputs that come back with it are `unknown`.
pub fn render(name: &str, text: &str, inputs: Inputs) -> (Result<Vec<u8>, String>, Inputs) {
    let (inputs, mut out) = (Arc::new(Mutex::new(inputs)), Bounded::default());
    let rendered = language().and_then(|mut language| {
        add_functions(&mut language, &inputs);
        language.template_from_named_str(name, text)?.render_captured_to((), &mut out).map(drop)
    });
    let inputs = locked(&inputs).clone();
    (rendered.map(|()| out.0).map_err(explain), inputs)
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

fn add_functions(language: &mut Environment, inputs: &Arc<Mutex<Inputs>>) {
    let shared = inputs.clone();
    language.add_function("services", move || Value::from(Serde(locked(&shared).names())));
    let shared = inputs.clone();
    language.add_function("service", move |name: &str, options: Kwargs| {
        let all = options.get::<Option<bool>>("all")?.unwrap_or(false);
        let selected = select(&mut locked(&shared), name, &Filter { all, ..filter(&options)? });
        Ok::<_, Error>(Value::from_iter(selected.iter().map(|listed| value_of(&listed.instance))))
    });
    let shared = inputs.clone();
    language.add_function("backends", move |name: &str, options: Kwargs| {
        let mut inputs = locked(&shared);
        let selected = select(&mut inputs, name, &filter(&options)?);
        let located = Vec::from_iter(selected.iter().filter_map(|listed| locate(listed, &mut inputs)));
        // A failing resolver must not empty a load balancer.
        if located.is_empty()
            && selected.iter().any(|listed| crate::net::is_host_name(&listed.instance.address) && listed.ip.is_none())
        {
            inputs.unknown.get_or_insert_with(|| format!("no host name of {name:?} resolves"));
        }
        Ok::<_, Error>(Value::from_iter(backends(located).iter().map(value_of)))
    });
}

/// By way of JSON, since a payload is kept as raw JSON text.
fn value_of(item: &impl Serialize) -> Value {
    Value::from(Serde(crate::json::value_of(item).unwrap_or_default()))
}

fn filter(options: &Kwargs) -> Result<Filter, Error> {
    let tags = Vec::from_iter(options.get::<Option<String>>("tag")?);
    let filter = Filter { tags, zone: options.get("zone")?, ..Filter::default() };
    options.assert_all_used().map(|()| filter)
}

fn select(inputs: &mut Inputs, name: &str, filter: &Filter) -> Arc<[Arc<Listed>]> {
    inputs.list(name).map(|list| list.select(filter).instances.clone()).unwrap_or_default()
}

/// Only a real IP address gets through: to a proxy, `unix:/path` or `0.0.0.0` would mean something else entirely.
fn locate<'a>(listed: &'a Listed, inputs: &mut Inputs) -> Option<(SocketAddr, &'a Instance)> {
    let ip = listed.ip.or_else(|| inputs.address_of(&listed.instance.address))?.to_canonical();
    let port = listed.instance.port.filter(|port| *port != 0 && !ip.is_unspecified())?;
    Some(((ip, port).into(), &listed.instance))
}

/// One for each endpoint, in their order. A weight of 0 takes an instance out, unless that would leave none.
fn backends(located: Vec<(SocketAddr, &Instance)>) -> Vec<Backend<'_>> {
    let heaviest = located.iter().map(|(_, instance)| u64::from(instance.weight)).max().unwrap_or(0);
    let in_use = located.into_iter().filter(|(_, instance)| instance.weight > 0 || heaviest == 0);
    let backend = |(endpoint, instance): (SocketAddr, _)| Backend {
        endpoint: endpoint.to_string(),
        ip: endpoint.ip().to_string(),
        port: endpoint.port(),
        weight: scaled(instance, heaviest),
        instance,
    };
    BTreeMap::from_iter(in_use).into_iter().map(backend).collect()
}

fn scaled(instance: &Instance, heaviest: u64) -> u64 {
    (u64::from(instance.weight) * MAX_WEIGHT / heaviest.max(MAX_WEIGHT)).max(1)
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

        #[test]
        fn backends_are_distinct_and_their_weights_fit(
            given in proptest::collection::vec((1..4u16, prop_oneof![Just(0), 1..300u32, any::<u32>()]), 0..6),
        ) {
            let instance = |(port, weight): &(u16, u32)| Instance { weight: *weight, ..Instance::new("i", "h", Some(*port)) };
            let instances = Vec::from_iter(given.iter().map(instance));
            let found = backends(instances.iter().map(|instance| (([192, 0, 2, 1], instance.port.unwrap()).into(), instance)).collect());
            prop_assert_eq!(found.is_empty(), given.is_empty());
            prop_assert!(found.is_sorted_by(|a, b| a.port < b.port));
            prop_assert!(found.iter().all(|backend| (1..=256).contains(&backend.weight)));
        }
    }
}
