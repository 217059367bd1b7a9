//! Calling the running agent.

use std::time::Duration;

use anyhow::anyhow;
use bytes::Bytes;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, RequestBuilder, StatusCode, redirect};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Exit;
use super::address::AgentAddress;
use super::output::inert;
use super::replies::{List, Local, Names, Service};
use crate::json;

const TIMEOUT: Duration = Duration::from_secs(20);
/// A long poll waits this long, which is well within [`TIMEOUT`].
pub const LONG_POLL: &str = "10s";

pub type Query = [(String, String)];

/// Calls the HTTP API of one agent. Its errors carry the [`Exit`] status that they call for.
pub struct Client {
    http: reqwest::Client,
    pub address: AgentAddress,
}

/// A reply both as this program reads it, and whole for `--json`.
pub struct Reply<T> {
    pub parsed: T,
    pub body: Body,
}

/// A reply as it came. A tree of its values costs several times as much as the parsed reply, so it is made on demand.
pub struct Body(Bytes);

impl Body {
    /// Gives null if the body is not JSON.
    pub fn json(&self) -> Value {
        json::parse_own::<json::Any>(&self.0).unwrap_or_default().0
    }
}

impl Client {
    pub fn new(address: AgentAddress) -> anyhow::Result<Self> {
        let mut builder = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .redirect(redirect::Policy::none())
            .timeout(TIMEOUT);
        if let AgentAddress::Socket(path) = &address {
            builder = builder.unix_socket(path.clone());
        }
        Ok(Self { http: builder.build()?, address })
    }

    /// `path` is given in segments, which are encoded here.
    pub async fn call(&self, method: Method, path: &[&str], body: Option<&Value>) -> anyhow::Result<Value> {
        let (status, reply) = self.exchange(method, path, body).await?;
        self.unless_refused(status, reply)
    }

    /// Gives any reply with its status, and fails only if there is none.
    pub async fn exchange(
        &self,
        method: Method,
        path: &[&str],
        body: Option<&Value>,
    ) -> anyhow::Result<(StatusCode, Value)> {
        let (status, reply) = self.send(self.request(method, path, &[]), body).await?;
        Ok((status, reply.json()))
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &[&str], query: &Query) -> anyhow::Result<Reply<T>> {
        self.ask(Method::GET, path, query, None).await
    }

    /// As [`Self::call`], with a query, and for a reply of a known type.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        query: &Query,
        body: Option<&Value>,
    ) -> anyhow::Result<Reply<T>> {
        let (status, reply) = self.send(self.request(method, path, query), body).await?;
        if !status.is_success() {
            return Err(self.refusal(status, &reply.json()));
        }
        match json::parse_own(&reply.0) {
            Ok(parsed) => Ok(Reply { parsed, body: reply }),
            Err(error) => {
                self.unless_refused(status, reply.json())?;
                Err(anyhow!("cannot read the reply from {}: {error}; is it another version?", self.address))
            }
        }
    }

    pub async fn names(&self) -> anyhow::Result<Reply<Names>> {
        self.get(&["v1", "services"], &[]).await
    }

    pub async fn list(&self, name: &str, query: &Query) -> anyhow::Result<Reply<List>> {
        self.get(&["v1", "services", name], query).await
    }

    /// Includes the instances that lookups leave out.
    pub async fn whole_list(&self, name: &str) -> anyhow::Result<List> {
        let reply = self.list(name, &[("all".into(), "true".into())]).await?;
        Ok(reply.parsed)
    }

    pub async fn local_services(&self) -> anyhow::Result<Vec<Service>> {
        let reply = self.get::<Local>(&["v1", "local"], &[]).await?;
        Ok(reply.parsed.services)
    }

    /// A refusal counts as a no. It fails only if there is no reply.
    pub async fn has_local_service(&self, id: &str) -> anyhow::Result<bool> {
        let (status, service) = self.exchange(Method::GET, &["v1", "local", id], None).await?;
        Ok(status.is_success() && service["id"] == id)
    }

    fn request(&self, method: Method, path: &[&str], query: &Query) -> RequestBuilder {
        let base = match &self.address {
            AgentAddress::Socket(_) => "http://localhost".into(),
            AgentAddress::Http { .. } => self.address.to_string(),
        };
        let path: String =
            path.iter().map(|segment| format!("/{}", utf8_percent_encode(segment, NON_ALPHANUMERIC))).collect();
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
        let mut request = self.http.request(method, format!("{base}{path}?{query}"));
        if let AgentAddress::Http { token: Some(token), .. } = &self.address {
            request = request.bearer_auth(&token.0);
        }
        request
    }

    async fn send(&self, mut request: RequestBuilder, body: Option<&Value>) -> anyhow::Result<(StatusCode, Body)> {
        if let Some(body) = body {
            request = request.json(body);
        }
        let response = request.send().await.map_err(|error| self.no_answer(error))?;
        let status = response.status();
        let body = response.bytes().await.map_err(|error| self.no_answer(error))?;
        Ok((status, Body(body)))
    }

    fn unless_refused(&self, status: StatusCode, reply: Value) -> anyhow::Result<Value> {
        if status == StatusCode::NO_CONTENT || (status.is_success() && reply.is_object()) {
            return Ok(reply);
        }
        Err(self.refusal(status, &reply))
    }

    fn no_answer(&self, error: reqwest::Error) -> anyhow::Error {
        let cure = if error.is_timeout() {
            "it may be stopped or overloaded, and its log may say why"
        } else {
            "start it, or name another with --url or --socket"
        };
        let error = anyhow::Error::from(error);
        Exit::NoAgent.because(format!("no agent answers at {}: {}; {cure}", self.address, error.root_cause()))
    }

    fn url_has_path(&self) -> bool {
        matches!(&self.address, AgentAddress::Http { url, .. } if url.path() != "/")
    }

    pub fn refusal(&self, status: StatusCode, reply: &Value) -> anyhow::Error {
        let address = &self.address;
        let Some(message) = agent_error(reply) else {
            return Exit::NoAgent.because(format!(
                "what answers at {address} is not zoocar: it said {status}; give the agent's `http.listen` with --url"
            ));
        };
        match status {
            StatusCode::UNAUTHORIZED => Exit::NoAgent
                .because(format!("the agent at {address} needs its http.token; put it in ZOOCAR_TOKEN, or use sudo")),
            StatusCode::NOT_FOUND if self.url_has_path() => Exit::Missing
                .because(format!("{}; unless a proxy needs it, leave the path out of {address}", inert(message))),
            StatusCode::NOT_FOUND => Exit::Missing.because(inert(message)),
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::GATEWAY_TIMEOUT => Exit::CannotKnow.because(inert(message)),
            _ => Exit::Failed.because(inert(message)),
        }
    }
}

/// Returns the message of an error reply, unless some other server made it.
fn agent_error(reply: &Value) -> Option<&str> {
    // Spring's errors, as from a Eureka server on the same port, have more keys than ours.
    if reply.get("timestamp").is_some() {
        return None;
    }
    reply["error"].as_str()
}

#[derive(Debug, thiserror::Error)]
#[error("nothing can have this name")]
pub struct InvalidSegment;

/// Parses a name or an id on the command line. A URL's path has no way to carry the refused ones.
pub fn path_segment(text: &str) -> Result<String, InvalidSegment> {
    match text {
        "" | "." | ".." => Err(InvalidSegment),
        _ => Ok(text.into()),
    }
}
