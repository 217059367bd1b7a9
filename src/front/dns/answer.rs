//! From a query and the catalog to a reply.

use std::net::IpAddr;

use domain::base::iana::{OptRcode, Rtype};

use super::addresses::{Address, Addresses};
use super::client::Client;
use super::turn::Turn;
use super::weights::srv_weight;
use super::wire::{NameAt, Query, Reply, Section};
use crate::config::Config;
use crate::front::naming::tags::Candidate;
use crate::front::naming::{
    ADDRESS_LABEL, Choice, Name, address_label, classify_with_registry, is_above_underscored, is_search_list_detour,
};
use crate::model::is_host_name;
use crate::net::resolver::Resolver;
use crate::node::{CatalogReader, Filter, Lookup, Runs, Shares, Spelling};
use crate::telemetry::metrics::METRICS;

/// All that an answer depends on, beside the query.
pub struct Sources<'a> {
    pub config: &'a Config,
    pub catalog: &'a CatalogReader,
    pub hosts: &'a Resolver,
    pub client: Client,
    /// Without this, what is not there yet gives SERVFAIL.
    pub may_wait: bool,
    /// Whether this client may ask about other zones.
    pub may_forward: bool,
}

/// What became of a packet.
pub enum Outcome {
    /// The buffer holds the reply.
    Replied,
    /// The packet must get no reply.
    Ignored,
    /// The caller should wait for this, and then try again.
    Wait(Need),
}

/// What an answer lacks.
pub enum Need {
    /// The first load of this service, in the registries that can answer this filter.
    Service(String, Box<Filter>),
    /// The first lookup of some instances' host names.
    HostNames,
    /// The reply of another resolver, since the name is outside our domain.
    Resolver,
}

/// An address record that follows the SRV records, for one of their targets.
struct Glue<'a> {
    ip: IpAddr,
    /// It is `None` if the target is a name of ours, which the address alone determines.
    host: Option<&'a str>,
    target: NameAt,
}

/// Writes the reply to `packet` into `out`. It never blocks.
pub fn answer(packet: &[u8], sources: &Sources, out: &mut Vec<u8>) -> Outcome {
    let Some(query) = &Query::parse(packet) else {
        METRICS.reject("malformed");
        return Outcome::Ignored;
    };
    if query.fault == Some(OptRcode::FORMERR) {
        METRICS.reject("malformed");
    }
    let settings = &sources.config.dns;
    let client = sources.client;
    let mut reply = Reply::new(query, client.transport, client.largest_datagram(settings), settings.ttl_seconds, out);
    let (name, registry) = classify_with_registry(&query.name, sources.config);
    let is_ours = name != Name::Foreign;
    let code = match query.fault {
        Some(code) => code,
        None => match sources.fill(name, registry, query, &mut reply) {
            Ok(code) => code,
            Err(need) => return Outcome::Wait(need),
        },
    };
    if is_ours && matches!(code, OptRcode::NOERROR | OptRcode::NXDOMAIN) && !reply.has_answers() {
        reply.start_of_authority(Section::Authority, &settings.domain);
    }
    reply.finish(code, sources.may_forward);
    Outcome::Replied
}

