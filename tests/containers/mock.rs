//! An engine that speaks the three requests of Docker's API that the agent makes, and misbehaves on request.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::support::*;

const OPEN_BODY: &str = "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n";

/// What the engine does in place of an answer.
#[derive(Clone)]
pub enum Fault {
    Stall,
    /// It starts a JSON string, and never ends it.
    Endless,
    Reply(u16, String),
}

#[derive(Default)]
pub struct State {
    /// The replies to inspections, by id.
    pub containers: BTreeMap<String, Value>,
    /// A request has the first fault whose key its path contains.
    pub faults: BTreeMap<String, Fault>,
    /// The request line of each request so far.
    pub requests: Vec<String>,
    subscribers: Vec<mpsc::UnboundedSender<String>>,
}

pub struct Engine {
    state: Arc<Mutex<State>>,
    server: JoinSet<()>,
    dir: TempDir,
}

/// A container of the mock.
pub struct Container {
    pub id: String,
    /// The id of its service.
    pub service: String,
}

impl Engine {
    pub fn start() -> Self {
        let mut engine = Self { state: Arc::default(), server: JoinSet::new(), dir: TempDir::new().unwrap() };
        engine.listen();
        engine
    }

    pub fn socket(&self) -> PathBuf {
        self.dir.path().join("engine.sock")
    }

    pub fn config(&self) -> Value {
        json!({ "containers": { "socket": self.socket() } })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn listen(&mut self) {
        let listener = UnixListener::bind(self.socket()).unwrap();
        let state = self.state.clone();
        self.server.spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let (stream, _) = listener.accept().await.unwrap();
                connections.spawn(serve(stream, state.clone()));
                while connections.try_join_next().is_some() {}
            }
        });
    }

    /// Closes the socket and every connection. The containers stay as they are.
    pub async fn stop(&mut self) {
        self.server.shutdown().await;
        std::fs::remove_file(self.socket()).unwrap();
    }

    /// Starts a container of this service with a quick HTTP check, whose port 80 is published at `port`.
    pub fn run(&self, name: &str, port: u16) -> Container {
        let labels = json!({ "zoocar.name": name, "zoocar.check.http": "/", "zoocar.check.interval": "100ms" });
        self.run_with(name, port, labels)
    }

    pub fn run_with(&self, name: &str, port: u16, labels: Value) -> Container {
        let container = self.run_silently(name, port, labels);
        self.tell(&container, "start");
        container
    }

    pub fn run_silently(&self, name: &str, port: u16, labels: Value) -> Container {
        let id = hex::encode(std::array::from_fn::<u8, 32, _>(|_| fastrand::u8(..)));
        let reply = json!({
            "Id": id,
            "Name": format!("/{name}"),
            "State": { "Status": "running", "Running": true },
            "Config": { "Labels": labels, "Env": ["SERVICE_PASSWORD=hunter2"] },
            "NetworkSettings": { "Ports": { "80/tcp": [{ "HostIp": "0.0.0.0", "HostPort": port.to_string() }] } },
        });
        self.state().containers.insert(id.clone(), reply);
        Container { service: format!("{name}-{}-80", &id[..12]), id }
    }

    pub fn remove_silently(&self, container: &Container) {
        self.state().containers.remove(&container.id);
    }

    pub fn set_health_silently(&self, container: &Container, health: &str) {
        self.state().containers.get_mut(&container.id).unwrap()["State"]["Health"] = json!({ "Status": health });
    }

    /// Replaces one key of the container's inspection, and gives its old value.
    pub fn set_silently(&self, container: &Container, key: &str, value: Value) -> Value {
        std::mem::replace(&mut self.state().containers.get_mut(&container.id).unwrap()[key], value)
    }

    pub fn tell(&self, container: &Container, action: &str) {
        self.send_event(&json!({ "Type": "container", "Action": action, "Actor": { "ID": container.id } }));
    }

    pub fn send_event(&self, event: &Value) {
        self.state().subscribers.retain(|subscriber| subscriber.send(format!("{event}\n")).is_ok());
    }

    pub fn fail(&self, path: &str, fault: Fault) {
        self.state().faults.insert(path.into(), fault);
    }

    pub fn mend(&self) {
        self.state().faults.clear();
    }

    /// How many requests so far had this text in their path.
    pub fn requests(&self, path: &str) -> usize {
        self.state().requests.iter().filter(|request| request.contains(path)).count()
    }
}

enum Answer {
    Events(mpsc::UnboundedReceiver<String>),
    Fault(Fault),
    Json(Value),
}

impl State {
    fn answer(&mut self, request: &str) -> Answer {
        self.requests.push(request.into());
        if let Some((_, fault)) = self.faults.iter().find(|(path, _)| request.contains(*path)) {
            return Answer::Fault(fault.clone());
        }
        if request.starts_with("GET /events?") {
            let (subscriber, events) = mpsc::unbounded_channel();
            self.subscribers.push(subscriber);
            return Answer::Events(events);
        }
        if request.starts_with("GET /containers/json?") {
            return Answer::Json(self.containers.keys().map(|id| json!({ "Id": id, "State": "running" })).collect());
        }
        match self.containers.iter().find(|(id, _)| request.starts_with(&format!("GET /containers/{id}/json"))) {
            Some((_, reply)) => Answer::Json(reply.clone()),
            None => Answer::Fault(Fault::Reply(404, json!({ "message": "no such container" }).to_string())),
        }
    }
}

async fn serve(stream: UnixStream, state: Arc<Mutex<State>>) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if stream.read_line(&mut head).await? == 0 {
            return Ok(());
        }
    }
    let answer = state.lock().unwrap().answer(head.lines().next().unwrap());
    let whole =
        |status, body: String| format!("HTTP/1.1 {status} Test\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    match answer {
        Answer::Json(body) => stream.write_all(whole(200, body.to_string()).as_bytes()).await,
        Answer::Fault(Fault::Reply(status, body)) => stream.write_all(whole(status, body).as_bytes()).await,
        Answer::Fault(Fault::Stall) => std::future::pending().await,
        Answer::Fault(Fault::Endless) => {
            stream.write_all(format!("{OPEN_BODY}{{\"Id\":\"").as_bytes()).await?;
            loop {
                stream.write_all(&[b'x'; 65_536]).await?;
            }
        }
        Answer::Events(mut events) => {
            stream.write_all(OPEN_BODY.as_bytes()).await?;
            while let Some(event) = events.recv().await {
                stream.write_all(event.as_bytes()).await?;
            }
            Ok(())
        }
    }
}
