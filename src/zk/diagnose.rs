//! Finding out why a server gave no session, which the client crate does not tell.

use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{self, CertificateError, ClientConfig, RootCertStore};

use super::relay;
use super::route::Route;
use crate::config::zookeeper::{Tls, Zookeeper};
use crate::model::Endpoint;
use crate::net::resolver::{self, Resolution, User};
use crate::net::tls::{Client, certificates, explain_io};

/// In TLS 1.3 the server judges our certificate after the handshake has ended on our side.
const VERDICT_WAIT: Duration = Duration::from_millis(300);
const NO_SESSION: &str = "it accepts connections but gives no session: it has no quorum or too many clients";

/// Makes a plain TCP connection, which shows that something listens there.
pub async fn open(server: &Endpoint) -> io::Result<TcpStream> {
    let Resolution { addresses, failure } = resolver::resolve(&server.host, User::Zookeeper, Duration::ZERO).await;
    if let Some(failure) = failure
        && addresses.is_empty()
    {
        return Err(io::Error::other(failure));
    }
    let addresses = Vec::from_iter(addresses.into_iter().map(|ip| SocketAddr::new(ip, server.port)));
    TcpStream::connect(&addresses[..]).await
}

/// Gives the likeliest cause, in words for the operator.
pub async fn diagnose(settings: &Zookeeper, route: &Route) -> String {
    match (open(&route.address).await, &settings.tls) {
        (Err(error), _) => error.to_string(),
        (Ok(_), None) => format!("{NO_SESSION}, or the port needs TLS"),
        (Ok(stream), Some(tls)) => match try_tls(stream, tls, route).await {
            Ok(()) => format!("{NO_SESSION}, or it does not accept our certificate"),
            Err(error) => explain_io(&error, Client::Zookeeper),
        },
    }
}

/// Notes in `route` whether the crate refuses the server's certificate by a rule that a relay does not have.
pub async fn judge_certificate(tls: &Tls, route: &mut Route, patience: Duration) {
    // Only the crate reads revocation lists.
    if tls.ca.0.contains("BEGIN X509 CRL") {
        return;
    }
    let began = Instant::now();
    let Ok(Ok(stream)) = timeout(patience, open(&route.address)).await else { return };
    match timeout(patience, strict_handshake(stream, tls, &route.address.host)).await {
        Ok(Err(error)) if is_over_name_or_form(&error) => route.is_relayed = true,
        _ => route.judged_at = Some(began),
    }
}

fn is_over_name_or_form(error: &io::Error) -> bool {
    let cause = error.get_ref().and_then(|inner| inner.downcast_ref());
    let Some(rustls::Error::InvalidCertificate(refusal)) = cause else { return false };
    matches!(refusal, CertificateError::NotValidForNameContext { .. } | CertificateError::Other(_))
}

async fn try_tls(stream: TcpStream, tls: &Tls, route: &Route) -> io::Result<()> {
    let host = &route.address.host;
    let mut stream = if route.is_relayed {
        relay::handshake(stream, tls, host).await?
    } else {
        strict_handshake(stream, tls, host).await?
    };
    match timeout(VERDICT_WAIT, stream.read_u8()).await {
        Ok(Err(alert)) if alert.kind() == io::ErrorKind::InvalidData => Err(alert),
        _ => Ok(()),
    }
}

async fn strict_handshake(stream: TcpStream, tls: &Tls, host: &str) -> io::Result<TlsStream<TcpStream>> {
    let config = client_config(tls).map_err(io::Error::other)?;
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    TlsConnector::from(Arc::new(config)).connect(name, stream).await
}

/// It judges certificates as the client crate does, which is more strictly than the checks do.
fn client_config(tls: &Tls) -> Result<ClientConfig, Box<dyn Error + Send + Sync>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(&tls.ca.0)?);
    let builder = ClientConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    let Some((chain, key)) = &tls.identity else { return Ok(builder.with_no_client_auth()) };
    Ok(builder.with_client_auth_cert(certificates(&chain.0)?, PrivateKeyDer::from_pem_slice(key.0.as_bytes())?)?)
}
