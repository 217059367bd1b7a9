//! Taking turns among the instances of a selection, evenly or by weight.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use foldhash::quality::FixedState;

use super::shares::Shares;
use crate::locked;

/// This is 2^64 divided by the golden ratio. Points at such steps fill the range as evenly as any can, so every run of
/// turns gives each item its share to within a few. So does every second or third turn.
const GOLDEN_STEP: u64 = 0x9e37_79b9_7f4a_7c15;
/// Callers choose the filters. To forget a sequence costs only a few turns of precision.
const MAX_SEQUENCES: usize = 4096;

/// The latest point of each weighted sequence, by a hash of its name. It outlasts the lists, since a sequence that
/// started afresh with each of them would be no smoother than chance.
static SEQUENCES: Mutex<BTreeMap<u64, Arc<AtomicU64>>> = Mutex::new(BTreeMap::new());

/// A round robin that threads share. Only its first weighted turn takes a lock, and no turn walks the items.
pub struct Rotation {
    even_turns: AtomicUsize,
    point: OnceLock<Arc<AtomicU64>>,
}

impl Default for Rotation {
    /// A random start keeps a fleet, and a list that often changes, from favouring the first instance.
    fn default() -> Self {
        Self { even_turns: fastrand::usize(..usize::MAX / 2).into(), point: OnceLock::new() }
    }
}

impl Rotation {
    /// Takes a turn, and gives its position among `length` items. With no items it gives 0.
    pub fn advance(&self, length: usize) -> usize {
        let turn = self.even_turns.fetch_add(1, Relaxed);
        turn.checked_rem(length).unwrap_or(0)
    }

    /// The same, in proportion to the shares. It goes on where the last rotation of this `name` left off.
    pub fn advance_by(&self, shares: &Shares, name: impl Hash) -> usize {
        if let Shares::Even(length) = shares {
            return self.advance(*length);
        }
        let point = self.point.get_or_init(|| sequence(FixedState::default().hash_one(name)));
        shares.at(point.fetch_add(GOLDEN_STEP, Relaxed))
    }
}

fn sequence(name: u64) -> Arc<AtomicU64> {
    let mut sequences = locked(&SEQUENCES);
    if sequences.len() >= MAX_SEQUENCES {
        sequences.clear();
    }
    sequences.entry(name).or_insert_with(|| Arc::new(fastrand::u64(..).into())).clone()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_run_of_turns_follows_the_weights_however_often_the_rotation_is_replaced(
            weights in proptest::collection::vec(prop_oneof![0..3u32, 0..200u32, any::<u32>()], 1..12),
            turns_per_list in 1..50usize,
        ) {
            let shares = Shares::of(&weights.iter().copied().collect());
            prop_assume!(matches!(shares, Shares::Weighted(_)));
            let mut counts = vec![0.0; weights.len()];
            let mut rotation = Rotation::default();
            for turn in 0..1000 {
                if turn % turns_per_list == 0 {
                    rotation = Rotation::default();
                }
                counts[rotation.advance_by(&shares, "a property")] += 1.0;
            }
            let total: f64 = weights.iter().copied().map(f64::from).sum();
            for (count, weight) in counts.iter().zip(&weights) {
                let slack = if *weight == 0 { 0.0 } else { 5.0 };
                prop_assert!((count - 1000.0 * f64::from(*weight) / total).abs() <= slack, "{counts:?}");
            }
        }
    }

    #[test]
    fn a_tenth_is_spread_over_the_turns() {
        let shares = Shares::of(&[90, 10].into_iter().collect());
        let rotation = Rotation::default();
        let turns = Vec::from_iter((0..1000).filter(|_| rotation.advance_by(&shares, "a tenth") == 1));
        assert!(turns.windows(2).all(|pair| (5..=13).contains(&(pair[1] - pair[0]))), "{turns:?}");
    }
}
