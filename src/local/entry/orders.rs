//! What an operator has ordered of a service.

use tracing::info;

use super::{Entry, Now};
use crate::clock::Moment;
use crate::layout;
use crate::local::saved::Saved;
use crate::local::{Drain, Order, Refusal, WeightOverride};
use crate::model::service::Service;
use crate::telemetry::history::Kind;

const DRAINED_BY_FILE: &str = "`drained: true` in its settings";

impl Entry {
    /// Drains or resumes the service if its `drained` setting differs from the one last seen.
    pub(super) fn follow_drained_setting(&mut self) {
        let starts_drained = self.service.starts_drained;
        if starts_drained == self.saved.starts_drained {
            return;
        }
        self.saved.starts_drained = starts_drained;
        let drain = self.saved.drain.as_ref();
        // An operator's own lasting drain must still be there when the setting goes.
        if starts_drained && drain.is_none_or(|drain| drain.until.is_some()) {
            self.saved.drain = Some(Drain { reason: DRAINED_BY_FILE.into(), until: None });
            self.saved.drained_by = None;
            self.note(Kind::Drained, DRAINED_BY_FILE).record();
        } else if !starts_drained && drain.is_some_and(|drain| drain.reason == DRAINED_BY_FILE) {
            self.saved.drain = None;
            self.note(Kind::Resumed, "its settings no longer have `drained: true`").record();
        }
    }

    /// Takes over the drain that the last process had, or its lack of one.
    pub fn inherit_drain(&mut self, inherited: &Saved) {
        self.saved.drain = inherited.drain.clone();
        self.saved.drained_by = inherited.drained_by.clone();
        self.saved.starts_drained = inherited.starts_drained;
        self.follow_drained_setting();
    }

    /// After a refusal, nothing has changed.
    pub fn obey(&mut self, order: Order, sender: &str, now: Now) -> Result<(), Refusal> {
        let shown = |until: Option<Moment>| until.map(|until| now.calendar.timestamp(until).rfc3339());
        match order {
            Order::Drain(drain) => {
                info!(
                    id = self.service.id(),
                    reason = drain.reason,
                    until = shown(drain.until),
                    by = sender,
                    "drained"
                );
                let cause = describe("drained".into(), shown(drain.until), &drain.reason);
                self.note(Kind::Drained, cause).by(Some(sender)).record();
                self.saved.drain = Some(drain);
                self.saved.drained_by = Some(sender.into());
            }
            Order::Resume => self.resume(Some(sender)),
            Order::SetWeight(ordered) => {
                self.check_weight(ordered.weight)?;
                let WeightOverride { weight, reason, until } = &ordered;
                info!(id = self.service.id(), weight, reason, until = shown(*until), by = sender, "weight set");
                let cause = describe(format!("weight {} to {weight}", self.full_weight()), shown(*until), reason);
                self.note(Kind::WeightSet, cause).by(Some(sender)).record();
                self.saved.weight = Some(ordered);
            }
            Order::ResetWeight => self.reset_weight(Some(sender)),
        }
        Ok(())
    }

    /// Refuses a weight that no caller would see, or that a layout would refuse in the service's settings.
    fn check_weight(&self, weight: u32) -> Result<(), Refusal> {
        if !self.service.registries.iter().any(|registry| layout::of(registry).carries_weight()) {
            return Err(Refusal::CarriesNoWeight(self.service.id().into()));
        }
        let mut service = Service::clone(&self.service);
        service.registration.set_weight(weight);
        Ok(layout::check(&service)?)
    }

    /// Ends any drain. The checks then have to pass afresh. A drain that has expired has no `sender`.
    fn resume(&mut self, sender: Option<&str>) {
        if self.saved.drain.is_none() {
            return;
        }
        self.saved.drain = None;
        self.saved.drained_by = None;
        // A deploy's restart does not count as flapping.
        for check in &mut self.checks {
            check.judge.forgive();
        }
        for judge in self.polled_judges() {
            judge.doubt();
        }
        self.wants_checks = true;
        info!(id = self.service.id(), by = sender, "resumed");
        let cause = if sender.is_some() { "its drain was ended" } else { "its drain expired" };
        self.note(Kind::Resumed, cause).by(sender).record();
    }

    /// Ends any override of the weight. One that has expired has no `sender`.
    fn reset_weight(&mut self, sender: Option<&str>) {
        let Some(ended) = self.saved.weight.take() else { return };
        info!(id = self.service.id(), weight = self.full_weight(), by = sender, "weight reset");
        let reason = if sender.is_some() { "its override was ended" } else { "its override expired" };
        let cause = format!("weight {} to {}: {reason}", ended.weight, self.full_weight());
        self.note(Kind::WeightReset, cause).by(sender).record();
    }

    /// Ends the orders that have expired, and gives the moment at which the next one does.
    pub(super) fn end_expired_orders(&mut self, now: Moment) -> Option<Moment> {
        if self.drain_end().is_some_and(|end| end <= now) {
            self.resume(None);
        }
        if self.override_end().is_some_and(|end| end <= now) {
            self.reset_weight(None);
        }
        self.drain_end().into_iter().chain(self.override_end()).min()
    }

    fn drain_end(&self) -> Option<Moment> {
        self.saved.drain.as_ref()?.until
    }

    fn override_end(&self) -> Option<Moment> {
        self.saved.weight.as_ref()?.until
    }
}

fn describe(mut order: String, until: Option<String>, reason: &str) -> String {
    if let Some(until) = until {
        order += &format!(" until {until}");
    }
    if !reason.is_empty() {
        order += &format!(": {reason}");
    }
    order
}
