//! OVN has no weights, but gives a backend that is listed twice a double share.

/// The length to which the backends of one VIP are scaled down, when weights would make it longer.
///
/// Rounding moves each member's number of repeats by less than one, and no member gets fewer than one.
pub(super) const SCALED_LENGTH: u64 = 512;

/// How often to list each member. The list exceeds `limit` only if the members do, and then has each of them once.
pub(super) fn repeats(weights: impl Iterator<Item = u16>, limit: usize) -> Vec<u64> {
    let exact = reduce(weights.map(u64::from).collect());
    let (total, limit): (u64, u64) = (exact.iter().sum(), limit as u64);
    if total <= SCALED_LENGTH.min(limit) {
        return exact;
    }
    let scaled =
        |length: u64| reduce(exact.iter().map(|weight| ((weight * length + total / 2) / total).max(1)).collect());
    // Members that are rounded up make the list longer than intended. Each try takes that much off.
    let mut length = SCALED_LENGTH.min(limit);
    loop {
        let repeats = scaled(length);
        let excess = repeats.iter().sum::<u64>().saturating_sub(limit);
        if excess == 0 || length == 0 {
            return repeats;
        }
        length = length.saturating_sub(excess);
    }
}

pub(super) fn reduce(weights: Vec<u64>) -> Vec<u64> {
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
        assert_eq!(repeats([10, 30].into_iter(), 640), [1, 3]);
        assert_eq!(repeats([256, 1].into_iter(), 640), [256, 1]);
        assert_eq!(repeats([7; 5000].into_iter(), 640), [1; 5000]);
    }

    #[test]
    fn large_weights_are_scaled_and_nobody_is_dropped() {
        assert_eq!(repeats([256, 255, 254, 1].into_iter(), 640), [171, 170, 170, 1]);
        let many = repeats((1..=256).cycle().take(300), 640);
        assert!(many.iter().all(|&count| count >= 1));
        assert!(many.iter().sum::<u64>() <= 640);
    }

    #[test]
    fn no_weights_take_a_list_past_the_limit() {
        for heavy in [1, 2, 10, 100, 250, 499] {
            let weights = || (0..500).map(|number| if number < heavy { 256 } else { 1 });
            let list = repeats(weights(), 640);
            assert!(list.iter().all(|&count| count >= 1) && list.iter().sum::<u64>() <= 640, "{heavy}");
            assert!(heavy > 100 || list[0] > list[499], "{heavy}");
            assert_eq!(repeats(weights(), 400), [1; 500]);
        }
    }
}
