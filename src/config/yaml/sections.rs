//! Where each key belongs, as the schema has it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use crate::config::schema;

/// Names the sections that have this key, as in "a service or a check".
pub fn sections_with(key: &str) -> Option<String> {
    static SECTIONS: LazyLock<BTreeMap<String, Vec<String>>> = LazyLock::new(|| {
        let mut sections = BTreeMap::new();
        collect_keys(&schema::of_file(), "the top level of agent.yaml", &mut sections);
        sections
    });
    SECTIONS.get(key).map(|sections| sections.join(" or "))
}

fn collect_keys(schema: &serde_json::Value, section: &str, sections: &mut BTreeMap<String, Vec<String>>) {
    let entry = schema.get("items").unwrap_or(schema);
    for (key, rule) in entry["properties"].as_object().into_iter().flatten() {
        let known = sections.entry(key.clone()).or_default();
        if !known.iter().any(|known| known == section) {
            known.push(section.into());
        }
        collect_keys(rule, &name_of_section(key), sections);
    }
}

fn name_of_section(key: &str) -> String {
    match key {
        "services" => "a service".into(),
        "checks" => "a check".into(),
        "registries" => "a registry".into(),
        "templates" => "a template".into(),
        _ => format!("`{key}`"),
    }
}