impl Sources<'_> {
    /// Adds the records that the query asks for, and gives the reply's code.
    fn fill(&self, name: Name, registry: Option<&str>, query: &Query, reply: &mut Reply) -> Result<OptRcode, Need> {
        let kind = query.kind;
        match name {
            Name::Foreign if !self.may_forward => Ok(OptRcode::REFUSED),
            // Our names must resolve while the cluster's resolver is down.
            Name::Foreign if is_search_list_detour(&query.name, &self.config.dns) => Ok(OptRcode::NXDOMAIN),
            Name::Foreign if self.may_wait => Err(Need::Resolver),
            Name::Foreign => Ok(OptRcode::SERVFAIL),
            Name::Unknown => Ok(OptRcode::NXDOMAIN),
            Name::Intermediate => Ok(OptRcode::NOERROR),
            Name::Other(labels) if self.is_above_underscored(labels) => Ok(OptRcode::NOERROR),
            Name::Other(_) => Ok(OptRcode::NXDOMAIN),
            Name::Service { labels, choice } => {
                let code = self.fill_for_service(
                    Candidate::all_of(labels),
                    &choice.filter(registry, self.config),
                    choice,
                    kind,
                    reply,
                )?;
                // A resolver that walks down label by label stops at NXDOMAIN.
                if code == OptRcode::NXDOMAIN && self.has_names_below(labels) {
                    return Ok(OptRcode::NOERROR);
                }
                Ok(code)
            }
            Name::Underscored { name, tag, choice } => {
                let kind = if kind == Rtype::ANY { Rtype::SRV } else { kind };
                self.fill_for_service(
                    [Candidate { service: name, tag, is_underscored: true }],
                    &choice.filter(registry, self.config),
                    choice,
                    kind,
                    reply,
                )
            }
            Name::Apex => {
                if matches!(kind, Rtype::SOA | Rtype::ANY) {
                    reply.start_of_authority(Section::Answer, &self.config.dns.domain);
                }
                if matches!(kind, Rtype::NS | Rtype::ANY) {
                    self.add_name_server(reply);
                }
                Ok(OptRcode::NOERROR)
            }
            Name::Address(ip) => {
                let own_kind = if ip.is_ipv4() { Rtype::A } else { Rtype::AAAA };
                if kind == own_kind || kind == Rtype::ANY {
                    reply.address(ip);
                }
                Ok(OptRcode::NOERROR)
            }
        }
    }

    /// Whether `labels`, which stand before `service`, `near` or `pick`, end a longer name.
    fn has_names_below(&self, labels: &str) -> bool {
        self.catalog.directory().ends_a_dotted_name(labels) || self.is_above_underscored(labels)
    }

    fn is_above_underscored(&self, labels: &str) -> bool {
        is_above_underscored(labels, |end| self.catalog.directory().ends_a_dotted_name(end))
    }

    /// The zone's one server is this agent, at the address by which the client has reached it.
    fn add_name_server(&self, reply: &mut Reply) {
        let ip = self.client.asked_at.to_canonical();
        let mut label_buffer = [0; 32];
        let target = [address_label(ip, &mut label_buffer), ADDRESS_LABEL, &self.config.dns.domain];
        if let Some(target) = reply.name_server(&target) {
            reply.extra_address(target, ip);
        }
    }

    fn wait_or_fail(&self, service: &str, filter: &Filter) -> Result<OptRcode, Need> {
        if self.may_wait {
            return Err(Need::Service(service.into(), Box::new(filter.clone())));
        }
        Ok(unavailable())
    }

    /// Answers for the first of the candidates whose service and tag exist.
    fn fill_for_service<'a>(
        &self,
        candidates: impl IntoIterator<Item = Candidate<'a>>,
        base: &Filter,
        choice: Choice,
        kind: Rtype,
        reply: &mut Reply,
    ) -> Result<OptRcode, Need> {
        for candidate in candidates {
            let service = candidate.service;
            let list = match self.catalog.peek_for(service, Spelling::Any, base) {
                Lookup::Found(list) => list,
                Lookup::Unknown => continue,
                Lookup::Loading => return self.wait_or_fail(service, base),
                Lookup::Unavailable(_) => return Ok(unavailable()),
            };
            // musl ends its search at a name that exists, so an unknown tag must not seem to.
            let Some(selected) = candidate.select(&list, base) else { continue };
            if selected.selection.standing.gap.is_some() {
                return self.wait_or_fail(service, &selected.selection.filter);
            }
            if selected.selection.standing.is_blind && selected.selection.instances.is_empty() {
                return Ok(unavailable());
            }
            let mut selection = selected.selection;
            if choice == Choice::One {
                selection = self.catalog.candidates(&list, &selection.filter, &self.config.pick);
            }
            let turn = Turn { service: &list.name, selection: &selection, choice, kind, transport: reply.transport };
            let code = match kind {
                Rtype::A | Rtype::AAAA | Rtype::ANY => self.add_address_records(turn, reply)?,
                Rtype::SRV => self.add_srv_records(turn, selected.wants_tls_port, reply)?,
                _ => OptRcode::NOERROR,
            };
            METRICS.dns_lookups.found.inc();
            return Ok(code);
        }
        // DNS cannot mark a denial as stale, so it denies nothing on a fallback's word alone.
        if self.catalog.directory().parts.choose(base).standing.is_blind {
            return Ok(unavailable());
        }
        METRICS.dns_lookups.unknown.inc();
        Ok(OptRcode::NXDOMAIN)
    }

    fn add_address_records(&self, turn: Turn, reply: &mut Reply) -> Result<OptRcode, Need> {
        let Turn { service, selection, .. } = turn;
        let Addresses { ipv4, ipv6, is_awaited, .. } = &*Addresses::of(service, selection, self.hosts);
        if *is_awaited && self.may_wait {
            return Err(Need::HostNames);
        }
        if ipv4.addresses.is_empty() && ipv6.addresses.is_empty() && !selection.instances.is_empty() {
            // There are instances, but none of their names resolves: that is not the same as none.
            return Ok(OptRcode::SERVFAIL);
        }
        let family = if turn.kind == Rtype::AAAA { ipv6 } else { ipv4 };
        if turn.choice == Choice::One {
            let has_weight_elsewhere = !family.has_weight && (ipv4.has_weight || ipv6.has_weight);
            let chosen = family.addresses.get(turn.take(&family.shares));
            if let Some(address) = chosen.filter(|_| !has_weight_elsewhere) {
                reply.address(address.ip);
            }
        } else {
            let even = Shares::Even(family.addresses.len());
            let has_weights = matches!(selection.shares(), Shares::Weighted(_));
            let first = turn.take(if has_weights { &family.shares } else { &even });
            add_addresses(&family.addresses, first, reply);
        }
        Ok(OptRcode::NOERROR)
    }

    fn add_srv_records(&self, turn: Turn, wants_tls_port: bool, reply: &mut Reply) -> Result<OptRcode, Need> {
        let Turn { service, selection, .. } = turn;
        let is_pick = turn.choice == Choice::One;
        let heaviest = selection.heaviest();
        let mut glue = Vec::with_capacity(16);
        let mut resolved = Vec::new();
        let mut label_buffer = [0; 32];
        let mut is_worth_waiting = false;
        // A client that gets every record weighs them itself.
        let even = Shares::Even(selection.instances.len());
        let first = turn.take(if is_pick { selection.shares() } else { &even });
        for listed in selection.instances.slices_from(first).flatten() {
            let instance = &listed.instance;
            let host = instance.address.as_str();
            let mut ip = listed.ip;
            resolved.clear();
            if ip.is_none() {
                let is_awaited = self.hosts.peek(service, [host], |ip| resolved.push(ip));
                is_worth_waiting |= is_awaited;
                // A target is absolute, and a bare host name resolves only through a search list or a hosts file.
                if !host.contains('.') {
                    ip = resolved.iter().copied().min();
                }
            }
            let target: &[&str] = match ip {
                Some(ip) => &[address_label(ip, &mut label_buffer), ADDRESS_LABEL, &self.config.dns.domain],
                None if is_host_name(host) => &[host],
                None => continue,
            };
            let weight = srv_weight(instance.weight, heaviest);
            let port = if wants_tls_port { instance.tls_port } else { instance.port };
            let Some(target) = reply.service(weight, port.unwrap_or(0), target) else {
                // A truncated reply carries no addresses.
                glue.clear();
                break;
            };
            match ip {
                Some(ip) => glue.push(Glue { ip, host: None, target }),
                None => glue.extend(resolved.iter().map(|&ip| Glue { ip, host: Some(host), target })),
            }
            if is_pick {
                break;
            }
        }
        if is_worth_waiting && self.may_wait {
            return Err(Need::HostNames);
        }
        add_glue(&glue, reply);
        Ok(OptRcode::NOERROR)
    }
}

