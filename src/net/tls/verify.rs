//! Judging a server's certificate as curl does.
//!
//! The TLS library follows the rules of the public web. Private services often have certificates that curl accepts
//! and those rules do not: self-signed ones that are marked as a CA, ones of X.509 version 1, and ones with only a CN.

use std::sync::Arc;

use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::client::verify_server_cert_signed_by_trust_anchor;
use tokio_rustls::rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::explain::is_unusual_form;
use super::x509::Certificate;

/// The certificates that are trusted, both as issuers and as a server's own.
#[derive(Debug)]
pub struct Authorities {
    certificates: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
}

/// Judges the server of one connection.
#[derive(Debug)]
pub struct Verifier {
    /// With `None`, any server is accepted.
    pub authorities: Option<Arc<Authorities>>,
    /// The certificate must be for one of these.
    pub names: Vec<ServerName<'static>>,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl Authorities {
    pub fn new(certificates: Vec<CertificateDer<'static>>) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().map(|certificate| CertificateDer::from(&**certificate)));
        Self { certificates, roots }
    }
}

impl Verifier {
    fn check_issuer(
        &self,
        authorities: &Authorities,
        encoded: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<(), Error> {
        if authorities.certificates.iter().any(|trusted| **trusted == **encoded) {
            return Ok(());
        }
        let algorithms = self.algorithms.all;
        let by_web_rules = ParsedCertificate::try_from(encoded).and_then(|parsed| {
            verify_server_cert_signed_by_trust_anchor(&parsed, &authorities.roots, intermediates, now, algorithms)
        });
        if !matches!(&by_web_rules, Err(Error::InvalidCertificate(error)) if is_unusual_form(error)) {
            return by_web_rules;
        }
        // Building a chain is left to the library, so such a certificate needs a trusted issuer of its own.
        let certificate = parse(encoded)?;
        let mut issuers = authorities.certificates.iter().filter_map(|trusted| Certificate::parse(trusted));
        if issuers.any(|issuer| certificate.is_issued_by(&issuer, algorithms)) {
            return Ok(());
        }
        if intermediates.is_empty() { Err(CertificateError::UnknownIssuer.into()) } else { by_web_rules }
    }

    fn check_name(&self, certificate: &Certificate, asked_for: &ServerName) -> Result<(), CertificateError> {
        let presented = certificate.hosts();
        for name in &self.names {
            if presented.iter().any(|pattern| covers(pattern, name)) {
                return Ok(());
            }
        }
        Err(CertificateError::NotValidForNameContext { expected: asked_for.to_owned(), presented })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        encoded: &CertificateDer,
        intermediates: &[CertificateDer],
        asked_for: &ServerName,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(authorities) = &self.authorities {
            let certificate = parse(encoded)?;
            check_dates(&certificate, now)?;
            self.check_issuer(authorities, encoded, intermediates, now)?;
            self.check_name(&certificate, asked_for)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        encoded: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.authorities.is_none() {
            return Ok(HandshakeSignatureValid::assertion());
        }
        let certificate = parse(encoded)?;
        let of_scheme = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        for algorithm in of_scheme.flat_map(|(_, algorithms)| *algorithms) {
            if certificate.has_signed(message, signed.signature(), *algorithm) {
                return Ok(HandshakeSignatureValid::assertion());
            }
        }
        Err(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        encoded: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.authorities.is_none() {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls13_signature_with_raw_key(message, &parse(encoded)?.key_info().into(), signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn parse(encoded: &[u8]) -> Result<Certificate<'_>, CertificateError> {
    Certificate::parse(encoded).ok_or(CertificateError::BadEncoding)
}

fn check_dates(certificate: &Certificate, time: UnixTime) -> Result<(), CertificateError> {
    let not_before = UnixTime::since_unix_epoch(certificate.not_before());
    let not_after = UnixTime::since_unix_epoch(certificate.not_after());
    if time < not_before {
        return Err(CertificateError::NotValidYetContext { time, not_before });
    }
    if time > not_after {
        return Err(CertificateError::ExpiredContext { time, not_after });
    }
    Ok(())
}

/// Whether a host in a certificate stands for this name. A wildcard stands for one label, below at least two others.
fn covers(pattern: &str, name: &ServerName) -> bool {
    let pattern = pattern.trim_end_matches('.');
    let text = name.to_str();
    let text = text.trim_end_matches('.');
    match (pattern.strip_prefix("*."), name) {
        (Some(domain), ServerName::DnsName(_)) if domain.contains('.') => {
            text.split_once('.').is_some_and(|(_, parent)| parent.eq_ignore_ascii_case(domain))
        }
        _ => text.eq_ignore_ascii_case(pattern),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_covers_one_label_of_a_dns_name() {
        for (pattern, name, expected) in [
            ("Shop.example", "shop.example.", true),
            ("*.shop.example", "a.shop.example", true),
            ("*.shop.example", "shop.example", false),
            ("*.shop.example", "a.b.shop.example", false),
            ("*.example", "shop.example", false),
            ("*.0.0.1", "127.0.0.1", false),
            ("::1", "0::1", true),
        ] {
            assert_eq!(covers(pattern, &name.try_into().unwrap()), expected, "{pattern} and {name}");
        }
    }
}
