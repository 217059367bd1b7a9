//! Requests to the API that Docker and Podman share, each with a bound on its reply and on the wait for it.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bollard::errors::Error as BollardError;
use bollard::models::{ContainerSummaryStateEnum, EventMessage};
use bollard::query_parameters::{EventsOptions, ListContainersOptions};
use bollard::{API_DEFAULT_VERSION, BollardRequest, Docker};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt, future, stream};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::header::{HOST, HeaderValue};
use hyper::{Response, StatusCode};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::container::Inspection;
use super::reply;

const REPLY_WITHIN: Duration = Duration::from_secs(5);
/// A container takes 1 to 3 KiB of the list.
const MAX_LIST_BYTES: u64 = 16 << 20;
const MAX_INSPECTION_BYTES: u64 = 4 << 20;
/// This bounds one event by ending the whole stream, which is then opened again like any other that ended.
const MAX_STREAM_BYTES: u64 = 2 << 20;
const MAX_CONTAINERS: usize = 10_000;
const MAX_ID_BYTES: usize = 128;
const MAX_QUOTED_CHARS: usize = 200;
const RELAY_BYTES: usize = 16 << 10;

/// A handle to one engine. It holds no connection, and only ever reads.
#[derive(Clone)]
pub struct Client {
    socket: Arc<Path>,
}

/// News of one container. Only an inspection says what it is like now.
pub struct Event {
    pub id: String,
    /// This is `None` if the event does not say.
    pub status: Option<Status>,
}

/// As much of a container's state as a list or an event tells.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Status {
    Running,
    Paused,
    #[default]
    Stopped,
}

/// The containers that run or are paused, by their ids.
pub type List = BTreeMap<String, Listed>;

/// One entry of a list.
pub struct Listed {
    pub status: Status,
    /// A list does not show the environment, so `false` proves nothing.
    pub is_labelled: bool,
}

/// One of the functions of [`reply`].
type Cut = fn(&Value) -> Value;

/// The engine's events. The stream may stay silent for ever, whether or not anything happens.
pub type Events = BoxStream<'static, Result<Event, Error>>;

/// Why the engine gave no answer. No variant quotes a reply about a container, which holds its environment.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}; the agent's user must be allowed to write to the socket")]
    Denied(io::Error),
    #[error(transparent)]
    Connection(io::Error),
    #[error("no answer within {} s", REPLY_WITHIN.as_secs())]
    Stalled,
    #[error("it answers with status {status}: {message}")]
    Refused { status: u16, message: String },
    #[error("its reply breaks off, is too large, or is not in the form of Docker's API")]
    Unreadable,
    #[error("its reply lacks the container's labels or its network")]
    Incomplete,
    #[error("it lists the container, but answers its inspection with status 404")]
    Missing,
    #[error("the limit is {MAX_CONTAINERS} running containers")]
    TooManyContainers,
}

impl From<BollardError> for Error {
    fn from(error: BollardError) -> Self {
        match error {
            BollardError::IOError { err } if err.kind() == ErrorKind::PermissionDenied => Self::Denied(err),
            BollardError::IOError { err } => Self::Connection(err),
            BollardError::DockerResponseServerError { status_code, message } => {
                Self::Refused { status: status_code, message: message.trim().chars().take(MAX_QUOTED_CHARS).collect() }
            }
            _ => Self::Unreadable,
        }
    }
}

impl Client {
    pub fn new(socket: &Path) -> Self {
        Self { socket: socket.into() }
    }

    pub async fn list(self) -> Result<List, Error> {
        // Podman lists a paused container only among all of them.
        let filters = filters(&[("status", &["running", "paused"])]);
        let options = ListContainersOptions { all: true, filters, ..Default::default() };
        let docker = self.docker(MAX_LIST_BYTES, reply::list)?;
        let listed = promptly(docker.list_containers(Some(options))).await?;
        let mut list = List::new();
        for container in listed {
            let status = match container.state {
                Some(ContainerSummaryStateEnum::RUNNING | ContainerSummaryStateEnum::EMPTY) | None => Status::Running,
                Some(ContainerSummaryStateEnum::PAUSED) => Status::Paused,
                Some(_) => continue,
            };
            let Some(id) = container.id.filter(|id| is_id(id)) else { continue };
            let is_labelled = container.labels.is_some_and(|labels| !labels.is_empty());
            list.insert(id, Listed { status, is_labelled });
        }
        if list.len() > MAX_CONTAINERS {
            return Err(Error::TooManyContainers);
        }
        Ok(list)
    }

    pub async fn inspect(&self, id: &str) -> Result<Inspection, Error> {
        let docker = self.docker(MAX_INSPECTION_BYTES, reply::inspection)?;
        match promptly(docker.inspect_container(id, None)).await {
            Ok(reply) => Inspection::of(id, reply).ok_or(Error::Incomplete),
            Err(Error::Refused { status, .. }) if status == StatusCode::NOT_FOUND => Err(Error::Missing),
            Err(error) => Err(error),
        }
    }

