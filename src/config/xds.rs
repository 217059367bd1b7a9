//! The `xds` section: how gRPC clients and Envoy call some services.

use hyper::header::HeaderName;
use schemars::JsonSchema;
use serde::Deserialize;
use wildmatch::WildMatch;

use super::value::{List, Problem, Reader, Value};

/// gRPC makes at most five attempts.
const MAX_RETRIES: u32 = 4;

/// The policies for some names. The first that fits a name applies.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Xds {
    pub services: Vec<(WildMatch, CallPolicy)>,
}

impl Xds {
    pub fn policy_of(&self, service: &str) -> CallPolicy {
        let found = self.services.iter().find(|(pattern, _)| pattern.matches(service));
        found.map(|(_, policy)| policy.clone()).unwrap_or_default()
    }
}

/// How a client calls one service. By default it retries nothing that may have reached a server.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CallPolicy {
    pub retries: u32,
    pub ejects_outliers: bool,
    pub hash_header: Option<String>,
    pub speaks_http2: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct XdsFile {
    /// How to call some services. The first entry that fits a name applies.
    #[serde(default)]
    services: List<PolicyFile>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PolicyFile {
    /// The service's name, with `*` for any text.
    name: Value<WildMatch>,
    /// How often gRPC tries a call again after UNAVAILABLE, up to 4. Only for calls that are safe to repeat. Default: 0.
    retries: Option<Value<u32>>,
    /// Whether a client avoids an instance for a while when most of its calls there fail. Default: false.
    eject_outliers: Option<Value<bool>>,
    /// Calls with the same value of this header go to the same instance.
    hash_header: Option<Value<String>>,
    /// Whether Envoy calls the instances over HTTP/2, as gRPC needs. Default: false.
    http2: Option<Value<bool>>,
}

impl XdsFile {
    pub fn resolve(&self, reader: &Reader) -> Result<Xds, Problem> {
        let mut services = Vec::new();
        for entry in self.services.entries("services")?.unwrap_or_default() {
            services.push((reader.get(&entry.value.name)?, entry.value.resolve(reader)?));
        }
        Ok(Xds { services })
    }
}

impl PolicyFile {
    fn resolve(&self, reader: &Reader) -> Result<CallPolicy, Problem> {
        let retries = reader.or(&self.retries, 0)?;
        if let Some(value) = self.retries.as_ref().filter(|_| retries > MAX_RETRIES) {
            return Err(value.problem(format!("gRPC allows at most {MAX_RETRIES} retries")));
        }
        Ok(CallPolicy {
            retries,
            ejects_outliers: reader.or(&self.eject_outliers, false)?,
            hash_header: self.hash_header(reader)?,
            speaks_http2: reader.or(&self.http2, false)?,
        })
    }

    /// Gives the name in lower case, as gRPC compares it.
    fn hash_header(&self, reader: &Reader) -> Result<Option<String>, Problem> {
        let (Some(value), Some(text)) = (&self.hash_header, reader.optional(&self.hash_header)?) else {
            return Ok(None);
        };
        match HeaderName::try_from(text) {
            Ok(name) if !name.as_str().ends_with("-bin") => Ok(Some(name.as_str().into())),
            _ => Err(value.problem("use the name of a header that holds text, such as x-user-id")),
        }
    }
}
