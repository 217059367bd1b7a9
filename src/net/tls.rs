//! The client's side of TLS: whom to trust, what to present, and how to word a failure.

mod chain;
mod explain;
mod verify;
pub(super) mod x509;

use std::io;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::ClientConfig;
use tokio_rustls::rustls::client::Resumption;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::crypto::aws_lc_rs::sign::any_supported_type;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};

use self::chain::Authorities;
pub use self::explain::{Client, explain, explain_io};
use self::verify::Verifier;
use self::x509::Certificate;
use crate::model::check::{Identity, Trust};

/// The certificates and the key of a check, ready for handshakes. The system's authorities make it large.
pub struct Credentials {
    /// With `None`, any server is accepted.
    authorities: Option<Arc<Authorities>>,
    identity: Option<Arc<CertifiedKey>>,
}

/// Why certificates or a key cannot be used. No message quotes a file.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unusable {
    #[error("this host has no CA certificates; install the ca-certificates package, or give a `ca_file`")]
    NoSystemAuthorities,
    #[error("this file holds no PEM certificate")]
    NoCertificate,
    #[error("this file holds a TRUSTED CERTIFICATE; write it as a plain one, with `openssl x509 -in OLD -out NEW`")]
    TrustedForm,
    #[error("this file holds no PEM private key; name the file that does in `key_file`")]
    NoKey,
    #[error("this key is encrypted; write it without a password, with `openssl pkey`")]
    EncryptedKey,
    #[error("this kind of key is not supported; use RSA of 2,048 bits or more, ECDSA or Ed25519")]
    UnsupportedKey,
    #[error("this key does not belong to the first certificate in `cert_file`")]
    ForeignKey,
}

impl Credentials {
    /// It reads the disk if `trust` is [`Trust::System`].
    pub fn load(trust: &Trust, identity: Option<&Identity>) -> Result<Self, Unusable> {
        let trusted = match trust {
            Trust::System => Some(system_certificates()?),
            Trust::Pem(pem) => Some(certificates(&pem.0)?),
            Trust::Any => None,
        };
        Ok(Self {
            authorities: trusted.map(Authorities::new).map(Arc::new),
            identity: identity.map(certified_key).transpose()?.map(Arc::new),
        })
    }

    /// Asks for the first of `names`, and accepts a certificate for any of them. `protocols` are offered by ALPN.
    pub async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        stream: S,
        names: Vec<ServerName<'static>>,
        protocols: &[&[u8]],
    ) -> io::Result<TlsStream<S>> {
        let Some(asked_for) = names.first().cloned() else {
            return Err(io::Error::other("the host is no name that a certificate can have"));
        };
        let provider = default_provider();
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Verifier { authorities: self.authorities.clone(), names, algorithms };
        let builder = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match &self.identity {
            Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key.clone()))),
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
        config.resumption = Resumption::disabled();
        TlsConnector::from(Arc::new(config)).connect(asked_for, stream).await
    }
}

fn system_certificates() -> Result<Vec<CertificateDer<'static>>, Unusable> {
    let certificates = rustls_native_certs::load_native_certs().certs;
    if certificates.is_empty() { Err(Unusable::NoSystemAuthorities) } else { Ok(certificates) }
}

/// Reads the certificates of a PEM file, and passes over all else in it.
pub fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, Unusable> {
    let certificates = Vec::from_iter(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
    if !certificates.is_empty() {
        return Ok(certificates);
    }
    Err(if pem.contains("BEGIN TRUSTED CERTIFICATE") { Unusable::TrustedForm } else { Unusable::NoCertificate })
}

/// Pairs a client certificate with its key. The library's own pairing refuses a certificate of X.509 version 1.
pub fn certified_key(identity: &Identity) -> Result<CertifiedKey, Unusable> {
    let chain = certificates(&identity.chain.0)?;
    let key = match PrivateKeyDer::from_pem_slice(identity.key.0.as_bytes()) {
        Ok(key) => any_supported_type(&key).map_err(|_| Unusable::UnsupportedKey)?,
        Err(_) if identity.key.0.contains("ENCRYPTED") => return Err(Unusable::EncryptedKey),
        Err(_) => return Err(Unusable::NoKey),
    };
    let own = Certificate::parse(&chain[0]).ok_or(Unusable::NoCertificate)?;
    if key.public_key().is_some_and(|public| *public != *own.key_info()) {
        return Err(Unusable::ForeignKey);
    }
    Ok(CertifiedKey::new(chain, key))
}
