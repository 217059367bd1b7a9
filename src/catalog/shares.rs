//! Dividing calls among items by their weights.

use std::sync::{Arc, OnceLock};

use super::runs::{Run, Runs};

/// An item that takes calls. The weights of a sequence must add up to less than 2^64.
pub trait Weighted {
    fn weight(&self) -> u64;
}

/// The share that each of some items gets. An item of weight 0 has none, unless all have that weight.
pub enum Shares {
    /// This many items have the same weight.
    Even(usize),
    Weighted(Box<[RunShares]>),
}

/// The shares of one run's items.
pub struct RunShares {
    first_position: usize,
    /// The sum of the weights in earlier runs.
    weight_before: u64,
    sums: Sums,
}

/// For each item of a run, the sum of the weights up to and including its own.
#[derive(Clone)]
struct Sums(Arc<[u64]>);

/// The least and the greatest weight of a run.
#[derive(Clone, Copy)]
struct Extremes([u64; 2]);

impl Shares {
    pub fn of<T: Weighted>(items: &Runs<T>) -> Self {
        let lightest = items.runs().map(|run| Extremes::of(run).0[0]).min().unwrap_or(0);
        if lightest == heaviest(items) {
            return Self::Even(items.len());
        }
        let mut runs = Vec::new();
        let mut first_position = 0;
        let mut weight_before = 0;
        for run in items.runs() {
            let shares = RunShares { first_position, weight_before, sums: Sums::of(run) };
            first_position += run.items().len();
            weight_before = shares.weight_through();
            runs.push(shares);
        }
        Self::Weighted(runs.into())
    }

    /// Lays the shares end to end over all 64-bit numbers, and gives the position of the item that has `point`.
    ///
    /// With no items it gives 0.
    pub fn at(&self, point: u64) -> usize {
        let scaled_to = |total: u64| ((u128::from(point) * u128::from(total)) >> 64) as u64;
        match self {
            Self::Even(length) => scaled_to(*length as u64) as usize,
            Self::Weighted(runs) => {
                let point = scaled_to(runs.last().map_or(0, RunShares::weight_through));
                let Some(run) = runs.get(runs.partition_point(|run| run.weight_through() <= point)) else { return 0 };
                run.first_position + run.sums.0.partition_point(|sum| run.weight_before + sum <= point)
            }
        }
    }
}

/// The largest weight, or 0 if there is no item.
pub fn heaviest<T: Weighted>(items: &Runs<T>) -> u64 {
    items.runs().map(|run| Extremes::of(run).0[1]).max().unwrap_or(0)
}

impl RunShares {
    fn weight_through(&self) -> u64 {
        self.weight_before + self.sums.0.last().unwrap_or(&0)
    }
}

impl Sums {
    fn of<T: Weighted>(run: &Run<T>) -> Self {
        let add_up = || {
            let mut sums = Vec::with_capacity(run.items().len());
            let mut sum = 0;
            for item in run.items() {
                sum += item.weight();
                sums.push(sum);
            }
            Self(sums.into())
        };
        run.attachment::<OnceLock<Self>>().get_or_init(add_up).clone()
    }
}

impl Extremes {
    fn of<T: Weighted>(run: &Run<T>) -> Self {
        let weights = run.items().iter().map(T::weight);
        let find = || Self([weights.clone().min(), weights.max()].map(Option::unwrap_or_default));
        *run.attachment::<OnceLock<Self>>().get_or_init(find)
    }
}

#[cfg(test)]
impl Weighted for u32 {
    fn weight(&self) -> u64 {
        u64::from(*self)
    }
}
