//! A resolver on loopback for the agent to forward to.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use hickory_proto::op::MessageType;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, UdpSocket};
use tokio::task::JoinSet;

use crate::support::dns::{Message, RData, Record, RecordType, ResponseCode, framed, question, read_frame};

/// Only these two names exist, and their address is 127.0.0.1.
pub const KNOWN: &str = "zookeeper.default.svc.cluster.local.";
const KNOWN_POD: &str = "kafka-0.brokers.kafka.svc.cluster.local.";

#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    Honest,
    Silent,
    Refusing,
    /// Over UDP it only says to ask over TCP.
    Truncating,
    /// Junk, a wrong id and a wrong question come before the true reply.
    Forged,
}

pub struct Resolver {
    pub address: SocketAddr,
    /// The id and the source port of each query over UDP.
    pub heard: Arc<Mutex<Vec<(u16, u16)>>>,
    _tasks: JoinSet<()>,
}

impl Resolver {
    pub async fn at(address: SocketAddr, manner: Manner) -> Self {
        let udp = UdpSocket::bind(address).await.unwrap();
        let tcp = TcpListener::bind(address).await.unwrap();
        let heard = Arc::<Mutex<Vec<_>>>::default();
        let mut tasks = JoinSet::new();
        let log = heard.clone();
        tasks.spawn(async move {
            let mut packet = [0; 2048];
            loop {
                let (length, peer) = udp.recv_from(&mut packet).await.unwrap();
                let query = Message::from_vec(&packet[..length]).unwrap();
                log.lock().unwrap().push((query.metadata.id, peer.port()));
                for reply in datagrams(&query, manner) {
                    udp.send_to(&reply, peer).await.unwrap();
                }
            }
        });
        tasks.spawn(async move {
            loop {
                let (mut stream, _) = tcp.accept().await.unwrap();
                let query = Message::from_vec(&read_frame(&mut stream).await).unwrap();
                if manner != Manner::Silent {
                    stream.write_all(&framed(&answer(&query, Ipv4Addr::LOCALHOST))).await.unwrap();
                }
            }
        });
        Self { address, heard, _tasks: tasks }
    }

    pub fn queries(&self) -> usize {
        self.heard.lock().unwrap().len()
    }
}

fn answer(query: &Message, ip: Ipv4Addr) -> Message {
    let mut reply = query.clone();
    let asked = &query.queries[0];
    (reply.metadata.message_type, reply.metadata.recursion_available) = (MessageType::Response, true);
    if ![KNOWN, KNOWN_POD].contains(&&*asked.name().to_ascii().to_lowercase()) {
        reply.metadata.response_code = ResponseCode::NXDomain;
    } else if asked.query_type() == RecordType::A {
        reply.add_answer(Record::from_rdata(asked.name().clone(), 30, RData::A(ip.into())));
    }
    reply
}

fn datagrams(query: &Message, manner: Manner) -> Vec<Vec<u8>> {
    let changed = |ip, change: &dyn Fn(&mut Message)| {
        let mut reply = answer(query, ip);
        change(&mut reply);
        reply.to_vec().unwrap()
    };
    let honest = changed(Ipv4Addr::LOCALHOST, &|_| ());
    let wrong = Ipv4Addr::new(192, 0, 2, 66);
    match manner {
        Manner::Honest => vec![honest],
        Manner::Silent => vec![],
        Manner::Refusing => vec![changed(wrong, &|reply| reply.metadata.response_code = ResponseCode::Refused)],
        Manner::Truncating => vec![changed(wrong, &|reply| reply.metadata.truncation = true)],
        Manner::Forged => vec![
            vec![0],
            changed(wrong, &|reply| reply.metadata.id ^= 1),
            changed(wrong, &|reply| reply.queries = question("other.test", RecordType::A, None).queries),
            honest,
        ],
    }
}
