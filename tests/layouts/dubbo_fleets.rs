//! Seeded Dubbo fleets: the providers of one interface, and the rules that operators have set for them.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::*;

/// The tags that providers and rules use.
pub const TAGS: [&str; 2] = ["gray", "blue"];
/// The oracle's two protocols, which never connect.
const PROTOCOLS: [&str; 2] = ["one", "two"];

pub type Parameters = BTreeMap<String, String>;

/// One interface of one application.
#[derive(Debug)]
pub struct Fleet {
    pub interface: String,
    application: String,
    /// The group and version that the consumer asks for.
    pub variant: Parameters,
    pub providers: Vec<Provider>,
    pub override_urls: Vec<String>,
    /// The application's file, and then the interface's.
    pub override_files: [Option<String>; 2],
    tag_rule: Option<String>,
    pub routes: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Provider {
    host: String,
    /// The first is the member's own.
    pub ports: Vec<(&'static str, u16)>,
    pub parameters: Parameters,
    pub has_url: bool,
    pub has_member: bool,
    /// Whether an earlier run left a disabled URL behind.
    has_leftover: bool,
}

fn one_of<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

/// Sets each key to one of its choices. A null leaves the key out.
fn object(rng: &mut Rng, choices: Value) -> Value {
    let mut fields = serde_json::Map::new();
    for (key, values) in choices.as_object().unwrap() {
        let value = one_of(rng, values.as_array().unwrap());
        if !value.is_null() {
            fields.insert(key.clone(), value);
        }
    }
    fields.into()
}

fn query(fields: &Value) -> String {
    let text = |value: &Value| value.as_str().map_or(value.to_string(), String::from);
    Vec::from_iter(fields.as_object().unwrap().iter().map(|(key, value)| format!("{key}={}", text(value)))).join("&")
}

fn parameters(rng: &mut Rng, choices: Value) -> Parameters {
    serde_json::from_value(object(rng, choices)).unwrap()
}

/// Gives a value `percent` times in a hundred.
fn sometimes<T>(rng: &mut Rng, percent: u8, make: impl FnOnce(&mut Rng) -> T) -> Option<T> {
    (rng.u8(..100) < percent).then(|| make(rng))
}

impl Fleet {
    pub fn generate(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let mut fleet = Self {
            interface: format!("com.example.Fleet{seed}"),
            application: format!("fleet{seed}"),
            variant: parameters(rng, json!({"group": [null, null, "g"], "version": [null, null, "1.0"]})),
            providers: Vec::new(),
            override_urls: Vec::new(),
            override_files: [None, None],
            tag_rule: None,
            routes: None,
        };
        // The last choice mixes the other three.
        let levels = [(true, false), (false, true), (true, true)];
        let common_levels = levels.get(seed as usize % 4);
        // A consumer loses the parameters of members that lack a protocol which others have, so all have the same.
        let has_two_protocols = rng.u8(..4) == 0;
        for number in 0..rng.u16(3..7) {
            let levels = common_levels.copied().unwrap_or_else(|| one_of(rng, &levels));
            let mut provider = fleet.provider(rng, number, levels);
            if has_two_protocols {
                // By application, a consumer keeps only one of the protocols on a port.
                let shares_port = !provider.has_member && rng.bool();
                provider.ports.push((PROTOCOLS[1], provider.ports[0].1 + u16::from(!shares_port)));
            }
            fleet.providers.push(provider);
        }
        // By application, a consumer takes one protocol's parameters for all, and a rule could make them differ.
        if !(has_two_protocols && fleet.has_members()) {
            fleet.override_urls = (0..one_of(rng, &[0, 0, 1, 2])).map(|rank| fleet.override_url(rng, rank)).collect();
            fleet.override_files[0] = sometimes(rng, 50, |rng| fleet.override_file(rng, "application"));
            fleet.override_files[1] = sometimes(rng, 70, |rng| fleet.override_file(rng, "service"));
        }
        fleet.tag_rule = sometimes(rng, 50, |rng| fleet.tag_rule(rng));
        fleet.routes = sometimes(rng, 30, |rng| fleet.routes(rng));
        fleet
    }

    fn has_members(&self) -> bool {
        self.providers.iter().any(|provider| provider.has_member)
    }

    fn provider(&self, rng: &mut Rng, number: u16, (has_url, has_member): (bool, bool)) -> Provider {
        let choices = json!({
            "weight": [null, null, "0", "7", "300"],
            "dubbo.tag": [null, null, null, null, TAGS[0], TAGS[1]],
            "env": [null, "prod", "prod-eu", "test"],
            "enabled": [null, null, null, null, null, null, "true", "false"],
            "disabled": [null, null, null, null, null, null, null, null, "true"],
        });
        let mut parameters = parameters(rng, choices);
        parameters.extend(self.variant.clone());
        parameters.extend(sometimes(rng, 15, |_| ("version".into(), "9".into())));
        parameters.insert("application".into(), self.application.clone());
        parameters.insert("interface".into(), self.interface.clone());
        parameters.insert("side".into(), "provider".into());
        // Two providers share each host.
        let port = 20880 + number % 2 * 10;
        let ports = vec![(PROTOCOLS[0], port)];
        let host = format!("192.0.2.{}", 1 + number / 2);
        Provider { host, ports, parameters, has_url, has_member, has_leftover: rng.u8(..5) == 0 }
    }

    /// The host of some provider, and the same with its port.
    fn target(&self, rng: &mut Rng) -> (String, String) {
        let provider = one_of(rng, &self.providers);
        let authority = format!("{}:{}", provider.host, provider.ports[0].1);
        (provider.host, authority)
    }

    /// A rule that consumers apply to themselves must not set a tag, which their calls would then ask for.
    fn effects(rng: &mut Rng, may_set_tag: bool) -> Value {
        let weight = rng.u32(1..99);
        let choices = [
            json!({"weight": weight}),
            json!({"weight": weight.to_string(), "timeout": 5000}),
            json!({"disabled": true}),
            json!({"disabled": "false", "weight": weight}),
            json!({"dubbo.tag": TAGS[0]}),
        ];
        one_of(rng, &choices[..choices.len() - usize::from(!may_set_tag)])
    }

    /// Rules of equal priority would apply in the order in which ZooKeeper happens to list them.
    fn override_url(&self, rng: &mut Rng, priority: u8) -> String {
        let (host, authority) = self.target(rng);
        let address = one_of(rng, &["0.0.0.0", "0.0.0.0:20880", &host, &authority, &authority]);
        let choices = json!({
            "enabled": [null, null, true, true, false],
            "application": [null, null, null, "*", self.application, "other"],
            "side": [null, null, null, "provider", "consumer"],
            "~env": [null, null, null, null, "prod"],
        });
        let fields = with(with(json!(self.variant), object(rng, choices)), Self::effects(rng, address.contains(':')));
        let fields = with(fields, object(rng, json!({"group": [null, null, null, null, null, null, "*"]})));
        let protocol = one_of(rng, &["override", "override", "override", "absent"]);
        format!(
            "{protocol}://{address}/{}?category=configurators&priority={priority}&{}",
            self.interface,
            query(&fields)
        )
    }

    fn service_key(&self) -> String {
        let group = self.variant.get("group").map_or(String::new(), |group| format!("{group}/"));
        let version = self.variant.get("version").map_or(String::new(), |version| format!(":{version}"));
        format!("{group}{}{version}", self.interface)
    }

    /// The files are JSON, which is YAML too.
    fn override_file(&self, rng: &mut Rng, scope: &str) -> String {
        if rng.u8(..8) == 0 {
            return json!([self.override_url(rng, 0)]).to_string();
        }
        let key = if scope == "service" { self.service_key() } else { self.application.clone() };
        let head = json!({
            "configVersion": ["v2.7", "v3.0", "v3.0", null],
            "enabled": [null, true, true, "true", false],
            "key": [key, key, key, key, key, key, key, self.interface, null],
        });
        let items = Vec::from_iter((0..rng.u8(1..4)).map(|_| self.override_item(rng)));
        with(object(rng, head), json!({"scope": scope, "configs": items})).to_string()
    }

    fn override_item(&self, rng: &mut Rng) -> Value {
        let (host, authority) = self.target(rng);
        let (_, another) = self.target(rng);
        let conditions = json!({
            "address": [null, null, null, null, {"wildcard": "*"}, {"exact": host}, {"cird": "192.0.2.0/31"}],
            "providerAddress": [null, null, null, {"wildcard": format!("{host}:*")}, {"exact": authority}],
            "service": [null, null, null, {"oneof": [{"exact": "x"}, {"prefix": "com."}]}],
            "app": [null, null, null, null, {"oneof": [{"regex": "fleet\\d+"}]}, {"oneof": [{"wildcard": "*"}]}],
            "param": [null, null, [{"key": "env", "value": Self::text_match(rng)}]],
        });
        let choices = json!({
            "side": ["provider", "provider", "provider", "consumer", "consumer", null],
            "type": [null, null, null, "general", "weight"],
            "enabled": [null, true, false],
            "addresses": [null, null, ["0.0.0.0"], ["0.0.0.0:20890"], [host], [authority, another]],
            "providerAddresses": [null, null, null, [authority], [host], ["0.0.0.0:20880"]],
            "applications": [null, null, null, null, ["*"], [self.application], ["other"]],
            "services": [null, null, null, [self.service_key()], ["com.example.Other"]],
            "match": [null, object(rng, conditions)],
        });
        let mut item = object(rng, choices);
        item["parameters"] = Self::effects(rng, item["side"] != "consumer" || item["providerAddresses"].is_array());
        item
    }

    fn text_match(rng: &mut Rng) -> Value {
        let choices = [
            json!({"exact": "prod"}),
            json!({"prefix": "prod"}),
            json!({"regex": "t.st|eu"}),
            json!({"wildcard": "*"}),
            json!({"wildcard": "prod*"}),
            json!({"empty": "true"}),
            json!({"noempty": "true"}),
            json!({"exact": "none"}),
        ];
        one_of(rng, &choices)
    }

    fn tag_rule(&self, rng: &mut Rng) -> String {
        let mut tags = Vec::new();
        for name in &TAGS[..rng.usize(1..=2)] {
            let (host, authority) = self.target(rng);
            let addresses =
                [&authority, &authority, &host, "0.0.0.0:20890", "192.0.2.2/31", "192.*.2.2-3:20880", "192.0.2.99"];
            let by_address = json!({"name": name, "addresses": [one_of(rng, &addresses)]});
            let by_parameter = json!({"name": name, "match": [{"key": "env", "value": Self::text_match(rng)}]});
            tags.push(one_of(rng, &[by_address, by_parameter]));
        }
        let head = json!({"configVersion": ["v3.0", "v3.0", null], "enabled": [null, true, true, true, false]});
        with(object(rng, head), json!({"key": self.application, "tags": tags})).to_string()
    }

    fn routes(&self, rng: &mut Rng) -> String {
        let (host, authority) = self.target(rng);
        let mut choices = vec![
            format!("=> host != {host}"),
            format!("=> host = {host},192.0.2.3 & port != 20890"),
            format!("true => provider.address != {authority}"),
            "=> host = 198.51.100.*".into(),
            "method = other => host = 192.0.2.1".into(),
        ];
        // Once the interface has an override file, a consumer's routes no longer see a member's parameters.
        if !(self.has_members() && self.override_files[1].is_some()) {
            choices.extend(["=> env = prod*".into(), "=> env != test".into()]);
        }
        let conditions = Vec::from_iter((0..rng.u8(1..3)).map(|_| one_of(rng, &choices)));
        let head = json!({"force": [null, false, true], "enabled": [null, true, true, true, false]});
        with(object(rng, head), json!({"scope": "service", "key": self.interface, "conditions": conditions}))
            .to_string()
    }

    /// The paths and data of the rules' nodes under a root.
    pub fn rule_nodes(&self, root: &str) -> Vec<(String, String)> {
        let part = |key| self.variant.get(key).map_or("", String::as_str);
        let rule_name = format!("{}:{}:{}", self.interface, part("version"), part("group"));
        let files = [
            (format!("{}.configurators", self.application), &self.override_files[0]),
            (format!("{rule_name}.configurators"), &self.override_files[1]),
            (format!("{}.tag-router", self.application), &self.tag_rule),
            (format!("{rule_name}.condition-router"), &self.routes),
        ];
        let mut nodes = Vec::new();
        for (name, data) in files {
            nodes.extend(data.clone().map(|data| (format!("{root}/config/dubbo/{name}"), data)));
        }
        for url in &self.override_urls {
            nodes.push((format!("{root}/{}/configurators/{}", self.interface, escaped(url)), String::new()));
        }
        nodes
    }

    /// The nodes of the providers, where `published` has each one's parameters at each of its ports.
    pub fn provider_nodes(&self, roots: [&str; 2], published: &[Vec<Parameters>]) -> BTreeMap<String, String> {
        let [root, application_root] = roots;
        let Self { interface, application, .. } = self;
        let mut nodes = BTreeMap::from([(format!("{root}/mapping/{interface}"), application.clone())]);
        for (provider, by_port) in self.providers.iter().zip(published) {
            let mut services = serde_json::Map::new();
            for (position, parameters) in by_port.iter().enumerate() {
                let mut urls = vec![provider.url(position, parameters) + "&timestamp=1700000000000"];
                if provider.has_leftover {
                    let old = with(json!(provider.parameters), json!({"enabled": "false", "dynamic": "false"}));
                    urls.push(
                        provider.url(position, &serde_json::from_value(old).unwrap()) + "&timestamp=1500000000000",
                    );
                }
                for url in urls.iter().filter(|_| provider.has_url) {
                    nodes.insert(format!("{root}/{interface}/providers/{}", escaped(url)), String::new());
                }
                let (protocol, port) = provider.ports[position];
                let (key, mut entry) = document_entry(interface, protocol, parameters);
                if provider.ports.len() > 1 {
                    entry["port"] = port.into();
                }
                services.insert(key, entry);
            }
            if provider.has_member {
                let services = Value::from(services);
                let revision = format!("{:x}", xxhash_rust::xxh3::xxh3_64(services.to_string().as_bytes()));
                let document = json!({"app": application, "revision": revision, "services": services});
                nodes.insert(format!("{root}/metadata/{application}/{revision}"), document.to_string());
                let endpoints =
                    provider.ports.iter().map(|(protocol, port)| json!({"protocol": protocol, "port": port}));
                let metadata = json!({
                    "dubbo.endpoints": Value::from_iter(endpoints).to_string(),
                    "dubbo.metadata.revision": revision,
                    "dubbo.metadata.storage-type": "remote",
                });
                let (name, data) = dubbo::member_node(application, &provider.host, provider.ports[0].1, metadata);
                nodes.insert(format!("{application_root}/{name}"), data);
            }
        }
        nodes
    }
}

impl Provider {
    /// The URL of one of its ports.
    pub fn url(&self, position: usize, parameters: &Parameters) -> String {
        let (protocol, port) = self.ports[position];
        format!("{protocol}://{}:{port}/{}?{}", self.host, parameters["interface"], query(&json!(parameters)))
    }
}

fn document_entry(interface: &str, protocol: &str, parameters: &Parameters) -> (String, Value) {
    let group = parameters.get("group");
    let version = parameters.get("version");
    let prefix = group.map_or(String::new(), |group| format!("{group}/"));
    let suffix = version.map_or(String::new(), |version| format!(":{version}"));
    let entry = json!({
        "name": interface, "path": interface, "protocol": protocol, "group": group, "version": version,
        "params": parameters,
    });
    (format!("{prefix}{interface}{suffix}:{protocol}"), entry)
}
