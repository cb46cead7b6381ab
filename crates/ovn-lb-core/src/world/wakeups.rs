//! Which load balancers need another look, and when.

use std::collections::{BTreeSet, HashMap};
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
#[derive(Debug, Default)]
pub(crate) struct TopicIndex {
    dependants: BTreeSet<(Topic, LoadBalancerId)>,
    topics: HashMap<LoadBalancerId, Box<[Topic]>>,
}

impl TopicIndex {
    pub fn set(&mut self, id: LoadBalancerId, topics: &BTreeSet<Topic>) {
        if self.topics.get(&id).is_some_and(|old| old.iter().eq(topics)) {
            return;
        }
        for topic in self.topics.remove(&id).unwrap_or_default() {
            self.dependants.remove(&(topic, id));
        }
        if !topics.is_empty() {
            self.dependants.extend(topics.iter().map(|topic| (*topic, id)));
            self.topics.insert(id, topics.iter().copied().collect());
        }
    }

    pub fn dependants(&self, topic: Topic) -> impl Iterator<Item = LoadBalancerId> {
        let all = (topic, LoadBalancerId(Uuid::nil()))..=(topic, LoadBalancerId(Uuid::max()));
        self.dependants.range(all).map(|(_, id)| *id)
    }
}
