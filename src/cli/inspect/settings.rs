//! How to reach the ensemble: the `zookeeper` section, put together from a file and the command line.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{anyhow, bail};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::agent::validate;
use crate::config::source::{self, LoadError, Pipes};
use crate::config::value::{Problem, Reader, or_empty};
use crate::config::yaml;
use crate::config::zookeeper::{ServersFile, Zookeeper, ZookeeperFile};
use crate::inspect::literal;
use crate::model::registry::MAIN_ENSEMBLE;
use crate::net::advertise::Network;

/// The password is taken from here unless a file has it, and the printed agent.yaml then refers to this.
const PASSWORD_VARIABLE: &str = "ZOOCAR_ZK_PASSWORD";

#[derive(clap::Args)]
#[group(id = "connection")]
pub struct Args {
    /// A connect string, such as zk1:2181,zk2:2181/chroot [default: the servers in agent.yaml]
    servers: Option<String>,
    /// Take the servers, credentials and TLS from this agent.yaml. The other arguments override it
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Connect to this entry of the file's `ensembles`, instead of its `zookeeper` section
    #[arg(long, value_name = "NAME")]
    ensemble: Option<String>,
    /// Log in as this user, with the password in --password-file or in ZOOCAR_ZK_PASSWORD
    #[arg(long, value_name = "NAME")]
    username: Option<String>,
    /// Read the password from this file
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// Log in with this scheme, where sasl means DIGEST-MD5 [default: digest]
    #[arg(long, value_name = "SCHEME", value_parser = ["digest", "sasl"])]
    auth_scheme: Option<String>,
    /// Use TLS, and trust the PEM certificates in this file
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Present the PEM client certificate in this file
    #[arg(long, value_name = "FILE")]
    cert_file: Option<PathBuf>,
    /// Read the PEM key of the client certificate from this file
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
}

/// The section as it is written, with its variables unexpanded and its files unread.
#[derive(Default, Deserialize, Serialize)]
pub struct Section {
    #[serde(default)]
    pub servers: ServersFile,
    pub session_timeout: Option<String>,
    pub auth: Option<Auth>,
    pub tls: Option<Tls>,
    #[serde(default)]
    pub acl: Vec<String>,
    /// Whether the password was replaced by a variable that the user has yet to set.
    #[serde(skip)]
    needs_variable: bool,
    /// Whether the ACL was left out, since it has the hash of a password.
    #[serde(skip)]
    lacks_acl: bool,
}

#[derive(Default, Deserialize, Serialize)]
pub struct Auth {
    pub scheme: Option<String>,
    pub username: Option<String>,
    pub password: Option<String>,
    pub password_file: Option<String>,
}

#[derive(Default, Deserialize, Serialize)]
pub struct Tls {
    pub ca_file: Option<String>,
    pub cert_file: Option<String>,
    pub key_file: Option<String>,
}

/// The parts of agent.yaml that describe ensembles. The rest of the file need not be valid.
#[derive(Deserialize)]
#[serde(bound = "T: Deserialize<'de>")]
struct Ensembles<T> {
    zookeeper: Option<T>,
    #[serde(default, deserialize_with = "or_empty")]
    ensembles: BTreeMap<String, T>,
}

impl Args {
    /// Gives the settings to connect with, and the section to print, which has no secret.
    pub fn resolve(self) -> anyhow::Result<(Zookeeper, Section)> {
        let file = self.file()?;
        let mut section = match &file {
            Some(path) => Section::read(path, self.ensemble.as_deref().unwrap_or(MAIN_ENSEMBLE))?,
            None => Section::default(),
        };
        self.overrule(&mut section)?;
        let text = json!({ "zookeeper": section, "advertise": "127.0.0.1" }).to_string();
        let reader = Reader::for_path(file.as_deref().unwrap_or(Path::new("")));
        // The text is our own, so a line and a column in it would mislead.
        let config = validate::parse(&text, &reader, &Network::of_this_host());
        let config = config.map_err(|problem| anyhow!(problem.message))?;
        section.remove_secrets();
        Ok((config.ensembles[0].settings.clone(), section))
    }

    /// A file that the user has not named must not lend its credentials to servers that it does not name.
    fn file(&self) -> anyhow::Result<Option<PathBuf>> {
        if self.config.is_some() || (self.servers.is_some() && self.ensemble.is_none()) {
            return Ok(self.config.clone());
        }
        if self.servers.is_some() {
            bail!("--ensemble names a part of a file; give that with --config");
        }
        match source::find(std::env::var_os("ZOOCAR_CONFIG").map(PathBuf::from)) {
            Ok(path) => Ok(Some(path)),
            Err(_) => bail!("name the servers, as in `zoocar inspect zk1:2181`, or an agent.yaml with --config"),
        }
    }

