//! Rendezvous hashing, in which the instance with the highest score for a key wins it.
//!
//! The winner depends only on the key, the ids and the weights, so all agents agree, and a change moves keys only to
//! or from the changed instance. Agents of different releases must agree too, so the scores are fixed for good.

use std::sync::{Arc, OnceLock};

use xxhash_rust::xxh3::xxh3_64;

use super::listed::{Instances, Listed};
use super::runs::Run;
use super::shares::Shares;

/// The instances of one run, laid out for a quick pass over them all.
struct Entrants {
    id_hashes: Box<[u64]>,
    weights: Box<[u32]>,
}

impl Entrants {
    fn of(run: &Run<Arc<Listed>>) -> &Self {
        run.attachment::<OnceLock<Self>>().get_or_init(|| Self {
            id_hashes: run.items().iter().map(|listed| xxh3_64(listed.instance.id.as_bytes())).collect(),
            weights: run.items().iter().map(|listed| listed.instance.weight).collect(),
        })
    }
}

/// Gives the position of the key's instance, unless there is no instance. `shares` are those of the instances.
pub fn winner(instances: &Instances, shares: &Shares, key: &str) -> Option<usize> {
    let key_hash = xxh3_64(key.as_bytes());
    let runs = instances.runs().map(|run| Entrants::of(run));
    if let Shares::Even(_) = shares {
        let scores = runs.flat_map(|run| &run.id_hashes).map(|id_hash| score(*id_hash, key_hash));
        let (position, _) = scores.enumerate().max_by_key(|(_, score)| *score)?;
        return Some(position);
    }
    let entrants = runs.flat_map(|run| run.id_hashes.iter().zip(&run.weights));
    weighted_winner(entrants.map(|(id_hash, weight)| (score(*id_hash, key_hash), weight)))
}

fn score(id_hash: u64, key_hash: u64) -> u64 {
    let product = u128::from(id_hash ^ key_hash) * 0x9e37_79b9_7f4a_7c15;
    ((product >> 64) as u64 ^ product as u64).wrapping_mul(0xbf58_476d_1ce4_e5b9)
}

/// Each score stands for a time that is exponentially distributed, with the weight as its rate. The earliest wins,
/// which happens in proportion to the weights. Of two equal weights, the higher score is still the earlier.
fn weighted_winner<'a>(scores_and_weights: impl Iterator<Item = (u64, &'a u32)>) -> Option<usize> {
    let mut winner = None;
    let mut earliest = f64::INFINITY;
    for (position, (score, weight)) in scores_and_weights.enumerate() {
        let rate = f64::from(*weight);
        let shortfall = (u64::MAX - score) as f64 / u64::MAX as f64;
        // The time is at least `shortfall / rate`, which spares nearly every instance the logarithm.
        if *weight == 0 || shortfall > earliest * rate {
            continue;
        }
        let time = -(-shortfall).ln_1p() / rate;
        if time <= earliest {
            earliest = time;
            winner = Some(position);
        }
    }
    winner
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::list::tests::listed;
    use crate::model::Instance;

    const KEYS: usize = 20_000;

    fn winners(weights: &[u32]) -> Vec<usize> {
        let instance = |(n, weight): (usize, &u32)| {
            listed(Instance { weight: *weight, ..Instance::new(format!("orders-{n}"), "h", Some(1)) })
        };
        let instances = Instances::from_iter(weights.iter().enumerate().map(instance));
        let shares = Shares::of(&instances);
        (0..KEYS).map(|key| winner(&instances, &shares, &format!("user-{key}")).unwrap()).collect()
    }

    #[test]
    fn equal_weights_give_what_version_0_1_gives() {
        for weight in [0, 1, 100, u32::MAX] {
            assert_eq!(
                winners(&[weight; 5])[..24],
                [1, 3, 3, 3, 2, 3, 0, 0, 1, 3, 0, 1, 2, 2, 2, 2, 3, 1, 1, 1, 0, 4, 1, 3]
            );
        }
    }

    #[test]
    fn keys_are_shared_by_weight() {
        for weights in [&[90, 10][..], &[100, 0, 25, 100, 1], &[u32::MAX, u32::MAX / 3, 1]] {
            let winners = winners(weights);
            let total: f64 = weights.iter().copied().map(f64::from).sum();
            for (position, weight) in weights.iter().enumerate() {
                let share = winners.iter().filter(|winner| **winner == position).count() as f64 / KEYS as f64;
                let slack = if *weight == 0 { 0.0 } else { 0.01 };
                assert!((share - f64::from(*weight) / total).abs() <= slack, "{weights:?}: {position} has {share}");
            }
        }
    }

    #[test]
    fn a_change_of_one_weight_moves_keys_only_to_or_from_that_instance() {
        let mut before = winners(&[100, 100, 0, 100, 100]);
        for weight in [1, 25, 99, 100, 101, u32::MAX] {
            let after = winners(&[100, 100, weight, 100, 100]);
            assert!(before.iter().zip(&after).all(|(old, new)| old == new || *new == 2), "at {weight}");
            before = after;
        }
    }
}
