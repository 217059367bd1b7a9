//! Eureka's statuses, the rules that settle an instance's, and the hash code that clients check their copy against.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::config::value::Keyword;

/// An instance's status. The variants are in the order of their names, which the hash code needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Status {
    Down,
    OutOfService,
    Starting,
    Unknown,
    Up,
}

impl Status {
    pub fn name(self) -> &'static str {
        Self::WORDS[self as usize].0
    }

    /// The status that a registration gets. An app may report trouble, but cannot undo an operator's decision.
    pub fn settled(reported: Self, overridden: Self, stored: Option<Self>) -> Self {
        if !reported.is_set_by_operators() {
            return reported;
        }
        if overridden != Self::Unknown {
            return overridden;
        }
        match stored {
            Some(stored) if stored.is_set_by_operators() => stored,
            _ => reported,
        }
    }

    /// Whether it is one of the two statuses between which operators switch an instance.
    fn is_set_by_operators(self) -> bool {
        matches!(self, Self::Up | Self::OutOfService)
    }
}

impl Keyword for Status {
    const WORDS: &[(&str, Self)] = &[
        ("DOWN", Self::Down),
        ("OUT_OF_SERVICE", Self::OutOfService),
        ("STARTING", Self::Starting),
        ("UNKNOWN", Self::Unknown),
        ("UP", Self::Up),
    ];
}

/// The `apps__hashcode`, which counts the instances of each status, such as `DOWN_1_UP_3_`.
pub fn hash_code(statuses: impl IntoIterator<Item = Status>) -> String {
    let mut counts = BTreeMap::<Status, usize>::new();
    for status in statuses {
        *counts.entry(status).or_default() += 1;
    }
    counts.iter().map(|(status, count)| format!("{}_{count}_", status.name())).collect()
}

#[cfg(test)]
mod tests {
    use super::Status::*;
    use super::*;

    #[test]
    fn the_hash_code_is_in_the_order_of_the_names() {
        assert_eq!(hash_code([]), "");
        assert_eq!(
            hash_code([Up, Unknown, Starting, Up, OutOfService, Down]),
            "DOWN_1_OUT_OF_SERVICE_1_STARTING_1_UNKNOWN_1_UP_2_"
        );
    }

    #[test]
    fn an_app_reports_trouble_but_does_not_undo_an_override() {
        for (reported, overridden, stored, expected) in [
            (Down, OutOfService, Some(OutOfService), Down),
            (Up, OutOfService, Some(Down), OutOfService),
            (OutOfService, Unknown, Some(Up), Up),
            (Up, Unknown, Some(Starting), Up),
            (OutOfService, Unknown, None, OutOfService),
        ] {
            assert_eq!(Status::settled(reported, overridden, stored), expected);
        }
    }
}
