//! Dividing calls among items by their weights.

/// The share that each of some items gets. An item of weight 0 has none, unless all have that weight.
pub enum Shares {
    /// This many items have the same weight.
    Even(usize),
    /// For each item, the sum of the weights up to and including its own.
    Weighted(Box<[u64]>),
}

impl Shares {
    /// The sum of the weights must fit 64 bits.
    pub fn of(weights: impl ExactSizeIterator<Item = u64> + Clone) -> Self {
        if weights.clone().min() == weights.clone().max() {
            return Self::Even(weights.len());
        }
        let mut sums = Vec::with_capacity(weights.len());
        let mut sum = 0;
        for weight in weights {
            sum += weight;
            sums.push(sum);
        }
        Self::Weighted(sums.into())
    }

    /// Lays the shares end to end over all 64-bit numbers, and gives the position of the item that has `point`.
    ///
    /// With no items it gives 0.
    pub fn at(&self, point: u64) -> usize {
        let scaled_to = |total: u64| ((u128::from(point) * u128::from(total)) >> 64) as u64;
        match self {
            Self::Even(length) => scaled_to(*length as u64) as usize,
            Self::Weighted(sums) => {
                let point = scaled_to(sums.last().copied().unwrap_or(0));
                sums.partition_point(|sum| *sum <= point)
            }
        }
    }
}
