//! Rendezvous hashing, in which the instance with the highest score for a key wins it.
//!
//! The winner depends only on the key, the ids and the weights, so all agents agree, and a change moves keys only to
//! or from the changed instance. Agents of different releases must agree too, so the scores are fixed for good.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::listed::Listed;

/// The instances of one selection, laid out for a quick pass over them all.
pub struct Rendezvous {
    id_hashes: Vec<u64>,
    /// This is empty if all weights are equal.
    weights: Vec<u32>,
}

impl Rendezvous {
    pub fn among(instances: &[Arc<Listed>]) -> Self {
        let id_hashes = instances.iter().map(|listed| xxh3_64(listed.instance.id.as_bytes())).collect();
        let weights = instances.iter().map(|listed| listed.instance.weight);
        let is_even = weights.clone().min() == weights.clone().max();
        Self { id_hashes, weights: if is_even { Vec::new() } else { weights.collect() } }
    }

    /// Gives the position of the key's instance, unless there is no instance.
    pub fn winner(&self, key: &str) -> Option<usize> {
        let key_hash = xxh3_64(key.as_bytes());
        let scores = self.id_hashes.iter().map(|id_hash| score(*id_hash, key_hash));
        if self.weights.is_empty() {
            let (position, _) = scores.enumerate().max_by_key(|(_, score)| *score)?;
            return Some(position);
        }
        weighted_winner(scores, &self.weights)
    }
}

fn score(id_hash: u64, key_hash: u64) -> u64 {
    let product = u128::from(id_hash ^ key_hash) * 0x9e37_79b9_7f4a_7c15;
    ((product >> 64) as u64 ^ product as u64).wrapping_mul(0xbf58_476d_1ce4_e5b9)
}

/// Each score stands for a time that is exponentially distributed, with the weight as its rate. The earliest wins,
/// which happens in proportion to the weights. Of two equal weights, the higher score is still the earlier.
fn weighted_winner(scores: impl Iterator<Item = u64>, weights: &[u32]) -> Option<usize> {
    let mut winner = None;
    let mut earliest = f64::INFINITY;
    for (position, (score, weight)) in scores.zip(weights).enumerate() {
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
        let rendezvous = Rendezvous::among(&Vec::from_iter(weights.iter().enumerate().map(instance)));
        (0..KEYS).map(|key| rendezvous.winner(&format!("user-{key}")).unwrap()).collect()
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
