//! Joining the agents' pages with the registries' lists. The doc comments of the rows appear in the OpenAPI document.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use schemars::JsonSchema;
use serde::Serialize;

use super::page::{Agent, Member, Page};
use crate::catalog::list::List;
use crate::local::standing::InstanceState;
use crate::model::Instance;

const UNLISTED: &str = "its agent has given no cause yet, or it is in a registry that this agent does not read";

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "FleetInstance")]
pub struct InstanceRow {
    /// For an agent's instance this is the id that its commands take, even if the registry's layout has none.
    pub id: String,
    pub service: String,
    /// The name of its agent's host. Null if no agent publishes it, as for a Java provider.
    pub host: Option<String>,
    /// Its agent's `id`.
    pub agent: Option<String>,
    pub address: String,
    pub port: Option<u16>,
    pub state: InstanceState,
    /// Why callers do not get it. Null while they do.
    pub reason: Option<String>,
    /// When it came into this state, in RFC 3339 and by its host's clock. Null while it is registered.
    pub since: Option<String>,
    /// When its drain ends by itself, in RFC 3339.
    pub until: Option<String>,
    /// Who drained it, as its agent was told.
    pub by: Option<String>,
    /// Null unless a registry lists it.
    pub weight: Option<u32>,
    pub zone: Option<String>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "FleetAgent")]
pub struct AgentRow {
    /// Its ZooKeeper session, as its status shows that. It differs after a restart.
    pub id: String,
    pub host: String,
    /// The address that it advertises.
    pub address: Option<String>,
    pub version: String,
    pub zone: Option<String>,
    /// Whether it has opted in to remote drains and weights.
    pub commands: bool,
    /// The number of its local services.
    pub instances: usize,
}

/// One instance with the agent that has it.
#[derive(Clone, Copy)]
pub struct Owned<'a> {
    pub session: i64,
    pub agent: &'a Agent,
    pub member: &'a Member,
}

pub fn agent_id(session: i64) -> String {
    format!("{session:#x}")
}

/// Gives each instance once, with its absence if it has one.
pub fn members(pages: &[(i64, Arc<Page>)]) -> Vec<Owned<'_>> {
    let mut members = BTreeMap::new();
    for (session, page) in pages {
        for member in &page.instances {
            let owned = Owned { session: *session, agent: &page.agent, member };
            let known = members.entry((*session, &member.id)).or_insert(owned);
            if member.absence.is_some() {
                *known = owned;
            }
        }
    }
    members.into_values().collect()
}

pub fn agents(pages: &[(i64, Arc<Page>)]) -> Vec<AgentRow> {
    let mut agents = BTreeMap::<i64, (&Agent, BTreeSet<&str>)>::new();
    for (session, page) in pages {
        let (_, ids) = agents.entry(*session).or_insert((&page.agent, BTreeSet::new()));
        ids.extend(page.instances.iter().map(|member| member.id.as_str()));
    }
    let mut rows = Vec::new();
    for (session, (agent, ids)) in agents {
        let Agent { host, address, version, zone, commands } = agent.clone();
        rows.push(AgentRow { id: agent_id(session), host, address, version, zone, commands, instances: ids.len() });
    }
    rows.sort_by(|a, b| (&a.host, &a.address).cmp(&(&b.host, &b.address)));
    rows
}

