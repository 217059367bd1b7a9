//! The weight that a service publishes, and the nodes that it wants.

use super::{Entry, Now};
use crate::clock::Moment;
use crate::layout::Publication;
use crate::local::saved::InService;
use crate::model::{Health, Timestamp};
use crate::reconcile::Claim;

const WARM_UP_STEPS: u32 = 4;
/// The start that a provisional claim gives when none is on record. Such a claim keeps a node but creates none.
const UNKNOWN_START: Timestamp = Timestamp(0);

/// A claim, with the changing values that went into its nodes.
pub struct Encoded {
    weight: u32,
    is_overridden: bool,
    since: Timestamp,
    claim: Claim,
}

/// How far a service's warm-up has come.
pub struct WarmUp {
    /// The weight to publish now.
    pub weight: u32,
    pub next_rise: Option<Moment>,
}

impl Entry {
    /// The weight that it publishes once it is warm.
    pub fn full_weight(&self) -> u32 {
        match &self.saved.weight {
            Some(ordered) => ordered.weight,
            None => self.service.registration.instance.weight,
        }
    }

    pub fn warm_up(&self, now: Moment) -> WarmUp {
        let full_weight = self.full_weight();
        if let Some(InService { since, .. }) = self.saved.in_service {
            let step = self.service.warm_up / (WARM_UP_STEPS - 1);
            for reached in 1..WARM_UP_STEPS {
                let next_rise = since.after(step * reached);
                if now < next_rise {
                    let weight = (u64::from(full_weight) * u64::from(reached)).div_ceil(WARM_UP_STEPS.into());
                    return WarmUp { weight: weight as u32, next_rise: Some(next_rise) };
                }
            }
        }
        WarmUp { weight: full_weight, next_rise: None }
    }

    /// The nodes that the service wants now, if any. Call [`Self::advance`] first.
    pub fn claim(&mut self, now: Now) -> Option<Claim> {
        let weight = self.warm_up(now.moment).weight;
        let is_overridden = self.saved.weight.is_some();
        let provisional = self.health() == Health::Unknown;
        let since = match self.saved.in_service {
            Some(in_service) => in_service.published,
            // With no record of a start, an inherited node is still kept until the verdict.
            None if provisional && self.saved.drain.is_none() => UNKNOWN_START,
            None => return None,
        };
        if let Some(encoded) = &self.encoded
            && encoded.weight == weight
            && encoded.is_overridden == is_overridden
            && encoded.since == since
        {
            return Some(Claim { provisional, ..encoded.claim.clone() });
        }
        let mut registration = self.service.registration.clone();
        if is_overridden || weight != registration.instance.weight {
            registration.set_weight(weight);
        }
        registration.has_weight |= is_overridden;
        let publication = Publication { registration, registries: self.service.registries.clone(), since };
        let claim = Claim::of(&publication, provisional);
        self.encoded = Some(Encoded { weight, is_overridden, since, claim: claim.clone() });
        Some(claim)
    }
}
