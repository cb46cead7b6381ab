//! Which ports have been unused for long enough to be deleted.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// A probe port is made a moment before the rows that use it. One that goes too soon is made again.
pub const PROBE_PORT_GRACE: Duration = Duration::from_secs(60);
/// A VIP port is made before Octavia commits its load balancer, so only age tells an orphan.
pub const VIP_PORT_GRACE: Duration = Duration::from_secs(600);

/// Since when each thing has been unused. An entry outlasts a failed deletion, so an outage does not restart its wait.
#[derive(Debug)]
pub struct Unused<K> {
    since: BTreeMap<K, Duration>,
    grace: Duration,
}

impl<K: Ord + Copy> Unused<K> {
    /// Things are overdue once they have been unused for `grace`.
    pub fn new(grace: Duration) -> Self {
        Self { since: BTreeMap::new(), grace }
    }

    /// Takes all that are unused now, and returns those that are overdue.
    pub fn overdue(&mut self, unused: BTreeSet<K>, now: Duration) -> Vec<K> {
        self.since.retain(|key, _| unused.contains(key));
        for key in unused {
            self.since.entry(key).or_insert(now);
        }
        self.since.iter().filter(|(_, since)| now >= **since + self.grace).map(|(key, _)| *key).collect()
    }

    /// It has been dealt with.
    pub fn forget(&mut self, key: K) {
        self.since.remove(&key);
    }
}
