//! Keeps the operating statuses that Octavia shows in line with ours, sending only what has changed.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use ovn_lb_core::{LoadBalancerId, Statuses, health_report};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::reporter::Reporter;
use crate::retry::Setback;

/// What this process believes Octavia shows for one load balancer.
struct Belief {
    statuses: Statuses,
    /// When this process last sent any of them.
    sent: Option<Instant>,
}

pub struct HealthReports {
    reporter: Arc<Reporter>,
    beliefs: Mutex<HashMap<LoadBalancerId, Belief>>,
    held_back: Mutex<BTreeSet<LoadBalancerId>>,
}

/// The statuses on which both agree. Anything else is unknown, and so gets reported.
pub fn agreement(mut one: Statuses, other: &Statuses) -> Statuses {
    one.retain(|object, status| other.get(object) == Some(status));
    one
}

impl HealthReports {
    pub fn new(reporter: Arc<Reporter>) -> Self {
        Self { reporter, beliefs: Mutex::default(), held_back: Mutex::default() }
    }

    /// Sends the operating statuses that differ from `shown`, and remembers the result.
    pub async fn send(&self, id: LoadBalancerId, shown: Statuses, now: Statuses) -> Result<(), Setback> {
        let records = health_report(&shown, &now);
        if records.is_empty() || self.held_back.lock().contains(&id) {
            let mut beliefs = self.beliefs.lock();
            let sent = beliefs.get(&id).and_then(|belief| belief.sent);
            beliefs.insert(id, Belief { statuses: if records.is_empty() { now } else { shown }, sent });
            return Ok(());
        }
        let outcome = Box::pin(self.reporter.send_health(records)).await;
        self.note_sent(id, if outcome.is_ok() { now } else { agreement(now, &shown) });
        outcome.map_err(|error| Setback::Outage(error.to_string()))
    }

    pub fn note_sent(&self, id: LoadBalancerId, statuses: Statuses) {
        self.beliefs.lock().insert(id, Belief { statuses, sent: Some(Instant::now()) });
    }

    pub fn believed(&self, id: LoadBalancerId) -> Option<Statuses> {
        self.beliefs.lock().get(&id).map(|belief| belief.statuses.clone())
    }

    /// What is still certain of statuses that were read from Octavia at `read_at`.
    pub fn still_certain(&self, id: LoadBalancerId, read: &Statuses, read_at: Instant) -> Statuses {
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

    pub fn forget_all(&self) {
        self.beliefs.lock().clear();
        self.held_back.lock().clear();
    }

    /// Sends nothing for these from now on. Returns those that are no longer held back.
    pub fn hold_back(&self, ids: BTreeSet<LoadBalancerId>) -> BTreeSet<LoadBalancerId> {
        let mut held_back = self.held_back.lock();
        &std::mem::replace(&mut *held_back, ids) - &held_back
    }
}
