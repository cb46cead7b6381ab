//! Which load balancers depend on each topic, such as an address, a router or a probe.

use std::collections::{BTreeSet, HashMap};

use ovn_lb_core::{LoadBalancerId, Topic, Uuid};

#[derive(Default)]
pub struct TopicIndex {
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
