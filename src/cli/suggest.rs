//! Advice for a name that the agent does not know.

use std::collections::BTreeMap;

use super::output::inert;
use super::replies::Service;
use crate::model::closest;

/// Suggests one of `known`, or else the command that lists them.
pub fn advice(typed: &str, known: &[String], listing_command: &str) -> String {
    match best_match(typed, known) {
        Some(meant) => format!("did you mean `{}`?", inert(meant)),
        None => format!("`{listing_command}` lists them"),
    }
}

/// Returns each word by which a command can name one of the services.
pub fn names_and_ids(services: Vec<Service>) -> Vec<String> {
    services.into_iter().flat_map(|service| [service.name, service.id]).collect()
}

fn best_match<'a>(typed: &str, known: &'a [String]) -> Option<&'a str> {
    let by_lower_case: BTreeMap<String, &str> = known.iter().map(|name| (name.to_lowercase(), name.as_str())).collect();
    // People know `com.example.Greeter` as `greeter`.
    let last_part = typed.to_lowercase();
    for (lower_case, name) in &by_lower_case {
        if lower_case.rsplit(['.', '/']).next() == Some(&last_part) {
            return Some(name);
        }
    }
    let meant = closest(typed, by_lower_case.keys().map(String::as_str))?;
    Some(by_lower_case[meant])
}
