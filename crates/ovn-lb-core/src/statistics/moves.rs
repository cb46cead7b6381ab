//! A gateway that fails over, or a client that is migrated, takes its zone to another chassis. The kernel there can tell
//! that a TCP connection began elsewhere, but every UDP flow and SCTP association looks new.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::message::Destination;
use crate::spec::Protocol;

/// A chassis drops the flows of a port that has left it, and an idle flow may show at the next one this much later.
const REMEMBERED_FOR: Duration = Duration::from_secs(180);

#[derive(Clone, Copy, Debug)]
struct Listing {
    flows: u32,
    at: Duration,
}

/// The open flows that each chassis has lately listed.
#[derive(Debug, Default)]
pub(super) struct OpenFlows(HashMap<Destination, BTreeMap<String, Listing>>);

impl OpenFlows {
    pub fn note(&mut self, chassis: &str, open: &[(Destination, u32)], now: Duration) {
        for (destination, flows) in open.iter().filter(|(it, _)| it.protocol != Protocol::Tcp) {
            self.0.entry(destination.clone()).or_default().insert(chassis.into(), Listing { flows: *flows, at: now });
        }
    }

    pub fn forget_old(&mut self, now: Duration) {
        self.0.retain(|_, by_chassis| {
            by_chassis.retain(|_, listing| now < listing.at + REMEMBERED_FOR);
            !by_chassis.is_empty()
        });
    }

    fn at_another_than(&self, chassis: &str, destination: &Destination) -> Option<u32> {
        let others = self.0.get(destination)?.iter().filter(|(other, _)| *other != chassis);
        others.map(|(_, listing)| listing.flows).max()
    }
}

/// How many flows each chassis has taken over, for as long as its list and the former chassis' are remembered.
#[derive(Clone, Debug, Default)]
pub(super) struct Moves(HashMap<(String, Destination), u64>);

impl Moves {
    pub fn still_current(&self, open: &OpenFlows) -> Self {
        let mut current = self.clone();
        current.0.retain(|(chassis, destination), _| {
            open.0.get(destination).is_some_and(|by_chassis| by_chassis.len() > 1 && by_chassis.contains_key(chassis))
        });
        current
    }

    /// How many of a chassis' new flows are taken for ones that another chassis has counted.
    pub fn take(&mut self, chassis: &str, destination: &Destination, new_flows: u64, open: &OpenFlows) -> u64 {
        let Some(elsewhere) = open.at_another_than(chassis, destination) else { return 0 };
        let moved = self.0.entry((chassis.into(), destination.clone())).or_default();
        let taken = new_flows.min(u64::from(elsewhere).saturating_sub(*moved));
        *moved += taken;
        taken
    }
}
