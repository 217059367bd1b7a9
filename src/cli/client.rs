//! Calling the running agent.

use std::time::Duration;

use anyhow::anyhow;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, RequestBuilder, StatusCode, redirect};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Exit;
use super::locate::Place;
use super::output::inert;

const TIMEOUT: Duration = Duration::from_secs(20);
/// Well within [`TIMEOUT`].
pub const LONG_POLL: &str = "10s";

pub type Query = [(String, String)];

pub struct Client {
    http: reqwest::Client,
    pub place: Place,
}

impl Client {
    pub fn new(place: Place) -> anyhow::Result<Self> {
        let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]).redirect(redirect::Policy::none());
        let builder = if let Place::Socket(path) = &place { builder.unix_socket(path.clone()) } else { builder };
        Ok(Self { http: builder.timeout(TIMEOUT).build()?, place })
    }

    /// `path` is given in segments, which are encoded here.
    pub async fn call(&self, method: Method, path: &[&str], body: Option<&Value>) -> anyhow::Result<Value> {
        let request = self.request(method, path, &[]);
        self.send(if let Some(body) = body { request.json(body) } else { request }).await
    }

    /// The reply as this program reads it, and whole.
    pub async fn get<T: DeserializeOwned>(&self, path: &[&str], query: &Query) -> anyhow::Result<(T, Value)> {
        let reply = self.send(self.request(Method::GET, path, query)).await?;
        let read = T::deserialize(&reply)
            .map_err(|error| anyhow!("cannot read the reply from {}: {error}; is it another version?", self.place))?;
        Ok((read, reply))
    }

    fn request(&self, method: Method, path: &[&str], query: &Query) -> RequestBuilder {
        let path: String =
            path.iter().map(|segment| format!("/{}", utf8_percent_encode(segment, NON_ALPHANUMERIC))).collect();
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
        let (base, token) = match &self.place {
            Place::Socket(_) => ("http://localhost".into(), &None),
            Place::Http { token, .. } => (self.place.to_string(), token),
        };
        let request = self.http.request(method, format!("{base}{path}?{query}"));
        if let Some(token) = token { request.bearer_auth(&token.0) } else { request }
    }

    async fn send(&self, request: RequestBuilder) -> anyhow::Result<Value> {
        let place = &self.place;
        let silent = |error: reqwest::Error| {
            Exit::NoAgent.because(format!("no agent answers at {place}: {}", anyhow::Error::from(error).root_cause()))
        };
        let response = request.send().await.map_err(silent)?;
        let (status, body) = (response.status(), response.bytes().await.map_err(silent)?);
        let reply = crate::json::parse_own::<crate::json::Any>(&body).unwrap_or_default().0;
        let exit = match status {
            StatusCode::NOT_FOUND => Exit::Missing,
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::GATEWAY_TIMEOUT => Exit::CannotKnow,
            _ => Exit::Failed,
        };
        // Spring's errors, as from a Eureka server on the same port, have more keys than ours.
        match reply["error"].as_str().filter(|_| reply.get("timestamp").is_none()) {
            _ if status.is_success() && reply.is_object() => Ok(reply),
            Some(_) if status == StatusCode::UNAUTHORIZED => Err(Exit::NoAgent
                .because(format!("the agent at {place} needs its http.token; put it in ZOOCAR_TOKEN, or use sudo"))),
            Some(error) => Err(exit.because(inert(error))),
            None => Err(Exit::NoAgent.because(format!("what answers at {place} is not zoocar: it said {status}"))),
        }
    }
}

/// For a name or an id on the command line. A URL's path has no way to carry the refused ones.
pub fn path_segment(text: &str) -> Result<String, String> {
    if matches!(text, "" | "." | "..") { Err("nothing can have this name".into()) } else { Ok(text.into()) }
}
