//! Eureka's documents, in parts that can be joined. Spring's client rejects any key that is not written here.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::info::{DataCenter, Info, Port};
use super::xml;
use crate::model::labels::Labels;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    Json,
    Xml,
}

/// What a delta tells a client to do with an instance.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Action {
    Added,
    Modified,
    Deleted,
}

/// What stands around the instances of a document.
pub enum Frame {
    Applications { version: i64, hash_code: String },
    Application,
}

impl Frame {
    /// The text before the first instance.
    pub fn head(&self, format: Format) -> String {
        match (self, format) {
            (Self::Applications { version, hash_code }, Format::Json) => {
                format!(
                    r#"{{"applications":{{"versions__delta":"{version}","apps__hashcode":"{hash_code}","application":["#
                )
            }
            (Self::Applications { version, hash_code }, Format::Xml) => format!(
                "<applications><versions__delta>{version}</versions__delta><apps__hashcode>{hash_code}</apps__hashcode>"
            ),
            (Self::Application, Format::Json) => r#"{"application":"#.into(),
            (Self::Application, Format::Xml) => String::new(),
        }
    }

    /// The text after the last instance.
    pub fn tail(&self, format: Format, has_instances: bool) -> String {
        let end = match (self, format) {
            (Self::Applications { .. }, Format::Json) => "]}}",
            (Self::Applications { .. }, Format::Xml) => "</applications>",
            (Self::Application, Format::Json) => "}",
            (Self::Application, Format::Xml) => "",
        };
        if has_instances { [end_of_application(format), end].concat() } else { end.into() }
    }
}

fn end_of_application(format: Format) -> &'static str {
    match format {
        Format::Json => "]}",
        Format::Xml => "</application>",
    }
}

/// Adds an instance to a document whose last instance, if any, was of the application `previous`.
pub fn append(out: &mut String, format: Format, previous: Option<&str>, info: &Info, action: Action) {
    let opens_application = previous != Some(&info.app);
    if previous.is_some() && opens_application {
        out.push_str(end_of_application(format));
    }
    if previous.is_some() && format == Format::Json {
        out.push(',');
    }
    match format {
        Format::Json => {
            if opens_application {
                out.extend([r#"{"name":"#, &json!(info.app).to_string(), r#","instance":["#]);
            }
            out.push_str(&fields(format, info, action).to_string());
        }
        Format::Xml => {
            if opens_application {
                out.push_str("<application>");
                xml::write(out, "name", &json!(info.app));
            }
            xml::write(out, "instance", &fields(format, info, action));
        }
    }
}

/// The whole document of one instance.
pub fn instance(format: Format, info: &Info) -> String {
    let fields = fields(format, info, Action::Added);
    match format {
        Format::Json => json!({ "instance": fields }).to_string(),
        Format::Xml => {
            let mut out = String::new();
            xml::write(&mut out, "instance", &fields);
            out
        }
    }
}

fn port(port: Port) -> Value {
    json!({ "$": port.number, "@enabled": port.enabled.to_string() })
}

/// In XML the keys become element names. One bad name would spoil the document for every client, so it is left out.
fn metadata(format: Format, labels: &Labels) -> Value {
    let writable = labels.iter().filter(|(key, _)| format == Format::Json || xml::is_name(key));
    writable.map(|(key, value)| (key, value.as_str())).collect()
}

fn data_center(format: Format, data_center: &DataCenter) -> Value {
    const DEFAULT_CLASS: &str = "com.netflix.appinfo.InstanceInfo$DefaultDataCenterInfo";
    const AMAZON_CLASS: &str = "com.netflix.appinfo.AmazonInfo";
    match data_center {
        DataCenter::MyOwn => json!({ "@class": DEFAULT_CLASS, "name": "MyOwn" }),
        DataCenter::Netflix => json!({ "@class": DEFAULT_CLASS, "name": "Netflix" }),
        DataCenter::Amazon(labels) => {
            json!({ "@class": AMAZON_CLASS, "name": "Amazon", "metadata": metadata(format, labels) })
        }
    }
}

/// An instance's fields as Eureka's JSON has them, which is also what [`xml::write`] takes.
fn fields(format: Format, info: &Info, action: Action) -> Value {
    let overridden = if format == Format::Json { "overriddenStatus" } else { "overriddenstatus" };
    let mut fields = json!({
        "instanceId": info.id,
        "hostName": info.host_name,
        "app": info.app,
        "ipAddr": info.ip_addr,
        "sid": info.sid,
        "status": info.status,
        overridden: info.overridden,
        "port": port(info.port),
        "securePort": port(info.secure_port),
        "countryId": info.country_id,
        "dataCenterInfo": data_center(format, &info.data_center),
        "leaseInfo": {
            "renewalIntervalInSecs": info.renewal_seconds,
            "durationInSecs": info.lease_seconds,
            "registrationTimestamp": info.registered,
            // Heartbeats end at the instance's own agent.
            "lastRenewalTimestamp": info.updated,
            "evictionTimestamp": 0,
            "serviceUpTimestamp": info.registered,
        },
        "metadata": metadata(format, &info.metadata),
        "appGroupName": info.app_group_name,
        "homePageUrl": info.home_page_url,
        "statusPageUrl": info.status_page_url,
        "healthCheckUrl": info.health_check_url,
        "secureHealthCheckUrl": info.secure_health_check_url,
        "vipAddress": info.vip,
        "secureVipAddress": info.secure_vip,
        "isCoordinatingDiscoveryServer": "false",
        "lastUpdatedTimestamp": info.updated.to_string(),
        "lastDirtyTimestamp": info.dirty.to_string(),
        "actionType": action,
        "asgName": info.asg_name,
    });
    if let Value::Object(fields) = &mut fields {
        fields.retain(|_, value| !value.is_null());
    }
    fields
}
