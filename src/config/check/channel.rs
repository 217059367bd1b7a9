//! The keys that `http` and `grpc` checks share: the socket, TLS and the headers.

use hyper::header::{HeaderName, HeaderValue};
use serde_saphyr::Location;
use socket2::SockAddr;
use tokio_rustls::rustls::pki_types;

use super::CheckFile;
use crate::config::value::{FromText, InvalidValue, Problem, Reader};
use crate::model::Secret;
use crate::model::check::{Channel, Identity, Tls, Trust};
use crate::net::tls::{self, Unusable};

impl CheckFile {
    pub(super) fn channel(&self, uses_tls: bool, reader: &Reader) -> Result<Channel, Problem> {
        let unix_socket = reader.path(&self.unix_socket)?;
        if let (Some(written), Some(path)) = (&self.unix_socket, &unix_socket)
            && SockAddr::unix(path).is_err()
        {
            return Err(written.problem("a socket's path has at most 107 bytes; move it, or link to it"));
        }
        let tls = self.tls_settings(uses_tls, reader)?;
        Ok(Channel { unix_socket, tls, headers: self.headers(reader)?, quotes_reply: reader.is_for_file() })
    }

    /// The place of a key that is of no use without TLS, if one is given.
    pub(super) fn key_that_needs_tls(&self, reader: &Reader) -> Result<Option<Location>, Problem> {
        if let Some(name) = &self.server_name
            && reader.unless_empty(name)?.is_some()
        {
            return Ok(Some(name.location()));
        }
        for file in [&self.cert_file, &self.key_file].into_iter().flatten() {
            if reader.unless_empty(file)?.is_some() {
                return Ok(Some(file.location()));
            }
        }
        Ok(None)
    }

    fn headers(&self, reader: &Reader) -> Result<Vec<(String, Secret)>, Problem> {
        let mut headers = Vec::new();
        for (name, written) in self.headers.iter().flatten() {
            let value = reader.get(written)?;
            if HeaderName::try_from(name).is_err() || HeaderValue::try_from(&value).is_err() {
                return Err(written.problem(format!("{name:?} with this value is not a valid HTTP header")));
            }
            if name.eq_ignore_ascii_case("transfer-encoding") {
                return Err(written.problem("a check sends its body whole, with a length; remove `Transfer-Encoding`"));
            }
            headers.push((name.clone(), Secret(value)));
        }
        Ok(headers)
    }

    fn tls_settings(&self, uses_tls: bool, reader: &Reader) -> Result<Option<Tls>, Problem> {
        if !uses_tls {
            return match self.key_that_needs_tls(reader)? {
                Some(place) => {
                    Err(Problem::at(place, "this key needs TLS; use an https:// URL, or a path without `tls: false`"))
                }
                None => Ok(None),
            };
        }
        let server_name = reader.optional(&self.server_name)?.map(|ServerName(name)| name);
        Ok(Some(Tls { trust: self.trust(reader)?, server_name, identity: self.identity(reader)? }))
    }

    fn trust(&self, reader: &Reader) -> Result<Trust, Problem> {
        let verifies = reader.or(&self.verify, true)?;
        let pem = reader.file(&self.ca_file)?;
        if !verifies {
            return Ok(Trust::Any);
        }
        let (Some(written), Some(pem)) = (&self.ca_file, pem) else { return Ok(Trust::System) };
        tls::certificates(&pem.0).map_err(|why| written.problem(why))?;
        Ok(Trust::Pem(pem))
    }

    fn identity(&self, reader: &Reader) -> Result<Option<Identity>, Problem> {
        let key = reader.file(&self.key_file)?;
        let (Some(cert_file), Some(chain)) = (&self.cert_file, reader.file(&self.cert_file)?) else {
            return match (&self.key_file, key) {
                (Some(key_file), Some(_)) => Err(key_file.problem("`key_file` needs a `cert_file`")),
                _ => Ok(None),
            };
        };
        let identity = Identity { key: key.unwrap_or_else(|| chain.clone()), chain };
        match tls::certified_key(&identity) {
            Ok(_) => Ok(Some(identity)),
            Err(why @ (Unusable::NoCertificate | Unusable::TrustedForm)) => Err(cert_file.problem(why)),
            Err(why) => Err(self.key_file.as_ref().unwrap_or(cert_file).problem(why)),
        }
    }
}

/// A name that a certificate can be for.
pub struct ServerName(String);

impl FromText for ServerName {
    fn from_text(text: &str) -> Result<Self, InvalidValue> {
        let name = text.trim();
        pki_types::ServerName::try_from(name)
            .map_err(|_| "use a host name or an IP address, with no port and no `*`")?;
        Ok(Self(name.into()))
    }
}
