//! DNS messages: reading a query, and writing a reply that fits its transport.
//!
//! Replies have a few fixed shapes whose owner is the question, so they are written straight into the buffer.

use std::net::IpAddr;

use bytes::BufMut;
use domain::base::Message;
use domain::base::iana::{Class, Opcode, OptRcode, Rtype};
use domain::base::name::ToLabelIter;
use domain::base::opt::Opt;

const HEADER_BYTES: usize = 12;
const TYPE_AND_CLASS_BYTES: usize = 4;
const OPT_BYTES: usize = 11;
const PLAIN_UDP_BYTES: usize = 512;
const MAX_UDP_BYTES: u16 = 4096;
const POINTER: u16 = 0xc000;
/// The owner of an answer.
const QUESTION_NAME: [u8; 2] = (POINTER | HEADER_BYTES as u16).to_be_bytes();

#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    Udp,
    Tcp,
}

pub struct Query<'a> {
    /// The header and the question as sent, letter case included.
    echo: &'a [u8],
    /// In lower case, with no final dot.
    pub name: String,
    pub kind: Rtype,
    /// The size that the client can take, if it speaks EDNS.
    edns: Option<u16>,
    /// Set when the query is answered with this code alone.
    pub fault: Option<OptRcode>,
}

impl<'a> Query<'a> {
    /// `None` for what must get no reply: a runt, or another server's response.
    pub fn parse(packet: &'a [u8]) -> Option<Self> {
        let message = Message::from_slice(packet).ok().filter(|message| !message.header().qr())?;
        let mut query =
            Self { echo: &packet[..HEADER_BYTES], name: String::new(), kind: Rtype::NULL, edns: None, fault: None };
        query.fault = query.read(message).err();
        Some(query)
    }

