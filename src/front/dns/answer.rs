//! From a query and the catalog to a reply.

use std::borrow::Cow;
use std::net::IpAddr;

use domain::base::iana::{OptRcode, Rtype};

use super::name::{ADDRESS_LABEL, Name, classify};
use super::selection::{Addresses, filter, rotation};
use super::wire::{Query, Reply, Section, Transport};
use crate::config::Config;
use crate::model::is_host_name;
use crate::net::resolver::Resolver;
use crate::node::{CatalogReader, Lookup, Selection, Spelling, ZonePreference};
use crate::telemetry::metrics::METRICS;

pub struct Sources<'a> {
    pub config: &'a Config,
    pub catalog: &'a CatalogReader,
    pub hosts: &'a Resolver,
    /// Without this, what is not there yet gives SERVFAIL.
    pub may_wait: bool,
    /// Whether this client may ask about other zones.
    pub may_forward: bool,
}

pub enum Outcome {
    Replied,
    Ignored,
    Wait(Need),
}

pub enum Need {
    Service(String),
    HostNames,
    Resolver,
}

pub fn answer(packet: &[u8], transport: Transport, sources: &Sources, out: &mut Vec<u8>) -> Outcome {
    let query = Query::parse(packet);
    if query.as_ref().is_none_or(|query| query.fault == Some(OptRcode::FORMERR)) {
        METRICS.reject("malformed");
    }
    let Some(query) = &query else { return Outcome::Ignored };
    let settings = &sources.config.dns;
    let mut reply = Reply::new(query, transport, settings.ttl_seconds, out);
    let code = match query.fault.map_or_else(|| sources.fill(query, &mut reply), Ok) {
        Ok(code) => code,
        Err(need) => return Outcome::Wait(need),
    };
    if matches!(code, OptRcode::NOERROR | OptRcode::NXDOMAIN) && !reply.has_answers() {
        reply.start_of_authority(Section::Authority, &settings.domain);
    }
    reply.finish(code, sources.may_forward);
    Outcome::Replied
}

