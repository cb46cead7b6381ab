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
pub struct Sightings(BTreeMap<LoadBalancerId, Sighting>);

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
        due.extend(self.0.keys());
        self.0.retain(|id, sighting| {
            let was_listed = sighting.provisioning.get(&Object::LoadBalancer(*id)).is_some_and(|it| it.is_pending());
            !was_listed || pending.contains(id)
        });
        due.extend(pending);
        due.retain(|id| self.0.get(id).is_none_or(|sighting| now >= sighting.since + STUCK_AFTER));
        due
    }

    /// Takes what was read of one that was due. If it is stuck, returns its [`Graph::progress`].
    pub fn judge(&mut self, id: LoadBalancerId, graph: Option<Graph>, now: Duration) -> Option<u64> {
        let Some(Graph { progress, provisioning, .. }) = graph.filter(Graph::is_pending) else {
            self.forget(id);
            return None;
        };
        let last = self.0.get(&id);
        if last.is_some_and(|last| last.progress == progress) {
            return Some(progress);
        }
        let is_restless = last.is_some_and(|last| last.provisioning == provisioning);
        self.0.insert(id, Sighting { since: now, progress, provisioning, is_restless });
        None
    }

    /// Its wait begins again.
    pub fn forget(&mut self, id: LoadBalancerId) {
        self.0.remove(&id);
    }

    /// Those of which only the timestamps move. Health reports do that, so they must wait until it is clear whether
    /// the request is stuck.
    pub fn restless(&self) -> BTreeSet<LoadBalancerId> {
        self.0.iter().filter(|(_, sighting)| sighting.is_restless).map(|(id, _)| *id).collect()
    }

    /// Since when each has not moved.
    pub fn since(&self) -> BTreeMap<LoadBalancerId, Duration> {
        self.0.iter().map(|(id, sighting)| (*id, sighting.since)).collect()
    }
}
