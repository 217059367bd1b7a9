//! Finding out, without a thread, whether the name server answers for a name.
//!
//! No address is taken from its replies, so a forged one can only bring a lookup forward. All probes share one socket,
//! so that waiting for a slow answer costs no descriptor.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use domain::base::{Message, MessageBuilder, Name, Rtype};
use domain::dep::octseq::Array;
use tokio::net::UdpSocket;
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::system::Settings;
use crate::locked;
use crate::resources::Use;

const PORT: u16 = 53;

type Packet = Array<512>;
/// The queries that await a reply, by id. The rate of probes and their patience bound it.
type Pending = Arc<Mutex<BTreeMap<u16, Question>>>;

/// The socket is closed while no probe is under way.
static CLIENT: Mutex<Weak<Client>> = Mutex::new(Weak::new());

struct Client {
    server: SocketAddr,
    socket: Arc<UdpSocket>,
    pending: Pending,
    _receiver: AbortOnDropHandle<()>,
}

struct Question {
    query: Vec<u8>,
    /// It is told whether the reply has any record.
    answered: Option<oneshot::Sender<bool>>,
}

/// Takes a question out of the pending ones when dropped.
struct Asked<'a> {
    pending: &'a Pending,
    id: u16,
}

/// Returns once the first name server has answered all that the system's resolver would ask it. Each answer may take
/// as long as `patience`.
pub async fn ask(name: &str, settings: &Settings, patience: Duration) -> io::Result<()> {
    let client = Client::shared((settings.name_server(), PORT).into())?;
    for candidate in settings.candidates(name) {
        let has_records = timeout(patience, client.exchange(&candidate)).await??;
        if has_records {
            break;
        }
    }
    Ok(())
}

impl Client {
    fn shared(server: SocketAddr) -> io::Result<Arc<Self>> {
        let mut shared = locked(&CLIENT);
        if let Some(client) = shared.upgrade()
            && client.server == server
        {
            return Ok(client);
        }
        let client = Arc::new(Self::open(server)?);
        *shared = Arc::downgrade(&client);
        Ok(client)
    }

    /// The socket is not connected, so that it outlasts a change of the host's address.
    fn open(server: SocketAddr) -> io::Result<Self> {
        Use::Check.check_room()?;
        let any: IpAddr = if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let socket = std::net::UdpSocket::bind((any, 0))?;
        socket.set_nonblocking(true)?;
        let socket = Arc::new(UdpSocket::from_std(socket)?);
        let pending = Pending::default();
        let receiver = tokio::spawn(receive(socket.clone(), pending.clone()));
        Ok(Self { server, socket, pending, _receiver: AbortOnDropHandle::new(receiver) })
    }

    /// Sends a query, and says whether the reply has any record. A name that cannot be asked for has none.
    async fn exchange(&self, name: &str) -> io::Result<bool> {
        let (answered, answer) = oneshot::channel();
        let Some((asked, query)) = self.add_question(name, answered) else { return Ok(false) };
        self.socket.send_to(&query, self.server).await?;
        let has_records = answer.await.map_err(io::Error::other)?;
        drop(asked);
        Ok(has_records)
    }

    fn add_question(&self, name: &str, answered: oneshot::Sender<bool>) -> Option<(Asked<'_>, Vec<u8>)> {
        let mut pending = locked(&self.pending);
        let first = fastrand::u16(..);
        let id = (first..=u16::MAX).chain(0..first).find(|id| !pending.contains_key(id))?;
        let query = query(name, id)?;
        pending.insert(id, Question { query: query.clone(), answered: Some(answered) });
        Some((Asked { pending: &self.pending, id }, query))
    }
}

impl Drop for Asked<'_> {
    fn drop(&mut self) {
        locked(self.pending).remove(&self.id);
    }
}

fn query(name: &str, id: u16) -> Option<Vec<u8>> {
    let name = name.parse::<Name<Array<255>>>().ok()?;
    let mut builder = MessageBuilder::from_target(Packet::new()).ok()?;
    builder.header_mut().set_id(id);
    builder.header_mut().set_rd(true);
    let mut questions = builder.question();
    questions.push((name, Rtype::A)).ok()?;
    Some(questions.as_slice().to_vec())
}

/// Hands each reply to the probe that asked for it.
async fn receive(socket: Arc<UdpSocket>, pending: Pending) {
    let mut packet = vec![0; 512];
    loop {
        let Ok(length) = socket.recv(&mut packet).await else { continue };
        let Ok(reply) = Message::from_slice(&packet[..length]) else { continue };
        if let Some(question) = locked(&pending).get_mut(&reply.header().id())
            && Message::from_slice(&question.query).is_ok_and(|query| reply.is_answer(query))
            && let Some(answered) = question.answered.take()
        {
            _ = answered.send(reply.header_counts().ancount() > 0);
        }
    }
}
