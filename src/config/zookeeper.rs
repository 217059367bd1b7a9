//! The `zookeeper` section: servers, credentials, TLS and ACLs.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::de::{Deserializer, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_saphyr::{Location, Spanned};

use super::registry::ZnodePath;
use super::value::{FromText, InvalidValue, Keyword, Problem, Reader, Value};
use crate::model::{Endpoint, Secret};

const DEFAULT_PORT: u16 = 2181;
const NO_SERVERS: &str = "`zookeeper.servers` is missing; add `zookeeper: { servers: [zk1:2181] }`";

/// The ensemble and how to connect to it. There is at least one server, and at least one entry in the ACL.
#[derive(Clone, Debug, PartialEq)]
pub struct Zookeeper {
    pub servers: Vec<Endpoint>,
    /// This is empty, or a path that prefixes every other.
    pub chroot: String,
    pub session_timeout: Duration,
    pub auth: Option<Auth>,
    pub tls: Option<Tls>,
    /// Our instance nodes are created with this.
    pub acl: Vec<Grant>,
}

/// The credentials for ZooKeeper.
#[derive(Clone, Debug, PartialEq)]
pub struct Auth {
    pub scheme: AuthScheme,
    pub username: String,
    pub password: Secret,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AuthScheme {
    Digest,
    Sasl,
}

/// The contents of the PEM files for TLS to ZooKeeper.
#[derive(Clone, Debug, PartialEq)]
pub struct Tls {
    pub ca: Secret,
    /// The client's certificate and its key.
    pub identity: Option<(Secret, Secret)>,
}

/// One ACL entry, written as ZooKeeper's own shell does: `scheme:id:cdrwa`.
#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    pub scheme: String,
    pub id: String,
    pub permissions: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ZookeeperFile {
    /// A list such as [zk1:2181, zk2:2181], or one connect string, chroot included: "zk1:2181,zk2:2181/prod".
    #[schemars(with = "Vec<String>", extend("type" = ["array", "string"], "minItems" = 1))]
    servers: Option<Spanned<ServersFile>>,
    /// How long a dead host stays listed. Checks catch a dead service much sooner. Default: 20s.
    session_timeout: Option<Value<Duration>>,
    /// Credentials for ZooKeeper.
    auth: Option<AuthFile>,
    /// TLS to ZooKeeper.
    tls: Option<TlsFile>,
    /// For this host's nodes, as `scheme:id:cdrwa`. Default: all may read, and with credentials only we may write.
    #[serde(default)]
    acl: Vec<Value<Grant>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AuthFile {
    /// `sasl` is DIGEST-MD5. Default: digest.
    scheme: Option<Value<AuthScheme>>,
    /// The user to connect as.
    username: Value<String>,
    /// The password, in place.
    password: Option<Value<Secret>>,
    /// A file with the password, instead.
    password_file: Option<Value<PathBuf>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TlsFile {
    /// The PEM certificates of the servers' CA.
    #[schemars(with = "Value<PathBuf>")]
    ca_file: Option<Value<PathBuf>>,
    /// A PEM client certificate.
    cert_file: Option<Value<PathBuf>>,
    /// The PEM key of `cert_file`.
    key_file: Option<Value<PathBuf>>,
}

impl ZookeeperFile {
    pub fn resolve(file: Option<&Self>, reader: &Reader) -> Result<Zookeeper, Problem> {
        let Some(file @ Self { servers: Some(listed), .. }) = file else { return Err(Problem::at_start(NO_SERVERS)) };
        let ConnectString { servers, chroot } = ConnectString::join(listed, reader)?;
        let auth = match &file.auth {
            Some(auth) => Some(auth.resolve(reader)?),
            None => None,
        };
        let tls = match &file.tls {
            Some(tls) => Some(tls.resolve(reader, listed.referenced)?),
            None => None,
        };
        let mut acl = reader.all(&file.acl)?;
        if acl.is_empty() {
            let has_credentials = auth.is_some() || tls.as_ref().is_some_and(|tls| tls.identity.is_some());
            acl = default_acl(has_credentials);
        }
        let session_timeout =
            reader.at_least(&file.session_timeout, Duration::from_secs(1), Duration::from_secs(20))?;
        Ok(Zookeeper { servers, chroot, session_timeout, auth, tls, acl })
    }

    pub fn has_servers(&self) -> bool {
        self.servers.as_ref().is_some_and(|servers| !servers.value.0.is_empty())
    }

    pub fn tls_location(&self) -> Location {
        self.tls.as_ref().and_then(TlsFile::location).unwrap_or(Location::UNKNOWN)
    }
}

fn default_acl(has_credentials: bool) -> Vec<Grant> {
    if has_credentials {
        vec![Grant::new("auth", "", "cdrwa"), Grant::new("world", "anyone", "r")]
    } else {
        vec![Grant::new("world", "anyone", "cdrwa")]
    }
}

impl Grant {
    fn new(scheme: &str, id: &str, permissions: &str) -> Self {
        Self { scheme: scheme.into(), id: id.into(), permissions: permissions.into() }
    }
}

impl AuthFile {
    fn resolve(&self, reader: &Reader) -> Result<Auth, Problem> {
        let password = reader.secret("password", &self.password, &self.password_file)?;
        Ok(Auth {
            scheme: reader.or(&self.scheme, AuthScheme::Digest)?,
            username: reader.get(&self.username)?,
            password: password.ok_or_else(|| self.username.problem("this user needs `password` or `password_file`"))?,
        })
    }
}

impl TlsFile {
    /// Returns where the first of its files is named.
    fn location(&self) -> Option<Location> {
        let first = self.ca_file.as_ref().or(self.cert_file.as_ref()).or(self.key_file.as_ref())?;
        Some(first.location())
    }

    /// A section that names no file has no place of its own, so its problem is reported at `nearby`.
    fn resolve(&self, reader: &Reader, nearby: Location) -> Result<Tls, Problem> {
        let location = self.location().unwrap_or(nearby);
        let here = |message: &str| Problem::at(location, message);
        let ca = reader.file(&self.ca_file)?.ok_or_else(|| here("`tls` needs `ca_file`, the CA of the servers"))?;
        let certificate = reader.file(&self.cert_file)?;
        let key = reader.file(&self.key_file)?;
        let identity = match (certificate, key) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            _ => return Err(here("give both `cert_file` and `key_file`, or neither")),
        };
        Ok(Tls { ca, identity })
    }
}

/// One connect string or a list of them.
#[derive(Default, Serialize)]
pub struct ServersFile(pub Vec<String>);

impl<'de> Deserialize<'de> for ServersFile {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct OneOrMany;
        impl<'de> Visitor<'de> for OneOrMany {
            type Value = Vec<String>;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("a list such as [zk1:2181, zk2:2181], or one connect string")
            }

            fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
                Ok(vec![text.into()])
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
                let mut texts = Vec::new();
                while let Some(text) = items.next_element()? {
                    texts.push(text);
                }
                Ok(texts)
            }
        }
        deserializer.deserialize_any(OneOrMany).map(Self)
    }
}

