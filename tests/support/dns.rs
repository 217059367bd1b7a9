//! DNS clients: an independent codec, and `dig`.

use std::net::SocketAddr;
use std::process::Command;

pub use hickory_proto::op::{Edns, Message, Query, ResponseCode};
pub use hickory_proto::rr::rdata::SRV;
pub use hickory_proto::rr::{Name, RData, Record, RecordType};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};

use super::process::run;
use super::wait::promptly;

/// A query for the name exactly as spelled, with EDNS if given a payload size.
pub fn question(name: &str, kind: RecordType, edns: Option<u16>) -> Message {
    let name = Name::from_labels(name.split_terminator('.').map(str::as_bytes)).unwrap();
    let mut message = Message::query();
    message.add_query(Query::query(name, kind));
    if let Some(size) = edns {
        let mut edns = Edns::new();
        edns.set_max_payload(size);
        message.edns = Some(edns);
    }
    message
}

/// The data of the records in presentation format, sorted.
pub fn texts(records: &[Record]) -> Vec<String> {
    let mut texts: Vec<_> = records.iter().map(|record| record.data.to_string()).collect();
    texts.sort();
    texts
}

/// The SRV records among the answers.
pub fn srv(reply: &Message) -> Vec<&SRV> {
    reply
        .answers
        .iter()
        .filter_map(|record| if let RData::SRV(srv) = &record.data { Some(srv) } else { None })
        .collect()
}

/// A client of one DNS server. It panics if a reply is malformed or does not come.
#[derive(Clone, Copy)]
pub struct Dns {
    pub address: SocketAddr,
}

impl Dns {
    pub fn new(address: SocketAddr) -> Self {
        Self { address }
    }

    /// Asks over UDP without EDNS.
    pub async fn query(&self, name: &str, kind: RecordType) -> Message {
        self.udp(&question(name, kind, None)).await.0
    }

    /// The sorted IPv4 addresses of a service in the default domain.
    pub async fn addresses(&self, service: &str) -> Vec<String> {
        let query = question(&format!("{service}.service.zk.internal"), RecordType::A, None);
        let (reply, _) = self.tcp(&query).await;
        texts(&reply.answers)
    }

    /// Asks over UDP, and returns the reply and its size in bytes.
    pub async fn udp(&self, query: &Message) -> (Message, usize) {
        let socket = self.socket().await;
        socket.send(&query.to_vec().unwrap()).await.unwrap();
        let mut packet = Vec::with_capacity(65_535);
        promptly("a DNS reply", socket.recv_buf(&mut packet)).await.unwrap();
        decode(query, &packet)
    }

    /// Asks over TCP, and returns the reply and its size in bytes.
    pub async fn tcp(&self, query: &Message) -> (Message, usize) {
        let mut stream = TcpStream::connect(self.address).await.unwrap();
        stream.write_all(&framed(query)).await.unwrap();
        let packet = read_frame(&mut stream).await;
        decode(query, &packet)
    }

    /// A UDP socket connected to the server, for packets that no codec would write.
    pub async fn socket(&self) -> UdpSocket {
        let socket = UdpSocket::bind((self.address.ip(), 0)).await.unwrap();
        socket.connect(self.address).await.unwrap();
        socket
    }

    /// Runs `dig`, which must get a reply, with these space-separated arguments.
    pub async fn dig(&self, args: &str) -> String {
        let mut command = Command::new("dig");
        command.args(["-r", &format!("@{}", self.address.ip()), "-p", &self.address.port().to_string()]);
        run(command.args(args.split(' '))).await.success()
    }
}

/// The message with the length prefix that TCP needs.
pub fn framed(message: &Message) -> Vec<u8> {
    let packet = message.to_vec().unwrap();
    [&u16::try_from(packet.len()).unwrap().to_be_bytes(), &packet[..]].concat()
}

pub async fn read_frame(stream: &mut TcpStream) -> Vec<u8> {
    promptly("a DNS reply", async {
        let length = stream.read_u16().await.unwrap();
        let mut packet = vec![0; length.into()];
        stream.read_exact(&mut packet).await.unwrap();
        packet
    })
    .await
}

fn decode(query: &Message, packet: &[u8]) -> (Message, usize) {
    let reply = Message::from_vec(packet).expect("a well-formed reply");
    assert_eq!(reply.metadata.id, query.metadata.id);
    (reply, packet.len())
}
