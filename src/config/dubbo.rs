//! The settings that only the `dubbo` layout reads: a registry's, and a service's `dubbo` section.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::value::{FromText, Problem, Reader, Value, one_of};
use crate::model::DubboExport;

#[derive(Clone, Debug, PartialEq)]
pub struct DubboRegistry {
    pub mode: DubboMode,
    pub application_root: String,
}

/// The levels that are read and written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DubboMode {
    All,
    Interface,
    Application,
}

impl DubboMode {
    pub fn by_interface(self) -> bool {
        self != Self::Application
    }

    pub fn by_application(self) -> bool {
        self != Self::Interface
    }
}

impl FromText for DubboMode {
    fn from_text(text: &str) -> Result<Self, String> {
        // `instance` is the word of Dubbo's own `register-mode`.
        let words = [
            ("all", Self::All),
            ("interface", Self::Interface),
            ("application", Self::Application),
            ("instance", Self::Application),
        ];
        one_of(text, &words)
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DubboFile {
    interface: Option<Value<String>>,
    #[serde(default)]
    interfaces: Vec<Value<String>>,
    application: Option<Value<String>>,
    protocol: Option<Value<String>>,
    group: Option<Value<String>>,
    version: Option<Value<String>>,
    #[serde(default)]
    parameters: BTreeMap<String, Value<String>>,
}

impl DubboFile {
    pub fn resolve(&self, reader: &Reader) -> Result<DubboExport, Problem> {
        let mut interfaces = reader.all(&self.interfaces)?;
        interfaces.extend(reader.optional(&self.interface)?);
        interfaces.sort();
        interfaces.dedup();
        let parameters = self.parameters.iter().map(|(key, value)| Ok((key.as_str(), reader.get(value)?)));
        Ok(DubboExport {
            interfaces,
            application: reader.optional(&self.application)?,
            protocol: reader.optional(&self.protocol)?,
            group: reader.or(&self.group, String::new())?,
            version: reader.or(&self.version, String::new())?,
            parameters: parameters.collect::<Result<_, Problem>>()?,
        })
    }
}
