//! OVN has no weights, but gives a backend that is listed twice a double share.

/// The length to which the backends of one VIP are scaled down, when weights would make it longer.
///
/// Rounding moves each member's number of repeats by less than one, and no member gets fewer than one.
const SCALED_LENGTH: u64 = 512;

/// How often to list each member.
pub(super) fn repeats(weights: impl Iterator<Item = u16>) -> Vec<u64> {
    let exact = reduce(weights.map(u64::from).collect());
    let total: u64 = exact.iter().sum();
    if total <= SCALED_LENGTH {
        return exact;
    }
    reduce(exact.into_iter().map(|weight| ((weight * SCALED_LENGTH + total / 2) / total).max(1)).collect())
}

fn reduce(weights: Vec<u64>) -> Vec<u64> {
    fn gcd(a: u64, b: u64) -> u64 {
        if b == 0 { a } else { gcd(b, a % b) }
    }
    let divisor = weights.iter().copied().fold(0, gcd).max(1);
    weights.into_iter().map(|weight| weight / divisor).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_weights_are_exact() {
        assert_eq!(repeats([10, 30].into_iter()), [1, 3]);
        assert_eq!(repeats([256, 1].into_iter()), [256, 1]);
        assert_eq!(repeats([7; 5000].into_iter()), [1; 5000]);
    }

    #[test]
    fn large_weights_are_scaled_and_nobody_is_dropped() {
        assert_eq!(repeats([256, 255, 254, 1].into_iter()), [171, 170, 170, 1]);
        let many = repeats((1..=256).cycle().take(300));
        assert!(many.iter().all(|&count| count >= 1));
        assert!(many.iter().sum::<u64>() <= SCALED_LENGTH + 300);
    }
}
