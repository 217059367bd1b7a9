//! The few fields of a certificate that its verification needs. The TLS library shows none, and refuses version 1.

use std::net::IpAddr;
use std::time::Duration;

use tokio_rustls::rustls::pki_types::SignatureVerificationAlgorithm;
use x509_parser::prelude::{
    ASN1Time, AlgorithmIdentifier, FromDer, GeneralName, ParsedExtension, X509Certificate, X509Version,
};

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
        match self.alternative_hosts() {
            Some(hosts) if hosts.is_empty() => {
                // The last one is the most specific.
                let common_name = self.0.subject().iter_common_name().last();
                Vec::from_iter(common_name.map(|name| String::from_utf8_lossy(name.as_slice()).into()))
            }
            // A list that cannot be read must not give way to the common name.
            hosts => hosts.unwrap_or_default(),
        }
    }

    pub fn has_alternative_hosts(&self) -> bool {
        self.alternative_hosts().is_some_and(|hosts| !hosts.is_empty())
    }

    /// Gives `None` if the list cannot be read.
    fn alternative_hosts(&self) -> Option<Vec<String>> {
        let Some(list) = self.0.subject_alternative_name().ok()? else { return Some(Vec::new()) };
        Some(list.value.general_names.iter().filter_map(host_in).collect())
    }

    /// Whether it may sign certificates. Old roots say so by their `keyUsage` alone, or have no extensions at all.
    pub fn is_authority(&self) -> bool {
        let (Ok(constraints), Ok(usage)) = (self.0.basic_constraints(), self.0.key_usage()) else { return false };
        let is_old_root = self.0.version() == X509Version::V1 && self.0.subject() == self.0.issuer();
        let is_marked = constraints.map_or(usage.is_some() || is_old_root, |constraints| constraints.value.ca);
        is_marked && usage.is_none_or(|usage| usage.value.key_cert_sign())
    }

    /// The most intermediate certificates that may stand below it.
    pub fn max_depth(&self) -> Option<u32> {
        self.0.basic_constraints().ok()??.value.path_len_constraint
    }

    pub fn constrains_names(&self) -> bool {
        !matches!(self.0.name_constraints(), Ok(None))
    }

    /// Whether its `extendedKeyUsage` lets it stand in a server's chain.
    pub fn allows_server_auth(&self) -> bool {
        self.0.extended_key_usage().is_ok_and(|usage| usage.is_none_or(|usage| usage.value.server_auth))
    }

    /// Whether its `keyUsage` and `nsCertType` let it be a server's own.
    pub fn has_key_for_serving(&self) -> bool {
        let has_readable_usage = self.0.key_usage().is_ok();
        has_readable_usage
            && self.0.extensions().iter().all(|extension| match extension.parsed_extension() {
                ParsedExtension::KeyUsage(usage) => {
                    usage.digital_signature() || usage.key_encipherment() || usage.key_agreement()
                }
                ParsedExtension::NSCertType(kind) => kind.ssl_server(),
                _ => true,
            })
    }

    /// Whether it has a critical extension that OpenSSL does not accept as such.
    pub fn has_unknown_critical_extension(&self) -> bool {
        use ParsedExtension as Known;
        let mut critical = self.0.extensions().iter().filter(|extension| extension.critical);
        critical.any(|extension| {
            !matches!(
                extension.parsed_extension(),
                Known::BasicConstraints(_)
                    | Known::KeyUsage(_)
                    | Known::ExtendedKeyUsage(_)
                    | Known::NSCertType(_)
                    | Known::SubjectAlternativeName(_)
                    | Known::NameConstraints(_)
                    | Known::CRLDistributionPoints(_)
                    | Known::CertificatePolicies(_)
                    | Known::PolicyConstraints(_)
                    | Known::PolicyMappings(_)
                    | Known::InhibitAnyPolicy(_)
            )
        })
    }

    /// Whether `issuer` has signed it, rightly or not.
    pub fn is_issued_by(&self, issuer: &Certificate, algorithms: &[&dyn SignatureVerificationAlgorithm]) -> bool {
        if self.0.issuer().as_raw() != issuer.0.subject().as_raw() {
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
        // An address that is listed as a DNS name stands for no host. With its prefix it matches none, and shows why.
        GeneralName::DNSName(name) if name.trim_end_matches('.').parse::<IpAddr>().is_ok() => {
            Some(format!("DNS:{name}"))
        }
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
