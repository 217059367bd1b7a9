//! The weights of SRV records.

/// An SRV record's weight has 16 bits, so all of a selection's weights shrink alike if the heaviest has more.
pub fn srv_weight(weight: u32, heaviest: u32) -> u16 {
    let limit = u64::from(u16::MAX);
    let scaled = (u64::from(weight) * limit).div_ceil(limit.max(heaviest.into()));
    u16::try_from(scaled).unwrap_or(u16::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn srv_weights_keep_their_ratio_and_only_0_becomes_0() {
        assert_eq!([0, 10, 90].map(|weight| srv_weight(weight, 90)), [0, 10, 90]);
        assert_eq!([0, 1, 100_000, 900_000].map(|weight| srv_weight(weight, 900_000)), [0, 1, 7282, 65535]);
    }
}
