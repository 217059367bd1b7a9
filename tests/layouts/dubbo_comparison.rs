//! Lookups beside a real Dubbo 3.3 consumer, on seeded fleets. `DUBBO_FLEETS` sets how many there are.

use std::collections::BTreeSet;
use std::time::Instant;

use crate::dubbo::peer;
use crate::dubbo_fleets::{Fleet, Parameters, TAGS};
use crate::*;

/// Each provider as `protocol://host:port weight`.
type Providers = BTreeSet<String>;
/// The providers for a call with no tag, and then for one with each of [`TAGS`].
type Lists = Vec<Providers>;

struct Comparison<'a> {
    zk: &'a Zookeeper,
    /// The system properties of the oracle.
    properties: &'a [&'a str],
    nodes: Nodes,
    oracle: Peer,
    roots: [&'static str; 2],
    /// With the modes `all`, `application` and `interface`.
    agents: [Agent; 3],
    differences: Vec<String>,
}

impl<'a> Comparison<'a> {
    async fn start(zk: &'a Zookeeper, roots: [&'static str; 2], properties: &'a [&'a str]) -> Self {
        let agent =
            |mode| Agent::start(zk, json!({"registries": [{"layout": "dubbo", "root": roots[0], "mode": mode}]}));
        let (oracle, all, application, interface) =
            tokio::join!(peer("DubboOracle", zk, properties), agent("all"), agent("application"), agent("interface"));
        let agents = [all, application, interface];
        Self { zk, properties, nodes: zk.client().await, oracle, roots, agents, differences: Vec::new() }
    }

    /// Gives what the consumer would call.
    async fn run(&mut self, fleet: &Fleet) -> Lists {
        let as_started = fleet.providers.iter().map(|provider| vec![provider.parameters.clone(); provider.ports.len()]);
        let before = fleet.provider_nodes(self.roots, &Vec::from_iter(as_started));
        for (path, data) in fleet.rule_nodes(self.roots[0]).iter().map(|(path, data)| (path, data)).chain(&before) {
            self.nodes.put(path, data).await;
        }
        let all = &self.agents[0];
        eventually("the providers are loaded", async || {
            !all.ids(&format!("{}?all=true", fleet.interface)).await.is_empty()
        })
        .await;
        let before_providers_obey = lookups(all, fleet).await;

        let after = fleet.provider_nodes(self.roots, &self.published(fleet).await);
        for (path, data) in &after {
            self.nodes.put(path, data).await;
        }
        for path in before.keys().filter(|path| !after.contains_key(*path)) {
            self.nodes.remove(path).await;
        }

        let first = &fleet.providers[0];
        let is_mixed =
            fleet.providers.iter().any(|other| (other.has_url, other.has_member) != (first.has_url, first.has_member));
        // The agents follow the changes, and the consumer applies some rules only a moment after it has started.
        let mut deadline = Instant::now() + secs(15);
        let mut restarts_left = 2;
        let mut reminder = Instant::now() + secs(3);
        loop {
            let (called, unforced) = self.called(fleet).await;
            let agent = if is_mixed { self.agent_for_mixed(fleet, &called).await } else { &self.agents[0] };
            let listed = lookups(agent, fleet).await;
            // A tag that is not forced falls back on the untagged providers, unless a route empties the list later.
            let fallback = if listed[1].is_empty() { &listed[0] } else { &listed[1] };
            let is_equal = listed == called
                && (is_mixed || before_providers_obey == called)
                && (fleet.routes.is_some() || unforced == *fallback);
            // If a consumer's own rule disables every provider, it keeps the list that it had before.
            let has_rules = !fleet.override_urls.is_empty() || fleet.override_files[1].is_some();
            if is_equal || (has_rules && fleet.routes.is_none() && !has_enabled(agent, fleet).await) {
                return called;
            }
            // Now and then a consumer never applies a rule. A real difference shows in a new process too.
            if Instant::now() > deadline && restarts_left > 0 && self.differences.is_empty() {
                self.oracle = peer("DubboOracle", self.zk, self.properties).await;
                restarts_left -= 1;
                deadline = Instant::now() + secs(15);
                continue;
            }
            if Instant::now() > deadline {
                let ours = format!("{listed:?}, and before providers obeyed {before_providers_obey:?}");
                self.differences.push(format!("{fleet:?}\ncalled: {called:?}, unforced {unforced:?}\nlisted: {ours}"));
                return called;
            }
            // A consumer can miss a rule that it hears of while it starts, so it is told again.
            if Instant::now() > reminder {
                for (path, data) in fleet.rule_nodes(self.roots[0]) {
                    self.nodes.put(&path, data).await;
                }
                reminder = Instant::now() + secs(3);
            }
            tokio::time::sleep(ms(50)).await;
        }
    }

    /// In a mixed fleet, a consumer uses only the application level as long as that has any provider.
    async fn agent_for_mixed(&self, fleet: &Fleet, called: &Lists) -> &Agent {
        let [_, by_application, by_interface] = &self.agents;
        // A provider that only routes keep from calls still counts, but is listed as disabled.
        let may_be_routed_away = fleet.routes.is_some() && called.iter().all(Providers::is_empty);
        if may_be_routed_away || has_enabled(by_application, fleet).await { by_application } else { by_interface }
    }

    /// The parameters that Java providers would publish at each port, once they have applied the rules to themselves.
    async fn published(&mut self, fleet: &Fleet) -> Vec<Vec<Parameters>> {
        let files = Vec::from_iter(fleet.override_files.iter().flatten());
        let mut published = Vec::new();
        for provider in &fleet.providers {
            let overrides = if provider.has_url { &fleet.override_urls[..] } else { &[] };
            // A provider watches only the file that is named after its own group and version.
            let has_variant = provider.parameters.get("version") == fleet.variant.get("version");
            let files = if has_variant { files.clone() } else { Vec::from_iter(&fleet.override_files[0]) };
            let mut by_port = Vec::new();
            for position in 0..provider.ports.len() {
                let url = provider.url(position, &provider.parameters);
                let request = json!({"op": "configure", "url": url, "overrides": overrides, "files": files});
                by_port.push(serde_json::from_value(self.oracle.call(request).await["parameters"].take()).unwrap());
            }
            published.push(by_port);
        }
        published
    }

    /// What a consumer would call with no tag and each forced one, and then with a tag that is not forced.
    async fn called(&mut self, fleet: &Fleet) -> (Lists, Providers) {
        let mut calls = vec![json!({})];
        calls.extend(TAGS.map(|tag| json!({"dubbo.tag": tag, "dubbo.force.tag": true})));
        calls.push(json!({"dubbo.tag": TAGS[0]}));
        let request = with(json!(fleet.variant), json!({"op": "route", "interface": fleet.interface, "calls": calls}));
        let mut lists: Lists = serde_json::from_value(self.oracle.call(request).await["providers"].take()).unwrap();
        let unforced = lists.pop().unwrap();
        (lists, unforced)
    }
}

