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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Action {
    Added,
    Modified,
    Deleted,
}

/// What stands around the instances of a document.
pub enum Frame {
    Applications { version: i64, census: String },
    Application,
}

impl Frame {
    pub fn head(&self, format: Format) -> String {
        match (self, format) {
            (Self::Applications { version, census }, Format::Json) => {
                format!(
                    r#"{{"applications":{{"versions__delta":"{version}","apps__hashcode":"{census}","application":["#
                )
            }
            (Self::Applications { version, census }, Format::Xml) => format!(
                "<applications><versions__delta>{version}</versions__delta><apps__hashcode>{census}</apps__hashcode>"
            ),
            (Self::Application, Format::Json) => r#"{"application":"#.into(),
            (Self::Application, Format::Xml) => String::new(),
        }
    }

    pub fn tail(&self, format: Format, has_instances: bool) -> String {
        let end = match (self, format) {
            (Self::Applications { .. }, Format::Json) => "]}}",
            (Self::Applications { .. }, Format::Xml) => "</applications>",
            (Self::Application, Format::Json) => "}",
            (Self::Application, Format::Xml) => "",
        };
        [if has_instances { end_of_application(format) } else { "" }, end].concat()
    }
}

fn end_of_application(format: Format) -> &'static str {
    if format == Format::Json { "]}" } else { "</application>" }
}

/// Adds an instance to a document whose last instance, if any, was of the application `previous`.
pub fn append(out: &mut String, format: Format, previous: Option<&str>, info: &Info, action: Action) {
    let opens = previous != Some(&info.app);
    if previous.is_some() {
        out.push_str(if opens { end_of_application(format) } else { "" });
        out.push_str(if format == Format::Json { "," } else { "" });
    }
    match format {
        Format::Json => {
            if opens {
                out.extend([r#"{"name":"#, &json!(info.app).to_string(), r#","instance":["#]);
            }
            out.push_str(&fields(format, info, action).to_string());
        }
        Format::Xml => {
            if opens {
                out.push_str("<application>");
                xml::write(out, "name", &json!(info.app));
            }
            xml::write(out, "instance", &fields(format, info, action));
        }
    }
}

/// The whole document of one instance.
pub fn instance(format: Format, info: &Info) -> String {
    let (mut out, fields) = (String::new(), fields(format, info, Action::Added));
    match format {
        Format::Json => out = json!({ "instance": fields }).to_string(),
        Format::Xml => xml::write(&mut out, "instance", &fields),
    }
    out
}

fn fields(format: Format, info: &Info, action: Action) -> Value {
    let port = |port: Port| json!({ "$": port.number, "@enabled": port.enabled.to_string() });
    // Keys become element names, and one bad name would spoil the document for every client.
    let labels = |labels: &Labels| -> Value {
        labels.iter().filter(|(key, _)| format == Format::Json || xml::is_name(key)).map(|(k, v)| (k, &**v)).collect()
    };
    let plain_center =
        |name| json!({ "@class": "com.netflix.appinfo.InstanceInfo$DefaultDataCenterInfo", "name": name });
    let data_center = match &info.data_center {
        DataCenter::MyOwn => plain_center("MyOwn"),
        DataCenter::Netflix => plain_center("Netflix"),
        DataCenter::Amazon(metadata) => {
            json!({ "@class": "com.netflix.appinfo.AmazonInfo", "name": "Amazon", "metadata": labels(metadata) })
        }
    };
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
        "dataCenterInfo": data_center,
        "leaseInfo": {
            "renewalIntervalInSecs": info.renewal_seconds,
            "durationInSecs": info.lease_seconds,
            "registrationTimestamp": info.registered,
            // Heartbeats end at the instance's own agent.
            "lastRenewalTimestamp": info.updated,
            "evictionTimestamp": 0,
            "serviceUpTimestamp": info.registered,
        },
        "metadata": labels(&info.metadata),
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
