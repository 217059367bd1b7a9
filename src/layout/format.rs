//! Telling which layout a node follows, and which layouts can share a place.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::parse::{self, object};
use super::{nerve, payloads, serverset};
use crate::json::Json;
use crate::store::{Format, Payload, without_sequence};

/// The keys that tell the formats apart.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Keys {
    address: Option<IgnoredAny>,
    service_type: Option<IgnoredAny>,
    payload: Option<Json>,
    service_endpoint: Option<IgnoredAny>,
    host: Option<IgnoredAny>,
    port: Option<IgnoredAny>,
    ssl_port: Option<IgnoredAny>,
}

/// A payload that names its Java class.
#[derive(Deserialize)]
struct Typed {
    #[serde(rename = "@class")]
    class: String,
}

/// What a node's name suggests, before its data is read. Curator's names can be anything.
pub fn suggested_by(name: &str) -> Option<Format> {
    if is_dubbo_url(name) {
        Some(Format::DubboInterface)
    } else if parse::instance_named(name).is_ok() {
        Some(Format::Plain)
    } else if serverset::is_member(name) {
        Some(Format::ServerSet)
    } else if without_sequence(name).is_some_and(|prefix| prefix.ends_with('_')) {
        Some(Format::Nerve)
    } else {
        None
    }
}

/// The format of a node without children, or `None` if it is no instance in any layout.
pub fn identify(name: &str, data: &[u8]) -> Option<Format> {
    let keys: Keys = object(data).unwrap_or_default();
    let suggested = suggested_by(name);
    // A plain node may hold any data, so only a key that is peculiar to Curator overrules its name.
    let has_curator_payload =
        keys.payload.as_ref().is_some_and(|payload| object::<Typed>(payload.text().as_bytes()).is_some());
    if keys.service_type.is_some() || (keys.address.is_some() && has_curator_payload) {
        Some(of_curator_json(keys))
    } else if matches!(suggested, Some(Format::DubboInterface | Format::Plain)) {
        suggested
    } else if keys.service_endpoint.is_some() {
        Some(Format::ServerSet)
    } else if (keys.host.is_some() && keys.port.is_some()) || nerve::json_in_name(name).is_some() {
        Some(Format::Nerve)
    } else if keys.address.is_some() {
        Some(of_curator_json(keys))
    } else {
        None
    }
}

fn of_curator_json(keys: Keys) -> Format {
    let Some(payload) = keys.payload else {
        let has_port = keys.port.is_some() || keys.ssl_port.is_some();
        return Format::Curator(if has_port { Payload::Null } else { Payload::NullWithoutPort });
    };
    let Some(Typed { class }) = object(payload.text().as_bytes()) else { return Format::Curator(Payload::Untyped) };
    match class.as_str() {
        payloads::SPRING_CLASS => Format::Spring,
        payloads::DUBBO_CLASS => Format::DubboApplication,
        // A consumer of maps takes any of Java's own.
        _ if class.starts_with("java.util.") => Format::Curator(Payload::Untyped),
        _ => Format::Curator(Payload::Class(class)),
    }
}

/// Whether two nodes at one path lead to the same address and port. Only Curator's JSON can differ in that, since the
/// other layouts with fixed paths have both in the path.
pub fn name_one_endpoint(ours: &[u8], theirs: &[u8]) -> bool {
    #[derive(Deserialize, PartialEq)]
    struct Location {
        address: String,
        port: Option<u16>,
    }
    match object::<Location>(ours) {
        Some(ours) => object(theirs) == Some(ours),
        None => true,
    }
}

/// Whether the consumers of each format can read a directory that holds both.
pub fn can_share(ours: &Format, theirs: &Format) -> bool {
    match (ours, theirs) {
        // A service that has ports has callers. Spring fails their whole lookup on an instance without one.
        (Format::Curator(Payload::NullWithoutPort), _) => ours == theirs,
        (_, Format::Curator(Payload::NullWithoutPort)) => matches!(ours, Format::Curator(_) | Format::Spring),
        // All consumers of Curator's JSON but Dubbo's take a null payload.
        (Format::Curator(Payload::Null), other) | (other, Format::Curator(Payload::Null)) => {
            matches!(other, Format::Curator(_) | Format::Spring)
        }
        _ => ours == theirs,
    }
}

/// Whether a directory for our nodes may lie in a directory that holds theirs.
pub fn can_nest_in(ours: &Format, theirs: &Format) -> bool {
    ours == theirs && !theirs.is_curator_json()
}

/// Whether our nodes may lie in a directory whose subdirectories hold theirs.
pub fn can_lie_above(ours: &Format, theirs: &Format) -> bool {
    ours == theirs || (ours.is_curator_json() && theirs.is_curator_json())
}

/// Whether a service of this format suggests that a name under its root, though unused now, is not ours to take.
pub fn claims_root(ours: &Format, theirs: &Format) -> bool {
    match ours {
        Format::Plain | Format::Nerve | Format::ServerSet => theirs.is_curator_json(),
        // A registry `group` puts Dubbo's interfaces and its applications under one root.
        Format::DubboInterface => matches!(theirs, Format::Curator(_) | Format::Spring),
        Format::Curator(_) | Format::Spring | Format::DubboApplication => false,
    }
}

/// Whether these are the children of a Dubbo interface's node, which stay when it has no provider.
pub fn are_dubbo_categories(names: &[String]) -> bool {
    let is_category = |name: &String| matches!(name.as_str(), "providers" | "consumers" | "configurators" | "routers");
    // An application of the interface's name has its documents for dubbo-go there too.
    let is_revision = |name: &String| name.len() == 32 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_dubbos = |name: &String| is_category(name) || is_revision(name);
    names.len() > 1 && names.iter().all(is_dubbos) && names.iter().any(|name| name == "configurators")
}

/// Whether a node's name is the URL of a Dubbo provider, a consumer or a rule.
fn is_dubbo_url(name: &str) -> bool {
    let Some((protocol, rest)) = name.split_once("%3A%2F%2F") else { return false };
    if matches!(protocol, "consumer" | "override" | "route" | "condition") {
        return true;
    }
    let authority = rest.split("%2F").next().unwrap_or_default();
    authority.rsplit_once("%3A").is_some_and(|(_, port)| port.parse::<u16>().is_ok())
}