impl Sources<'_> {
    fn fill(&self, query: &Query, reply: &mut Reply) -> Result<OptRcode, Need> {
        match (classify(&query.name, &self.config.dns), query.kind) {
            (Name::Foreign, _) if !self.may_forward => return Ok(OptRcode::REFUSED),
            (Name::Foreign, _) if self.may_wait => return Err(Need::Resolver),
            (Name::Foreign, _) => return Ok(OptRcode::SERVFAIL),
            (Name::Unknown, _) => return Ok(OptRcode::NXDOMAIN),
            (Name::Service { labels, near }, kind) => {
                // The longest name wins, and what precedes it is a tag.
                let tagged = labels.match_indices('.').map(|(dot, _)| (Some(&labels[..dot]), &labels[dot + 1..]));
                return self.service([(None, labels)].into_iter().chain(tagged), near, kind, reply);
            }
            (Name::Underscored { name, tag, near }, kind) => {
                return self.service([(tag, name)], near, if kind == Rtype::ANY { Rtype::SRV } else { kind }, reply);
            }
            (Name::Apex, Rtype::SOA | Rtype::ANY) => reply.start_of_authority(Section::Answer, &self.config.dns.domain),
            (Name::Address(ip @ IpAddr::V4(_)), Rtype::A | Rtype::ANY)
            | (Name::Address(ip @ IpAddr::V6(_)), Rtype::AAAA | Rtype::ANY) => reply.address(ip),
            (Name::Apex | Name::Intermediate | Name::Address(_), _) => false,
        };
        Ok(OptRcode::NOERROR)
    }

    /// Answers for the first of the readings, each a tag and a name, whose name exists.
    fn service<'a>(
        &self,
        readings: impl IntoIterator<Item = (Option<&'a str>, &'a str)>,
        near: bool,
        kind: Rtype,
        reply: &mut Reply,
    ) -> Result<OptRcode, Need> {
        let mut code = OptRcode::NXDOMAIN;
        for (tag, name) in readings {
            let list = match self.catalog.peek(name, Spelling::Any) {
                Lookup::Found(list) => list,
                Lookup::Loading if self.may_wait => return Err(Need::Service(name.into())),
                Lookup::Loading | Lookup::Unavailable(_) => {
                    METRICS.dns_lookups.unavailable.inc();
                    return Ok(OptRcode::SERVFAIL);
                }
                Lookup::Unknown => {
                    // A resolver that walks down label by label stops at NXDOMAIN.
                    if tag.is_none() && self.catalog.directory().ends_a_dotted_name(name) {
                        code = OptRcode::NOERROR;
                    }
                    continue;
                }
            };
            let prefer = near.then(|| ZonePreference::of(self.config)).flatten();
            let filter = filter(tag, prefer);
            let code = self.records(&list.name, &list.select(&filter), kind, reply)?;
            METRICS.dns_lookups.found.inc();
            return Ok(code);
        }
        METRICS.dns_lookups.unknown.inc();
        Ok(code)
    }

    fn records(&self, service: &str, selection: &Selection, kind: Rtype, reply: &mut Reply) -> Result<OptRcode, Need> {
        let ips = match kind {
            Rtype::A | Rtype::AAAA | Rtype::ANY => self.addresses(service, selection)?,
            Rtype::SRV => return self.services(service, selection, reply),
            _ => return Ok(OptRcode::NOERROR),
        };
        let (ipv4, ipv6) = ips.split_at(ips.partition_point(IpAddr::is_ipv4));
        let family = if kind == Rtype::AAAA { ipv6 } else { ipv4 };
        let first = rotation(selection, kind, reply.transport).advance(family.len());
        rotated(family, first).all(|ip| reply.address(*ip));
        // There are instances, but none of their names resolves: that is not the same as none.
        Ok(if ips.is_empty() && !selection.instances.is_empty() { OptRcode::SERVFAIL } else { OptRcode::NOERROR })
    }

    /// Sorted, with no repeats.
    fn addresses<'a>(&self, service: &str, selection: &'a Selection) -> Result<Cow<'a, [IpAddr]>, Need> {
        let addresses = Addresses::of(selection);
        if addresses.host_names.is_empty() {
            return Ok(addresses.ips.as_slice().into());
        }
        let mut ips = addresses.ips.clone();
        let names = addresses.host_names.iter().map(String::as_str);
        let is_worth_waiting = self.hosts.peek(service, names, |ip| ips.push(ip));
        if is_worth_waiting && self.may_wait {
            return Err(Need::HostNames);
        }
        ips.sort_unstable();
        ips.dedup();
        Ok(ips.into())
    }

    fn services(&self, service: &str, selection: &Selection, reply: &mut Reply) -> Result<OptRcode, Need> {
        let (mut extras, mut resolved, mut digits) = (Vec::with_capacity(16), Vec::new(), [0; 32]);
        let mut worth_waiting = false;
        let first = rotation(selection, Rtype::SRV, reply.transport).advance(selection.instances.len());
        for listed in rotated(&selection.instances, first) {
            let (instance, host) = (&listed.instance, &*listed.instance.address);
            resolved.clear();
            if listed.ip.is_none() {
                worth_waiting |= self.hosts.peek(service, [host], |ip| resolved.push(ip));
            }
            // A target is absolute, and a bare host name resolves only through a search list or a hosts file.
            let ip = listed.ip.or_else(|| resolved.iter().copied().min().filter(|_| !host.contains('.')));
            let target: &[&str] = match ip {
                Some(ip) => &[hex_label(ip, &mut digits), ADDRESS_LABEL, &self.config.dns.domain],
                None if is_host_name(host) => &[host],
                None => continue,
            };
            let weight = u16::try_from(instance.weight).unwrap_or(u16::MAX);
            match (reply.service(weight, instance.port.unwrap_or(0), target), ip) {
                (None, _) => {
                    extras.clear();
                    break;
                }
                (Some(at), Some(ip)) => extras.push(((ip, None), at)),
                (Some(at), None) => extras.extend(resolved.iter().map(|ip| ((*ip, Some(host)), at))),
            }
        }
        if worth_waiting && self.may_wait {
            return Err(Need::HostNames);
        }
        // If only some fit, those of the first answers do.
        let mut seen = foldhash::HashSet::with_capacity_and_hasher(extras.len(), Default::default());
        extras.into_iter().filter(|(record, _)| seen.insert(*record)).all(|((ip, _), at)| reply.extra_address(at, ip));
        Ok(OptRcode::NOERROR)
    }
}