/// Counts a lookup that has no answer, and gives its code.
fn unavailable() -> OptRcode {
    METRICS.dns_lookups.unavailable.inc();
    OptRcode::SERVFAIL
}

/// Adds each address once, from `first` on, until the reply is full.
fn add_addresses(addresses: &Runs<Address>, first: usize, reply: &mut Reply) {
    let may_repeat = addresses.runs().len() > 1;
    let mut added = foldhash::HashSet::default();
    for slice in addresses.slices_from(first) {
        for address in slice.iter().filter(|address| !added.contains(&address.ip)) {
            let fits = reply.address(address.ip);
            if !fits {
                return;
            }
        }
        if may_repeat {
            added.extend(slice.iter().map(|address| address.ip));
        }
    }
}

/// Adds each record once. If only some fit, those of the first answers do.
fn add_glue(glue: &[Glue], reply: &mut Reply) {
    let mut added = foldhash::HashSet::with_capacity_and_hasher(glue.len(), Default::default());
    for record in glue {
        let is_new = added.insert((record.ip, record.host));
        if !is_new {
            continue;
        }
        let fits = reply.extra_address(record.target, record.ip);
        if !fits {
            break;
        }
    }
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
    use crate::front::dns::wire::Transport;
    use crate::model::Instance;

    fn ask(packet: &[u8], instances: u32, transport: Transport) -> Option<Vec<u8>> {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let _entered = runtime.enter();
        let (catalog, _) = Catalog::new();
        let slot = Slot::new("orders".into());
        let instance =
            |n: u32| listed(Instance::new(format!("{n:05}"), std::net::Ipv4Addr::from_bits(n).to_string(), Some(80)));
        let own = Arc::new(List::new("orders".into(), 1, None, (0..instances).map(instance).collect()));
        slot.show(Some(View::Lists { own, nested: Default::default(), hidden: Default::default() }));
        catalog.set_directory(Directory::of(vec![(slot, true)]));
        let loopback = IpAddr::from([127, 0, 0, 1]);
        let sources = Sources {
            client: Client { ip: Some(loopback), asked_at: loopback, transport },
            config: &crate::config::tests::with(""),
            catalog: &CatalogReader::new(catalog),
            hosts: &Resolver::on_this_runtime(),
            may_wait: false,
            may_forward: false,
        };
        let mut out = Vec::new();
        match answer(packet, &sources, &mut out) {
            Outcome::Replied => Some(out),
            Outcome::Ignored | Outcome::Wait(_) => None,
        }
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
        fn a_reply_fits_and_is_marked_when_cut(instances in 0..400u32, srv: bool, edns in proptest::option::of(512..20_000u16), tcp: bool) {
            let packet = query(if srv { RecordType::SRV } else { RecordType::A }, edns);
            let bytes = ask(&packet, instances, if tcp { Transport::Tcp } else { Transport::Udp }).unwrap();
            let reply = Message::from_vec(&bytes).unwrap();
            prop_assert!(tcp || bytes.len() <= edns.unwrap_or(512).into());
            prop_assert_eq!(reply.metadata.truncation, reply.answers.len() < instances as usize);
            // No record here takes 50 bytes.
            prop_assert!(!reply.metadata.truncation || bytes.len() + 50 > edns.unwrap_or(512).into());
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
