//! The name server that all agents use, which can fall silent.

use std::cell::Cell;
use std::io::Write;
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::time::Duration;

use tempfile::NamedTempFile;
use tokio::net::UdpSocket;
use tokio::task::spawn_local;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::support::dns::{Message, RData, Record, RecordType, ResponseCode};
use crate::support::network::is_isolated;
use crate::support::sh;

/// Every name that ends in this is loopback, and no other name exists.
pub const DOMAIN: &str = "hosts.test";
/// A resolution fails after 2 s of silence, so that several fail within one fault.
const SETTINGS: &str = "nameserver 127.0.0.1\noptions timeout:1 attempts:2\n";

#[derive(Default)]
struct State {
    silent: Cell<bool>,
    unanswered: Cell<usize>,
}

pub struct Resolver {
    state: Rc<State>,
    _settings: NamedTempFile,
    _server: AbortOnDropHandle<()>,
}

impl Resolver {
    pub async fn start() -> Self {
        assert!(is_isolated(), "the resolver may only be replaced inside the test's own namespaces");
        let mut settings = NamedTempFile::new().unwrap();
        settings.write_all(SETTINGS.as_bytes()).unwrap();
        sh(&format!("mount --bind {} /etc/resolv.conf", settings.path().display())).await;
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 53)).await.unwrap();
        let state = Rc::new(State::default());
        let server = AbortOnDropHandle::new(spawn_local(serve(socket, state.clone())));
        Self { state, _settings: settings, _server: server }
    }

    pub async fn silence(&self, length: Duration) {
        self.state.silent.set(true);
        sleep(length).await;
        self.state.silent.set(false);
    }

    pub fn unanswered(&self) -> usize {
        self.state.unanswered.get()
    }
}

async fn serve(socket: UdpSocket, state: Rc<State>) {
    let mut packet = [0; 4096];
    loop {
        let (length, client) = socket.recv_from(&mut packet).await.unwrap();
        if state.silent.get() {
            state.unanswered.update(|count| count + 1);
            continue;
        }
        let reply = answer(Message::from_vec(&packet[..length]).unwrap());
        socket.send_to(&reply.to_vec().unwrap(), client).await.unwrap();
    }
}

fn answer(query: Message) -> Message {
    let mut reply = Message::response(query.metadata.id, query.metadata.op_code);
    reply.metadata.recursion_available = true;
    for question in query.queries {
        let name = question.name().clone();
        if !name.to_ascii().ends_with(&format!(".{DOMAIN}.")) {
            reply.metadata.response_code = ResponseCode::NXDomain;
        } else if question.query_type() == RecordType::A {
            reply.add_answer(Record::from_rdata(name, 0, RData::A(Ipv4Addr::LOCALHOST.into())));
        }
        reply.add_query(question);
    }
    reply
}
