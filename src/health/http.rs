//! The HTTP and HTTPS probe.

use std::net::SocketAddr;
use std::time::Duration;

use reqwest::Client;
use tokio::time::{Instant, timeout};

use super::ProbeError;
use super::client::{read_body, send};
use crate::model::check::HttpProbe;
use crate::process::excerpt;

/// A body that the verdict does not need is still read briefly, or the server would log a broken pipe.
const UNNEEDED_BODY_WAIT: Duration = Duration::from_millis(100);

pub async fn probe(
    client: &Client,
    probe: &HttpProbe,
    addresses: &[SocketAddr],
    deadline: Instant,
) -> Result<String, ProbeError> {
    let request = client.request(probe.method.clone(), probe.url.clone()).headers(probe.headers.clone());
    let mut response = send(request, addresses).await?;
    let status = response.status();
    let is_accepted = probe.statuses.iter().any(|range| range.contains(&status.as_u16()));
    let mut body = Vec::new();
    if is_accepted && let Some(wanted) = &probe.body {
        read_body(&mut response, &mut body).await?;
        if !String::from_utf8_lossy(&body).contains(wanted) {
            return Err(failure(format!("HTTP {status}, but the body lacks the expected text."), &body, probe));
        }
    } else {
        let time_left = deadline - Instant::now();
        _ = timeout(UNNEEDED_BODY_WAIT.min(time_left / 2), read_body(&mut response, &mut body)).await;
    }
    if !is_accepted {
        return Err(failure(format!("HTTP {status}"), &body, probe));
    }
    Ok(format!("HTTP {status}"))
}

/// Adds the start of the body to the summary, if the probe may show it.
fn failure(summary: String, body: &[u8], probe: &HttpProbe) -> ProbeError {
    if !probe.quotes_body {
        return ProbeError::Failed(summary);
    }
    let output = format!("{summary} {}", excerpt(body));
    ProbeError::Failed(output.trim_end().into())
}
