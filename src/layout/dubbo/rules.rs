//! Operators' rules, by the node that holds them: overrides, tag rules and condition routes.
//!
//! They are read as Dubbo 3.3 reads them, and not as they may have been meant, since consumers do the same.

pub mod conditions;
mod configurators;
mod matching;
pub mod overrides;
pub mod tags;
mod yaml;

use std::collections::BTreeMap;

use self::conditions::Routes;
use self::matching::Budget;
use self::overrides::{Override, Side};
use self::tags::TagRule;
use super::provider::{Level, Provider};
use super::{APPLICATION, Dubbo, NodeError, url};
use crate::store::{below, parent};

/// An interface's directories of rules that are URLs.
pub const OVERRIDE_URLS: &str = "configurators";
pub const ROUTE_URLS: &str = "routers";

/// How the names of the config centre's nodes end.
const OVERRIDE_FILE: &str = ".configurators";
const TAG_FILE: &str = ".tag-router";
const ROUTE_FILE: &str = ".condition-router";

/// The rules in force, by the path of their node.
#[derive(Default)]
pub struct Rules {
    overrides: BTreeMap<String, Vec<Override>>,
    tags: BTreeMap<String, TagRule>,
    routes: BTreeMap<String, Routes>,
}

/// The config centre's nodes with overrides for a provider: its application's, then its interface's, which win.
pub fn override_files(dubbo: &Dubbo, provider: &Provider) -> Vec<String> {
    let of_application = dubbo.rule_path(provider.get(APPLICATION), OVERRIDE_FILE);
    let of_interface = dubbo.rule_path(&provider.key().rule_name(), OVERRIDE_FILE);
    of_application.into_iter().chain(of_interface).collect()
}

/// The config centre's nodes with condition routes for a provider, in the order in which consumers apply them.
fn route_files(dubbo: &Dubbo, provider: &Provider) -> Vec<String> {
    let key = provider.key();
    // Routes are about calls of an interface, so they leave an application's own list alone.
    if key.interface.is_empty() {
        return Vec::new();
    }
    let subjects = [&key.rule_name(), provider.get(APPLICATION)];
    subjects.into_iter().filter_map(|subject| dubbo.rule_path(subject, ROUTE_FILE)).collect()
}

/// All of the config centre's nodes that bear on a provider.
pub fn files(dubbo: &Dubbo, provider: &Provider) -> Vec<String> {
    let mut paths = override_files(dubbo, provider);
    paths.extend(dubbo.rule_path(provider.get(APPLICATION), TAG_FILE));
    paths.extend(route_files(dubbo, provider));
    paths
}

impl Rules {
    /// Says whether the node had any rule.
    pub fn remove(&mut self, path: &str) -> bool {
        let had_overrides = self.overrides.remove(path).is_some();
        let had_tags = self.tags.remove(path).is_some();
        let had_routes = self.routes.remove(path).is_some();
        had_overrides || had_tags || had_routes
    }

    /// Adds the rules of a node. A node that is broken adds none.
    pub fn insert(&mut self, path: &str, data: &[u8]) -> Result<(), NodeError> {
        let budget = &mut Budget::default();
        let is_url = path.contains("%3A%2F%2F");
        if is_url && parent(path).ends_with(ROUTE_URLS) {
            self.routes.insert(path.into(), Routes::from_url(&url::in_path(path)?, budget)?);
        } else if !is_url && path.ends_with(TAG_FILE) {
            self.tags.insert(path.into(), TagRule::parse(data, budget)?);
        } else if !is_url && path.ends_with(ROUTE_FILE) {
            self.routes.insert(path.into(), Routes::parse(data, budget)?);
        } else if !is_url && path.ends_with(OVERRIDE_FILE) {
            self.overrides.insert(path.into(), configurators::parse(data, budget)?);
        } else {
            let rule = configurators::from_url(&url::in_path(path)?, budget)?;
            self.overrides.insert(path.into(), Vec::from_iter(rule));
        }
        Ok(())
    }

    /// Changes a provider's parameters as the provider itself does, or as every consumer then does.
    ///
    /// Later rules win, in Dubbo's order: URLs, the application's file, the interface's file.
    pub fn override_parameters<'a>(&'a self, dubbo: &Dubbo, side: Side, provider: &mut Provider<'a>) {
        if self.overrides.is_empty() {
            return;
        }
        // Whoever goes by application alone reads nothing under the interface's node.
        if provider.level == Level::Interface || (provider.level == Level::Both && side == Side::Provider) {
            let directory = dubbo.category(provider.key().interface, OVERRIDE_URLS);
            let urls = self.overrides.iter().filter(|(path, _)| below(path, &directory).is_some());
            overrides::apply(urls.flat_map(|(_, rules)| rules), side, provider);
        }
        let paths = match side {
            Side::Provider => override_files(dubbo, provider),
            // The application whose file a consumer reads is its own.
            Side::Consumer => Vec::from_iter(dubbo.rule_path(&provider.key().rule_name(), OVERRIDE_FILE)),
        };
        for rules in paths.iter().filter_map(|path| self.overrides.get(path)) {
            overrides::apply(rules.iter(), side, provider);
        }
    }

    pub fn tag_rule(&self, dubbo: &Dubbo, provider: &Provider) -> Option<&TagRule> {
        if self.tags.is_empty() {
            return None;
        }
        self.tags.get(&dubbo.rule_path(provider.get(APPLICATION), TAG_FILE)?)
    }

    /// The condition routes that a provider has to pass, in their order, each with its node's path.
    pub fn routes(&self, dubbo: &Dubbo, provider: &Provider) -> Vec<(&String, &Routes)> {
        if self.routes.is_empty() {
            return Vec::new();
        }
        let files = route_files(dubbo, provider);
        let mut routes = Vec::from_iter(files.iter().filter_map(|path| self.routes.get_key_value(path)));
        if provider.level == Level::Interface {
            let key = provider.key().text();
            routes.extend(self.routes.iter().filter(|(_, routes)| routes.service.as_ref() == Some(&key)));
        }
        routes
    }

    /// Whether what a rule does to one provider can depend on the others.
    pub fn compare_providers(&self) -> bool {
        self.tags.values().any(TagRule::selects_by_parameters)
            || self.routes.values().any(|routes| !routes.is_forced && !routes.conditions.is_empty())
    }

    /// The nodes with routes that lookups cannot apply.
    pub fn unapplied_routes(&self) -> impl Iterator<Item = &String> {
        self.routes.iter().filter(|(_, routes)| routes.depends_on_the_call).map(|(path, _)| path)
    }
}