/// ZooKeeper's own notation: `zk1:2181,zk2:2181/chroot`.
#[derive(Default)]
struct ConnectString {
    servers: Vec<Endpoint>,
    chroot: String,
}

impl ConnectString {
    /// Joins the items of `servers`. Once an item has named a chroot, each later one must name the same.
    fn join(listed: &Spanned<ServersFile>, reader: &Reader) -> Result<Self, Problem> {
        let here = |message: &str| Problem::at(listed.referenced, message);
        let mut joined = Self::default();
        for text in &listed.value.0 {
            let part: Self = reader.get(&Value::new(text.clone(), listed.referenced))?;
            if !joined.chroot.is_empty() && part.chroot != joined.chroot {
                return Err(here("the servers name different chroots; give one, after the last server"));
            }
            joined.servers.extend(part.servers);
            joined.chroot = part.chroot;
        }
        if joined.servers.is_empty() {
            return Err(here(NO_SERVERS));
        }
        Ok(joined)
    }
}

impl FromText for ConnectString {
    fn from_text(text: &str) -> Result<Self, InvalidValue> {
        if text.contains("://") {
            return Err("write host:port, with no scheme before it".into());
        }
        let (listed, path) = text.split_once('/').unwrap_or((text, ""));
        let mut servers = Vec::new();
        for server in listed.split(',') {
            let server = Endpoint::parse(server.trim(), Some(DEFAULT_PORT)).map_err(InvalidValue::because)?;
            servers.push(server);
        }
        let ZnodePath(chroot) = ZnodePath::from_text(&format!("/{path}"))?;
        Ok(Self { servers, chroot })
    }
}

impl Keyword for AuthScheme {
    const WORDS: &[(&str, Self)] = &[("digest", Self::Digest), ("sasl", Self::Sasl)];
}

impl FromText for Grant {
    fn from_text(text: &str) -> Result<Self, InvalidValue> {
        // The id may hold colons, so it is what lies between the first and the last.
        if let Some((scheme, rest)) = text.split_once(':')
            && let Some((id, permissions)) = rest.rsplit_once(':')
            && !permissions.is_empty()
            && permissions.chars().all(|c| "cdrwa".contains(c))
        {
            return Ok(Self::new(scheme, id, permissions));
        }
        Err("write scheme:id:permissions, such as world:anyone:r or auth::cdrwa".into())
    }
}
