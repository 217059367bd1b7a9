//! Telling a Consul or Nerve service definition from a file of ours with mistakes in it.

use super::foreign::Translation;
use super::{consul, hcl, nerve};
use crate::config::yaml;
use crate::json::Any;

/// Gives `None` unless the text is one of those programs' definitions, in JSON, YAML or HCL.
pub fn translate(text: &str) -> Option<Translation> {
    let text = text.trim_start_matches('\u{feff}');
    match yaml::parse::<Any>(text) {
        Ok(Any(file)) if file.get("zookeeper").is_some() => None,
        Ok(Any(file)) if file.is_object() => {
            // Consul reads no YAML, so in a YAML file a key of Consul's is only a slip, which gets its own message.
            let may_be_consul = text.trim_start().starts_with('{') || file.get("service").is_some();
            nerve::translate(&file).or_else(|| consul::translate(file).filter(|_| may_be_consul))
        }
        _ => consul::translate_hcl(hcl::parse(text)?),
    }
}
