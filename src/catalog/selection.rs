//! The part of a list that passed a filter.

use std::any::Any;
use std::sync::OnceLock;

use super::attachments::Attachments;
use super::filter::Filter;
use super::listed::Instances;
use super::parts::Standing;
use super::shares::{Shares, heaviest};
use crate::model::Shared;

/// The instances of one list that passed one filter.
///
/// It never changes, and it belongs to that list alone, so whatever is derived from the two stays true for as long as
/// the selection lives. A change to the service makes a new list, whose selections start with nothing attached.
pub struct Selection {
    pub filter: Shared<Filter>,
    pub instances: Instances,
    pub standing: Standing,
    attachments: Attachments,
}

struct Weights {
    shares: Shares,
    heaviest: u32,
}

impl Selection {
    pub(super) fn new(filter: Filter, among: &Instances, standing: Standing) -> Self {
        let instances = filter.apply(among);
        Self { filter: filter.into(), instances, standing, attachments: Attachments::default() }
    }

    /// The instances' shares, by weight. The first call does the work.
    pub fn shares(&self) -> &Shares {
        &self.weights().shares
    }

    /// The largest weight, or 0 if there is no instance.
    pub fn heaviest(&self) -> u32 {
        self.weights().heaviest
    }

    fn weights(&self) -> &Weights {
        self.attachment::<OnceLock<Weights>>().get_or_init(|| Weights {
            shares: Shares::of(&self.instances),
            heaviest: u32::try_from(heaviest(&self.instances)).unwrap_or(u32::MAX),
        })
    }

    /// The caller's own state for this selection, such as a rendered reply. [`Attachments`] has the contract.
    pub fn attachment<T: Any + Default + Send + Sync>(&self) -> &T {
        self.attachments.get()
    }
}
