//! DNS messages: reading a query, and writing a reply that fits its transport.
//!
//! Replies have a few fixed shapes whose owner is the question, so they are written straight into the buffer.

use std::net::IpAddr;

use bytes::BufMut;
use domain::base::iana::{Class, Opcode, OptRcode, Rtype};
use domain::base::name::ToLabelIter;
use domain::base::opt::{Opt, OptRecord};
use domain::base::{Header, HeaderSection, Message};

const HEADER_BYTES: usize = 12;
const TYPE_AND_CLASS_BYTES: usize = 4;
const OPT_BYTES: usize = 11;
/// The priority, weight and port come before the target of an SRV record.
const SRV_FIELD_BYTES: usize = 6;
const PLAIN_UDP_BYTES: usize = 512;
/// The OPT record of a reply gives this as the size of a query that we take.
pub const MAX_UDP_QUERY_BYTES: u16 = 1232;
/// The DO bit, among the flags of an OPT record.
const DNSSEC_OK: u16 = 0x8000;
const POINTER: u16 = 0xc000;
/// The owner of an answer.
const QUESTION_NAME: [u8; 2] = (POINTER | HEADER_BYTES as u16).to_be_bytes();

#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    Udp,
    Tcp,
}

/// One question, or as much of a faulty query as its reply needs.
pub struct Query<'a> {
    /// The header and the question as sent, letter case included.
    echo: &'a [u8],
    /// The name is in lower case, with no final dot.
    pub name: String,
    pub kind: Rtype,
    /// The size that the client can take, if it speaks EDNS.
    edns: Option<u16>,
    /// We sign nothing, but RFC 3225 has a reply copy this bit.
    is_dnssec_ok: bool,
    /// It is set when the query is answered with this code alone.
    pub fault: Option<OptRcode>,
}

impl<'a> Query<'a> {
    /// Gives `None` for what must get no reply: a packet shorter than a header, or another server's response.
    pub fn parse(packet: &'a [u8]) -> Option<Self> {
        let message = Message::from_slice(packet).ok()?;
        if message.header().qr() {
            return None;
        }
        let mut query = Self {
            echo: &packet[..HEADER_BYTES],
            name: String::new(),
            kind: Rtype::NULL,
            edns: None,
            is_dnssec_ok: false,
            fault: None,
        };
        if let Err(code) = query.read(message) {
            query.fault = Some(code);
        }
        Some(query)
    }

    /// Fills in the fields as far as the message allows.
    fn read(&mut self, message: &'a Message<[u8]>) -> Result<(), OptRcode> {
        let is_query = message.header().opcode() == Opcode::QUERY;
        let unreadable = if is_query { OptRcode::FORMERR } else { OptRcode::NOTIMP };
        if message.header_counts().qdcount() != 1 {
            return Err(unreadable);
        }
        let mut questions = message.question();
        let Some(Ok(question)) = questions.next() else { return Err(unreadable) };
        // A question must not be compressed, since nothing precedes it that it could point to.
        // `is_compressed` misses a name that is only a pointer, so the lengths are compared.
        let written = questions.pos().saturating_sub(HEADER_BYTES + TYPE_AND_CLASS_BYTES);
        if usize::from(question.qname().compose_len()) != written {
            return Err(unreadable);
        }
        self.echo = &message.as_slice()[..questions.pos()];

        let Ok(additional) = message.additional() else { return Err(OptRcode::FORMERR) };
        let mut opt_records = additional.limit_to::<Opt<_>>();
        let opt = match opt_records.next() {
            Some(Ok(record)) => Some(OptRecord::from_record(record)),
            Some(Err(_)) => return Err(OptRcode::FORMERR),
            None => None,
        };
        self.edns = opt.as_ref().map(|opt| opt.udp_payload_size());
        self.is_dnssec_ok = opt.as_ref().is_some_and(|opt| opt.dnssec_ok());
        self.name = dotted_lower_case(question.qname());
        self.kind = question.qtype();

        if !is_query {
            return Err(OptRcode::NOTIMP);
        }
        let second_opt = opt_records.next();
        if second_opt.is_some() {
            return Err(OptRcode::FORMERR);
        }
        if opt.is_some_and(|opt| opt.version() != 0) {
            return Err(OptRcode::BADVERS);
        }
        let is_internet = matches!(question.qclass(), Class::IN | Class::ANY);
        let is_transfer = matches!(self.kind, Rtype::AXFR | Rtype::IXFR);
        if !is_internet || is_transfer {
            return Err(OptRcode::REFUSED);
        }
        Ok(())
    }
}

