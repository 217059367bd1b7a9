//! A provider's node in a small form, and the providers that it stands for.

use std::collections::BTreeMap;

use super::application::{Export, Member, ProtocolPort, REVISION, STORAGE};
use super::parameters::{is_discarded, memory_for};
use super::{APPLICATION, DISABLED, GROUP, INTERFACE, NodeError, PROTOCOL, ServiceKey, TIMESTAMP, VERSION};
use crate::layout::{DecodeError, parse, payloads};
use crate::model::{Instance, Metadata, authority};

/// What a document may add to the memory that one member's node takes.
const MAX_GROWTH: usize = 32 << 10;
/// Roughly what an instance takes beside its parameters.
const INSTANCE_BYTES: usize = 256;

/// Where a provider is registered.
#[derive(Clone, Copy, PartialEq)]
pub enum Level {
    Interface,
    Application,
    /// A Dubbo 3 consumer goes by the application then.
    Both,
}

/// One interface, in one group and version, that one port serves over one protocol.
pub struct Provider<'a> {
    pub level: Level,
    pub host: &'a str,
    pub port: u16,
    pub timestamp: Option<u64>,
    /// These include the interface and the protocol, where those are known.
    pub parameters: BTreeMap<&'a str, &'a str>,
    /// The earlier values of the parameters that consumers' overrides have set.
    pub overridden: Vec<(&'a str, &'a str)>,
}

impl<'a> Provider<'a> {
    /// A parameter's value. As in Dubbo, a missing one is the same as an empty one.
    pub fn get(&self, key: &str) -> &'a str {
        self.parameters.get(key).copied().unwrap_or_default()
    }

    /// A parameter's value before consumers' overrides, which is what routing rules compare.
    pub fn as_registered(&self, key: &str) -> &'a str {
        let earlier = self.overridden.iter().find(|(changed, _)| *changed == key);
        earlier.map_or_else(|| self.get(key), |(_, value)| value)
    }

    pub fn key(&self) -> ServiceKey<'a> {
        ServiceKey { interface: self.get(INTERFACE), group: self.get(GROUP), version: self.get(VERSION) }
    }

    pub fn authority(&self) -> String {
        authority(self.host, self.port)
    }

    pub fn is_enabled(&self) -> bool {
        let disabled = self.get(DISABLED);
        // By application, `disabled=false` outweighs `enabled=false`. By interface, such a URL is never looked at.
        if self.level != Level::Interface && !disabled.is_empty() {
            return !payloads::is_true(disabled);
        }
        let enabled = self.get("enabled");
        (enabled.is_empty() || payloads::is_true(enabled)) && !payloads::is_true(disabled)
    }

    /// The provider as an instance, before any routing rule.
    pub fn instance(&self) -> Instance {
        let mut instance = Instance::new(self.authority(), self.host, Some(self.port));
        let timestamp = self.timestamp.map(|timestamp| timestamp.to_string());
        let timestamp = timestamp.as_deref().map(|text| (TIMESTAMP, text));
        let parameters = self.parameters.iter().map(|(key, value)| (*key, *value));
        payloads::apply_dubbo(timestamp.into_iter().chain(parameters), &mut instance);
        instance.enabled = self.is_enabled();
        // One port can serve several groups and versions.
        let ServiceKey { group, version, .. } = self.key();
        if !group.is_empty() || !version.is_empty() {
            instance.id = format!("{}:{version}:{group}", instance.id).trim_end_matches(':').into();
        }
        instance
    }
}

/// What one node says, before any metadata document or rule is applied.
pub struct ProviderNode {
    pub host: Box<str>,
    pub port: u16,
    timestamp: Option<u64>,
    /// All parameters but the timestamp. The instances of one release have them in common.
    parameters: Metadata,
    /// It is `None` for a URL.
    pub member: Option<Box<Member>>,
}

impl ProviderNode {
    /// Takes the address and port of `at`.
    pub fn new<'a>(
        at: &Instance,
        member: Option<Member>,
        parameters: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, DecodeError> {
        let (host, port) = parse::endpoint(&at.address, at.port)?;
        let mut timestamp = None;
        let mut common = Vec::new();
        for (key, value) in parameters {
            if key == TIMESTAMP {
                timestamp = timestamp.or(value.parse().ok());
            } else if !is_discarded(key) {
                common.push((key, value));
            }
        }
        let parameters = common.into_iter().collect();
        Ok(Self { host: host.into(), port, timestamp, parameters, member: member.map(Box::new) })
    }

    /// A parameter's value. As in Dubbo, a missing one is the same as an empty one.
    pub fn get(&self, key: &str) -> &str {
        self.parameters.get(key).unwrap_or_default()
    }

    /// Dubbo's Java library names its release in each URL.
    pub fn is_java_url(&self) -> bool {
        self.member.is_none() && !self.get("release").is_empty()
    }

    /// Refuses a document that would make far more of this node than it is: each export repeats its parameters.
    pub fn check_growth(&self, exports: &[Export]) -> Result<(), NodeError> {
        let own = memory_for(&self.parameters);
        let total: usize = exports.iter().map(|export| INSTANCE_BYTES + own + memory_for(&export.parameters)).sum();
        if total > own + MAX_GROWTH {
            return Err(NodeError::DocumentAddsTooMuch { limit: MAX_GROWTH });
        }
        Ok(())
    }

    /// The provider as the node alone describes it.
    pub fn provider(&self) -> Provider<'_> {
        Provider {
            level: if self.member.is_some() { Level::Application } else { Level::Interface },
            host: &self.host,
            port: self.port,
            timestamp: self.timestamp,
            parameters: self.parameters.iter().filter(|(key, _)| ![REVISION, STORAGE].contains(key)).collect(),
            overridden: Vec::new(),
        }
    }

    /// A member's provider for an export, whose port and parameters win over the node's own, as in Dubbo.
    pub fn exported<'a>(&'a self, export: &'a Export) -> Provider<'a> {
        let mut provider = self.provider();
        provider.parameters.extend(export.parameters.iter().filter(|(_, value)| !value.is_empty()));
        // Rules go by the name of the member's directory.
        provider.parameters.insert(APPLICATION, self.get(APPLICATION));
        provider.port = self.port_of(export);
        provider
    }

    /// The port at which a member serves an export.
    pub fn port_of(&self, export: &Export) -> u16 {
        if let Some(port) = export.port {
            return port;
        }
        let protocol = export.parameters.get(PROTOCOL).filter(|name| !name.is_empty()).unwrap_or(self.get(PROTOCOL));
        let endpoint = self.endpoints().iter().find(|endpoint| endpoint.protocol == protocol);
        endpoint.map_or(self.port, |endpoint| endpoint.port)
    }

    /// A member's providers where no document is known: one for each protocol that the node names.
    pub fn at_endpoints(&self) -> Vec<Provider<'_>> {
        if self.endpoints().is_empty() {
            return vec![self.provider()];
        }
        let mut providers = Vec::new();
        for endpoint in self.endpoints() {
            let mut provider = self.provider();
            provider.port = endpoint.port;
            provider.parameters.insert(PROTOCOL, &endpoint.protocol);
            providers.push(provider);
        }
        providers
    }

    fn endpoints(&self) -> &[ProtocolPort] {
        self.member.as_ref().map_or(&[], |member| &member.endpoints)
    }
}
