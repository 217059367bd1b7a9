//! The HTTP and HTTPS probe.

use std::net::SocketAddr;
use std::time::Duration;

use reqwest::Client;
use tokio::time::{Instant, timeout};

use super::Miss;
use super::client::{read_body, send};
use crate::model::check::HttpProbe;
use crate::process::excerpt;

/// A body that the verdict does not need is still read briefly, or the server would log a broken pipe.
const COURTESY: Duration = Duration::from_millis(100);

pub async fn probe(
    client: &Client,
    probe: &HttpProbe,
    addresses: &[SocketAddr],
    deadline: Instant,
) -> Result<String, Miss> {
    let request = client.request(probe.method.clone(), probe.url.clone()).headers(probe.headers.clone());
    let mut response = send(request, addresses).await?;
    let status = response.status();
    let accepted = probe.statuses.iter().any(|range| range.contains(&status.as_u16()));
    let mut body = Vec::new();
    let quoted = |body: &[u8]| if probe.quotes_body { excerpt(body) } else { String::new() };
    match &probe.body {
        Some(wanted) if accepted => {
            read_body(&mut response, &mut body).await?;
            if !String::from_utf8_lossy(&body).contains(wanted) {
                let failure = format!("HTTP {status}, but the body lacks the expected text. {}", quoted(&body));
                return Err(Miss::Failed(failure.trim_end().into()));
            }
        }
        _ => _ = timeout(COURTESY.min((deadline - Instant::now()) / 2), read_body(&mut response, &mut body)).await,
    }
    if accepted {
        Ok(format!("HTTP {status}"))
    } else {
        Err(Miss::Failed(format!("HTTP {status} {}", quoted(&body)).trim_end().into()))
    }
}
