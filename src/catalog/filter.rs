//! Filtering, which every front end shares.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::listed::Listed;
use crate::config::Config;
use crate::model::Instance;

/// Which instances a caller wants. An instance must meet every condition, and the default admits each usable one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Filter {
    /// Whether to admit disabled instances too, and those with no port.
    pub all: bool,
    pub tags: Vec<String>,
    /// Without a rule, an instance must have each tag exactly as it is spelled.
    pub tag_rule: Option<&'static TagRule>,
    pub zone: Option<String>,
    /// An empty value matches a missing key too.
    pub metadata: Vec<(String, String)>,
    pub prefer: Option<ZonePreference>,
}

/// A front end's own test of whether an instance has a tag.
#[derive(Debug)]
pub struct TagRule {
    /// Rules are compared by name, since functions cannot be compared. No two rules may share one.
    pub name: &'static str,
    pub matches: fn(tag: &str, instance: &Instance) -> bool,
}

impl PartialEq for TagRule {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for TagRule {}

impl Hash for TagRule {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.name.hash(hasher);
    }
}

/// Narrows a selection to one zone, as long as that has `minimum` usable instances.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ZonePreference {
    pub zone: String,
    pub minimum: usize,
}

impl ZonePreference {
    /// The preference for the agent's own zone, or `None` if it has no zone.
    pub fn of(config: &Config) -> Option<Self> {
        let zone = config.placement.zone.clone()?;
        Some(Self { zone, minimum: config.pick.zone_minimum as usize })
    }

    fn narrow(&self, instances: &mut Vec<Arc<Listed>>) {
        let is_near = |listed: &Arc<Listed>| listed.instance.zone.as_ref() == Some(&self.zone);
        let usable = instances.iter().filter(|listed| is_near(listed) && listed.instance.is_usable());
        if usable.count() >= self.minimum {
            instances.retain(is_near);
        }
    }
}

impl Filter {
    /// Borrows `instances` if they all pass, so that the selection can share the list's memory.
    pub(super) fn apply<'a>(&self, instances: &'a [Arc<Listed>]) -> Cow<'a, [Arc<Listed>]> {
        if self.prefer.is_none() && instances.iter().all(|listed| self.admits(&listed.instance)) {
            return Cow::Borrowed(instances);
        }
        let mut admitted = instances.iter().filter(|listed| self.admits(&listed.instance)).cloned().collect();
        if let Some(preference) = &self.prefer {
            preference.narrow(&mut admitted);
        }
        Cow::Owned(admitted)
    }

    fn admits(&self, instance: &Instance) -> bool {
        (self.all || instance.is_usable())
            && self.tags.iter().all(|tag| self.finds_tag(tag, instance))
            && (self.zone.is_none() || self.zone == instance.zone)
            && self.metadata.iter().all(|(key, value)| instance.metadata.get(key).unwrap_or_default() == value)
    }

    fn finds_tag(&self, tag: &str, instance: &Instance) -> bool {
        match self.tag_rule {
            Some(rule) => (rule.matches)(tag, instance),
            None => instance.tags.iter().any(|own| own == tag),
        }
    }
}
