//! What it takes to apply rules, counted in comparisons of two short texts, and the limits on that.

use regex_lite::{Regex, RegexBuilder};
use serde_json::Value;

use super::yaml;
use crate::layout::dubbo::NodeError;
use crate::model::labels;

/// Bounds the work for all providers and all rules of one service, which is done on the main thread.
pub const MAX_PER_SERVICE: usize = 5_000_000;
const MAX_PER_NODE: usize = 8192;
const MAX_PATTERN_BYTES: usize = 512;
const PATTERN_BYTES_PER_COMPARISON: usize = 32;
/// A match takes time in proportion to the compiled expression's size, which shows only in the limit that it fits.
const REGEX_SIZES: [usize; 6] = [1 << 10, 2 << 10, 4 << 10, 8 << 10, 16 << 10, 32 << 10];
const REGEX_BYTES_PER_COMPARISON: usize = 8;
/// A tag is copied into each instance that gets it.
const COMPARISONS_PER_TAG: usize = 8;
/// Each condition is weighed again for each of a provider's tags, which only looks its verdict up.
const VERDICTS_PER_COMPARISON: usize = 8;

/// What some rules cost for one provider. A parser pays as it goes, so a node that would take too long is refused.
#[derive(Clone, Copy, Default)]
pub struct Budget {
    comparisons: usize,
    tags: usize,
    conditions: usize,
}

impl Budget {
    pub fn per_provider(self) -> usize {
        self.comparisons + self.tags * self.conditions / VERDICTS_PER_COMPARISON
    }

    /// The cost of these rules beside those of another node. A provider is subject to one tag rule at most.
    pub fn plus(self, other: Self) -> Self {
        Self {
            comparisons: self.comparisons + other.comparisons,
            tags: self.tags.max(other.tags),
            conditions: self.conditions + other.conditions,
        }
    }

    pub fn spend(&mut self, comparisons: usize) -> Result<(), NodeError> {
        self.comparisons += comparisons;
        if self.comparisons > MAX_PER_NODE {
            return Err(NodeError::TooManyRules { limit: MAX_PER_NODE });
        }
        Ok(())
    }

    pub fn spend_on_tag(&mut self) -> Result<(), NodeError> {
        self.tags += 1;
        self.spend(COMPARISONS_PER_TAG)
    }

    pub fn spend_on_condition(&mut self) -> Result<(), NodeError> {
        self.conditions += 1;
        self.spend(1)
    }

    /// Pays for one text, and gives it back.
    pub fn pattern(&mut self, text: &str) -> Result<String, NodeError> {
        if text.len() > MAX_PATTERN_BYTES {
            return Err(NodeError::PatternTooLong { limit: MAX_PATTERN_BYTES });
        }
        self.spend(1 + text.len() / PATTERN_BYTES_PER_COMPARISON)?;
        Ok(text.into())
    }

    /// Pays for the texts in a YAML list, and gives them.
    pub fn patterns(&mut self, list: &Value) -> Result<Vec<String>, NodeError> {
        yaml::texts(list).iter().map(|text| self.pattern(text)).collect()
    }

    pub fn optional_pattern(&mut self, value: &Value) -> Result<Option<String>, NodeError> {
        labels::text(value).map(|text| self.pattern(&text)).transpose()
    }

    /// Pays for a regular expression, and gives it compiled.
    pub fn regex(&mut self, text: &str) -> Result<Regex, NodeError> {
        for size in REGEX_SIZES {
            if let Ok(regex) = RegexBuilder::new(text).size_limit(size).build() {
                self.spend(size / REGEX_BYTES_PER_COMPARISON)?;
                return Ok(regex);
            }
        }
        Err(NodeError::InvalidRegex)
    }
}