/// Gives the instances of one service, or of all. `lists` are what the registries have of those.
pub fn instances(pages: &[(i64, Arc<Page>)], lists: &[Arc<List>], only: Option<&str>) -> Vec<InstanceRow> {
    let is_wanted = |name: &&String| only.is_none_or(|only| only.eq_ignore_ascii_case(name));
    let mut members = members(pages);
    members.retain(|owned| owned.member.names().any(|name| is_wanted(&name)));
    let mut by_name = HashMap::<String, Vec<Owned>>::default();
    for owned in &members {
        for name in owned.member.names() {
            by_name.entry(name.to_ascii_lowercase()).or_default().push(*owned);
        }
    }

    let mut rows = Vec::new();
    let mut listed = HashSet::default();
    for list in lists {
        let candidates = by_name.get(&list.name.to_ascii_lowercase()).map_or(&[][..], Vec::as_slice);
        for (instance, owner) in attribute(list, candidates) {
            rows.push(InstanceRow::listed(&list.name, instance, owner));
            listed.extend(owner.map(|owned| (owned.session, &owned.member.id)));
        }
    }
    let is_looked_up =
        |name: &String| only.is_none_or(|only| only == name || lists.iter().any(|list| *list.name == **name));
    for owned in members {
        // A name in another letter case may be another service, whose list says that the member is registered.
        let is_elsewhere = owned.member.absence.is_none() && !owned.member.names().any(is_looked_up);
        if !is_elsewhere && !listed.contains(&(owned.session, &owned.member.id)) {
            let name = owned.member.names().find(is_wanted).unwrap_or(&owned.member.service);
            rows.push(InstanceRow::unlisted(name, owned));
        }
    }
    rows.sort_by(|a, b| (&a.service, &a.id, &a.host, &a.agent).cmp(&(&b.service, &b.id, &b.host, &b.agent)));
    rows
}

/// Pairs each instance of a list with the member that it stands for, if any. Several layouts store no id, so they
/// are matched by address and port.
fn attribute<'a, 'b>(list: &'a List, candidates: &[Owned<'b>]) -> Vec<(&'a Instance, Option<Owned<'b>>)> {
    let mut by_endpoint = HashMap::<(&str, Option<u16>), Vec<Owned>>::default();
    for owned in candidates {
        by_endpoint.entry((&owned.member.address, owned.member.port)).or_default().push(*owned);
    }
    let registered = registered(list);
    let mut pairs = Vec::new();
    for &(instance, is_confirmed) in &registered {
        let mut at_endpoint = by_endpoint.get_mut(&(instance.address.as_str(), instance.port));
        let owner = at_endpoint.as_mut().and_then(|members| take_owner(members, instance, list));
        // A list that no session confirms may still have an instance whose own agent knows better.
        let is_outdated = !is_confirmed && owner.is_some_and(|owned| owned.member.absence.is_some());
        if !is_outdated {
            pairs.push((instance, owner));
        }
    }
    // A list has an endpoint once, however many healthy members share it.
    for (instance, _) in registered {
        let others = by_endpoint.remove(&(instance.address.as_str(), instance.port)).unwrap_or_default();
        let healthy = others.into_iter().filter(|owned| owned.member.absence.is_none());
        pairs.extend(healthy.map(|owned| (instance, Some(owned))));
    }
    pairs
}

/// Gives the instances of every registry, whatever its priority, each with whether a live session confirms it.
/// An endpoint that is in several registries comes once.
fn registered(list: &List) -> Vec<(&Instance, bool)> {
    let mut parts = Vec::from_iter(list.parts.iter());
    parts.sort_by_key(|part| part.stale_since.is_some());
    let mut seen = HashSet::default();
    let mut registered = Vec::new();
    for part in parts {
        let Some(instances) = part.instances() else { continue };
        let new = instances.iter().filter(|listed| !seen.contains(&listed.endpoint()));
        registered.extend(new.map(|listed| (&listed.instance, part.stale_since.is_none())));
        seen.extend(instances.iter().map(|listed| listed.endpoint()));
    }
    registered
}

/// Prefers a member with the instance's id, and then one that its agent does not call absent.
fn take_owner<'a>(members: &mut Vec<Owned<'a>>, instance: &Instance, list: &List) -> Option<Owned<'a>> {
    let is_anothers = |member: &Member| member.id != instance.id && list.get(&member.id).is_some();
    let free = members.iter().enumerate().filter(|(_, owned)| !is_anothers(owned.member));
    let (position, _) =
        free.min_by_key(|(_, owned)| (owned.member.id != instance.id, owned.member.absence.is_some()))?;
    Some(members.swap_remove(position))
}

impl InstanceRow {
    fn listed(service: &str, instance: &Instance, owner: Option<Owned>) -> Self {
        let mut row = Self {
            id: owner.map_or(&instance.id, |owned| &owned.member.id).clone(),
            service: service.into(),
            host: owner.map(|owned| owned.agent.host.clone()),
            agent: owner.map(|owned| agent_id(owned.session)),
            address: instance.address.clone(),
            port: instance.port,
            state: InstanceState::Registered,
            reason: None,
            since: None,
            until: None,
            by: None,
            weight: Some(instance.weight),
            zone: Option::clone(&instance.zone).or_else(|| owner?.agent.zone.clone()),
        };
        if !instance.enabled {
            let absence = owner.and_then(|owned| owned.member.absence.as_ref());
            row.state = InstanceState::Disabled;
            row.reason = Some("it is disabled, so lookups leave it out".into());
            row.since = absence.map(|absence| absence.since.rfc3339());
        }
        row
    }

