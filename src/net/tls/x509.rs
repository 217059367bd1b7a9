//! The few fields of a certificate that its verification needs. The TLS library shows none, and refuses version 1.

use std::net::IpAddr;
use std::time::Duration;

use tokio_rustls::rustls::pki_types::SignatureVerificationAlgorithm;
use x509_parser::prelude::{ASN1Time, AlgorithmIdentifier, FromDer, GeneralName, X509Certificate};

/// A view of an X.509 certificate of any version. Parsing verifies nothing.
pub struct Certificate<'a>(X509Certificate<'a>);

impl<'a> Certificate<'a> {
    pub fn parse(encoded: &'a [u8]) -> Option<Self> {
        let (_, parsed) = X509Certificate::from_der(encoded).ok()?;
        Some(Self(parsed))
    }

    /// It counts from the Unix epoch.
    pub fn not_before(&self) -> Duration {
        since_epoch(self.0.validity().not_before)
    }

    /// It counts from the Unix epoch.
    pub fn not_after(&self) -> Duration {
        since_epoch(self.0.validity().not_after)
    }

    /// Its whole `SubjectPublicKeyInfo`.
    pub fn key_info(&self) -> &'a [u8] {
        self.0.tbs_certificate.subject_pki.raw
    }

    /// The hosts that it is for: its alternative names or, if it has none, its common name.
    pub fn hosts(&self) -> Vec<String> {
        let mut hosts = Vec::new();
        match self.0.subject_alternative_name() {
            Ok(Some(extension)) => hosts.extend(extension.value.general_names.iter().filter_map(host_in)),
            Ok(None) => {}
            // A list that cannot be read must not give way to the common name.
            Err(_) => return hosts,
        }
        if hosts.is_empty() {
            // The last one is the most specific.
            let common_name = self.0.subject().iter_common_name().last();
            hosts.extend(common_name.map(|name| String::from_utf8_lossy(name.as_slice()).into()));
        }
        hosts
    }

    /// Whether `issuer` has signed it, and has no limits on the names that it may sign for.
    pub fn is_issued_by(&self, issuer: &Certificate, algorithms: &[&dyn SignatureVerificationAlgorithm]) -> bool {
        let is_unconstrained = matches!(issuer.0.name_constraints(), Ok(None));
        if self.0.issuer().as_raw() != issuer.0.subject().as_raw() || !is_unconstrained {
            return false;
        }
        let signed_part = self.0.tbs_certificate.as_ref();
        let mut named =
            algorithms.iter().filter(|algorithm| is_named(&self.0.signature_algorithm, &algorithm.signature_alg_id()));
        named.any(|algorithm| issuer.has_signed(signed_part, &self.0.signature_value.data, *algorithm))
    }

    /// Whether its key has made this signature of the message.
    pub fn has_signed(&self, message: &[u8], signature: &[u8], algorithm: &dyn SignatureVerificationAlgorithm) -> bool {
        let key = self.0.public_key();
        let suits_key = is_named(&key.algorithm, &algorithm.public_key_alg_id());
        suits_key && algorithm.verify_signature(&key.subject_public_key.data, message, signature).is_ok()
    }
}

/// The TLS library gives an identifier as the content of its DER sequence, which is always under 128 bytes.
fn is_named(identifier: &AlgorithmIdentifier, content: &[u8]) -> bool {
    const SEQUENCE: u8 = 0x30;
    let encoded = [&[SEQUENCE, content.len() as u8], content].concat();
    AlgorithmIdentifier::from_der(&encoded).is_ok_and(|(_, parsed)| parsed == *identifier)
}

fn host_in(alternative_name: &GeneralName) -> Option<String> {
    match *alternative_name {
        GeneralName::DNSName(name) => Some(name.into()),
        GeneralName::IPAddress(&[a, b, c, d]) => Some(IpAddr::from([a, b, c, d]).to_string()),
        GeneralName::IPAddress(octets) => Some(IpAddr::from(<[u8; 16]>::try_from(octets).ok()?).to_string()),
        _ => None,
    }
}

/// Some tools write a time before 1970 for "always".
fn since_epoch(time: ASN1Time) -> Duration {
    Duration::from_secs(time.timestamp().try_into().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn sample() -> Vec<u8> {
        super::super::certificates(include_str!("../../../tests/fixtures/certificate.pem")).unwrap()[0].to_vec()
    }

    #[test]
    fn the_names_and_the_signature_of_a_certificate_from_openssl_are_read() {
        let algorithms = tokio_rustls::rustls::crypto::aws_lc_rs::default_provider().signature_verification_algorithms;
        let mut encoded = sample();
        let certificate = Certificate::parse(&encoded).unwrap();
        assert_eq!(certificate.hosts(), ["*.shop.example", "127.0.0.1", "::1"]);
        assert_eq!((certificate.not_after() - certificate.not_before()).as_secs(), 36_500 * 86_400);
        assert!(certificate.is_issued_by(&certificate, algorithms.all));

        let name_at = encoded.windows(4).position(|window| window == b"shop").unwrap();
        encoded[name_at] = b'c';
        assert!(
            !Certificate::parse(&encoded)
                .unwrap()
                .is_issued_by(&Certificate::parse(&sample()).unwrap(), algorithms.all)
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_damaged_certificate_causes_no_panic(edits: Vec<(prop::sample::Index, u8)>) {
            let mut encoded = sample();
            for (place, byte) in edits {
                *place.get_mut(&mut encoded) = byte;
                if let Some(certificate) = Certificate::parse(&encoded) {
                    prop_assert!(certificate.hosts().len() < encoded.len());
                }
            }
        }
    }
}
