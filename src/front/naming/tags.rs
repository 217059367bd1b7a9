//! What the labels beside a service's name select: a tag, a Dubbo group or version, or a scheme.

use std::sync::{Arc, OnceLock};

use super::splits;
use crate::model::Instance;
use crate::node::{Filter, List, Selection, TagRule};

/// A query's letter case means nothing, and a tag is the only way in which it can name a Dubbo group or version.
static TAG_RULE: TagRule = TagRule { name: "dns", matches: has_tag };
static SCHEME_RULE: TagRule = TagRule { name: "dns scheme", matches: has_scheme };

const HTTP: &str = "http";
const HTTPS: &str = "https";

/// One way to read a queried name.
pub struct Candidate<'a> {
    pub service: &'a str,
    pub tag: Option<&'a str>,
    /// In the form `_service._tag`, a tag may also be a scheme, and no name lies below.
    pub is_underscored: bool,
}

/// The instances that a name stands for. There may be none.
pub struct Selected {
    pub selection: Arc<Selection>,
    pub wants_tls_port: bool,
}

/// What a whole list says of one selection's tag. Disabled instances count, so that a name outlasts their drains.
#[derive(Default)]
struct TagFacts {
    is_held: OnceLock<bool>,
    has_names_below: OnceLock<bool>,
}

impl<'a> Candidate<'a> {
    /// The readings of `name` or `tag.name`. The longest name comes first, and what precedes it is a tag.
    pub fn all_of(labels: &'a str) -> impl Iterator<Item = Self> {
        let whole = Self { service: labels, tag: None, is_underscored: false };
        let tagged = splits(labels).map(|(tag, service)| Self { service, tag: Some(tag), is_underscored: false });
        [whole].into_iter().chain(tagged)
    }

    /// Gives `None` if the name does not exist, since no instance has the tag or one that ends in it.
    /// `base` is what the rest of the name asks for.
    pub fn select(&self, list: &List, base: &Filter) -> Option<Selected> {
        let Some(tag) = self.tag else {
            let selection = list.select(base);
            return Some(Selected { selection, wants_tls_port: false });
        };
        if let Some(selection) = self.select_by(&TAG_RULE, tag, list, base) {
            return Some(Selected { selection, wants_tls_port: false });
        }
        if self.is_underscored && matches!(tag, HTTP | HTTPS) {
            let selection = self.select_by(&SCHEME_RULE, tag, list, base)?;
            return Some(Selected { selection, wants_tls_port: tag == HTTPS });
        }
        None
    }

    fn select_by(&self, rule: &'static TagRule, tag: &str, list: &List, base: &Filter) -> Option<Arc<Selection>> {
        let filter = Filter { tags: vec![tag.into()], tag_rule: Some(rule), ..base.clone() };
        let selection = list.select(&filter);
        // A registry that is still loading may have the tag.
        if selection.standing.gap.is_some() {
            return Some(selection);
        }
        let facts: &TagFacts = selection.attachment();
        let instances = || list.every_instance().map(|listed| &listed.instance);
        let mut exists = *facts.is_held.get_or_init(|| instances().any(|instance| (rule.matches)(tag, instance)));
        if !exists && !self.is_underscored {
            exists = *facts.has_names_below.get_or_init(|| instances().any(|instance| ends_a_tag(tag, instance)));
        }
        exists.then_some(selection)
    }
}

fn has_scheme(scheme: &str, instance: &Instance) -> bool {
    if scheme == HTTPS { instance.tls_port.is_some() } else { instance.port != instance.tls_port }
}

fn has_tag(tag: &str, instance: &Instance) -> bool {
    any_tag(tag, instance, |own, labels| own.eq_ignore_ascii_case(labels))
}

/// Whether more labels before these would make one of the instance's tags.
fn ends_a_tag(labels: &str, instance: &Instance) -> bool {
    any_tag(labels, instance, |own, labels| splits(own).any(|(_, end)| end.eq_ignore_ascii_case(labels)))
}

/// Whether `labels` fit one of the instance's tags. A Dubbo provider also has its group, its version, and both in
/// either order. `fits` compares the leftmost part.
fn any_tag(labels: &str, instance: &Instance, fits: impl Fn(&str, &str) -> bool) -> bool {
    if instance.tags.iter().any(|own| fits(own, labels)) {
        return true;
    }
    if instance.metadata.get("interface").is_none() {
        return false;
    }
    let group = instance.metadata.get("group");
    let version = instance.metadata.get("version");
    if [group, version].into_iter().flatten().any(|own| fits(own, labels)) {
        return true;
    }
    let Some((group, version)) = group.zip(version) else { return false };
    splits(labels).any(|(left, right)| {
        let is_group_first = fits(group, left) && version.eq_ignore_ascii_case(right);
        let is_version_first = fits(version, left) && group.eq_ignore_ascii_case(right);
        is_group_first || is_version_first
    })
}