fn dotted_lower_case(name: &impl ToLabelIter) -> String {
    let mut text = Vec::with_capacity(name.compose_len().into());
    for label in name.iter_labels().filter(|label| !label.is_root()) {
        text.extend_from_slice(label.as_slice());
        text.push(b'.');
    }
    text.pop();
    text.make_ascii_lowercase();
    String::from_utf8(text).unwrap_or_else(|other| String::from_utf8_lossy(other.as_bytes()).into())
}

#[derive(Clone, Copy)]
pub enum Section {
    Answer,
    Authority,
    Additional,
}

/// A reply that is being written.
///
/// Records must be added in the order of their sections. One that does not fit is left out, and the method that adds it
/// says so. The buffer holds a valid message only after [`Self::finish`].
pub struct Reply<'a> {
    out: &'a mut Vec<u8>,
    query: &'a Query<'a>,
    pub transport: Transport,
    limit: usize,
    ttl: u32,
    counts: [u16; 3],
    /// Whether a record that the client needs was left out.
    is_truncated: bool,
}

/// Where a name stands in the reply.
#[derive(Clone, Copy)]
pub struct NameAt {
    start: usize,
    end: usize,
}

impl<'a> Reply<'a> {
    /// Over UDP, the reply fits both what the query offers and `largest_datagram`.
    pub fn new(
        query: &'a Query<'a>,
        transport: Transport,
        largest_datagram: u16,
        ttl: u32,
        out: &'a mut Vec<u8>,
    ) -> Self {
        out.clear();
        out.extend_from_slice(query.echo);
        let size = match transport {
            Transport::Udp => usize::from(query.edns.unwrap_or(0).min(largest_datagram)).max(PLAIN_UDP_BYTES),
            Transport::Tcp => u16::MAX.into(),
        };
        // The OPT record comes last, so its room is kept free.
        let limit = if query.edns.is_some() { size - OPT_BYTES } else { size };
        Self { out, query, transport, limit, ttl, counts: [0; 3], is_truncated: false }
    }

    pub fn has_answers(&self) -> bool {
        self.counts[Section::Answer as usize] > 0
    }

    /// Adds an answer, and says whether it fitted.
    pub fn address(&mut self, ip: IpAddr) -> bool {
        let start = self.out.len();
        self.out.put_slice(&QUESTION_NAME);
        self.put_address(ip);
        self.commit(Section::Answer, start)
    }

    /// Adds the address of an SRV or NS record's target, and says whether it fitted.
    pub fn extra_address(&mut self, owner: NameAt, ip: IpAddr) -> bool {
        let start = self.out.len();
        match u16::try_from(owner.start) {
            Ok(offset) if offset & POINTER == 0 => self.out.put_u16(POINTER | offset),
            _ => self.out.extend_from_within(owner.start..owner.end),
        }
        self.put_address(ip);
        self.commit(Section::Additional, start)
    }

    /// Adds an SRV record, and gives the place of its target if it fitted. The target is given as dotted pieces, and
    /// RFC 2782 forbids compressing it.
    pub fn service(&mut self, weight: u16, port: u16, target: &[&str]) -> Option<NameAt> {
        let start = self.out.len();
        self.out.put_slice(&QUESTION_NAME);
        let data_start = self.put_record(Rtype::SRV, |out| {
            for field in [1, weight, port] {
                out.put_u16(field);
            }
            put_name(out, target);
        });
        let fits = self.commit(Section::Answer, start);
        fits.then_some(NameAt { start: data_start + SRV_FIELD_BYTES, end: self.out.len() })
    }

    /// Adds an NS record, and gives the place of its target if it fitted.
    pub fn name_server(&mut self, target: &[&str]) -> Option<NameAt> {
        let start = self.out.len();
        self.out.put_slice(&QUESTION_NAME);
        let data_start = self.put_record(Rtype::NS, |out| put_name(out, target));
        let fits = self.commit(Section::Answer, start);
        fits.then_some(NameAt { start: data_start, end: self.out.len() })
    }