    fn overrule(self, section: &mut Section) -> anyhow::Result<()> {
        if let Some(servers) = self.servers {
            section.servers = ServersFile(vec![literal(&servers)]);
        }
        if self.username.is_some() || self.password_file.is_some() || self.auth_scheme.is_some() {
            let auth = section.auth.get_or_insert_default();
            auth.scheme = self.auth_scheme.or(auth.scheme.take());
            auth.username = self.username.as_deref().map(literal).or(auth.username.take());
            if let Some(path) = &self.password_file {
                auth.password = None;
                auth.password_file = Some(absolute(path)?);
            }
            auth.complete()?;
        }
        if self.ca_file.is_some() || self.cert_file.is_some() || self.key_file.is_some() {
            let Tls { ca_file, cert_file, key_file } = section.tls.get_or_insert_default();
            for (given, setting) in [(self.ca_file, ca_file), (self.cert_file, cert_file), (self.key_file, key_file)] {
                if let Some(path) = given {
                    *setting = Some(absolute(&path)?);
                }
            }
        }
        Ok(())
    }
}

impl Auth {
    /// Takes the password from the environment if nothing else gives it.
    fn complete(&mut self) -> anyhow::Result<()> {
        if self.username.is_none() {
            bail!("logging in needs --username");
        }
        if self.password.is_some() || self.password_file.is_some() {
            return Ok(());
        }
        if std::env::var_os(PASSWORD_VARIABLE).is_none_or(|password| password.is_empty()) {
            bail!("--username needs a password; give --password-file, or set {PASSWORD_VARIABLE}");
        }
        self.password = Some(format!("${{{PASSWORD_VARIABLE}}}"));
        Ok(())
    }
}

impl Section {
    fn read(path: &Path, ensemble: &str) -> anyhow::Result<Self> {
        let text = source::read_text(path, Pipes::Read)?;
        let invalid = |problem: Problem| LoadError::Invalid { path: path.into(), problem };
        // The agent's own types refuse a mistyped key, which would otherwise be dropped in silence.
        yaml::parse::<Ensembles<ZookeeperFile>>(&text).map_err(invalid)?;
        let Ensembles::<Self> { zookeeper, mut ensembles } = yaml::parse(&text).map_err(invalid)?;
        ensembles.extend(zookeeper.map(|section| (MAIN_ENSEMBLE.into(), section)));
        let Some(mut section) = ensembles.remove(ensemble) else {
            bail!("{} has no section for the ensemble `{ensemble}`", path.display());
        };
        let directory = absolute(path.parent().unwrap_or(path))?;
        for file in section.files() {
            // The printed agent.yaml may be saved in another directory.
            if !file.is_empty() && !file.starts_with(['/', '$']) {
                *file = format!("{directory}/{file}");
            }
        }
        Ok(section)
    }

    fn files(&mut self) -> impl Iterator<Item = &mut String> {
        let password = self.auth.iter_mut().map(|auth| &mut auth.password_file);
        let tls = self.tls.iter_mut().flat_map(|tls| [&mut tls.ca_file, &mut tls.cert_file, &mut tls.key_file]);
        password.chain(tls).flatten()
    }

    fn remove_secrets(&mut self) {
        if self.acl.iter().any(|grant| grant.contains("digest:")) {
            self.acl.clear();
            self.lacks_acl = true;
        }
        let Some(auth) = &mut self.auth else { return };
        // A pipe is gone once it has been read.
        let was_piped = auth.password_file.take_if(|path| is_pipe_name(path)).is_some();
        if was_piped || auth.password.as_deref().is_some_and(|password| !is_only_a_variable(password)) {
            auth.password = Some(format!("${{{PASSWORD_VARIABLE}}}"));
            self.needs_variable = true;
        }
    }

    /// What the user must do before the printed section works as the given one did.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.needs_variable {
            warnings.push(format!("the password is not printed; set {PASSWORD_VARIABLE}, or use `password_file`"));
        }
        if self.lacks_acl {
            warnings.push("`acl` is not printed, since it has the hash of a password; copy it from your file".into());
        }
        warnings
    }
}

fn is_pipe_name(path: &str) -> bool {
    path == "/dev/stdin" || path.starts_with("/dev/fd/") || path.starts_with("/proc/")
}

/// Whether the text is `${NAME}`, with no default or other text that may be a secret.
fn is_only_a_variable(text: &str) -> bool {
    let name = text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
    name.is_some_and(|name| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'))
}

fn absolute(path: &Path) -> anyhow::Result<String> {
    let path = std::path::absolute(Path::new(".").join(path))?;
    Ok(literal(&path.to_string_lossy()))
}
