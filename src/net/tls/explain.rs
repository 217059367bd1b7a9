//! TLS failures in words, each with its cure.

use std::io::{self, ErrorKind};

use tokio_rustls::rustls::pki_types::UnixTime;
use tokio_rustls::rustls::{AlertDescription, CertificateError, Error, OtherError};

use crate::model::Timestamp;

const MAX_NAMES_SHOWN: usize = 5;
const MODERN_CIPHERS: &str =
    "let it offer TLS 1.3, or TLS 1.2 with AES-GCM or ChaCha20, and ECDHE on X25519, P-256 or P-384";

/// Whose connection failed, which decides the settings that can cure it.
#[derive(Clone, Copy, PartialEq)]
pub enum Client {
    Check,
    Zookeeper,
}

impl Client {
    fn choose(self, for_check: &'static str, for_zookeeper: &'static str) -> &'static str {
        if self == Self::Check { for_check } else { for_zookeeper }
    }

    fn cure_for_plain_port(self) -> &'static str {
        self.choose(
            "for a port without TLS, set `tls: false` or use an http:// URL",
            "check that this is the secure port",
        )
    }
}

/// Words the failure of a handshake.
pub fn explain_io(error: &io::Error, client: Client) -> String {
    if let Some(error) = error.get_ref().and_then(|inner| inner.downcast_ref()) {
        return explain(error, client);
    }
    match error.kind() {
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
            let other_cause = client.choose("; otherwise it may want a `server_name` or a `cert_file`", "");
            let cure = client.cure_for_plain_port();
            format!("TLS failed: the server closed the connection during the handshake; {cure}{other_cause}")
        }
        _ => format!("TLS failed: {error}"),
    }
}

pub fn explain(error: &Error, client: Client) -> String {
    let explanation = match error {
        Error::InvalidCertificate(error) => format!("invalid peer certificate: {}", explain_certificate(error, client)),
        Error::AlertReceived(alert) => format!("received fatal alert {alert:?}: {}", explain_alert(*alert, client)),
        Error::InvalidMessage(_) => format!("the server's reply is not TLS; {}", client.cure_for_plain_port()),
        Error::PeerIncompatible(_) => format!("the server's TLS is too old; {MODERN_CIPHERS}"),
        _ => format!("the server breaks the protocol's rules ({error}); see its log"),
    };
    format!("TLS failed: {explanation}")
}

fn explain_certificate(error: &CertificateError, client: Client) -> String {
    match error {
        CertificateError::UnknownIssuer => {
            let cure = client.choose(
                "put its CA, or the certificate itself, in `ca_file`, or set `verify: false`",
                "put its CA in `zookeeper.tls.ca_file`",
            );
            format!("no trusted authority has issued it, or the server leaves out an intermediate certificate; {cure}")
        }
        CertificateError::NotValidForNameContext { expected, presented } => {
            explain_name(&expected.to_str(), presented, client)
        }
        CertificateError::ExpiredContext { not_after, .. } => {
            format!("it, or its issuer's, expired at {}; renew it", date(*not_after))
        }
        CertificateError::NotValidYetContext { not_before, .. } => {
            format!("it is not valid before {}; check this host's clock", date(*not_before))
        }
        CertificateError::InvalidPurpose | CertificateError::InvalidPurposeContext { .. } => {
            "it, or its issuer's, is not meant for a server; reissue it with extendedKeyUsage=serverAuth and \
             keyUsage=digitalSignature"
                .into()
        }
        CertificateError::BadSignature
        | CertificateError::UnsupportedSignatureAlgorithmContext { .. }
        | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            "its signature is wrong or of a kind that is not supported; check that `ca_file` has the CA's present \
             certificate, or reissue it with SHA-256, no PSS padding, and a key of RSA 2048 or ECDSA P-256"
                .into()
        }
        _ => explain_rule(broken_rule(error), client),
    }
}