    fn unlisted(service: &str, Owned { session, agent, member }: Owned) -> Self {
        let absence = member.absence.as_ref();
        // Only a registry can say that an instance is registered.
        let cause = absence.map(|absence| &absence.cause).filter(|cause| cause.state != InstanceState::Registered);
        Self {
            id: member.id.clone(),
            service: service.into(),
            host: Some(agent.host.clone()),
            agent: Some(agent_id(session)),
            address: member.address.clone(),
            port: member.port,
            state: cause.map_or(InstanceState::Unknown, |cause| cause.state),
            reason: Some(cause.map_or(UNLISTED, |cause| &cause.reason).into()),
            since: absence.map(|absence| absence.since.rfc3339()),
            until: cause.and_then(|cause| Some(cause.until?.rfc3339())),
            by: cause.and_then(|cause| cause.by.clone()),
            weight: None,
            zone: agent.zone.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::list::tests::listed;
    use crate::clock::Moment;
    use crate::fleet::page::tests::{agent, member};

    const DOWN: Option<InstanceState> = Some(InstanceState::Down);

    /// Each member is on a host of its own. The list's ids must be in order.
    fn rows(members: Vec<Member>, registered: &[(&str, u16)], is_stale: bool) -> String {
        let page = |(n, member)| (n, Arc::new(Page { agent: agent(&format!("h{n}")), instances: vec![member] }));
        let pages = Vec::from_iter((1..).zip(members).map(page));
        let registered = registered.iter().map(|(id, port)| listed(Instance::new(*id, "a", Some(*port)))).collect();
        let list = Arc::new(List::new("Orders".into(), 1, is_stale.then(Moment::now), registered));
        let show = |row: InstanceRow| format!("{}@{} {:?}", row.id, row.host.unwrap_or_default(), row.state);
        Vec::from_iter(instances(&pages, &[list], Some("orders")).into_iter().map(show)).join(", ")
    }

    #[test]
    fn the_registry_says_who_is_registered_and_the_agents_say_why_others_are_not() {
        let orders = |id, port, state| member("Orders", id, port, state);
        let aliased = Member { aliases: vec!["Orders".into()], ..member("app", "x", 1, DOWN) };
        for (members, registered, expected) in [
            (
                vec![orders("x", 1, DOWN), member("other", "y", 2, DOWN)],
                &[("java", 9)][..],
                "java@ Registered, x@h1 Down",
            ),
            (vec![orders("x", 1, None)], &[("a:1", 1)], "x@h1 Registered"),
            (vec![orders("x", 1, DOWN)], &[("x", 1)], "x@h1 Registered"),
            (vec![orders("x", 1, None)], &[], "x@h1 Unknown"),
            (vec![orders("x", 1, Some(InstanceState::Registered))], &[], "x@h1 Unknown"),
            (vec![orders("x", 1, DOWN), orders("x", 1, None)], &[("x", 1)], "x@h1 Down, x@h2 Registered"),
            (vec![orders("x", 1, DOWN), orders("x", 2, None)], &[("x", 2)], "x@h1 Down, x@h2 Registered"),
            (vec![orders("x", 1, None), orders("y", 1, None)], &[("y", 1)], "x@h1 Registered, y@h2 Registered"),
            (vec![orders("y", 1, None)], &[("x", 1), ("y", 1)], "x@ Registered, y@h1 Registered"),
            (vec![aliased], &[], "x@h1 Down"),
            (vec![member("ORDERS", "x", 1, None), member("ORDERS", "y", 2, DOWN)], &[], "y@h2 Down"),
        ] {
            assert_eq!(rows(members, registered, false), expected);
        }
        assert_eq!(rows(vec![orders("x", 1, DOWN)], &[("x", 1)], true), "x@h1 Down");
    }
}
