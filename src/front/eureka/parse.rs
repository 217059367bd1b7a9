//! The body of a registration, in JSON or XML, with numbers and booleans in either of their spellings.

use std::str::FromStr;

use serde_json::Value;

use super::info::{DEFAULT_LEASE_SECONDS, DEFAULT_RENEWAL_SECONDS, DataCenter, Info, Port};
use super::status::Status;
use super::{info, xml};
use crate::config::value::FromText;
use crate::model::labels;
use crate::model::labels::Labels;

/// Eureka's, for a client that gives none.
const DEFAULT_PORT: Port = Port { number: 7001, enabled: true };
const DEFAULT_SECURE_PORT: Port = Port { number: 7002, enabled: false };
const LONGEST_LEASE_SECONDS: i32 = 365 * 24 * 3600;
const MAX_ID_BYTES: usize = 1024;

/// `now` is in milliseconds.
pub fn registration(body: &[u8], now: i64) -> Result<Info, String> {
    let body = str::from_utf8(body).map_err(|_| "the body is not UTF-8")?.trim_start_matches('\u{feff}').trim_start();
    let document = match body.starts_with('<') {
        true => xml::read(body).map_err(|error| format!("the body is not XML: {error}"))?,
        false => crate::json::parse(body).map_err(|error| format!("the body is not JSON: {error}"))?,
    };
    let instance = document.get("instance").filter(|instance| instance.is_object());
    let fields = Fields(instance.ok_or("the body has no `instance` at its top")?);
    let (host_name, data_center) = (fields.required("hostName")?, fields.data_center()?);
    let amazon_id = if let DataCenter::Amazon(metadata) = &data_center { metadata.get("instance-id") } else { None };
    let mut ids = fields.text("instanceId")?.into_iter().chain(amazon_id.cloned());
    let info = Info {
        app: info::application(fields.required("app")?.trim()),
        id: ids.find(|id| !id.trim().is_empty()).unwrap_or_else(|| host_name.clone()),
        host_name,
        ip_addr: fields.required("ipAddr")?,
        status: fields.status("status")?.unwrap_or(Status::Up),
        overridden: fields
            .status("overriddenStatus")?
            .or(fields.status("overriddenstatus")?)
            .unwrap_or(Status::Unknown),
        port: fields.port("port", DEFAULT_PORT)?,
        secure_port: fields.port("securePort", DEFAULT_SECURE_PORT)?,
        country_id: fields.parsed("countryId", "a whole number")?.unwrap_or(1),
        data_center,
        renewal_seconds: fields.seconds("leaseInfo.renewalIntervalInSecs")?.unwrap_or(DEFAULT_RENEWAL_SECONDS),
        lease_seconds: fields.seconds("leaseInfo.durationInSecs")?.unwrap_or(DEFAULT_LEASE_SECONDS),
        metadata: fields.labels("metadata")?,
        home_page_url: fields.text("homePageUrl")?,
        status_page_url: fields.text("statusPageUrl")?,
        health_check_url: fields.text("healthCheckUrl")?,
        secure_health_check_url: fields.text("secureHealthCheckUrl")?,
        vip: fields.text("vipAddress")?,
        secure_vip: fields.text("secureVipAddress")?,
        app_group_name: fields.text("appGroupName")?.map(|name| info::application(&name)),
        asg_name: fields.text("asgName")?,
        sid: fields.text("sid")?.filter(|sid| sid != "na"),
        dirty: fields.parsed("lastDirtyTimestamp", "a time in milliseconds")?.unwrap_or(now),
        registered: now,
        updated: now,
    };
    if info.id.len() > MAX_ID_BYTES || info.id.contains(char::is_control) {
        return Err(format!("`instanceId` can have up to {MAX_ID_BYTES} bytes, and no control character"));
    }
    if info.main_port() == 0 || info.secure_port == (Port { number: 0, enabled: true }) {
        return Err("nobody can connect to port 0; an app that only discovers need not register".into());
    }
    Ok(info)
}

/// Read by dotted paths. Null and empty text count as absent.
struct Fields<'a>(&'a Value);

impl Fields<'_> {
    fn at(&self, path: &str) -> &Value {
        path.split('.').fold(self.0, |value, key| &value[key])
    }

    fn text(&self, path: &str) -> Result<Option<String>, String> {
        match self.at(path) {
            Value::Null => Ok(None),
            Value::String(text) => Ok(Some(text.clone()).filter(|text| !text.is_empty())),
            scalar @ (Value::Number(_) | Value::Bool(_)) => Ok(Some(scalar.to_string())),
            _ => Err(format!("`{path}` must be a single value")),
        }
    }

    fn required(&self, path: &str) -> Result<String, String> {
        self.text(path)?.filter(|text| !text.trim().is_empty()).ok_or_else(|| format!("`{path}` is missing"))
    }

    fn parsed<T: FromStr>(&self, path: &str, expected: &str) -> Result<Option<T>, String> {
        let parse = |text: String| text.trim().to_ascii_lowercase().parse();
        self.text(path)?.map(parse).transpose().map_err(|_| format!("`{path}` must be {expected}"))
    }

    fn seconds(&self, path: &str) -> Result<Option<i32>, String> {
        let seconds = self.parsed::<i32>(path, "a whole number of seconds")?;
        Ok(seconds.filter(|seconds| *seconds > 0).map(|seconds| seconds.min(LONGEST_LEASE_SECONDS)))
    }

    fn status(&self, path: &str) -> Result<Option<Status>, String> {
        self.text(path)?.map(|text| Status::from_text(&text)).transpose().map_err(|why| format!("`{path}`: {why}"))
    }

    fn port(&self, path: &str, default: Port) -> Result<Port, String> {
        let number = if self.at(path).is_object() { &format!("{path}.$") } else { path };
        Ok(Port {
            number: self.parsed(number, "a port number")?.unwrap_or(default.number),
            enabled: self.parsed(&format!("{path}.@enabled"), "true or false")?.unwrap_or(default.enabled),
        })
    }

    fn labels(&self, path: &str) -> Result<Labels, String> {
        let value = self.at(path);
        if !value.is_object() && self.text(path)?.is_some_and(|text| !text.trim().is_empty()) {
            return Err(format!("`{path}` must be keys with values"));
        }
        let own = |(key, value): (&str, &str)| (key != "@class").then(|| (key.into(), value.into()));
        Ok(labels::from_json(value).iter().filter_map(own).collect())
    }

    /// Any other name would cost Spring's client the whole registry.
    fn data_center(&self) -> Result<DataCenter, String> {
        match self.required("dataCenterInfo.name")?.trim() {
            "MyOwn" => Ok(DataCenter::MyOwn),
            "Netflix" => Ok(DataCenter::Netflix),
            "Amazon" => self.labels("dataCenterInfo.metadata").map(DataCenter::Amazon),
            _ => Err("`dataCenterInfo.name` must be MyOwn, Amazon or Netflix".into()),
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

    fn with(key: &str, value: Value) -> Result<Info, String> {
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
            let refusal = with(key, value).unwrap_err();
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
