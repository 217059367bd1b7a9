//! TLS to a server whose certificate Java's client accepts and the client crate does not.
//!
//! The crate follows the rules of the public web, takes no other verifier, and can only dial an address. So the agent
//! makes the TLS connection itself, and the crate reaches it through a port on loopback.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use crate::config::zookeeper::Tls;
use crate::model::check::{Identity, Trust};
use crate::net::ends::Ends;
use crate::net::tls::Credentials;

/// Carries one connection of this process to the server. Dropping it cuts that connection.
pub struct Relay {
    pub address: SocketAddr,
    /// The crate sends its credentials to the port again when the connection breaks, so no one else may get the port.
    _listener: Arc<TcpListener>,
    _carrying: AbortOnDropHandle<()>,
}

impl Relay {
    pub async fn start(server: TlsStream<TcpStream>) -> io::Result<Self> {
        let listener = Arc::new(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?);
        let address = listener.local_addr()?;
        let carrying = AbortOnDropHandle::new(tokio::spawn(carry(listener.clone(), server)));
        Ok(Self { address, _listener: listener, _carrying: carrying })
    }
}

/// Judges the server's certificate as a check does.
pub async fn handshake(stream: TcpStream, tls: &Tls, host: &str) -> io::Result<TlsStream<TcpStream>> {
    let identity = tls.identity.clone().map(|(chain, key)| Identity { chain, key });
    let credentials = Credentials::load(&Trust::Pem(tls.ca.clone()), identity.as_ref()).map_err(io::Error::other)?;
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    stream.set_nodelay(true)?;
    credentials.connect(stream, vec![name], &[]).await
}

async fn carry(listener: Arc<TcpListener>, mut server: TlsStream<TcpStream>) {
    match accept_own(&listener).await {
        Ok(mut client) => _ = copy_bidirectional(&mut client, &mut server).await,
        Err(error) => warn!(%error, "cannot relay the connection to ZooKeeper; give its certificate a subjectAltName"),
    }
}

/// Any other process would act with our client certificate, so its connections are closed unread.
async fn accept_own(listener: &TcpListener) -> io::Result<TcpStream> {
    loop {
        let (stream, caller) = listener.accept().await?;
        let callers_socket = Ends { local: caller, remote: listener.local_addr()? };
        if is_own_socket(callers_socket)? {
            stream.set_nodelay(true)?;
            return Ok(stream);
        }
    }
}

fn is_own_socket(ends: Ends) -> io::Result<bool> {
    for entry in std::fs::read_dir("/proc/self/fd")? {
        let descriptor = entry?.file_name().to_str().and_then(|name| name.parse().ok());
        if descriptor.and_then(Ends::of) == Some(ends) {
            return Ok(true);
        }
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_connection_whose_other_end_this_process_holds_is_accepted() {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let address = listener.local_addr().unwrap();
        let no_longer_ours = TcpStream::connect(address).await.unwrap();
        drop(no_longer_ours);
        let ours = TcpStream::connect(address).await.unwrap();
        let accepted = accept_own(&listener).await.unwrap();
        assert_eq!(accepted.peer_addr().unwrap(), ours.local_addr().unwrap());
    }
}
