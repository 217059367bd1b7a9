//! The few fields of a certificate that its verification needs. The TLS library shows none, and refuses version 1.

use std::net::IpAddr;
use std::time::Duration;

use der::asn1::{AnyRef, GeneralizedTime, UtcTime};
use der::{Decode, Reader, SliceReader};
use tokio_rustls::rustls::pki_types::SignatureVerificationAlgorithm;

/// These are object identifiers, each with its tag and length.
const COMMON_NAME: &[u8] = &[6, 3, 0x55, 4, 3];
const ALTERNATIVE_NAMES: &[u8] = &[6, 3, 0x55, 29, 17];
const NAME_CONSTRAINTS: &[u8] = &[6, 3, 0x55, 29, 30];

const VERSION_TAG: u8 = 0xa0;
const EXTENSIONS_TAG: u8 = 0xa3;
const DNS_NAME_TAG: u8 = 0x82;
const IP_ADDRESS_TAG: u8 = 0x87;

/// A view of an X.509 certificate of any version. Parsing verifies nothing.
pub struct Certificate<'a> {
    /// These count from the Unix epoch.
    pub not_before: Duration,
    pub not_after: Duration,
    /// Its whole `SubjectPublicKeyInfo`.
    pub key_info: &'a [u8],
    issuer: &'a [u8],
    subject: &'a [u8],
    extensions: Vec<&'a [u8]>,
    signed_part: &'a [u8],
    signature_algorithm: &'a [u8],
    signature: &'a [u8],
}

impl<'a> Certificate<'a> {
    pub fn parse(encoded: &'a [u8]) -> Option<Self> {
        let [signed_part, signature_algorithm, signature] = fields(encoded)?[..] else { return None };
        let mut signed = fields(signed_part)?;
        if signed.first()?.starts_with(&[VERSION_TAG]) {
            signed.remove(0);
        }
        let [_serial, _algorithm, issuer, validity, subject, key_info, ref optional @ ..] = signed[..] else {
            return None;
        };
        let [not_before, not_after] = fields(validity)?[..] else { return None };
        let extensions = match optional.iter().find(|field| field.starts_with(&[EXTENSIONS_TAG])) {
            Some(extensions) => fields(content(extensions)?)?,
            None => Vec::new(),
        };
        Some(Self {
            // The decoder refuses a time before 1970, which some tools write for "always".
            not_before: time(not_before).unwrap_or_default(),
            not_after: time(not_after)?,
            key_info,
            issuer,
            subject,
            extensions,
            signed_part,
            signature_algorithm: content(signature_algorithm)?,
            signature: bits(signature)?,
        })
    }

    /// The hosts that it is for: its alternative names or, if it has none, its common name.
    pub fn hosts(&self) -> Vec<String> {
        let mut hosts = Vec::new();
        if let Some(extension) = self.extension(ALTERNATIVE_NAMES) {
            // A list that cannot be read must not give way to the common name.
            let Some(names) = fields(extension) else { return hosts };
            hosts.extend(names.into_iter().filter_map(host_in));
        }
        if hosts.is_empty() {
            hosts.extend(self.common_name());
        }
        hosts
    }

    /// Whether `issuer` has signed it, and has no limits on the names that it may sign for.
    pub fn is_issued_by(&self, issuer: &Certificate, algorithms: &[&dyn SignatureVerificationAlgorithm]) -> bool {
        if self.issuer != issuer.subject || issuer.extension(NAME_CONSTRAINTS).is_some() {
            return false;
        }
        let mut named =
            algorithms.iter().filter(|algorithm| *algorithm.signature_alg_id() == *self.signature_algorithm);
        named.any(|algorithm| issuer.has_signed(self.signed_part, self.signature, *algorithm))
    }

    /// Whether its key has made this signature of the message.
    pub fn has_signed(&self, message: &[u8], signature: &[u8], algorithm: &dyn SignatureVerificationAlgorithm) -> bool {
        let [kind, key] = fields(self.key_info).unwrap_or_default()[..] else { return false };
        let suits_key = content(kind) == Some(&algorithm.public_key_alg_id());
        suits_key && bits(key).is_some_and(|key| algorithm.verify_signature(key, message, signature).is_ok())
    }

    fn extension(&self, wanted: &[u8]) -> Option<&'a [u8]> {
        self.extensions.iter().find_map(|extension| value_if(wanted, extension))
    }

    /// The last one is the most specific.
    fn common_name(&self) -> Option<String> {
        let attributes = fields(self.subject)?.into_iter().filter_map(fields).flatten();
        let name = attributes.rev().find_map(|attribute| value_if(COMMON_NAME, attribute))?;
        Some(String::from_utf8_lossy(name).into())
    }
}

/// The value of an extension or an attribute, if that has the wanted identifier.
fn value_if<'a>(wanted: &[u8], pair: &'a [u8]) -> Option<&'a [u8]> {
    match fields(pair)?[..] {
        [identifier, .., value] if identifier == wanted => content(value),
        _ => None,
    }
}

fn host_in(alternative_name: &[u8]) -> Option<String> {
    let name = content(alternative_name)?;
    match (*alternative_name.first()?, name.len()) {
        (DNS_NAME_TAG, _) => Some(String::from_utf8_lossy(name).into()),
        (IP_ADDRESS_TAG, 4) => Some(IpAddr::from(*name.first_chunk::<4>()?).to_string()),
        (IP_ADDRESS_TAG, 16) => Some(IpAddr::from(*name.first_chunk::<16>()?).to_string()),
        _ => None,
    }
}

/// A DER value without its tag and length.
fn content(value: &[u8]) -> Option<&[u8]> {
    AnyRef::from_der(value).ok().map(AnyRef::value)
}

/// The values in a sequence or a set, each with its tag and length.
fn fields(value: &[u8]) -> Option<Vec<&[u8]>> {
    let mut reader = SliceReader::new(content(value)?).ok()?;
    let mut fields = Vec::new();
    while !reader.is_finished() {
        fields.push(reader.tlv_bytes().ok()?);
    }
    Some(fields)
}

/// The bytes of a bit string, whose first byte counts the unused bits.
fn bits(value: &[u8]) -> Option<&[u8]> {
    content(value)?.strip_prefix(&[0])
}

fn time(value: &[u8]) -> Option<Duration> {
    match UtcTime::from_der(value) {
        Ok(time) => Some(time.to_unix_duration()),
        Err(_) => GeneralizedTime::from_der(value).ok().map(|time| time.to_unix_duration()),
    }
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
        assert_eq!((certificate.not_after - certificate.not_before).as_secs(), 36_500 * 86_400);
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