    /// It connects when it is first polled.
    pub fn events(&self) -> Events {
        // Docker and Podman name their actions differently, and Podman refuses a filter for one that it lacks.
        let options = EventsOptions { filters: filters(&[("type", &["container"])]), ..Default::default() };
        let messages = match self.docker(MAX_STREAM_BYTES, reply::event) {
            Ok(docker) => docker.events(Some(options)).map_err(Error::from),
            Err(error) => return stream::iter([Err(error)]).boxed(),
        };
        messages.try_filter_map(|message| future::ok(event_of(message))).boxed()
    }

    fn docker(&self, max_bytes: u64, cut: Cut) -> Result<Docker, Error> {
        let socket = self.socket.clone();
        let transport = move |request| send(socket.clone(), request, max_bytes, cut);
        // Bollard's own timeout would miss a body that stalls, and would end a stream whose head awaits the first event.
        let no_timeout = u64::MAX;
        Ok(Docker::connect_with_custom_transport(transport, Some("http://engine"), no_timeout, API_DEFAULT_VERSION)?)
    }
}

/// Sends one request on a connection of its own, which ends after `max_bytes`. Bollard's own transport has no bound.
async fn send(
    socket: Arc<Path>,
    mut request: BollardRequest,
    max_bytes: u64,
    cut: Cut,
) -> Result<Response<Incoming>, BollardError> {
    let (reader, writer) = UnixStream::connect(&socket).await?.into_split();
    let stream = tokio::io::join(reader.take(max_bytes), writer);

    // No one version suits both old and new engines. Without one, each answers in its own, and our fields are in all.
    let versioned = request.uri().path_and_query().map_or("", |target| target.as_str());
    let unversioned = versioned.strip_prefix(&format!("/v{API_DEFAULT_VERSION}")).unwrap_or(versioned);
    *request.uri_mut() = unversioned.parse()?;
    request.headers_mut().insert(HOST, HeaderValue::from_static("localhost"));
    let is_stream = request.uri().path() == "/events";
    let response = exchange(stream, request).await?;
    if !response.status().is_success() {
        return Ok(response);
    }
    // Bollard takes a body only from a connection, so the cut one reaches it through a connection in memory.
    let (near, far) = tokio::io::duplex(RELAY_BYTES);
    tokio::spawn(relay(response.into_body(), is_stream, cut, far));
    exchange(near, BollardRequest::new(bollard::body_full(Default::default()))).await
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: BollardRequest,
) -> Result<Response<Incoming>, BollardError> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    // The task ends when the reply is read or dropped.
    tokio::spawn(connection);
    Ok(sender.send_request(request).await?)
}

/// Answers with the body's document, or with each line of a stream, cut down. It ends when its reader has gone.
async fn relay(mut body: Incoming, is_stream: bool, cut: Cut, mut reader: DuplexStream) -> io::Result<()> {
    let line_of = |document: &[u8]| match serde_json::from_slice(document) {
        Ok(value) => format!("{}\n", cut(&value)),
        Err(_) => "unreadable\n".into(),
    };
    let mut request = [0; 64];
    _ = reader.read(&mut request).await?;
    reader.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    let mut pending = Vec::new();
    loop {
        let frame = tokio::select! {
            frame = body.frame() => frame,
            _ = reader.read(&mut request) => return Ok(()),
        };
        let Some(Ok(frame)) = frame else { break };
        for piece in frame.into_data().unwrap_or_default().split_inclusive(|byte| *byte == b'\n') {
            pending.extend_from_slice(piece);
            if is_stream && piece.ends_with(b"\n") && !pending.trim_ascii().is_empty() {
                reader.write_all(line_of(&pending).as_bytes()).await?;
                pending.clear();
            }
        }
    }
    if !is_stream || !pending.is_empty() {
        reader.write_all(line_of(&pending).as_bytes()).await?;
    }
    Ok(())
}

async fn promptly<T>(request: impl Future<Output = Result<T, BollardError>>) -> Result<T, Error> {
    Ok(timeout(REPLY_WITHIN, request).await.map_err(|_| Error::Stalled)??)
}

fn filters(filters: &[(&str, &[&str])]) -> Option<HashMap<String, Vec<String>>> {
    let owned = |values: &[&str]| values.iter().map(ToString::to_string).collect();
    Some(filters.iter().map(|(key, values)| (key.to_string(), owned(values))).collect())
}

fn is_id(text: &str) -> bool {
    !text.is_empty() && text.len() <= MAX_ID_BYTES
}

/// Gives `None` for an event that changes nothing here, such as the run of a command in a container.
pub(super) fn event_of(message: EventMessage) -> Option<Event> {
    let id = message.actor?.id.filter(|id| is_id(id))?;
    // Docker appends the new status, as in `health_status: healthy`.
    let status = match message.action?.split(':').next()? {
        "die" | "died" | "destroy" | "remove" => Some(Status::Stopped),
        "start" | "restart" | "restore" | "unpause" => Some(Status::Running),
        "pause" => Some(Status::Paused),
        "stop" | "rename" | "health_status" => None,
        _ => return None,
    };
    Some(Event { id, status })
}
