//! Since when former backends have been kept for their open connections. Rows hold no time, so each new leader counts
//! afresh, and only a leader lets one go.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use crate::spec::{LoadBalancerId, Protocol};

/// A backend that has left `vips`.
pub(crate) type Departed = (Protocol, SocketAddr);

/// When the leader first saw each former backend gone.
#[derive(Clone, Debug, Default)]
pub struct Departures(BTreeMap<LoadBalancerId, BTreeMap<Departed, Duration>>);

impl Departures {
    pub(crate) fn since(&self, id: LoadBalancerId, backend: Departed) -> Option<Duration> {
        self.0.get(&id)?.get(&backend).copied()
    }

    /// Takes all that the load balancer has now.
    pub(crate) fn set(&mut self, id: LoadBalancerId, departed: &BTreeSet<Departed>, now: Duration) {
        let known = self.0.remove(&id).unwrap_or_default();
        if !departed.is_empty() {
            let since = |backend: &Departed| (*backend, known.get(backend).copied().unwrap_or(now));
            self.0.insert(id, departed.iter().map(since).collect());
        }
    }
}