fn rotated<T>(items: &[T], first: usize) -> impl Iterator<Item = &T> {
    let (front, back) = items.split_at(first);
    back.iter().chain(front)
}

fn hex_label(ip: IpAddr, digits: &mut [u8; 32]) -> &str {
    let length = match ip {
        IpAddr::V4(ip) => hex::encode_to_slice(ip.octets(), &mut digits[..8]).map(|()| 8),
        IpAddr::V6(ip) => hex::encode_to_slice(ip.octets(), digits).map(|()| 32),
    };
    str::from_utf8(&digits[..length.unwrap_or(0)]).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use hickory_proto::op::{Edns, Message, Query};
    use hickory_proto::rr::RecordType;
    use proptest::prelude::*;

    use super::*;
    use crate::catalog::Catalog;
    use crate::catalog::directory::{Directory, Slot, View};
    use crate::catalog::list::List;
    use crate::catalog::list::tests::listed;
    use crate::model::Instance;

    fn ask(packet: &[u8], instances: u32, transport: Transport) -> Option<Vec<u8>> {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let _entered = runtime.enter();
        let (catalog, slot) = (Catalog::new().0, Slot::new("orders".into()));
        let instance =
            |n: u32| listed(Instance::new(format!("{n:05}"), std::net::Ipv4Addr::from_bits(n).to_string(), Some(80)));
        let own = Arc::new(List::new("orders".into(), 1, None, (0..instances).map(instance).collect()));
        slot.show(Some(View::Lists { own, nested: Vec::new(), hidden: Default::default() }));
        catalog.set_directory(Directory::of(vec![(slot, true)]));
        let sources = Sources {
            config: &crate::config::tests::with(""),
            catalog: &CatalogReader::new(catalog),
            hosts: &Resolver::on_this_runtime(),
            may_wait: false,
            may_forward: false,
        };
        let mut out = Vec::new();
        matches!(answer(packet, transport, &sources, &mut out), Outcome::Replied).then_some(out)
    }

    fn query(kind: RecordType, edns: Option<u16>) -> Vec<u8> {
        let mut message = Message::query();
        message.add_query(Query::query("orders.service.zk.internal.".parse().unwrap(), kind));
        if let Some(size) = edns {
            message.set_edns(Edns::new().set_max_payload(size).clone());
        }
        message.to_vec().unwrap()
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_reply_fits_and_is_marked_when_cut(instances in 0..400u32, srv: bool, edns in proptest::option::of(512..5000u16), tcp: bool) {
            let packet = query(if srv { RecordType::SRV } else { RecordType::A }, edns);
            let bytes = ask(&packet, instances, if tcp { Transport::Tcp } else { Transport::Udp }).unwrap();
            let reply = Message::from_vec(&bytes).unwrap();
            prop_assert!(tcp || bytes.len() <= edns.unwrap_or(512).into());
            prop_assert_eq!(reply.metadata.truncation, reply.answers.len() < instances as usize);
            prop_assert_eq!(reply.edns.is_some(), edns.is_some());
        }

        #[test]
        fn a_damaged_query_gets_a_valid_reply_or_none(damage: Vec<(prop::sample::Index, u8)>, length in 0..80usize) {
            let mut packet = query(RecordType::SRV, Some(1232));
            for (at, byte) in damage.iter().take(3) {
                *at.get_mut(&mut packet) = *byte;
            }
            packet.truncate(length);
            if let Some(reply) = ask(&packet, 3, Transport::Udp) {
                let message = domain::base::Message::from_slice(&reply).unwrap();
                prop_assert!(message.header().qr() && reply[..2] == packet[..2] && message.iter().all(|record| record.is_ok()));
            }
        }
    }
}
