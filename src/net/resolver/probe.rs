//! Finding out, without a thread, whether the name server answers for a name.
//!
//! No address is taken from its replies, so a forged one can only bring a lookup forward.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use domain::base::{Message, MessageBuilder, Name, Rtype};
use domain::dep::octseq::Array;
use tokio::net::UdpSocket;

use super::system::Settings;
use crate::resources::Use;

const PORT: u16 = 53;

type Packet = Array<512>;

/// Returns once the first name server has answered all that the system's resolver would ask it.
pub async fn ask(name: &str, settings: &Settings) -> io::Result<()> {
    Use::Check.check_room()?;
    let server = settings.name_server();
    let any: IpAddr = if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect((server, PORT)).await?;
    for candidate in settings.candidates(name) {
        let Some(query) = query(&candidate) else { continue };
        let has_records = exchange(&socket, &query).await?;
        if has_records {
            break;
        }
    }
    Ok(())
}

fn query(name: &str) -> Option<Message<Packet>> {
    let name = name.parse::<Name<Array<255>>>().ok()?;
    let mut builder = MessageBuilder::from_target(Packet::new()).ok()?;
    builder.header_mut().set_id(fastrand::u16(..));
    builder.header_mut().set_rd(true);
    let mut questions = builder.question();
    questions.push((name, Rtype::A)).ok()?;
    Some(questions.into_message())
}

/// Sends the query, and says whether the reply has any record.
async fn exchange(socket: &UdpSocket, query: &Message<Packet>) -> io::Result<bool> {
    socket.send(query.as_slice()).await?;
    let mut packet = vec![0; 512];
    loop {
        let length = socket.recv(&mut packet).await?;
        if let Ok(reply) = Message::from_slice(&packet[..length])
            && reply.is_answer(query.for_slice())
        {
            return Ok(reply.header_counts().ancount() > 0);
        }
    }
}
