//! The HTTP and HTTPS probe.

use std::time::Duration;

use reqwest::{Client, Response};
use tokio::time::{Instant, timeout};

use super::Outcome;
use super::probe::explain;
use crate::config::check::HttpProbe;
use crate::process::excerpt;

const MAX_BODY_BYTES: usize = 64 << 10;
/// A body that the verdict does not need is still read briefly, or the server would log a broken pipe.
const COURTESY: Duration = Duration::from_millis(100);

pub async fn probe(client: &Client, probe: &HttpProbe, deadline: Instant) -> Outcome {
    let request = client.request(probe.method.clone(), probe.url.clone()).headers(probe.headers.clone());
    let mut response = request.send().await.map_err(explain)?;
    let status = response.status();
    let accepted = probe.statuses.iter().any(|range| range.contains(&status.as_u16()));
    let mut body = Vec::new();
    let quoted = |body: &[u8]| if probe.quotes_body { excerpt(body) } else { String::new() };
    match &probe.body {
        Some(wanted) if accepted => {
            read_body(&mut response, &mut body).await?;
            if !String::from_utf8_lossy(&body).contains(wanted) {
                let failure = format!("HTTP {status}, but the body lacks the expected text. {}", quoted(&body));
                return Err(failure.trim_end().into());
            }
        }
        _ => _ = timeout(COURTESY.min((deadline - Instant::now()) / 2), read_body(&mut response, &mut body)).await,
    }
    if accepted {
        Ok(format!("HTTP {status}"))
    } else {
        Err(format!("HTTP {status} {}", quoted(&body)).trim_end().into())
    }
}

/// Stops at the size limit.
pub async fn read_body(response: &mut Response, body: &mut Vec<u8>) -> Result<(), String> {
    while body.len() < MAX_BODY_BYTES
        && let Some(chunk) = response.chunk().await.map_err(explain)?
    {
        body.extend(chunk.iter().take(MAX_BODY_BYTES - body.len()));
    }
    Ok(())
}
