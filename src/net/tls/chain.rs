//! Whether a trusted authority stands behind a server's certificate.
//!
//! The library builds the chain. It takes a trusted certificate for a name and a key alone, and reads no `keyUsage`,
//! so the rules that OpenSSL has for every issuer are added here.

use tokio_rustls::rustls::RootCertStore;
use tokio_rustls::rustls::pki_types::{CertificateDer, SignatureVerificationAlgorithm, UnixTime};
use webpki::{EndEntityCert, Error, KeyUsage, VerifiedPath};

use super::x509::Certificate;

type Algorithms<'a> = &'a [&'a dyn SignatureVerificationAlgorithm];

/// The certificates that are trusted, both as issuers and as a server's own.
#[derive(Debug)]
pub struct Authorities {
    certificates: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
}

impl Authorities {
    pub fn new(certificates: Vec<CertificateDer<'static>>) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().map(|certificate| CertificateDer::from(&**certificate)));
        Self { certificates, roots }
    }

    /// Judges everything about a server's certificate but its name.
    pub fn verify(
        &self,
        encoded: &CertificateDer,
        intermediates: &[CertificateDer],
        algorithms: Algorithms,
        now: UnixTime,
    ) -> Result<(), Error> {
        let leaf = parse(encoded)?;
        check_any(&leaf, now)?;
        if !leaf.has_key_for_serving() {
            return Err(NOT_FOR_SERVERS);
        }
        if self.certificates.iter().any(|trusted| **trusted == **encoded) {
            return Ok(());
        }
        // A self-signed certificate has no other issuer, not even an earlier one with the same name and key.
        if leaf.is_issued_by(&leaf, algorithms) {
            return Err(Error::UnknownIssuer);
        }
        let by_web_rules = EndEntityCert::try_from(encoded).and_then(|end_entity| {
            let check_path = |path: &VerifiedPath| self.check_path(&leaf, path, now);
            let usage = KeyUsage::server_auth();
            let roots = &self.roots.roots;
            end_entity.verify_for_usage(algorithms, roots, intermediates, now, usage, None, Some(&check_path))?;
            Ok(())
        });
        let Err(unusual_form @ (Error::CaUsedAsEndEntity | Error::UnsupportedCertVersion)) = by_web_rules else {
            return by_web_rules;
        };

        // Building a chain is left to the library, so such a certificate needs a trusted issuer of its own.
        let trusted = self.certificates.iter().filter_map(|trusted| Certificate::parse(trusted));
        let issuers = trusted.filter(|issuer| leaf.is_issued_by(issuer, algorithms));
        let if_none = if intermediates.is_empty() { Error::UnknownIssuer } else { unusual_form };
        // Only the library can hold names against constraints.
        any_passes(issuers.map(|issuer| check_issuer(&issuer, 0, false, now)), if_none)
    }

    fn check_path(&self, leaf: &Certificate, path: &VerifiedPath, now: UnixTime) -> Result<(), Error> {
        // The library holds alternative names against constraints, but no common name.
        let are_names_checked = leaf.has_alternative_hosts();
        let mut depth = 0;
        for intermediate in path.intermediate_certificates() {
            check_issuer(&parse(&intermediate.der())?, depth, are_names_checked, now)?;
            depth += 1;
        }
        // A renewed authority may stand in the file beside its expired self.
        let is_root = |trusted: &&CertificateDer| {
            webpki::anchor_from_trusted_cert(trusted).is_ok_and(|anchor| anchor == *path.anchor())
        };
        let roots = self.certificates.iter().filter(is_root);
        any_passes(roots.map(|root| check_issuer(&parse(root)?, depth, are_names_checked, now)), Error::UnknownIssuer)
    }
}

/// The library's own error for a wrong purpose cannot be made outside it, so this one stands for both.
pub const NOT_FOR_SERVERS: Error = Error::EmptyEkuExtension;

fn parse(encoded: &[u8]) -> Result<Certificate<'_>, Error> {
    Certificate::parse(encoded).ok_or(Error::BadDer)
}

fn any_passes(verdicts: impl Iterator<Item = Result<(), Error>>, if_none: Error) -> Result<(), Error> {
    verdicts.reduce(Result::or).unwrap_or(Err(if_none))
}

/// `depth` counts the intermediate certificates between the issuer and the server's.
fn check_issuer(issuer: &Certificate, depth: u32, are_names_checked: bool, now: UnixTime) -> Result<(), Error> {
    check_any(issuer, now)?;
    if !issuer.is_authority() {
        return Err(Error::EndEntityUsedAsCa);
    }
    if issuer.max_depth().is_some_and(|limit| depth > limit) {
        return Err(Error::PathLenConstraintViolated);
    }
    if issuer.constrains_names() && !are_names_checked {
        return Err(Error::NameConstraintViolation);
    }
    Ok(())
}

/// These rules hold for every certificate of a chain.
fn check_any(certificate: &Certificate, time: UnixTime) -> Result<(), Error> {
    let not_before = UnixTime::since_unix_epoch(certificate.not_before());
    let not_after = UnixTime::since_unix_epoch(certificate.not_after());
    if time < not_before {
        return Err(Error::CertNotValidYet { time, not_before });
    }
    if time > not_after {
        return Err(Error::CertExpired { time, not_after });
    }
    if certificate.has_unknown_critical_extension() {
        return Err(Error::UnsupportedCriticalExtension);
    }
    if !certificate.allows_server_auth() {
        return Err(NOT_FOR_SERVERS);
    }
    Ok(())
}
