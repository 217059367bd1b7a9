//! Asking an agent, in a way that turns every failure into a value.

use std::cell::Cell;
use std::error::Error;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::{sleep, timeout};

use crate::history::{Answer, Event, History, Instance, Lookup, Protocol};
use crate::layouts::SERVICES;
use crate::resolver::DOMAIN;
use crate::support::dns::{Message, RecordType, ResponseCode, framed, question, srv};
use crate::support::{Http, Value, ms, secs};

const PAUSE: Duration = ms(30);
/// Long enough that a busy machine does not pass for a failure.
const PATIENCE: Duration = secs(10);

type Fallible<T> = Result<T, Box<dyn Error>>;

/// A client of one process of one agent. It has its own connection, because a shared pool would leave one idle, and a
/// request on that can cross the agent's closing of it.
pub struct Client {
    agent: usize,
    http: Http,
    dns: SocketAddr,
}

#[derive(Deserialize)]
struct List {
    stale: bool,
    instances: Vec<Listed>,
}

#[derive(Deserialize)]
struct Listed {
    address: String,
    port: u16,
    weight: u16,
}

impl Client {
    pub fn new(agent: usize, http: SocketAddr, dns: SocketAddr) -> Self {
        Self { agent, http: Http::tcp(http), dns }
    }

    /// Opens no connection for DNS while `short_of_descriptors` is set, since waiting for that would hold up the rest.
    pub async fn keep_asking(self, history: History, short_of_descriptors: Rc<Cell<bool>>) {
        for mut protocol in
            [Protocol::Http, Protocol::DnsOverUdp, Protocol::Http, Protocol::DnsOverTcp].into_iter().cycle()
        {
            for service in SERVICES {
                if protocol == Protocol::DnsOverTcp && short_of_descriptors.get() {
                    protocol = Protocol::DnsOverUdp;
                }
                let began = history.now();
                history.record(Event::Lookup { began, lookup: self.ask(service, protocol).await });
                sleep(PAUSE).await;
            }
        }
    }

    /// Makes the agent load a service and resolve its host names, and does not wait for the answer.
    pub async fn want_addresses(&self, service: &str) {
        let query = question(&format!("{service}.service.zk.internal"), RecordType::A, None);
        let socket = UdpSocket::bind((self.dns.ip(), 0)).await.unwrap();
        socket.send_to(&query.to_vec().unwrap(), self.dns).await.unwrap();
    }

    pub async fn ask(&self, service: &'static str, protocol: Protocol) -> Lookup {
        let asking = async {
            let mut answer = match protocol {
                Protocol::Http => self.over_http(service).await?,
                Protocol::DnsOverUdp | Protocol::DnsOverTcp => self.over_dns(service, protocol).await?,
            };
            answer.instances.sort();
            Fallible::Ok(answer)
        };
        let answer = timeout(PATIENCE, asking).await.unwrap_or_else(|late| Err(late.into()));
        Lookup { agent: self.agent, service, protocol, answer: answer.map_err(|error| format!("{error:?}")) }
    }

    /// Gives null if the agent does not answer.
    pub async fn status(&self) -> Value {
        match timeout(PATIENCE, self.http.try_get("/v1/status")).await {
            Ok(Ok(reply)) => reply.json(),
            _ => Value::Null,
        }
    }

    async fn over_http(&self, service: &'static str) -> Fallible<Answer> {
        let reply = self.http.try_get(&format!("/v1/services/{service}")).await?;
        if reply.status != 200 {
            return Err(format!("{}: {}", reply.status, reply.text).into());
        }
        let List { stale, instances } = serde_json::from_str(&reply.text)?;
        let instance = |Listed { address, port, weight }| Instance { service, address, port, weight };
        Ok(Answer { instances: instances.into_iter().map(instance).collect(), stale })
    }

    async fn over_dns(&self, service: &'static str, protocol: Protocol) -> Fallible<Answer> {
        let query = question(&format!("{service}.service.zk.internal"), RecordType::SRV, Some(1232));
        let mut packet = Vec::with_capacity(1232);
        if protocol == Protocol::DnsOverUdp {
            let socket = UdpSocket::bind((self.dns.ip(), 0)).await?;
            socket.connect(self.dns).await?;
            socket.send(&query.to_vec()?).await?;
            socket.recv_buf(&mut packet).await?;
        } else {
            let mut stream = TcpStream::connect(self.dns).await?;
            stream.write_all(&framed(&query)).await?;
            packet.resize(stream.read_u16().await?.into(), 0);
            stream.read_exact(&mut packet).await?;
        }
        let reply = Message::from_vec(&packet)?;
        if !matches!(reply.metadata.response_code, ResponseCode::NoError | ResponseCode::NXDomain) {
            return Err(reply.metadata.response_code.to_string().into());
        }
        let mut instances = Vec::new();
        for record in srv(&reply) {
            let address = address_in(&record.target.to_ascii())?;
            instances.push(Instance { service, address, port: record.port, weight: record.weight });
        }
        Ok(Answer { instances, stale: false })
    }
}

/// The target of an SRV record is the instance's host name, or else begins with its address in hexadecimal.
fn address_in(target: &str) -> Fallible<String> {
    let name = target.trim_end_matches('.');
    if name.ends_with(DOMAIN) {
        return Ok(name.into());
    }
    let digits = name.split('.').next().unwrap_or_default();
    Ok(Ipv4Addr::from_bits(u32::from_str_radix(digits, 16)?).to_string())
}
