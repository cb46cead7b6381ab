//! The datapath's own hash keeps a new connection in the kernel, but has few values. Open vSwitch spreads a list over
//! a power of two of slots, from 16 to 256, and some entries get twice the share of others unless the list is that long.

/// A longer list is not hashed in the datapath.
pub const MOST_SLOTS: usize = 256;
const FEWEST_SLOTS: usize = 16;

/// The slots of each member in the shortest list that leaves nobody more than a tenth off its share. Each slot costs a
/// datapath flow.
pub fn fair(weights: &[u16], room: usize) -> Option<Vec<u64>> {
    lengths(weights, room).map(|length| apportion(weights, length)).find(|slots| is_fair(weights, slots))
}

/// The same, or else the longest list that there is room for.
pub fn fairest(weights: &[u16], room: usize) -> Option<Vec<u64>> {
    fair(weights, room).or_else(|| Some(apportion(weights, lengths(weights, room).last()?)))
}

fn lengths(weights: &[u16], room: usize) -> impl Iterator<Item = u64> {
    let all = std::iter::successors(Some(FEWEST_SLOTS), |length| Some(length * 2));
    let fitting = all.take_while(move |length| *length <= room.min(MOST_SLOTS));
    fitting.filter(|length| *length >= weights.len()).map(|length| length as u64)
}

/// Each member gets one slot, and each further slot goes where it is missed most (Webster's method).
fn apportion(weights: &[u16], length: u64) -> Vec<u64> {
    let mut slots = vec![1; weights.len()];
    for _ in weights.len() as u64..length {
        let claim = |one: usize, other: usize| u64::from(weights[one]) * (2 * slots[other] + 1);
        let neediest =
            (0..weights.len()).reduce(|best, next| if claim(next, best) > claim(best, next) { next } else { best });
        let Some(neediest) = neediest else { break };
        slots[neediest] += 1;
    }
    slots
}

fn is_fair(weights: &[u16], slots: &[u64]) -> bool {
    let (total, length): (u64, u64) = (weights.iter().copied().map(u64::from).sum(), slots.iter().sum());
    weights.iter().zip(slots).all(|(weight, slots)| {
        let due = u64::from(*weight) * length;
        (slots * total).abs_diff(due) * 10 <= due
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn up_to_25_equal_members_are_within_a_tenth_of_their_share() {
        for count in 1..=25_u32 {
            let slots = fair(&vec![1; count as usize], 640).unwrap();
            let length = slots.iter().sum::<u64>();
            assert!(length.is_power_of_two() && length <= 256);
            let shares = slots.iter().map(|slots| *slots as f64 * f64::from(count) / length as f64);
            assert!(shares.into_iter().all(|share| (0.9..=1.1).contains(&share)), "{count}: {slots:?}");
        }
    }

    #[test]
    fn the_shortest_fair_list_is_taken() {
        assert_eq!(fair(&[1, 1, 1], 640), Some(vec![11, 11, 10]));
        assert_eq!(fair(&[10, 30], 640), Some(vec![4, 12]));
        assert_eq!(fair(&[256, 1], 640), Some(vec![255, 1]));
        assert_eq!(fair(&[], 640), Some(vec![]));
    }

    #[test]
    fn some_pools_have_no_fair_list() {
        assert_eq!(fair(&[1; 100], 640), None);
        assert_eq!(fair(&[256, 256, 1], 640), None);
        assert_eq!(fairest(&[1, 1, 1], 20), Some(vec![6, 5, 5]));
        assert_eq!(fairest(&[1; 300], 640), None);
    }
}
