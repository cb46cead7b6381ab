//! A gateway that fails over, or a client that is migrated, takes its zone to another chassis. The kernel there can tell
//! that a TCP connection began elsewhere, but every UDP flow and SCTP association looks new.

use std::collections::HashMap;

use super::message::Destination;
use crate::spec::Protocol;

/// The flows to one destination that went on at another chassis.
#[derive(Clone, Debug)]
struct Move {
    from: String,
    flows: u64,
}

/// The flows that were not counted again, for as long as their former chassis lists any.
#[derive(Clone, Debug, Default)]
pub(super) struct Moves(HashMap<Destination, Move>);

/// The open flows that each chassis has last listed.
pub(super) struct OpenFlows<'a>(HashMap<&'a Destination, Vec<(&'a str, u32)>>);

impl<'a> OpenFlows<'a> {
    pub fn new(lists: impl Iterator<Item = (&'a str, &'a [(Destination, u32)])>) -> Self {
        let mut open = HashMap::<_, Vec<_>>::new();
        for (chassis, list) in lists {
            for (destination, count) in list.iter().filter(|(it, _)| it.protocol != Protocol::Tcp) {
                open.entry(destination).or_default().push((chassis, *count));
            }
        }
        Self(open)
    }

    fn to(&self, destination: &Destination) -> impl Iterator<Item = (&'a str, u32)> {
        self.0.get(destination).into_iter().flatten().copied()
    }
}

impl Moves {
    /// Without those whose former chassis has forgotten the flows.
    pub fn still_current(&self, open: &OpenFlows<'_>) -> Self {
        let mut current = self.clone();
        current.0.retain(|destination, moved| open.to(destination).any(|(chassis, _)| chassis == moved.from));
        current
    }

    /// How many of a chassis' new flows are taken for ones that another chassis has counted. Each of those can move once.
    pub fn take(&mut self, destination: &Destination, chassis: &str, new_flows: u64, open: &OpenFlows<'_>) -> u64 {
        let elsewhere = open.to(destination).filter(|(other, _)| *other != chassis);
        let Some((former, count)) = elsewhere.max_by_key(|(_, count)| *count) else { return 0 };
        let moved = self.0.entry(destination.clone()).or_insert_with(|| Move { from: former.into(), flows: 0 });
        let taken = new_flows.min(u64::from(count).saturating_sub(moved.flows));
        moved.flows += taken;
        taken
    }
}
