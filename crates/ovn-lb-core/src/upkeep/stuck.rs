//! Which pending requests nobody is working on.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::octavia::{Graph, ProvisioningStatus};
use crate::spec::{LoadBalancerId, Object};

/// How long the leader waits without seeing progress. A request's owner gives it up well before that.
pub const STUCK_AFTER: Duration = Duration::from_secs(30);

#[derive(Debug)]
struct Sighting {
    since: Duration,
    progress: u64,
    provisioning: BTreeMap<Object, ProvisioningStatus>,
    is_restless: bool,
}

/// The pending load balancers, each as it was when it last moved.
#[derive(Debug, Default)]
pub struct Sightings {
    pending: BTreeMap<LoadBalancerId, Sighting>,
    /// The requests that this leader has finished, each with the time until which Octavia is not believed about it.
    finished: BTreeMap<(LoadBalancerId, u64), Duration>,
}

impl Sightings {
    /// The load balancers to read now. `pending` are those that Octavia lists as pending themselves.
    pub fn due(
        &mut self,
        pending: BTreeSet<LoadBalancerId>,
        suspects: BTreeSet<LoadBalancerId>,
        now: Duration,
    ) -> BTreeSet<LoadBalancerId> {
        // One that has left the list is read once more, in case a member stayed behind.
        let mut due = suspects;
        due.extend(self.pending.keys());
        self.pending.retain(|id, sighting| {
            let was_listed = sighting.provisioning.get(&Object::LoadBalancer(*id)).is_some_and(|it| it.is_pending());
            !was_listed || pending.contains(id)
        });
        due.extend(pending);
        due.retain(|id| self.pending.get(id).is_none_or(|sighting| now >= sighting.since + STUCK_AFTER));
        due
    }

    /// Takes what was read of one that was due. If it is stuck, returns its [`Graph::progress`].
    pub fn judge(&mut self, id: LoadBalancerId, graph: Option<Graph>, now: Duration) -> Option<u64> {
        let Some(Graph { progress, provisioning, .. }) = graph.filter(Graph::is_pending) else {
            self.forget(id);
            return None;
        };
        self.finished.retain(|_, until| now < *until);
        if self.finished.contains_key(&(id, progress)) {
            self.forget(id);
            return None;
        }
        let last = self.pending.get(&id);
        if last.is_some_and(|last| last.progress == progress) {
            return Some(progress);
        }
        let is_restless = last.is_some_and(|last| last.provisioning == provisioning);
        self.pending.insert(id, Sighting { since: now, progress, provisioning, is_restless });
        None
    }

    /// A database node that lags goes on showing the request as pending. A second report could unlock the next one.
    pub fn note_finished(&mut self, id: LoadBalancerId, progress: u64, doubted_until: Duration) {
        self.finished.insert((id, progress), doubted_until);
    }

    /// Its wait begins again.
    pub fn forget(&mut self, id: LoadBalancerId) {
        self.pending.remove(&id);
    }

    /// Those of which only the timestamps move. Health reports do that, so they must wait until it is clear whether
    /// the request is stuck.
    pub fn restless(&self) -> BTreeSet<LoadBalancerId> {
        self.pending.iter().filter(|(_, sighting)| sighting.is_restless).map(|(id, _)| *id).collect()
    }

    /// Since when each has not moved.
    pub fn since(&self) -> BTreeMap<LoadBalancerId, Duration> {
        self.pending.iter().map(|(id, sighting)| (*id, sighting.since)).collect()
    }
}
