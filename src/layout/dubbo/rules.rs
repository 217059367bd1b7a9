//! Operators' rules, by the node that holds them: overrides, tag rules and condition routes.
//!
//! They are read as Dubbo 3.3 reads them, and not as they may have been meant, since consumers do the same.

pub mod conditions;
mod configurators;
mod cost;
mod matching;
pub mod overrides;
pub mod tags;
mod yaml;

use std::collections::{BTreeMap, BTreeSet};

use self::conditions::Routes;
use self::cost::Budget;
use self::overrides::{Override, Side};
use self::tags::TagRule;
use super::provider::{Level, Provider};
use super::{APPLICATION, Dubbo, NodeError, url};
use crate::layout::Notice;
use crate::store::below;

/// An interface's directories of rules that are URLs.
pub const OVERRIDE_URLS: &str = "configurators";
pub const ROUTE_URLS: &str = "routers";
/// The parameter of a URL that is only a file's copy for Dubbo 2.6. Later consumers pass over it.
pub const COPY_FOR_2_6: &str = "compatible_config";

/// How the names of the config centre's nodes end.
const OVERRIDE_FILE: &str = ".configurators";
const TAG_FILE: &str = ".tag-router";
const ROUTE_FILE: &str = ".condition-router";

/// Further nodes that are set aside go unnamed.
const MAX_NOTICES: usize = 16;

/// One service's rules, by the path of their node.
#[derive(Default)]
pub struct Rules {
    in_force: BTreeMap<String, RuleNode>,
    /// The nodes that cost too much for as many providers as the service has now.
    set_aside: BTreeMap<String, RuleNode>,
}

/// The last good contents of one node.
pub struct RuleNode {
    contents: Contents,
    cost: Budget,
}

enum Contents {
    Overrides(Vec<Override>),
    Tags(TagRule),
    Routes(Routes),
}

impl RuleNode {
    pub fn parse(path: &str, data: &[u8]) -> Result<Self, NodeError> {
        let budget = &mut Budget::default();
        // Even a node that does nothing has to be passed over.
        budget.spend(1)?;
        let is_url = path.contains("%3A%2F%2F");
        let contents = if !is_url && path.ends_with(TAG_FILE) {
            Contents::Tags(TagRule::parse(data, budget)?)
        } else if !is_url && path.ends_with(ROUTE_FILE) {
            Contents::Routes(Routes::parse(data, budget)?)
        } else if !is_url && path.ends_with(OVERRIDE_FILE) {
            Contents::Overrides(configurators::parse(data, budget)?)
        } else {
            Contents::Overrides(Vec::from_iter(configurators::from_url(&url::in_path(path)?, budget)?))
        };
        Ok(Self { contents, cost: *budget })
    }

    fn overrides(&self) -> &[Override] {
        if let Contents::Overrides(overrides) = &self.contents { overrides } else { &[] }
    }

    fn tags(&self) -> Option<&TagRule> {
        if let Contents::Tags(tags) = &self.contents { Some(tags) } else { None }
    }

