//! Telling which layout a node follows, and which layouts can share a place.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::parse::{self, object};
use super::{nerve, payloads, plain, serverset};
use crate::json::Json;
use crate::store::{Format, Payload, Znode, without_sequence};

/// The children of Dubbo's root that are not interfaces.
pub const DUBBO_RESERVED: [&str; 3] = ["config", "mapping", "metadata"];
/// The children of a Dubbo interface's node.
pub const DUBBO_CATEGORIES: [&str; 4] = ["providers", "consumers", "configurators", "routers"];
/// A bare word with a lower number, such as `shard:3`, is hardly a host with a port.
const LOWEST_USUAL_PORT: u16 = 80;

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

/// An instance's node, and what it tells about its registry.
#[derive(Clone, Debug, PartialEq)]
pub struct Recognized {
    pub format: Format,
    /// The service's name, which only Curator's JSON has.
    pub service: Option<String>,
    /// The program that wrote it, if that is one which keeps its servers there for its own clients.
    pub program: Option<&'static str>,
    /// Whether Nerve has put its JSON into the name.
    pub has_encoded_name: bool,
}

impl Recognized {
    pub fn plainly(format: Format) -> Self {
        Self { format, service: None, program: None, has_encoded_name: false }
    }
}

/// The keys of Curator's JSON that say which instance it is.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Identity {
    name: Option<String>,
    id: Option<IgnoredAny>,
    service_type: Option<IgnoredAny>,
}

/// Like [`identify`], but for a node that may be anything at all. Settings, locks and Kafka's brokers have hosts and
/// ports too, so a node counts only if its name, its lifetime or a key of its own bears its format out.
pub fn recognize(name: &str, node: &Znode) -> Option<Recognized> {
    let is_ephemeral = node.owner != 0;
    let named = plain::instance_in_name(name).ok();
    let format = identify(name, &node.data).or(named.as_ref().map(|_| Format::Plain))?;
    let mut recognized = Recognized::plainly(format);
    let is_certain = match recognized.format {
        Format::Spring | Format::DubboApplication | Format::Curator(_) => {
            let identity: Identity = object(&node.data).unwrap_or_default();
            let has_own_keys = identity.service_type.is_some() || (identity.id.is_some() && identity.name.is_some());
            recognized.service = identity.name;
            has_own_keys || is_ephemeral
        }
        Format::DubboInterface => true,
        Format::ServerSet => serverset::is_member(name),
        Format::Nerve => {
            recognized.has_encoded_name = nerve::json_in_name(name).is_some();
            let is_number = name.bytes().all(|byte| byte.is_ascii_digit());
            !is_number && (is_ephemeral || name.ends_with('_') || without_sequence(name).is_some())
        }
        Format::Plain => {
            // Ranger names its nodes so, and has more to say in their data than the `plain` layout reads.
            if object::<Ranger>(&node.data).is_some() {
                recognized.format = Format::Nerve;
            }
            recognized.program = plain::program_of(name);
            let is_vouched_for = is_ephemeral || recognized.program.is_some();
            named.is_some_and(|instance| is_likely_endpoint(&instance.address, instance.port, is_vouched_for))
        }
    };
    is_certain.then_some(recognized)
}

/// The keys by which a node of Ranger's is known.
#[derive(Deserialize)]
struct Ranger {
    #[serde(rename = "host")]
    _host: IgnoredAny,
    #[serde(rename = "healthcheckStatus")]
    _status: IgnoredAny,
}

/// Tells `web1:8080` from a key such as `order:4711`.
fn is_likely_endpoint(host: &str, port: Option<u16>, may_be_bare_word: bool) -> bool {
    if host.parse::<std::net::IpAddr>().is_ok() {
        return true;
    }
    let has_letter = host.chars().any(char::is_alphabetic);
    let is_bare_word = host.chars().all(char::is_alphabetic) && host != "localhost";
    has_letter && port >= Some(LOWEST_USUAL_PORT) && (may_be_bare_word || !is_bare_word)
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
    // An application of the interface's name has its documents for dubbo-go there too.
    let is_revision = |name: &String| name.len() == 32 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_dubbos = |name: &String| is_dubbo_category(name) || is_revision(name);
    names.len() > 1 && names.iter().all(is_dubbos) && names.iter().any(|name| name == "configurators")
}

/// Whether a Dubbo interface's node has a child of this name.
pub fn is_dubbo_category(name: &str) -> bool {
    DUBBO_CATEGORIES.contains(&name)
}

/// Whether a path below Dubbo's root leads to its rules, mappings or documents.
pub fn is_in_dubbos_own_directory(below_root: &str) -> bool {
    below_root.split('/').next().is_some_and(|first| DUBBO_RESERVED.contains(&first))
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