async fn has_enabled(agent: &Agent, fleet: &Fleet) -> bool {
    let reply = agent.lookup(&format!("{}&all=true", lookup_of(fleet))).await;
    reply["instances"].as_array().unwrap().iter().any(|instance| instance["enabled"] == true)
}

fn lookup_of(fleet: &Fleet) -> String {
    let part = |key| fleet.variant.get(key).map_or("", String::as_str);
    format!("{}?group={}&version={}", fleet.interface, part("group"), part("version"))
}

async fn lookups(agent: &Agent, fleet: &Fleet) -> Lists {
    let mut lists = Vec::new();
    for filter in [String::new()].into_iter().chain(TAGS.map(|tag| format!("&tag={tag}"))) {
        let reply = agent.lookup(&(lookup_of(fleet) + &filter)).await;
        let text = |instance: &Value| {
            let protocol = instance["metadata"]["protocol"].as_str().unwrap();
            format!(
                "{protocol}://{}:{} {}",
                instance["address"].as_str().unwrap(),
                instance["port"],
                instance["weight"]
            )
        };
        lists.push(reply["instances"].as_array().unwrap().iter().map(text).collect());
    }
    lists
}

async fn compare(first_seed: u64, roots: [&'static str; 2], properties: &[&str]) {
    let count = std::env::var("DUBBO_FLEETS").map_or(60, |count| count.parse().unwrap());
    let zk = Zookeeper::start().await;
    let mut comparison = Comparison::start(&zk, roots, properties).await;
    let mut with_providers = [0; 3];
    for seed in first_seed..first_seed + count {
        let called = comparison.run(&Fleet::generate(seed)).await;
        for (total, providers) in with_providers.iter_mut().zip(called) {
            *total += u64::from(!providers.is_empty());
        }
    }
    assert!(comparison.differences.is_empty(), "{}", comparison.differences.join("\n\n"));
    assert!(with_providers.iter().all(|total| *total >= count / 8), "mostly empty lists: {with_providers:?}");
}

#[tokio::test]
async fn lookups_give_what_a_consumer_would_call() {
    compare(0, ["/dubbo", "/services"], &[]).await;
}

#[tokio::test]
async fn lookups_give_what_a_consumer_in_a_registry_group_would_call() {
    compare(1_000_000, ["/shop", "/shop"], &["registry-group=shop"]).await;
}
