//! Sharing a few places among owners, so that no one owner can take them all.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use crate::locked;

/// Places that are given in the order of asking. An owner can hold or queue for only its share at a time, so a
/// newcomer waits behind at most that many turns of each other owner.
pub struct Turns {
    places: Semaphore,
    share: usize,
    /// The owners that hold a place or wait for one.
    owners: Mutex<BTreeMap<Arc<str>, Arc<Semaphore>>>,
}

/// A place, which is given back when this is dropped.
pub struct Turn {
    _place: SemaphorePermit<'static>,
    _share: OwnedSemaphorePermit,
    // This is dropped last, when the share no longer refers to the owner's semaphore.
    _presence: Presence,
}

impl Turns {
    pub const fn new(places: usize, share: usize) -> Self {
        Self { places: Semaphore::const_new(places), share, owners: Mutex::new(BTreeMap::new()) }
    }

    pub async fn take(&'static self, owner: &str) -> Turn {
        let presence = self.enter(owner);
        let share = presence.share.clone().expect("it is set until the drop");
        let share = share.acquire_owned().await.expect("the semaphore is never closed");
        let place = self.places.acquire().await.expect("the semaphore is never closed");
        Turn { _place: place, _share: share, _presence: presence }
    }

    fn enter(&'static self, owner: &str) -> Presence {
        let owner = Arc::<str>::from(owner);
        let mut owners = locked(&self.owners);
        let share = owners.entry(owner.clone()).or_insert_with(|| Arc::new(Semaphore::new(self.share)));
        Presence { turns: self, owner, share: Some(share.clone()) }
    }
}

/// Keeps an owner's entry, which goes with the last of these.
struct Presence {
    turns: &'static Turns,
    owner: Arc<str>,
    share: Option<Arc<Semaphore>>,
}

impl Drop for Presence {
    fn drop(&mut self) {
        let mut owners = locked(&self.turns.owners);
        self.share = None;
        if owners.get(&self.owner).is_some_and(|share| Arc::strong_count(share) == 1) {
            owners.remove(&self.owner);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn an_owner_gets_only_its_share_and_is_forgotten_afterwards() {
        static TURNS: Turns = Turns::new(2, 1);
        let first = TURNS.take("greedy").await;
        assert!(TURNS.take("greedy").now_or_never().is_none());
        let second = TURNS.take("modest").await;
        assert!(TURNS.take("late").now_or_never().is_none());
        drop((first, second));
        assert!(locked(&TURNS.owners).is_empty());
    }
}
