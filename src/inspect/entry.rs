//! A found registry as an entry of `registries` in agent.yaml.

use super::roots::Found;
use crate::model::registry::{DubboMode, LayoutKind};
use crate::store::spelled;

/// The entry on one line, as in `{ layout: curator, root: /services }`.
pub fn entry(found: &Found) -> String {
    let registry = &found.registry;
    let layout = registry.layout.name();
    let mut keys = Vec::new();
    if registry.name != layout {
        keys.push(format!("name: {}", scalar(&registry.name)));
    }
    keys.push(format!("layout: {layout}"));
    let key = if registry.tail.is_some() { "path" } else { "root" };
    keys.push(format!("{key}: {}", scalar(&literal(&found.place()))));
    if registry.encode_names {
        keys.push("encode_names: true".into());
    }
    if registry.layout == LayoutKind::Dubbo {
        let dubbo = &registry.dubbo;
        if dubbo.mode.by_application() {
            keys.push(format!("application_root: {}", scalar(&literal(spelled(&dubbo.application_root)))));
        }
        if dubbo.mode != DubboMode::All {
            keys.push(format!("mode: {}", dubbo.mode.name()));
        }
    }
    if !registry.register {
        keys.push("register: false".into());
    }
    format!("{{ {} }}", keys.join(", "))
}

/// Escapes all that agent.yaml would take for a variable.
pub fn literal(text: &str) -> String {
    text.replace("${", "$${")
}

/// Text as a YAML value on one line. Unless it is a simple path or word it is a JSON string, which YAML reads too.
pub fn scalar(text: &str) -> String {
    let is_simple = text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
    let is_word = text.starts_with(|c: char| c.is_ascii_lowercase()) && text != "null";
    if is_simple && (text.starts_with('/') || is_word) {
        text.into()
    } else {
        serde_json::Value::from(text).to_string()
    }
}
