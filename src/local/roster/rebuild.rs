//! Giving out the ids and the directories anew, after a declaration or new settings.
//!
//! In a clash the holder stays, so places are given in the order of [`Turn`]. The one exception is that agent.yaml takes
//! the place of a run-time registration.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use tracing::warn;

use super::{Roster, updated};
use crate::layout::{self, Footprint};
use crate::local::admission;
use crate::local::allotment::{self, Allotment, LeftOut};
use crate::local::declaration::{Declared, Privilege, ServiceSet};
use crate::local::entry::{Entry, Now};
use crate::local::saved::{Request, Saved, SavedById};
use crate::model::service::{Declarer, Definition, Origin, Service};
use crate::telemetry::faults::Affected;
use crate::telemetry::faults::subjects::{Finding, Findings};
use crate::telemetry::history::{Kind, Note};

/// A fault explains this many of one declarer's services. It counts for all of them.
const MAX_EXPLAINED: usize = 3;

/// Whether the placement is still the one against which the entries were resolved.
#[derive(Clone, Copy, PartialEq)]
pub enum Resolution {
    Current,
    Outdated,
}

/// When a declared service gets to ask for its place. Run-time registrations ask before [`Self::ChangedHolder`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    UnchangedHolder,
    Config,
    ChangedHolder,
    Newcomer,
}

/// A declared service that its declarer's privilege allows.
struct Candidate {
    declarer: Declarer,
    privilege: Privilege,
    declared: Declared,
    service: Service,
    turn: Turn,
}

/// One rebuild in progress. An id leaves `previous` and `saved` when it gets its new entry.
struct Rebuild {
    previous: BTreeMap<Arc<str>, Entry>,
    saved: SavedById,
    allotment: Allotment,
    left_out: BTreeMap<Declarer, Vec<(Declared, LeftOut)>>,
    now: Now,
}

impl Roster {
    /// Rebuilds, and adds to the history each service that comes, goes or changes by that.
    pub(super) fn rebuild_and_record(&mut self, resolution: Resolution, now: Now) {
        let snapshot =
            |(id, entry): (&Arc<str>, &Entry)| (id.clone(), (entry.service.clone(), entry.definition.clone()));
        let mut before = BTreeMap::from_iter(self.entries.iter().map(snapshot));
        self.rebuild(resolution, now);
        for (id, entry) in &self.entries {
            let origin = &entry.definition.origin;
            match before.remove(id) {
                None => entry.note(Kind::ServiceAdded, format_args!("it comes from {origin}")).record(),
                Some((service, _)) if service != entry.service => {
                    entry
                        .note(Kind::ServiceChanged, format_args!("its settings changed; it comes from {origin}"))
                        .record();
                }
                Some(_) => {}
            }
        }
        for (id, (service, definition)) in before {
            let cause = match definition.origin {
                Origin::Declared(declarer) => format!("{declarer} no longer declares it, or it is left out"),
                Origin::Registered(_) => "its registration no longer fits the settings".into(),
            };
            Note::new(Kind::ServiceRemoved, cause).of(service.name(), &id).record();
        }
    }

    /// Fits every description to the settings in force, and carries each id's state over.
    pub(super) fn rebuild(&mut self, resolution: Resolution, now: Now) {
        self.touch_all();
        self.probe_rates.clear();
        let previous = std::mem::take(&mut self.entries);
        let mut saved = std::mem::take(&mut self.set_aside);
        for (id, entry) in &previous {
            saved.insert(id.clone(), entry.saved.clone());
        }
        let mut rebuild = Rebuild { previous, saved, allotment: Allotment::default(), left_out: BTreeMap::new(), now };

        let mut early = self.candidates(&mut rebuild);
        early.sort_by_key(|candidate| candidate.turn);
        let late = early.split_off(early.partition_point(|candidate| candidate.turn < Turn::ChangedHolder));
        for candidate in early {
            self.place_declared(candidate, &mut rebuild);
        }
        for (id, state) in rebuild.saved.clone() {
            self.place_registered(id, state, resolution, &mut rebuild);
        }
        for candidate in late {
            self.place_declared(candidate, &mut rebuild);
        }

        self.announced.retain(|id| self.set_aside.contains_key(id));
        self.left_out = findings(&rebuild.left_out, &self.declared);
        self.directories = rebuild.allotment.into_directories();
        self.touch_all();
    }

    /// Resolves the declared services, and keeps each id for its holder if that still asks for it.
    fn candidates(&self, rebuild: &mut Rebuild) -> Vec<Candidate> {
        let mut candidates = Vec::new();
        for (declarer, set) in &self.declared {
            let origin = Origin::Declared(declarer.clone());
            for declared in &set.services {
                let service = match allotment::resolve(&declared.description, &set.privilege, &self.config.placement) {
                    Ok(service) => service,
                    Err(why) => {
                        rebuild.leave_out(declarer, declared, why);
                        continue;
                    }
                };
                let is_holder = rebuild.saved.get(service.id()).is_some_and(|saved| saved.holder() == origin);
                if is_holder {
                    rebuild.allotment.hold(service.id(), origin.clone());
                }
                let has_changed = rebuild.previous.get(service.id()).is_some_and(|old| *old.service != service);
                candidates.push(Candidate {
                    declarer: declarer.clone(),
                    privilege: set.privilege.clone(),
                    declared: declared.clone(),
                    service,
                    turn: turn_of(declarer, is_holder, has_changed),
                });
            }
        }
        // An id that its declarer has let go is first for a service of the same name, as when a file is renamed.
        for Candidate { declarer, service, .. } in &candidates {
            let last_name = rebuild.saved.get(service.id()).and_then(|saved| saved.declared_name.as_deref());
            if last_name == Some(service.name()) {
                rebuild.allotment.hold(service.id(), Origin::Declared(declarer.clone()));
            }
        }
        candidates
    }

