//! Eureka's statuses, the rules that settle an instance's, and the census that clients check their copy against.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::config::value::{FromText, InvalidValue, one_of};

/// In the order of the names, which is the census's.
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
    pub const ALL: [Self; 5] = [Self::Down, Self::OutOfService, Self::Starting, Self::Unknown, Self::Up];

    pub fn name(self) -> &'static str {
        ["DOWN", "OUT_OF_SERVICE", "STARTING", "UNKNOWN", "UP"][self as usize]
    }

    /// The status that a registration gets. An app may report trouble, but cannot undo an operator's decision.
    pub fn settled(reported: Self, overridden: Self, stored: Option<Self>) -> Self {
        let is_operators = |status: &Self| matches!(status, Self::Up | Self::OutOfService);
        match overridden {
            _ if !is_operators(&reported) => reported,
            Self::Unknown => stored.filter(is_operators).unwrap_or(reported),
            overridden => overridden,
        }
    }
}

impl FromText for Status {
    fn from_text(text: &str) -> Result<Self, InvalidValue> {
        one_of(text, &Self::ALL.map(|status| (status.name(), status)))
    }
}

/// `apps__hashcode`, such as `DOWN_1_UP_3_`.
pub fn census(statuses: impl IntoIterator<Item = Status>) -> String {
    let mut counts = BTreeMap::<Status, usize>::new();
    statuses.into_iter().for_each(|status| *counts.entry(status).or_default() += 1);
    counts.iter().map(|(status, count)| format!("{}_{count}_", status.name())).collect()
}

#[cfg(test)]
mod tests {
    use super::Status::*;
    use super::*;

    #[test]
    fn the_census_is_in_the_order_of_the_names() {
        assert_eq!(census([]), "");
        assert_eq!(
            census([Up, Unknown, Starting, Up, OutOfService, Down]),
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
