//! Which load balancers need another look, and when.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use uuid::Uuid;

use crate::spec::LoadBalancerId;
use crate::topic::Topic;

/// The Python provider may be in mid-request, so its edits are left alone until they have stopped for this long.
const QUIET: Duration = Duration::from_secs(5);

/// A load balancer that needs a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wakeup {
    /// When. Of those for the same load balancer and work, only the earliest matters.
    pub at: Duration,
    /// The load balancer.
    pub id: LoadBalancerId,
    /// The kind of job.
    pub work: Work,
}

/// The kinds of job that nobody asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    /// Something that it depends on has changed.
    Event,
    /// The same work, as part of a look at all load balancers, and so less urgent.
    Rescan,
    /// Compare it with Octavia.
    Repair,
    /// Remove its rows if Octavia is deleting it.
    Removal,
}

/// What the leader knows between events.
#[derive(Debug, Default)]
pub(crate) struct Term {
    pub index: TopicIndex,
    /// When another program last edited each load balancer's rows.
    pub edits: HashMap<LoadBalancerId, Duration>,
    /// The load balancers whose health is not reported for now.
    pub held_back: BTreeSet<LoadBalancerId>,
}

impl Term {
    /// When the rows may be repaired, if someone else has edited them too lately.
    pub fn quiet_at(&self, id: LoadBalancerId, now: Duration) -> Option<Duration> {
        Some(*self.edits.get(&id)? + QUIET).filter(|at| *at > now)
    }
}

/// Which load balancers depend on each topic, such as an address, a router or a probe.
///
/// It keeps only a hash of each topic, which is a quarter of the size. A collision costs one needless look.
#[derive(Debug, Default)]
pub(crate) struct TopicIndex {
    hasher: RandomState,
    dependants: BTreeSet<(u64, LoadBalancerId)>,
    topics: HashMap<LoadBalancerId, Box<[u64]>>,
}

impl TopicIndex {
    pub fn set(&mut self, id: LoadBalancerId, topics: &BTreeSet<Topic>) {
        let hashes: Box<[u64]> = topics.iter().map(|topic| self.hasher.hash_one(topic)).collect();
        if self.topics.get(&id) == Some(&hashes) {
            return;
        }
        for hash in self.topics.remove(&id).unwrap_or_default() {
            self.dependants.remove(&(hash, id));
        }
        if !hashes.is_empty() {
            self.dependants.extend(hashes.iter().map(|hash| (*hash, id)));
            self.topics.insert(id, hashes);
        }
    }

    pub fn dependants(&self, topic: Topic) -> impl Iterator<Item = LoadBalancerId> {
        let hash = self.hasher.hash_one(topic);
        let all = (hash, LoadBalancerId(Uuid::nil()))..=(hash, LoadBalancerId(Uuid::max()));
        self.dependants.range(all).map(|(_, id)| *id)
    }
}
