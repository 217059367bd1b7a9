//! Whether a declared service gets a place: by its declarer's privilege, and beside the services that have theirs.

use std::collections::{BTreeMap, HashMap};

use super::declaration::Privilege;
use super::{Caller, Refusal, admission};
use crate::config::service::{Misfit, Placement};
use crate::layout::{self, Footprint, Footprints};
use crate::model::service::{Declarer, Description, Origin, Service};
use crate::net::advertise::Advertised;

/// This bounds the services of all declarers but agent.yaml, which has a limit of its own.
const MAX_SERVICES: usize = 10_000;
/// One restricted declarer's share of the probes that all of them may make together.
const MAX_OWN_PROBES_PER_SECOND: f64 = admission::MAX_PROBES_PER_SECOND / 4.0;

/// Why a declared service is left out.
#[derive(Debug, thiserror::Error)]
pub enum LeftOut {
    #[error("the id {id:?} is held by {holder}; change the port or the `id`, or wait until it is free")]
    IdHeld { id: String, holder: Origin },
    #[error("agent.yaml does not list {0:?} among the names that this source may claim")]
    NameNotListed(String),
    #[error("an untrusted file or a container cannot have an `exec` check")]
    ExecCheck,
    #[error(
        "an untrusted file or a container can only check the service's own address and port, {0}; use its `address`, \
         and its `port` or `tls_port`"
    )]
    ChecksAnotherPort(String),
    #[error("an untrusted file or a container cannot check another host, and {0} is not an address of this one")]
    ChecksAnotherHost(String),
    #[error("in an untrusted file or a container, a check is a plain GET or HEAD, with no headers and no server name")]
    CheckIsNotPlain,
    #[error("one of its `registries` is not in agent.yaml")]
    UnknownRegistry,
    #[error(
        "the limit is {MAX_OWN_PROBES_PER_SECOND} probes a second for one untrusted file or container; use fewer checks \
         or a longer `interval`"
    )]
    TooManyOwnProbes,
    #[error("the limit is {MAX_SERVICES} services from service files and containers")]
    TooManyServices,
    #[error(
        "the limit is {} probes a second for all sources that are not trusted; use fewer checks or a longer `interval`",
        admission::MAX_PROBES_PER_SECOND
    )]
    TooManyProbes,
    #[error(transparent)]
    Misfit(#[from] Misfit),
    #[error(transparent)]
    Layout(#[from] layout::CheckError),
    #[error(transparent)]
    Clash(#[from] layout::Conflict),
    #[error("{0}")]
    Refused(Refusal),
}

/// A refusal's own words advise a caller of the API, so the usual ones are put in a declarer's terms.
impl From<Refusal> for LeftOut {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::ExecCheck => Self::ExecCheck,
            Refusal::ChecksAnotherPort(own) => Self::ChecksAnotherPort(own),
            Refusal::ChecksAnotherHost(host) => Self::ChecksAnotherHost(host),
            Refusal::CheckIsNotPlain => Self::CheckIsNotPlain,
            other => Self::Refused(other),
        }
    }
}

/// Resolves a description, if the privilege allows all that it asks for. Its layouts are not checked.
pub(super) fn resolve(
    description: &Description,
    privilege: &Privilege,
    placement: &Placement,
) -> Result<Service, LeftOut> {
    let service = match placement.resolve(description) {
        // The name may come from a variable, whose value must not be shown.
        Err(Misfit::UnknownRegistry { .. }) if *privilege == Privilege::Full => return Err(LeftOut::UnknownRegistry),
        resolved => resolved?,
    };
    if *privilege == Privilege::Full {
        return Ok(service);
    }
    if let Some(name) = layout::claimed_names(&service).into_iter().find(|name| !privilege.allows_name(name)) {
        return Err(LeftOut::NameNotListed(name));
    }
    admission::check_probes(&service)?;
    if description.container.is_some() {
        // A container's own address is on no interface of this host, but the engine gave it.
        admission::check_plain(&service)?;
    } else {
        admission::check_reach(&service, Caller::Network, placement)?;
    }
    Ok(service)
}

/// The ids, the directories and the shares of the limits that have been given out, to whoever asked first.
#[derive(Default)]
pub struct Allotment {
    holders: HashMap<String, Origin>,
    directories: Footprints,
    services_outside_config: usize,
    restricted_probes_per_second: f64,
    probes_per_second_by_declarer: BTreeMap<Declarer, f64>,
    /// Whether any address may be the host's own.
    is_elsewhere: bool,
}

impl Allotment {
    /// This is for rehearsing the services of another host.
    pub fn elsewhere() -> Self {
        Self { is_elsewhere: true, ..Self::default() }
    }

    /// Makes every check that the roster makes of a new service, and gives it its place here.
    ///
    /// A source uses this to try its services before it declares them, and `validate` to try them without an agent.
    pub fn rehearse(
        &mut self,
        declarer: &Declarer,
        privilege: &Privilege,
        description: &Description,
        placement: &Placement,
    ) -> Result<Service, LeftOut> {
        let service = match resolve(description, privilege, placement) {
            Err(LeftOut::ChecksAnotherHost(address)) if self.is_elsewhere => {
                let advertised = Ok(Advertised { address, reason: "the service gives it".into() });
                resolve(description, privilege, &Placement { advertised, ..placement.clone() })?
            }
            resolved => resolved?,
        };
        layout::check(&service)?;
        self.add_declared(declarer, privilege, &service, &Footprint::of(&service))?;
        Ok(service)
    }

    /// Keeps an id from everyone but `holder`. An id that is already held stays as it is.
    pub(super) fn hold(&mut self, id: &str, holder: Origin) {
        self.holders.entry(id.into()).or_insert(holder);
    }

    /// Gives a declared service its id and its directories. After an error it has taken nothing.
    pub(super) fn add_declared(
        &mut self,
        declarer: &Declarer,
        privilege: &Privilege,
        service: &Service,
        footprint: &Footprint,
    ) -> Result<(), LeftOut> {
        let origin = Origin::Declared(declarer.clone());
        if let Some(holder) = self.holders.get(service.id())
            && *holder != origin
        {
            return Err(LeftOut::IdHeld { id: service.id().into(), holder: holder.clone() });
        }
        let services = self.services_outside_config + usize::from(*declarer != Declarer::Config);
        if services > MAX_SERVICES {
            return Err(LeftOut::TooManyServices);
        }
        let rate = if *privilege == Privilege::Full { 0.0 } else { admission::probe_rate(service) };
        let own_probes = self.probes_per_second_by_declarer.get(declarer).unwrap_or(&0.0) + rate;
        if own_probes > MAX_OWN_PROBES_PER_SECOND {
            return Err(LeftOut::TooManyOwnProbes);
        }
        let probes = self.restricted_probes_per_second + rate;
        if probes > admission::MAX_PROBES_PER_SECOND {
            return Err(LeftOut::TooManyProbes);
        }
        self.directories.add(service.id(), footprint)?;
        self.services_outside_config = services;
        self.restricted_probes_per_second = probes;
        self.probes_per_second_by_declarer.insert(declarer.clone(), own_probes);
        self.hold(service.id(), origin);
        Ok(())
    }

    /// The directories of all that have got a place.
    pub(super) fn into_directories(self) -> Footprints {
        self.directories
    }

    /// Gives a run-time registration its directories.
    pub(super) fn add_registered(&mut self, id: &str, footprint: &Footprint) -> Result<(), layout::Conflict> {
        self.directories.add(id, footprint)
    }
}