    /// `domain` is the end of the question's name.
    pub fn start_of_authority(&mut self, section: Section, domain: &str) {
        let start = self.out.len();
        let ttl = self.ttl;
        put_name(self.out, &[domain]);
        let apex = POINTER | start as u16;
        self.put_record(Rtype::SOA, |out| {
            out.put_u16(apex);
            out.put_slice(b"\x0ahostmaster");
            out.put_u16(apex);
            // Serial, refresh, retry and expiry matter only to secondaries; the last field is the negative TTL.
            for field in [1, 3600, 600, 86400, ttl] {
                out.put_u32(field);
            }
        });
        self.commit(section, start);
    }

    /// Adds the OPT record if the client speaks EDNS, and writes the header.
    pub fn finish(self, code: OptRcode, offers_recursion: bool) {
        let Self { out, query, mut counts, .. } = self;
        if query.edns.is_some() {
            out.put_u8(0);
            out.put_u16(Rtype::OPT.to_int());
            out.put_u16(MAX_UDP_QUERY_BYTES);
            // The version is 0, and so is the length of the options after the flags.
            out.put_slice(&[code.ext(), 0]);
            out.put_u16(if query.is_dnssec_ok { DNSSEC_OK } else { 0 });
            out.put_u16(0);
            counts[Section::Additional as usize] += 1;
        }
        let asked = *Header::for_message_slice(query.echo);
        let header = HeaderSection::for_message_slice_mut(out);
        *header = Default::default();
        let flags = header.header_mut();
        flags.set_id(asked.id());
        flags.set_opcode(asked.opcode());
        flags.set_rd(asked.rd());
        flags.set_cd(asked.cd());
        flags.set_ra(offers_recursion);
        flags.set_qr(true);
        flags.set_aa(matches!(code, OptRcode::NOERROR | OptRcode::NXDOMAIN));
        // Over TCP there is no larger transport to try.
        flags.set_tc(self.is_truncated && self.transport == Transport::Udp);
        flags.set_rcode(code.rcode());
        let totals = header.counts_mut();
        totals.set_qdcount((query.echo.len() > HEADER_BYTES).into());
        totals.set_ancount(counts[Section::Answer as usize]);
        totals.set_nscount(counts[Section::Authority as usize]);
        totals.set_arcount(counts[Section::Additional as usize]);
    }

    fn put_address(&mut self, ip: IpAddr) {
        match ip {
            IpAddr::V4(ip) => self.put_record(Rtype::A, |out| out.extend_from_slice(&ip.octets())),
            IpAddr::V6(ip) => self.put_record(Rtype::AAAA, |out| out.extend_from_slice(&ip.octets())),
        };
    }

    /// Writes all that follows the owner, and gives the start of the data.
    fn put_record(&mut self, kind: Rtype, data: impl FnOnce(&mut Vec<u8>)) -> usize {
        let [kind_high, kind_low] = kind.to_int().to_be_bytes();
        let [a, b, c, d] = self.ttl.to_be_bytes();
        // The last two bytes are the length of the data, which is filled in below.
        self.out.extend_from_slice(&[kind_high, kind_low, 0, Class::IN.to_int() as u8, a, b, c, d, 0, 0]);
        let start = self.out.len();
        data(self.out);
        let length = (self.out.len() - start) as u16;
        self.out[start - 2..start].copy_from_slice(&length.to_be_bytes());
        start
    }

    /// Counts the record at `start`, or takes it back if it does not fit. Says whether it fits.
    fn commit(&mut self, section: Section, start: usize) -> bool {
        let fits = self.out.len() <= self.limit;
        if fits {
            self.counts[section as usize] += 1;
        } else {
            self.out.truncate(start);
            if !matches!(section, Section::Additional) {
                self.is_truncated = true;
            }
        }
        fits
    }
}

fn put_name(out: &mut Vec<u8>, pieces: &[&str]) {
    let labels = pieces.iter().flat_map(|piece| piece.as_bytes().split(|byte| *byte == b'.'));
    for label in labels.filter(|label| !label.is_empty()) {
        out.push(label.len() as u8);
        out.extend_from_slice(label);
    }
    out.push(0);
}
