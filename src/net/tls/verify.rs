//! Judging a server's certificate as curl does.
//!
//! The TLS library follows the rules of the public web. Private services often have certificates that curl accepts
//! and those rules do not: self-signed ones that are marked as a CA, ones of X.509 version 1, and ones with only a CN.

use std::sync::Arc;

use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::{CertificateError, DigitallySignedStruct, Error, OtherError, SignatureScheme};

use super::chain::{Authorities, NOT_FOR_SERVERS};
use super::x509::Certificate;

/// Judges the server of one connection.
#[derive(Debug)]
pub struct Verifier {
    /// With `None`, any server is accepted.
    pub authorities: Option<Arc<Authorities>>,
    /// The certificate must be for one of these.
    pub names: Vec<ServerName<'static>>,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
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
            authorities.verify(encoded, intermediates, self.algorithms.all, now).map_err(refusal)?;
            self.check_name(&parse(encoded)?, asked_for)?;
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

/// Gives the error that rustls itself would, so that checks and ZooKeeper share the explanations.
fn refusal(error: webpki::Error) -> CertificateError {
    use webpki::Error as Rule;
    match error {
        Rule::UnknownIssuer => CertificateError::UnknownIssuer,
        Rule::CertExpired { time, not_after } => CertificateError::ExpiredContext { time, not_after },
        Rule::CertNotValidYet { time, not_before } => CertificateError::NotValidYetContext { time, not_before },
        NOT_FOR_SERVERS | Rule::RequiredEkuNotFoundContext(_) => CertificateError::InvalidPurpose,
        Rule::InvalidSignatureForPublicKey
        | Rule::UnsupportedSignatureAlgorithmContext(_)
        | Rule::UnsupportedSignatureAlgorithmForPublicKeyContext(_) => CertificateError::BadSignature,
        other => CertificateError::Other(OtherError(Arc::new(other))),
    }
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
