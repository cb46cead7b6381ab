//! What this agent believes Octavia shows, so that reports carry only what changed.

use std::collections::{BTreeSet, HashMap};

use ovn_lb_core::{LoadBalancerId, Statuses};
use parking_lot::Mutex;
use tokio::time::Instant;

struct Belief {
    statuses: Statuses,
    /// When this agent last sent any of them.
    sent: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Shown {
    beliefs: Mutex<HashMap<LoadBalancerId, Belief>>,
    hushed: Mutex<BTreeSet<LoadBalancerId>>,
}

/// The statuses on which both agree. Anything else is unknown, and so gets reported.
pub(super) fn agreement(mut one: Statuses, other: &Statuses) -> Statuses {
    one.retain(|object, status| other.get(object) == Some(status));
    one
}

impl Shown {
    pub fn get(&self, id: LoadBalancerId) -> Option<Statuses> {
        self.beliefs.lock().get(&id).map(|belief| belief.statuses.clone())
    }

    pub fn set(&self, id: LoadBalancerId, statuses: Statuses, were_sent: bool) {
        let mut beliefs = self.beliefs.lock();
        let sent = were_sent.then(Instant::now).or_else(|| beliefs.get(&id)?.sent);
        beliefs.insert(id, Belief { statuses, sent });
    }

    /// What is still certain of statuses that were read from Octavia at `read_at`.
    pub fn since(&self, id: LoadBalancerId, read: &Statuses, read_at: Instant) -> Statuses {
        match self.beliefs.lock().get(&id).filter(|belief| belief.sent.is_some_and(|sent| sent >= read_at)) {
            Some(belief) => agreement(read.clone(), &belief.statuses),
            None => read.clone(),
        }
    }

    pub fn last_sent(&self, id: LoadBalancerId) -> Option<Instant> {
        self.beliefs.lock().get(&id)?.sent
    }

    pub fn forget(&self, id: LoadBalancerId) {
        self.beliefs.lock().remove(&id);
    }

    pub fn clear(&self) {
        self.beliefs.lock().clear();
        self.hushed.lock().clear();
    }

    /// Returns those that are no longer hushed.
    pub fn hush(&self, ids: BTreeSet<LoadBalancerId>) -> BTreeSet<LoadBalancerId> {
        let mut hushed = self.hushed.lock();
        &std::mem::replace(&mut *hushed, ids) - &hushed
    }

    pub fn is_hushed(&self, id: LoadBalancerId) -> bool {
        self.hushed.lock().contains(&id)
    }
}
