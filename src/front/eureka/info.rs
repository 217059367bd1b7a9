//! An instance as Eureka sees it, and how a native instance carries that.
//!
//! Any instance implies a whole Eureka record. One that a Eureka client registered carries, under a single metadata
//! key, just the fields in which its record differs from that.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::status::Status;
use crate::config::value::FromText;
use crate::model::labels::{self, Labels};
use crate::model::{DEFAULT_WEIGHT, Instance, Json, authority, parse_port};

/// The metadata key under which a registration, and so its node, carries the details of its Eureka record.
const DETAILS_KEY: &str = "eureka.instance";
/// The extension in which an instance that was read from a node has those details.
const EXTENSION: &str = "eureka";
const SPRING_STATUS_KEY: &str = "instance_status";
/// These say something to a registry or a codec, and are no app's own metadata.
const RESERVED_KEYS: [&str; 3] = [DETAILS_KEY, SPRING_STATUS_KEY, "@class"];
/// At the start of a stored URL it stands for the instance's own scheme, host and port.
const ORIGIN: &str = "~";

pub const DEFAULT_RENEWAL_SECONDS: i32 = 30;
pub const DEFAULT_LEASE_SECONDS: i32 = 90;

/// Eureka's record of an instance, which its own code calls `InstanceInfo`.
///
/// Its serialized form is that of the stored details, not that of a reply. The numbers are signed as in Java, so that
/// no node can hold one that a client fails to read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Info {
    /// The application's name, in upper case.
    #[serde(skip)]
    pub app: String,
    pub id: String,
    pub host_name: String,
    pub ip_addr: String,
    pub status: Status,
    /// An operator's override of the status. As in Eureka, `Unknown` means that there is none.
    pub overridden: Status,
    pub port: Port,
    pub secure_port: Port,
    pub country_id: i32,
    pub data_center: DataCenter,
    pub renewal_seconds: i32,
    pub lease_seconds: i32,
    #[serde(skip)]
    pub metadata: Labels,
    pub home_page_url: Option<String>,
    pub status_page_url: Option<String>,
    pub health_check_url: Option<String>,
    pub secure_health_check_url: Option<String>,
    pub vip: Option<String>,
    pub secure_vip: Option<String>,
    pub app_group_name: Option<String>,
    pub asg_name: Option<String>,
    pub sid: Option<String>,
    /// The client's clock at its last change, in milliseconds.
    pub dirty: i64,
    pub registered: i64,
    pub updated: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Port {
    pub number: u16,
    pub enabled: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum DataCenter {
    MyOwn,
    Netflix,
    Amazon(Labels),
}

/// Eureka's name for a service.
pub fn application(service: &str) -> String {
    service.to_uppercase()
}

/// The fields that a Eureka client added, in an instance that was read or one that is to be written.
pub fn details(instance: &Instance) -> Option<&str> {
    instance.extensions.get(EXTENSION).map(Json::text).or_else(|| instance.metadata.get(DETAILS_KEY))
}

/// A quick first test of whether an instance was registered under an id, which decodes nothing.
pub fn may_have_id(id: &str) -> impl Fn(&Instance) -> bool {
    let entry = format!(r#""id":{}"#, json!(id));
    move |instance| details(instance).is_some_and(|details| details.contains(&entry))
}

impl Info {
    /// The record that Eureka's clients are shown of a native instance.
    pub fn of(service: &str, instance: &Instance) -> Self {
        let implied = Self::implied(service, instance);
        let details = details(instance).and_then(crate::json::parse_object);
        // Spring's weighted balancer takes a missing weight for 1, so only a client that sent none shows none.
        let shows_weight = details.as_ref().is_none_or(|details| details.contains_key(labels::WEIGHT));
        let amended = details.and_then(|details| implied.amended(details));
        let mut info = match amended {
            // The node has the last word on whether the instance gets traffic.
            Some(info) if (info.status == Status::Up) != instance.is_usable() => {
                Self { status: implied.status, ..info }
            }
            Some(info) => info,
            // Stored details go by what is implied, and other agents read them, so this URL is not part of that.
            None => Self { health_check_url: actuator_url(instance), ..implied },
        };
        info.app = application(service);
        info.metadata = if shows_weight { labels::with_weight(instance) } else { labels::of(instance) };
        info.drop_reserved_metadata();
        info.expand_urls();
        info
    }

    /// The native instance from which [`Self::of`] gives this record back.
    pub fn to_instance(&self, service: &str, id: &str, address: &str) -> Instance {
        let mut instance = Instance {
            tls_port: self.secure_port.enabled.then_some(self.secure_port.number),
            enabled: self.status == Status::Up,
            ..Instance::new(id, address, Some(self.main_port()))
        };
        let mut stored = self.clone();
        stored.abbreviate_urls();
        let details = stored.details_beyond(&Self::implied(service, &instance));
        stored.drop_reserved_metadata();
        stored.metadata.insert(DETAILS_KEY.into(), Value::Object(details).to_string());
        labels::apply(stored.metadata.into_iter().collect(), &mut instance);
        // py-eureka-client sends this when it has no zone.
        if instance.zone.as_deref() == Some("default") {
            instance.zone = None.into();
        }
        if instance.zone.is_none()
            && let DataCenter::Amazon(metadata) = &self.data_center
        {
            instance.zone = metadata.get("availability-zone").cloned().into();
        }
        instance
    }

    /// The fields that a node must store, since its native fields do not imply them.
    fn details_beyond(&self, implied: &Self) -> Map<String, Value> {
        let implied = implied.fields();
        // Some layouts give a node an id of their own, and have no place for a second port.
        let may_be_lost = |key: &str| key == "id" || (key == "securePort" && self.secure_port.enabled);
        let mut details = self.fields();
        details.retain(|key, value| may_be_lost(key) || implied.get(key) != Some(value));
        // A node's metadata does not keep a default weight.
        let weight = self.metadata.get(labels::WEIGHT).and_then(|text| labels::weight(text));
        if weight == Some(DEFAULT_WEIGHT) {
            details.insert(labels::WEIGHT.into(), DEFAULT_WEIGHT.into());
        }
        details
    }

    /// Writes [`ORIGIN`] for the instance's own origin. A URL that starts with that sign itself gets a second one.
    fn abbreviate_urls(&mut self) {
        let origin = self.origin();
        for url in self.urls() {
            match url.strip_prefix(&origin) {
                Some(path) if path.starts_with('/') => *url = format!("{ORIGIN}{path}"),
                _ if url.starts_with(ORIGIN) => url.insert_str(0, ORIGIN),
                _ => {}
            }
        }
    }

    /// Undoes [`Self::abbreviate_urls`].
    fn expand_urls(&mut self) {
        let origin = self.origin();
        for url in self.urls() {
            if let Some(rest) = url.strip_prefix(ORIGIN) {
                *url = if rest.starts_with(ORIGIN) { rest.into() } else { format!("{origin}{rest}") };
            }
        }
    }

    /// The plain port, unless only the secure one is enabled.
    pub fn main_port(&self) -> u16 {
        let has_plain_port = self.port.enabled && self.port.number != 0;
        if self.secure_port.enabled && !has_plain_port { self.secure_port.number } else { self.port.number }
    }

    pub fn urls(&mut self) -> impl Iterator<Item = &mut String> {
        [
            &mut self.home_page_url,
            &mut self.status_page_url,
            &mut self.health_check_url,
            &mut self.secure_health_check_url,
        ]
        .into_iter()
        .flatten()
    }

    /// The record of an instance that has no details. Its URLs are abbreviated, and it lacks `app` and `metadata`.
    fn implied(service: &str, instance: &Instance) -> Self {
        let home_page_url = match &instance.uri {
            Some(uri) => Some(uri.clone()),
            None if instance.port.is_some() => Some(format!("{ORIGIN}/")),
            None => None,
        };
        Self {
            app: String::new(),
            id: instance.id.clone(),
            host_name: instance.address.clone(),
            ip_addr: instance.address.clone(),
            status: implied_status(instance),
            overridden: Status::Unknown,
            port: Port { number: instance.port.unwrap_or(0), enabled: instance.port != instance.tls_port },
            secure_port: Port { number: instance.tls_port.unwrap_or(443), enabled: instance.tls_port.is_some() },
            country_id: 1,
            data_center: DataCenter::MyOwn,
            renewal_seconds: DEFAULT_RENEWAL_SECONDS,
            lease_seconds: DEFAULT_LEASE_SECONDS,
            metadata: Labels::new(),
            home_page_url,
            status_page_url: None,
            health_check_url: None,
            secure_health_check_url: None,
            // Spring finds instances by these, and not by the application's name.
            vip: Some(service.into()),
            secure_vip: Some(service.into()),
            app_group_name: None,
            asg_name: None,
            sid: None,
            dirty: 0,
            registered: 0,
            updated: 0,
        }
    }

    /// This record with some fields replaced, or `None` if that makes no valid record.
    fn amended(&self, details: Map<String, Value>) -> Option<Self> {
        let mut fields = self.fields();
        fields.extend(details);
        let info: Self = serde_json::from_value(fields.into()).ok()?;
        if info.id.trim().is_empty() || info.host_name.trim().is_empty() {
            return None;
        }
        Some(info)
    }

    fn fields(&self) -> Map<String, Value> {
        if let Value::Object(fields) = json!(self) { fields } else { Map::new() }
    }

    fn drop_reserved_metadata(&mut self) {
        self.metadata.retain(|key, _| !RESERVED_KEYS.contains(&key.as_str()));
    }

    fn origin(&self) -> String {
        let (scheme, port) = if self.secure_port.enabled { ("https", self.secure_port) } else { ("http", self.port) };
        format!("{scheme}://{}", authority(&self.host_name, port.number))
    }
}

/// Where a Spring Boot app would have its health check. Spring Boot Admin fails on a record that names none.
///
/// The metadata keys and their defaults are those that it reads when it finds an instance in ZooKeeper by itself.
fn actuator_url(instance: &Instance) -> Option<String> {
    let own_port = instance.tls_port.or(instance.port)?;
    let setting = |key| instance.metadata.get(key).map(|text| text.trim_matches('/')).filter(|text| !text.is_empty());
    let scheme = if instance.tls_port.is_some() { "https" } else { "http" };
    let port = setting("management.port").and_then(|port| parse_port(port).ok()).unwrap_or(own_port);
    let context = setting("management.context-path").unwrap_or("actuator");
    let health = setting("health.path").unwrap_or("health");
    Some(format!("{scheme}://{}/{context}/{health}", authority(&instance.address, port)))
}

fn implied_status(instance: &Instance) -> Status {
    if instance.is_usable() {
        return Status::Up;
    }
    if instance.port.is_none() {
        return Status::Unknown;
    }
    let spring_status = instance.metadata.get(SPRING_STATUS_KEY).and_then(|text| Status::from_text(text).ok());
    match spring_status {
        Some(Status::Up) | None => Status::OutOfService,
        Some(status) => status,
    }
}

#[cfg(test)]
pub mod tests {
    use proptest::prelude::*;
    use proptest::{collection, option, sample};

    use super::*;
    use crate::config::value::Keyword;

    prop_compose! {
        /// A record such as a client may register, with values that match the pattern `text`.
        pub fn any_info(text: &'static str)(
            (id, host_name) in ("[a-z:/<&]{1,9}", "[a-z]{1,5}|fd00::1"),
            [status, overridden] in proptest::array::uniform2(sample::select(Status::WORDS).prop_map(|word| word.1)),
            [port, secure_port] in proptest::array::uniform2(
                (1..3u16, any::<bool>()).prop_map(|(number, enabled)| Port { number, enabled })
            ),
            (path, url) in ("(/[a-z~]{0,3})?", option::of("[~/a]{1,3}")),
            vip in option::of(text.prop_filter("not empty", |text| !text.is_empty())),
            metadata in collection::btree_map("k[a-z.-]{0,3}", text, 0..3),
            amazon in option::of(collection::btree_map("[a-z]{1,3}", text, 0..3)),
            dirty in 1..i64::MAX,
        ) -> Info {
            let mut info = Info {
                id, host_name, status, overridden, port, secure_port, vip, metadata, dirty,
                data_center: amazon.map_or(DataCenter::MyOwn, DataCenter::Amazon),
                health_check_url: url,
                ..Info::of("orders", &Instance::new("i", "192.0.2.1", Some(1)))
            };
            info.home_page_url = Some(info.origin() + &path);
            info
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_record_survives_as_a_native_instance(info in any_info(".{0,8}")) {
            let instance = info.to_instance("orders", "i", "192.0.2.1");
            prop_assert_eq!(instance.is_usable(), info.status == Status::Up);
            prop_assert_eq!(Info::of("orders", &instance), info);
        }
    }

    #[test]
    fn only_an_instance_that_no_eureka_client_registered_gets_a_health_check_url() {
        let plain = Instance::new("i", "h", Some(80));
        let url = |instance: &Instance| Info::of("orders", instance).health_check_url;
        assert_eq!(url(&plain).unwrap(), "http://h:80/actuator/health");
        let metadata = [("management.port", "81"), ("management.context-path", "/admin/")].into_iter().collect();
        assert_eq!(url(&Instance { metadata, ..plain.clone() }).unwrap(), "http://h:81/admin/health");
        let registered = Info { health_check_url: None, ..Info::of("orders", &plain) };
        assert_eq!(url(&registered.to_instance("orders", "i", "h")), None);
    }

    #[test]
    fn details_that_are_broken_or_contradict_the_node_are_ignored() {
        let plain = Instance::new("i", "h", Some(80));
        for details in ["", "[]", r#"{"status":"DOWN"}"#, r#"{"countryId":3000000000}"#, r#"{"id":""}"#] {
            let instance = Instance { metadata: [(DETAILS_KEY, details)].into_iter().collect(), ..plain.clone() };
            let [ours, expected] =
                [&instance, &plain].map(|of| Info { health_check_url: None, ..Info::of("orders", of) });
            assert_eq!(ours.fields(), expected.fields(), "{details}");
        }
    }
}
