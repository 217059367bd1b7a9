//! The body of a registration, in JSON or XML, with numbers and booleans in either of their spellings.

use serde_json::Value;

use super::info;
use super::info::{DEFAULT_LEASE_SECONDS, DEFAULT_RENEWAL_SECONDS, DataCenter, Info, Port};
use super::status::Status;
use super::xml::{self, XmlError};
use crate::config::value::{FromText, InvalidValue};
use crate::model::labels::{self, Labels};

/// These are Eureka's ports for a client that gives none.
const DEFAULT_PORT: Port = Port { number: 7001, enabled: true };
const DEFAULT_SECURE_PORT: Port = Port { number: 7002, enabled: false };
const LONGEST_LEASE_SECONDS: i32 = 365 * 24 * 3600;
const MAX_ID_BYTES: usize = 1024;

/// Why a registration's body is refused. A `path` names a field, as in `leaseInfo.durationInSecs`.
#[derive(Debug, thiserror::Error)]
pub enum ParseError {
    #[error("the body is not UTF-8")]
    NotUtf8,
    #[error("the body is not XML: {0}")]
    NotXml(#[from] XmlError),
    #[error("the body is not JSON: {0}")]
    NotJson(#[from] serde_json::Error),
    #[error("the body has no `instance` at its top")]
    NoInstance,
    #[error("`{path}` is missing")]
    Missing { path: String },
    #[error("`{path}` must be {expected}")]
    Invalid { path: String, expected: &'static str },
    #[error("`{path}`: {advice}")]
    UnknownStatus { path: String, advice: InvalidValue },
    #[error("`instanceId` can have up to {MAX_ID_BYTES} bytes, and no control character")]
    InvalidId,
    #[error("nobody can connect to port 0; an app that only discovers need not register")]
    PortZero,
}

fn invalid(path: &str, expected: &'static str) -> ParseError {
    ParseError::Invalid { path: path.into(), expected }
}

/// Reads the record in a registration's body. `now` is the wall clock in milliseconds.
pub fn registration(body: &[u8], now: i64) -> Result<Info, ParseError> {
    let document = document(body)?;
    let instance = &document["instance"];
    if !instance.is_object() {
        return Err(ParseError::NoInstance);
    }
    let fields = Fields(instance);
    let host_name = fields.required("hostName")?;
    let data_center = fields.data_center()?;
    let metadata = fields.labels("metadata")?;
    let id = instance_id(fields.text("instanceId")?, &data_center, &metadata, &host_name);
    let info = Info {
        app: info::application(fields.required("app")?.trim()),
        id,
        host_name,
        ip_addr: fields.required("ipAddr")?,
        status: fields.status("status")?.unwrap_or(Status::Up),
        overridden: fields.overridden_status()?,
        port: fields.port("port", DEFAULT_PORT)?,
        secure_port: fields.port("securePort", DEFAULT_SECURE_PORT)?,
        country_id: fields.number("countryId", "a whole number")?.unwrap_or(1),
        data_center,
        renewal_seconds: fields.seconds("leaseInfo.renewalIntervalInSecs")?.unwrap_or(DEFAULT_RENEWAL_SECONDS),
        lease_seconds: fields.seconds("leaseInfo.durationInSecs")?.unwrap_or(DEFAULT_LEASE_SECONDS),
        metadata,
        home_page_url: fields.text("homePageUrl")?,
        status_page_url: fields.text("statusPageUrl")?,
        health_check_url: fields.text("healthCheckUrl")?,
        secure_health_check_url: fields.text("secureHealthCheckUrl")?,
        vip: fields.text("vipAddress")?,
        secure_vip: fields.text("secureVipAddress")?,
        app_group_name: fields.text("appGroupName")?.map(|name| info::application(&name)),
        asg_name: fields.text("asgName")?,
        sid: fields.text("sid")?.filter(|sid| sid != "na"),
        dirty: fields.number("lastDirtyTimestamp", "a time in milliseconds")?.unwrap_or(now),
        registered: now,
        updated: now,
    };
    if info.id.len() > MAX_ID_BYTES || info.id.contains(char::is_control) {
        return Err(ParseError::InvalidId);
    }
    if info.main_port() == 0 {
        return Err(ParseError::PortZero);
    }
    Ok(info)
}

/// Parses a body by its first character, whatever its `Content-Type` says.
fn document(body: &[u8]) -> Result<Value, ParseError> {
    let text = str::from_utf8(body).map_err(|_| ParseError::NotUtf8)?;
    let text = text.trim_start_matches('\u{feff}').trim_start();
    if text.starts_with('<') { Ok(xml::read(text)?) } else { Ok(crate::json::parse(text)?) }
}

/// The id under which the client renews. One that gives none goes by Amazon's id for its machine, or else by its host.
///
/// Spring Cloud's first releases tell apart the instances on one host by an id in the metadata, which they add to that.
fn instance_id(given: Option<String>, data_center: &DataCenter, metadata: &Labels, host_name: &str) -> String {
    let has_text = |id: &&String| !id.trim().is_empty();
    if let Some(id) = given.as_ref().filter(has_text) {
        return id.clone();
    }
    if let DataCenter::Amazon(machine) = data_center
        && let Some(id) = machine.get("instance-id").filter(has_text)
    {
        return id.clone();
    }
    match metadata.get("instanceId").filter(has_text) {
        Some(id) if id.starts_with(host_name) => id.clone(),
        Some(id) => format!("{host_name}:{id}"),
        None => host_name.into(),
    }
}

/// An instance's fields, which are read by dotted paths. Null and empty text count as absent.
struct Fields<'a>(&'a Value);

impl Fields<'_> {
    fn at(&self, path: &str) -> &Value {
        path.split('.').fold(self.0, |value, key| &value[key])
    }

    fn text(&self, path: &str) -> Result<Option<String>, ParseError> {
        match self.at(path) {
            Value::Null => Ok(None),
            Value::String(text) if text.is_empty() => Ok(None),
            Value::String(text) => Ok(Some(text.clone())),
            scalar @ (Value::Number(_) | Value::Bool(_)) => Ok(Some(scalar.to_string())),
            _ => Err(invalid(path, "a single value")),
        }
    }

    fn required(&self, path: &str) -> Result<String, ParseError> {
        match self.text(path)? {
            Some(text) if !text.trim().is_empty() => Ok(text),
            _ => Err(ParseError::Missing { path: path.into() }),
        }
    }

    fn number<T: TryFrom<i64>>(&self, path: &str, expected: &'static str) -> Result<Option<T>, ParseError> {
        let Some(text) = self.text(path)? else { return Ok(None) };
        match labels::whole_number(&text).map(T::try_from) {
            Some(Ok(number)) => Ok(Some(number)),
            _ => Err(invalid(path, expected)),
        }
    }

    fn flag(&self, path: &str) -> Result<Option<bool>, ParseError> {
        let Some(text) = self.text(path)? else { return Ok(None) };
        match text.trim().to_ascii_lowercase().as_str() {
            "true" | "1" => Ok(Some(true)),
            "false" | "0" => Ok(Some(false)),
            _ => Err(invalid(path, "true or false")),
        }
    }

    /// A number that is not positive counts as absent.
    fn seconds(&self, path: &str) -> Result<Option<i32>, ParseError> {
        match self.number::<i32>(path, "a whole number of seconds")? {
            Some(seconds @ 1..) => Ok(Some(seconds.min(LONGEST_LEASE_SECONDS))),
            _ => Ok(None),
        }
    }

    fn status(&self, path: &str) -> Result<Option<Status>, ParseError> {
        let Some(text) = self.text(path)? else { return Ok(None) };
        match Status::from_text(&text) {
            Ok(status) => Ok(Some(status)),
            Err(advice) => Err(ParseError::UnknownStatus { path: path.into(), advice }),
        }
    }

    /// Eureka's JSON and its XML spell this field differently, and clients send either.
    fn overridden_status(&self) -> Result<Status, ParseError> {
        let as_in_json = self.status("overriddenStatus")?;
        let as_in_xml = self.status("overriddenstatus")?;
        Ok(as_in_json.or(as_in_xml).unwrap_or(Status::Unknown))
    }

    /// Clients give 0 or a negative number for a port that they do not have, and some call it enabled all the same.
    fn port(&self, path: &str, default: Port) -> Result<Port, ParseError> {
        const EXPECTED: &str = "a port number";
        let number_path = if self.at(path).is_object() { &format!("{path}.$") } else { path };
        let number: i64 = self.number(number_path, EXPECTED)?.unwrap_or(default.number.into());
        let number = u16::try_from(number.max(0)).map_err(|_| invalid(number_path, EXPECTED))?;
        let enabled = self.flag(&format!("{path}.@enabled"))?.unwrap_or(default.enabled);
        Ok(Port { number, enabled: enabled && number != 0 })
    }

    fn labels(&self, path: &str) -> Result<Labels, ParseError> {
        let value = self.at(path);
        // PHP and Lua write an empty map as an empty list.
        let is_map = value.is_object() || value.as_array().is_some_and(Vec::is_empty);
        if !is_map && self.text(path)?.is_some_and(|text| !text.trim().is_empty()) {
            return Err(invalid(path, "keys with values"));
        }
        let entries = labels::entries(value).filter(|(key, _)| *key != "@class");
        Ok(entries.map(|(key, text)| (key.into(), text)).collect())
    }

    /// Any other name would cost Spring's client the whole registry.
    fn data_center(&self) -> Result<DataCenter, ParseError> {
        match self.required("dataCenterInfo.name")?.trim().to_ascii_lowercase().as_str() {
            "myown" => Ok(DataCenter::MyOwn),
            "netflix" => Ok(DataCenter::Netflix),
            "amazon" => self.labels("dataCenterInfo.metadata").map(DataCenter::Amazon),
            _ => Err(invalid("dataCenterInfo.name", "MyOwn, Amazon or Netflix")),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::super::document::{self, Format};
    use super::super::info::tests::any_info;
    use super::*;

    fn with(key: &str, value: Value) -> Result<Info, ParseError> {
        let mut instance = json!({"app": "a", "hostName": "h", "ipAddr": "i", "dataCenterInfo": {"name": "MyOwn"}});
        instance[key] = value;
        registration(json!({"instance": instance}).to_string().as_bytes(), 1)
    }

    #[test]
    fn the_id_falls_back_to_amazons_and_then_to_the_host_name() {
        let amazon = json!({"name": "Amazon", "metadata": {"instance-id": "i-1"}});
        assert_eq!(with("dataCenterInfo", amazon).unwrap().id, "i-1");
        assert_eq!(with("instanceId", json!("")).unwrap().id, "h");
    }

    #[test]
    fn an_id_in_the_metadata_follows_the_host_name_once() {
        for (given, expected) in [("orders:8080", "h:orders:8080"), ("h:orders", "h:orders"), (" ", "h")] {
            assert_eq!(with("metadata", json!({"instanceId": given})).unwrap().id, expected);
        }
    }

    #[test]
    fn other_spellings_of_nothing_give_the_same_record() {
        let bare = with("sid", Value::Null).unwrap();
        for (key, value) in [
            ("metadata", json!([])),
            ("metadata", json!("")),
            ("metadata", json!({"@class": "java.util.Collections$EmptyMap"})),
            ("leaseInfo", json!([])),
            ("leaseInfo", json!({"durationInSecs": 90.0, "renewalIntervalInSecs": "-1"})),
            ("dataCenterInfo", json!({"name": "myown", "metadata": []})),
            ("lastDirtyTimestamp", json!(1.25)),
            ("overriddenstatus", json!("")),
            ("status", json!("up")),
            ("securePort", json!({"@enabled": 0})),
        ] {
            assert_eq!(with(key, value).unwrap(), bare, "{key}");
        }
        for port in [json!(-1), json!({"$": 0, "@enabled": "true"}), json!({"$": "-1", "@enabled": "False"})] {
            assert_eq!(with("securePort", port).unwrap().secure_port, Port { number: 0, enabled: false });
        }
    }

    #[test]
    fn a_port_has_several_spellings() {
        for port in [json!(80), json!("80"), json!({"$": "80"}), json!({"$": 80, "@enabled": true})] {
            assert_eq!(with("port", port).unwrap().port, Port { number: 80, enabled: true });
        }
    }

    #[test]
    fn a_refusal_names_the_field() {
        for (key, value) in [
            ("hostName", json!(" ")),
            ("app", json!([])),
            ("port", json!({"$": 70000})),
            ("port", json!(0)),
            ("status", json!("FINE")),
            ("metadata", json!("text")),
            ("instanceId", json!("a\nb")),
            ("leaseInfo", json!({"durationInSecs": "long"})),
            ("dataCenterInfo", json!({"name": "Cellar"})),
        ] {
            let refusal = with(key, value).unwrap_err().to_string();
            assert!(refusal.contains(key), "{refusal}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_is_served_can_be_registered(info in any_info(r"[\PC\r\n]{0,8}")) {
            for format in [Format::Json, Format::Xml] {
                prop_assert_eq!(&registration(document::instance(format, &info).as_bytes(), 0).unwrap(), &info);
            }
        }

        #[test]
        fn no_damaged_body_panics(info in any_info(".{0,8}"), xml: bool, place: prop::sample::Index, byte: u8) {
            let mut body = document::instance(if xml { Format::Xml } else { Format::Json }, &info).into_bytes();
            let place = place.index(body.len());
            prop_assert!(registration(&body[..place], 0).is_err());
            body[place] = byte;
            _ = registration(&body, 0);
        }
    }
}