fn explain_rule(rule: Option<&webpki::Error>, client: Client) -> String {
    use webpki::Error as Rule;
    let explanation = match rule {
        Some(Rule::CaUsedAsEndEntity | Rule::UnsupportedCertVersion) => {
            let alternative = client.choose(", or put its direct issuer in `ca_file`", ", signed by a separate CA");
            return format!(
                "it is marked as a CA, or is of X.509 version 1; reissue it with basicConstraints=CA:FALSE and a \
                 subjectAltName{alternative}"
            );
        }
        Some(Rule::EndEntityUsedAsCa) => {
            "one of its issuers may not sign certificates; reissue that with basicConstraints=CA:TRUE and \
             keyUsage=keyCertSign"
        }
        Some(Rule::PathLenConstraintViolated | Rule::MaximumPathDepthExceeded) => {
            "its chain has more intermediate certificates than a CA's pathlen allows; reissue it from a higher CA"
        }
        Some(Rule::NameConstraintViolation) => {
            "its CA has name constraints; reissue it with basicConstraints=CA:FALSE and a subjectAltName within them"
        }
        Some(Rule::UnsupportedCriticalExtension) => {
            "it, or its issuer's, has a critical extension that is not supported; reissue it with that one not critical"
        }
        _ => "it, or its issuer's, is malformed; look at it with `openssl x509 -text` and reissue it",
    };
    format!("{explanation}{}", client.choose(", or set `verify: false`", ""))
}

fn explain_name(expected: &str, presented: &[String], client: Client) -> String {
    let shown = Vec::from_iter(presented.iter().take(MAX_NAMES_SHOWN).map(|name| bare_name(name)));
    let start = format!("it is not valid for name {expected:?}");
    if shown.is_empty() {
        return format!("{start}, since it has no subjectAltName; reissue it with one for that name");
    }
    let cure = client.choose("set `server_name` to one of those", "use one of those in `zookeeper.servers`");
    format!("{start}, only for {}; {cure}, or reissue it", shown.join(", "))
}

/// The library writes a name as `DnsName("a")` or `IpAddress(::1)`.
fn bare_name(name: &str) -> String {
    let inner = name.strip_suffix(')').and_then(|name| name.split_once('(')).map_or(name, |(_, inner)| inner);
    inner.trim_matches('"').escape_debug().to_string()
}

fn explain_alert(alert: AlertDescription, client: Client) -> String {
    use AlertDescription as Alert;
    let give_certificate =
        client.choose("give `cert_file` and `key_file`", "give `cert_file` and `key_file` in `zookeeper.tls`");
    let give_name = client.choose("set `server_name` to one that it serves", "use another in `zookeeper.servers`");
    match alert {
        Alert::CertificateRequired => format!("the server wants a client certificate; {give_certificate}"),
        Alert::CertificateExpired => "the client certificate has expired; renew the one in `cert_file`".into(),
        Alert::BadCertificate
        | Alert::UnsupportedCertificate
        | Alert::CertificateRevoked
        | Alert::CertificateUnknown
        | Alert::UnknownCA
        | Alert::DecryptError
        | Alert::AccessDenied => {
            format!("the server wants a client certificate from a CA that it trusts; {give_certificate}")
        }
        Alert::UnrecognisedName => format!("the server does not serve the name that was asked for; {give_name}"),
        Alert::ProtocolVersion | Alert::InsufficientSecurity => {
            format!("the server's TLS is too old; {MODERN_CIPHERS}")
        }
        Alert::NoApplicationProtocol => {
            "the server offers another protocol by ALPN; check the port, and that a gRPC server offers h2".into()
        }
        // Servers send these two for all three causes.
        Alert::HandshakeFailure | Alert::InternalError => format!(
            "if the server wants a client certificate, {give_certificate}; if it demands a name, {give_name}; \
             otherwise {MODERN_CIPHERS}"
        ),
        _ => "the server ended the connection; see its log".into(),
    }
}

fn broken_rule(error: &CertificateError) -> Option<&webpki::Error> {
    let CertificateError::Other(OtherError(cause)) = error else { return None };
    cause.downcast_ref()
}

fn date(time: UnixTime) -> String {
    Timestamp(time.as_secs().saturating_mul(1000)).rfc3339()
}
