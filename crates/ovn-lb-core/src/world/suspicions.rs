//! Reasons not to take rows at their word, although their marker is good.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::spec::{LoadBalancer, LoadBalancerId};

/// Load balancers whose rows have gone are forgotten beyond this number.
const MAX_VANISHED: usize = 100_000;

/// Rows with a good marker and Octavia have said the same two different things at every reading since then.
#[derive(Debug)]
pub(crate) struct Dispute {
    pub since: Duration,
    pub sides: [LoadBalancer; 2],
}

#[derive(Debug, Default)]
pub(crate) struct Suspicions {
    /// Since when the rows may be from a backup. That lasts until they have been held against Octavia.
    doubted: BTreeMap<LoadBalancerId, Duration>,
    /// When each load balancer's last row went. A fingerprint cannot tell "no rows" from "no rows again".
    vanished: BTreeMap<LoadBalancerId, Duration>,
    /// Those that a comparison has given their first rows. No guard covers a deletion that ran meanwhile.
    pub unconfirmed: BTreeSet<LoadBalancerId>,
    pub disputes: BTreeMap<LoadBalancerId, Dispute>,
}

impl Suspicions {
    pub fn doubt(&mut self, id: LoadBalancerId, now: Duration) {
        self.doubted.insert(id, now);
    }

    pub fn doubted(&self) -> impl Iterator<Item = LoadBalancerId> {
        self.doubted.keys().copied()
    }

    pub fn is_doubted(&self, id: LoadBalancerId) -> bool {
        self.doubted.contains_key(&id)
    }

    /// Returns whether it ends a doubt. A restore after `planned_at` has undone what was written, so that doubt stays.
    pub fn settle_doubt(&mut self, id: LoadBalancerId, planned_at: Duration) -> bool {
        self.doubted.get(&id).is_some_and(|since| *since <= planned_at) && self.doubted.remove(&id).is_some()
    }

    pub fn note_vanished(&mut self, id: LoadBalancerId, now: Duration) {
        if self.vanished.len() >= MAX_VANISHED {
            self.vanished.clear();
        }
        self.vanished.insert(id, now);
        self.disputes.remove(&id);
    }

    pub fn rows_went_at(&self, id: LoadBalancerId) -> Option<Duration> {
        self.vanished.get(&id).copied()
    }

    pub fn rows_went_after(&self, id: LoadBalancerId, time: Duration) -> bool {
        self.rows_went_at(id).is_some_and(|went| went > time)
    }
}
