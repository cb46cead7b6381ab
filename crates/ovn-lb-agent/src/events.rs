//! Turns changes in OVN into jobs, while this agent leads.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use ovn_lb_core::{Affected, Context, LoadBalancerId, Wanted};
use ovn_lb_runtime::replicas::Observer;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::job::Job;
use crate::queue::Queue;
use crate::topic_index::TopicIndex;

/// The Python provider may be in mid-request, so its edits are left alone until they have stopped for this long.
const QUIET: Duration = Duration::from_secs(5);
/// How soon Neutron is asked again for a probe port that it refused.
const PROBE_PORT_RETRY: Duration = Duration::from_secs(60);

/// What the leader knows between events.
#[derive(Default)]
struct Term {
    index: TopicIndex,
    /// When another program last edited each load balancer's rows.
    edits: HashMap<LoadBalancerId, Instant>,
}

#[derive(Default)]
pub struct Events {
    pub queue: Arc<Queue<Job>>,
    term: Mutex<Option<Term>>,
}

impl Events {
    pub fn is_leading(&self) -> bool {
        self.term.lock().is_some()
    }

    /// A new leader looks at every load balancer once, which also fills the index.
    pub fn set_leading(&self, leading: bool, context: &Context<'_>) {
        *self.term.lock() = leading.then(Term::default);
        self.reloaded(context);
    }

    pub fn stop_watching(&self, id: LoadBalancerId) {
        self.in_term(|term| term.index.set(id, &BTreeSet::new()));
    }

    /// When the rows may be repaired, if someone else has edited them too lately.
    pub fn quiet_at(&self, id: LoadBalancerId) -> Option<Instant> {
        self.in_term(|term| {
            let at = Some(*term.edits.get(&id)? + QUIET).filter(|at| *at > Instant::now());
            if at.is_none() {
                term.edits.remove(&id);
            }
            at
        })?
    }

    fn in_term<T>(&self, action: impl FnOnce(&mut Term) -> T) -> Option<T> {
        self.term.lock().as_mut().map(action)
    }
}

impl Observer for Events {
    fn changed(&self, Affected { topics, mut touched, edited, restored, .. }: Affected) {
        self.in_term(|term| {
            term.edits.extend(edited.difference(&restored).copied().map(|id| (id, Instant::now())));
            touched.extend(topics.into_iter().flat_map(|topic| term.index.dependants(topic)));
            self.queue.push_all(touched.into_iter().map(|id| (id, Job::Event)));
        });
    }

    /// Those with a failed member come first, since they have the most to report.
    fn reloaded(&self, Context { northbound, southbound, .. }: &Context<'_>) {
        if self.is_leading() {
            let failed = southbound.map(|southbound| southbound.failed_addresses()).unwrap_or_default();
            let urgent = northbound.load_balancers_with_members_at(&failed).into_iter().map(|id| (id, Job::Event));
            self.queue.push_all(urgent.chain(northbound.load_balancers().into_iter().map(|id| (id, Job::Rescan))));
        }
    }

    fn rendered(&self, id: LoadBalancerId, wanted: &Wanted, context: &Context<'_>) {
        self.in_term(|term| {
            term.index.set(id, &wanted.topics);
            let expiry = wanted.expires.map(|time| time.saturating_sub(context.now));
            let wait = expiry.into_iter().chain((!wanted.impaired.is_empty()).then_some(PROBE_PORT_RETRY)).min();
            if let Some(at) = wait.and_then(|wait| Instant::now().checked_add(wait)) {
                self.queue.schedule(id, Job::Event, at);
            }
        });
    }

    fn rewrote(&self, id: LoadBalancerId) {
        self.in_term(|term| term.edits.remove(&id));
    }
}