    fn read(&mut self, message: &'a Message<[u8]>) -> Result<(), OptRcode> {
        let mut questions = message.question();
        let question = questions.next().and_then(Result::ok).filter(|_| message.header_counts().qdcount() == 1);
        // Nothing precedes a question that it could point to.
        // `is_compressed` misses a name that is only a pointer, so the lengths are compared.
        let written = questions.pos().saturating_sub(HEADER_BYTES + TYPE_AND_CLASS_BYTES);
        let question = question.filter(|question| usize::from(question.qname().compose_len()) == written);
        let is_query = message.header().opcode() == Opcode::QUERY;
        let question = question.ok_or(if is_query { OptRcode::FORMERR } else { OptRcode::NOTIMP })?;
        self.echo = &message.as_slice()[..questions.pos()];
        let mut options = message.additional().map_err(|_| OptRcode::FORMERR)?.limit_to::<Opt<_>>();
        let opt =
            options.next().transpose().map_err(|_| OptRcode::FORMERR)?.map(domain::base::opt::OptRecord::from_record);
        self.edns = opt.as_ref().map(|opt| opt.udp_payload_size());

        let mut name = Vec::with_capacity(self.echo.len());
        for label in question.qname().iter().filter(|label| !label.is_root()) {
            name.extend_from_slice(label.as_slice());
            name.push(b'.');
        }
        name.pop();
        name.make_ascii_lowercase();
        self.name = String::from_utf8(name).unwrap_or_else(|other| String::from_utf8_lossy(other.as_bytes()).into());
        self.kind = question.qtype();
        match question.qclass() {
            _ if !is_query => Err(OptRcode::NOTIMP),
            _ if options.next().is_some() => Err(OptRcode::FORMERR),
            _ if opt.is_some_and(|opt| opt.version() != 0) => Err(OptRcode::BADVERS),
            Class::IN | Class::ANY if !matches!(self.kind, Rtype::AXFR | Rtype::IXFR) => Ok(()),
            _ => Err(OptRcode::REFUSED),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Section {
    Answer,
    Authority,
    Additional,
}

/// Records must be added in the order of their sections.
pub struct Reply<'a> {
    out: &'a mut Vec<u8>,
    query: &'a Query<'a>,
    pub transport: Transport,
    limit: usize,
    ttl: u32,
    counts: [u16; 3],
    cut: bool,
}

/// Where a name stands in the reply.
#[derive(Clone, Copy)]
pub struct NameAt(usize, usize);

impl<'a> Reply<'a> {
    pub fn new(query: &'a Query<'a>, transport: Transport, ttl: u32, out: &'a mut Vec<u8>) -> Self {
        out.clear();
        out.extend_from_slice(query.echo);
        let size = match transport {
            Transport::Udp => usize::from(query.edns.unwrap_or(0).min(MAX_UDP_BYTES)).max(PLAIN_UDP_BYTES),
            Transport::Tcp => u16::MAX.into(),
        };
        Self {
            out,
            query,
            transport,
            limit: size - query.edns.map_or(0, |_| OPT_BYTES),
            ttl,
            counts: [0; 3],
            cut: false,
        }
    }

    pub fn has_answers(&self) -> bool {
        self.counts[Section::Answer as usize] > 0
    }

    /// Each of these says whether the record fitted.
    pub fn address(&mut self, ip: IpAddr) -> bool {
        let start = self.out.len();
        self.out.put_slice(&QUESTION_NAME);
        self.put_address(ip);
        self.commit(Section::Answer, start)
    }

    pub fn extra_address(&mut self, NameAt(from, to): NameAt, ip: IpAddr) -> bool {
        let start = self.out.len();
        match u16::try_from(from) {
            Ok(offset) if offset & POINTER == 0 => self.out.put_u16(POINTER | offset),
            _ => self.out.extend_from_within(from..to),
        }
        self.put_address(ip);
        self.commit(Section::Additional, start)
    }

    /// The target is given as dotted pieces. RFC 2782 forbids compressing it.
    pub fn service(&mut self, weight: u16, port: u16, target: &[&str]) -> Option<NameAt> {
        let start = self.out.len();
        self.out.put_slice(&QUESTION_NAME);
        let name_start = self.put_record(Rtype::SRV, |out| {
            [1, weight, port].into_iter().for_each(|field| out.put_u16(field));
            put_name(out, target);
        }) + 6;
        self.commit(Section::Answer, start).then_some(NameAt(name_start, self.out.len()))
    }

    /// `domain` is the end of the question's name.
    pub fn start_of_authority(&mut self, section: Section, domain: &str) -> bool {
        let (start, ttl) = (self.out.len(), self.ttl);
        put_name(self.out, &[domain]);
        let apex = POINTER | start as u16;
        self.put_record(Rtype::SOA, |out| {
            out.put_u16(apex);
            out.put_slice(b"\x0ahostmaster");
            out.put_u16(apex);
            // Serial, refresh, retry and expiry matter only to secondaries; the last field is the negative TTL.
            [1, 3600, 600, 86400, ttl].into_iter().for_each(|field| out.put_u32(field));
        });
        self.commit(section, start)
    }

    pub fn finish(self, code: OptRcode, offers_recursion: bool) {
        let Self { out, query, mut counts, .. } = self;
        if query.edns.is_some() {
            out.put_u8(0);
            out.put_u16(Rtype::OPT.to_int());
            out.put_u16(MAX_UDP_BYTES);
            out.put_slice(&[code.ext(), 0, 0, 0, 0, 0]);
            counts[Section::Additional as usize] += 1;
        }
        let asked = *domain::base::Header::for_message_slice(query.echo);
        let header = domain::base::HeaderSection::for_message_slice_mut(out);
        *header = Default::default();
        let flags = header.header_mut();
        flags.set_id(asked.id());
        flags.set_opcode(asked.opcode());
        flags.set_rd(asked.rd());
        flags.set_ra(offers_recursion);
        flags.set_qr(true);
        flags.set_aa(matches!(code, OptRcode::NOERROR | OptRcode::NXDOMAIN));
        // Over TCP there is no larger transport to try.
        flags.set_tc(self.cut && self.transport == Transport::Udp);
        flags.set_rcode(code.rcode());
        let totals = header.counts_mut();
        totals.set_qdcount((query.echo.len() > HEADER_BYTES).into());
        totals.set_ancount(counts[0]);
        totals.set_nscount(counts[1]);
        totals.set_arcount(counts[2]);
    }

    fn put_address(&mut self, ip: IpAddr) {
        match ip {
            IpAddr::V4(ip) => self.put_record(Rtype::A, |out| out.extend_from_slice(&ip.octets())),
            IpAddr::V6(ip) => self.put_record(Rtype::AAAA, |out| out.extend_from_slice(&ip.octets())),
        };
    }

    /// Writes all that follows the owner, and gives the start of the data.
    fn put_record(&mut self, kind: Rtype, data: impl FnOnce(&mut Vec<u8>)) -> usize {
        let ([kind_high, kind_low], [a, b, c, d]) = (kind.to_int().to_be_bytes(), self.ttl.to_be_bytes());
        self.out.extend_from_slice(&[kind_high, kind_low, 0, Class::IN.to_int() as u8, a, b, c, d, 0, 0]);
        let start = self.out.len();
        data(self.out);
        let length = (self.out.len() - start) as u16;
        self.out[start - 2..start].copy_from_slice(&length.to_be_bytes());
        start
    }

    /// Takes the record at `start` back if it does not fit.
    fn commit(&mut self, section: Section, start: usize) -> bool {
        let fits = self.out.len() <= self.limit;
        if fits {
            self.counts[section as usize] += 1;
        } else {
            self.out.truncate(start);
            self.cut |= !matches!(section, Section::Additional);
        }
        fits
    }
}

fn put_name(out: &mut Vec<u8>, pieces: &[&str]) {
    for label in
        pieces.iter().flat_map(|piece| piece.as_bytes().split(|byte| *byte == b'.')).filter(|label| !label.is_empty())
    {
        out.push(label.len() as u8);
        out.extend_from_slice(label);
    }
    out.push(0);
}
