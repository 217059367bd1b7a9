//! The settings that only the `dubbo` layout reads: a registry's, and a service's `dubbo` section.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::value::{Keyword, Problem, Reader, Value};
use crate::model::DubboExport;
use crate::model::registry::DubboMode;

impl Keyword for DubboMode {
    /// `instance` is the word of Dubbo's own `register-mode`.
    const WORDS: &[(&str, Self)] = &[
        (Self::All.name(), Self::All),
        (Self::Interface.name(), Self::Interface),
        (Self::Application.name(), Self::Application),
        ("instance", Self::Application),
    ];
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DubboFile {
    /// Short for `interfaces` with one entry.
    interface: Option<Value<String>>,
    /// The interfaces that it provides. Default: the service's name.
    #[serde(default)]
    interfaces: Vec<Value<String>>,
    /// The Dubbo application. Default: the service's name.
    application: Option<Value<String>>,
    /// Such as tri, grpc, rest or dubbo. Default: Triple, which is `tri`.
    protocol: Option<Value<String>>,
    /// The interfaces' group.
    group: Option<Value<String>>,
    /// The interfaces' version.
    version: Option<Value<String>>,
    /// Further parameters of the provider's URL.
    #[serde(default)]
    parameters: BTreeMap<String, Value<String>>,
}

impl DubboFile {
    pub fn resolve(&self, reader: &Reader) -> Result<DubboExport, Problem> {
        let mut interfaces = reader.all(&self.interfaces)?;
        interfaces.extend(reader.optional(&self.interface)?);
        interfaces.sort();
        interfaces.dedup();
        Ok(DubboExport {
            interfaces,
            application: reader.optional(&self.application)?,
            protocol: reader.optional(&self.protocol)?,
            group: reader.or(&self.group, String::new())?,
            version: reader.or(&self.version, String::new())?,
            parameters: reader.map(&self.parameters)?,
        })
    }
}