    fn place_declared(&mut self, candidate: Candidate, rebuild: &mut Rebuild) {
        if let Err(why) = self.allot(&candidate, rebuild) {
            return rebuild.leave_out(&candidate.declarer, &candidate.declared, why);
        }
        let Candidate { declarer, declared, service, .. } = candidate;
        // A service of another name has only the id in common with the last holder.
        let inherited = rebuild.saved.remove(service.id()).filter(|saved| saved.is_of(service.name()));
        let old = rebuild.previous.remove(service.id()).filter(|old| old.service.name() == service.name());
        let state = Saved {
            request: None,
            declarer: (declarer != Declarer::Config).then(|| declarer.clone()),
            declared_name: Some(service.name().into()),
            ..inherited.unwrap_or_default()
        };
        let definition = Definition { origin: Origin::Declared(declarer), description: declared.description };
        self.entries.insert(service.id().into(), updated(old, definition, service, state, rebuild.now));
    }

    fn allot(&self, candidate: &Candidate, rebuild: &mut Rebuild) -> Result<(), LeftOut> {
        let Candidate { declarer, privilege, service, .. } = candidate;
        if let Some(holder) = self.entries.get(service.id()) {
            return Err(LeftOut::IdHeld { id: service.id().into(), holder: holder.definition.origin.clone() });
        }
        // Checking a layout encodes sample nodes, which is too slow to repeat for every service at each change.
        if let Some(old) = rebuild.previous.get(service.id())
            && *old.service == *service
        {
            return rebuild.allotment.add_declared(declarer, privilege, service, &old.footprint);
        }
        layout::check(service)?;
        rebuild.allotment.add_declared(declarer, privilege, service, &Footprint::of(service))
    }

    /// Adds a run-time registration, or sets it aside. Either way it keeps its id.
    fn place_registered(&mut self, id: Arc<str>, state: Saved, resolution: Resolution, rebuild: &mut Rebuild) {
        let Some(request) = state.request.clone() else { return };
        rebuild.allotment.hold(&id, state.holder());
        let definition = match request {
            Request::Described(definition) => definition,
            Request::Unreadable(request) => return self.put_aside(id, state, &request.error),
        };
        let entry = match rebuild.previous.remove(&id) {
            Some(entry) if resolution == Resolution::Current => entry,
            old => match admission::resolve_registration(&definition.description, &self.config.placement) {
                Ok(service) => updated(old, definition, service, state, rebuild.now),
                Err(refusal) => return self.put_aside(id, state, &refusal),
            },
        };
        match rebuild.allotment.add_registered(&id, &entry.footprint) {
            Ok(()) => {
                self.probe_rates.insert(id.clone(), admission::probe_rate(&entry.service));
                self.entries.insert(id, entry);
            }
            Err(conflict) => self.put_aside(id, entry.saved, &conflict),
        }
    }

    fn put_aside(&mut self, id: Arc<str>, saved: Saved, error: &dyn Display) {
        let is_news = self.announced.insert(id.clone());
        if is_news {
            let error = error.to_string();
            warn!(id = &*id, error, "a run-time registration does not fit these settings, and is set aside");
        }
        self.set_aside.insert(id, saved);
    }
}

impl Rebuild {
    fn leave_out(&mut self, declarer: &Declarer, declared: &Declared, why: LeftOut) {
        self.left_out.entry(declarer.clone()).or_default().push((declared.clone(), why));
    }
}

fn turn_of(declarer: &Declarer, is_holder: bool, has_changed: bool) -> Turn {
    if is_holder && !has_changed {
        Turn::UnchangedHolder
    } else if *declarer == Declarer::Config {
        Turn::Config
    } else if is_holder {
        Turn::ChangedHolder
    } else {
        Turn::Newcomer
    }
}

fn findings(
    left_out: &BTreeMap<Declarer, Vec<(Declared, LeftOut)>>,
    sets: &BTreeMap<Declarer, ServiceSet>,
) -> Findings {
    let mut findings = Findings::new();
    for (declarer, services) in left_out {
        let mut causes = Vec::new();
        for (declared, why) in services.iter().take(MAX_EXPLAINED) {
            let name = &declared.description.name;
            match declared.line {
                Some(line) => causes.push(format!("{declarer}:{line}: {name}: {why}")),
                None => causes.push(format!("{name}: {why}")),
            }
        }
        if services.len() > MAX_EXPLAINED {
            causes.push(format!("and {} more", services.len() - MAX_EXPLAINED));
        }
        // A name that the declarer may not claim is another team's, whose deploys this must not fail.
        let own = services.iter().filter(|(_, why)| !matches!(why, LeftOut::NameNotListed(_)));
        let names = own.map(|(declared, _)| declared.description.name.clone()).collect();
        let is_trusted = sets.get(declarer).is_some_and(|set| set.privilege == Privilege::Full);
        let services = Affected::named_by_source(names, is_trusted);
        let finding = Finding { summary: "a service is left out", cause: causes.join("; "), services };
        findings.insert(declarer.to_string(), finding);
    }
    findings
}