    fn routes(&self) -> Option<&Routes> {
        if let Contents::Routes(routes) = &self.contents { Some(routes) } else { None }
    }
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
        let was_in_force = self.in_force.remove(path).is_some();
        let was_set_aside = self.set_aside.remove(path).is_some();
        was_in_force || was_set_aside
    }

    /// Replaces the rules of a node. As in a running consumer, a node that is broken keeps those that it had.
    ///
    /// Call [`Self::fit`] before any rule is applied.
    pub fn insert(&mut self, path: &str, data: &[u8]) -> Result<(), NodeError> {
        let had_rules = self.in_force.contains_key(path) || self.set_aside.contains_key(path);
        match RuleNode::parse(path, data) {
            Ok(node) => {
                self.set_aside.remove(path);
                self.in_force.insert(path.into(), node);
                Ok(())
            }
            Err(error) if had_rules => Err(NodeError::LastGoodKept(error.into())),
            Err(NodeError::NoRules) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Sets the costliest nodes aside until the rest can be applied to so many providers. Says if that changes any.
    pub fn fit(&mut self, providers: usize) -> bool {
        let mut nodes = Vec::from_iter(self.in_force.iter().chain(&self.set_aside));
        nodes.sort_by_key(|(path, node)| (node.cost.per_provider(), *path));
        let mut total = Budget::default();
        let mut too_costly = BTreeSet::new();
        for (path, node) in nodes {
            let with_node = total.plus(node.cost);
            if with_node.per_provider().saturating_mul(providers) <= cost::MAX_PER_SERVICE {
                total = with_node;
            } else {
                too_costly.insert(path.clone());
            }
        }
        if too_costly.iter().eq(self.set_aside.keys()) {
            return false;
        }
        self.in_force.append(&mut self.set_aside);
        self.set_aside = self.in_force.extract_if(.., |path, _| too_costly.contains(path)).collect();
        true
    }

    /// Changes a provider's parameters as the provider itself does, or as every consumer then does.
    ///
    /// Later rules win, in Dubbo's order: URLs, the application's file, the interface's file.
    pub fn override_parameters<'a>(&'a self, dubbo: &Dubbo, side: Side, provider: &mut Provider<'a>) {
        if self.in_force.is_empty() {
            return;
        }
        // Whoever goes by application alone reads nothing under the interface's node.
        if provider.level == Level::Interface || (provider.level == Level::Both && side == Side::Provider) {
            let directory = dubbo.category(provider.key().interface, OVERRIDE_URLS);
            let urls = self.in_force.iter().filter(|(path, _)| below(path, &directory).is_some());
            overrides::apply(urls.flat_map(|(_, node)| node.overrides()), side, provider);
        }
        let paths = match side {
            Side::Provider => override_files(dubbo, provider),
            // The application whose file a consumer reads is its own.
            Side::Consumer => Vec::from_iter(dubbo.rule_path(&provider.key().rule_name(), OVERRIDE_FILE)),
        };
        for node in paths.iter().filter_map(|path| self.in_force.get(path)) {
            overrides::apply(node.overrides().iter(), side, provider);
        }
    }

    pub fn tag_rule(&self, dubbo: &Dubbo, provider: &Provider) -> Option<&TagRule> {
        if self.in_force.is_empty() {
            return None;
        }
        self.in_force.get(&dubbo.rule_path(provider.get(APPLICATION), TAG_FILE)?)?.tags()
    }

    /// The condition routes that a provider has to pass, in their order, each with its node's path.
    pub fn routes(&self, dubbo: &Dubbo, provider: &Provider) -> Vec<(&String, &Routes)> {
        if self.in_force.is_empty() {
            return Vec::new();
        }
        let files = route_files(dubbo, provider);
        let nodes = files.iter().filter_map(|path| self.in_force.get_key_value(path));
        nodes.filter_map(|(path, node)| Some((path, node.routes()?))).collect()
    }

    /// Whether what a rule does to one provider can depend on the others.
    pub fn compare_providers(&self) -> bool {
        self.in_force.values().any(|node| match &node.contents {
            Contents::Overrides(_) => false,
            Contents::Tags(tags) => tags.selects_by_parameters(),
            Contents::Routes(routes) => !routes.is_forced && !routes.conditions.is_empty(),
        })
    }

    /// Names the nodes with rules that lookups do not apply.
    pub fn notices(&self) -> Vec<Notice> {
        let mut notices = Vec::new();
        for (path, node) in &self.in_force {
            if node.routes().is_some_and(|routes| routes.depends_on_the_call) {
                let text =
                    "it has a condition route that depends on the call or the caller, which lookups do not apply";
                notices.push(Notice { path: path.clone(), text: text.into(), is_provisional: false });
            }
        }
        for path in self.set_aside.keys().take(MAX_NOTICES) {
            let text = format!(
                "its rules are not applied: the service's providers and rules together would take more than the limit \
                 of {} comparisons",
                cost::MAX_PER_SERVICE
            );
            notices.push(Notice { path: path.clone(), text, is_provisional: false });
        }
        notices
    }
}
