//! Requests to the API that Docker and Podman share, each with a bound on its reply and on the wait for it.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bollard::errors::Error as BollardError;
use bollard::models::{ContainerSummaryStateEnum, EventMessage};
use bollard::query_parameters::{EventsOptions, ListContainersOptions};
use bollard::{API_DEFAULT_VERSION, BollardRequest, Docker};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt, future, stream};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::header::{HOST, HeaderValue};
use hyper::{Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::container::Inspection;

const REPLY_WITHIN: Duration = Duration::from_secs(5);
/// A container takes 1 to 3 KiB of the list.
const MAX_LIST_BYTES: u64 = 16 << 20;
const MAX_INSPECTION_BYTES: u64 = 4 << 20;
/// This bounds one event by ending the whole stream, which is then opened again like any other that ended.
const MAX_STREAM_BYTES: u64 = 2 << 20;
const MAX_CONTAINERS: usize = 10_000;
const MAX_ID_BYTES: usize = 128;
const MAX_QUOTED_CHARS: usize = 200;

/// A handle to one engine. It holds no connection, and only ever reads.
#[derive(Clone)]
pub struct Client {
    socket: Arc<Path>,
}

/// News of one container. Only an inspection says what it is like now.
pub struct Event {
    pub id: String,
    pub has_stopped: bool,
}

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
    #[error("the limit is {MAX_CONTAINERS} running containers")]
    TooManyContainers,
}

impl From<BollardError> for Error {
    fn from(error: BollardError) -> Self {
        match error {
            BollardError::IOError { err } if err.kind() == io::ErrorKind::PermissionDenied => Self::Denied(err),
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

    /// The ids of the containers that run or are paused.
    pub async fn list(self) -> Result<BTreeSet<String>, Error> {
        // Podman lists a paused container only among all of them.
        let filters = filters(&[("status", &["running", "paused"])]);
        let options = ListContainersOptions { all: true, filters, ..Default::default() };
        let docker = self.docker(MAX_LIST_BYTES)?;
        let listed = promptly(docker.list_containers(Some(options))).await?;
        let mut ids = BTreeSet::new();
        for container in listed {
            use ContainerSummaryStateEnum::{PAUSED, RUNNING};
            if matches!(container.state, Some(RUNNING | PAUSED) | None) {
                ids.extend(container.id.filter(|id| is_id(id)));
            }
        }
        if ids.len() > MAX_CONTAINERS {
            return Err(Error::TooManyContainers);
        }
        Ok(ids)
    }

    pub async fn inspect(&self, id: &str) -> Result<Inspection, Error> {
        let docker = self.docker(MAX_INSPECTION_BYTES)?;
        match promptly(docker.inspect_container(id, None)).await {
            Ok(reply) => Ok(Inspection::of(id, reply)),
            Err(Error::Refused { status, .. }) if status == StatusCode::NOT_FOUND => Ok(Inspection::Removed),
            Err(error) => Err(error),
        }
    }

    /// It connects when it is first polled.
    pub fn events(&self) -> Events {
        // Docker and Podman name their actions differently, and Podman refuses a filter for one that it lacks.
        let options = EventsOptions { filters: filters(&[("type", &["container"])]), ..Default::default() };
        let messages = match self.docker(MAX_STREAM_BYTES) {
            Ok(docker) => docker.events(Some(options)).map_err(Error::from),
            Err(error) => return stream::iter([Err(error)]).boxed(),
        };
        messages.try_filter_map(|message| future::ok(event_of(message))).boxed()
    }

    fn docker(&self, max_bytes: u64) -> Result<Docker, Error> {
        let socket = self.socket.clone();
        let transport = move |request| send(socket.clone(), request, max_bytes);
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
) -> Result<Response<Incoming>, BollardError> {
    let (reader, writer) = UnixStream::connect(&socket).await?.into_split();
    let stream = tokio::io::join(reader.take(max_bytes), writer);
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    // The task ends when the reply is read or dropped.
    tokio::spawn(connection);

    // No one version suits both old and new engines. Without one, each answers in its own, and our fields are in all.
    let versioned = request.uri().path_and_query().map_or("", |target| target.as_str());
    let unversioned = versioned.strip_prefix(&format!("/v{API_DEFAULT_VERSION}")).unwrap_or(versioned);
    *request.uri_mut() = unversioned.parse()?;
    request.headers_mut().insert(HOST, HeaderValue::from_static("localhost"));
    Ok(sender.send_request(request).await?)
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
fn event_of(message: EventMessage) -> Option<Event> {
    let id = message.actor?.id.filter(|id| is_id(id))?;
    // Docker appends the new status, as in `health_status: healthy`.
    let has_stopped = match message.action?.split(':').next()? {
        "die" | "died" | "destroy" | "remove" => true,
        "start" | "restart" | "restore" | "stop" | "pause" | "unpause" | "rename" | "health_status" => false,
        _ => return None,
    };
    Some(Event { id, has_stopped })
}
