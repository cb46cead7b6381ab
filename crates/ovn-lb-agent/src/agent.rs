//! What the parts of one running agent share.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ovn_lb_core::{Cause, Decision, Evidence, LoadBalancerId, Reading, decide};
use ovn_lb_runtime::cloud::Cloud;
use ovn_lb_runtime::replicas::Observer;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::events::Events;
use crate::job::Job;
use crate::metrics::Metrics;
use crate::queue::Queue;

/// How long after its last health report the leader reads back what Octavia shows.
const READ_BACK: Duration = Duration::from_secs(60);

pub struct Agent {
    pub cloud: Cloud,
    pub queue: Arc<Queue<Job>>,
    pub(crate) events: Arc<Events>,
    pub(crate) metrics: Metrics,
    /// Load balancers that a repair found pending, for the search for stuck requests.
    pub(crate) found_pending: Mutex<BTreeSet<LoadBalancerId>>,
}

impl Agent {
    /// `connect` makes a cloud whose replicas tell this observer, and returns it with anything else.
    pub fn new<T>(connect: impl FnOnce(Arc<dyn Observer>) -> (Cloud, T)) -> (Arc<Self>, T) {
        let events = Arc::new(Events::default());
        let ((cloud, rest), queue) = (connect(events.clone()), events.queue.clone());
        (Arc::new(Self { cloud, queue, events, metrics: Metrics::default(), found_pending: Mutex::default() }), rest)
    }

    /// Starts or ends a term as leader.
    pub(crate) fn set_leading(&self, leading: bool) {
        self.cloud.health.forget_all();
        self.cloud.replicas.read(|context| self.events.set_leading(leading, &context));
        if leading {
            self.queue.push_all(self.cloud.replicas.doubted().into_iter().map(|id| (id, Job::Event)));
        }
    }

    pub(crate) fn decide(&self, id: LoadBalancerId, cause: Cause<'_>, octavia: Option<&Reading>) -> Decision {
        self.cloud.replicas.northbound(|northbound| {
            let mut evidence = Evidence::new(northbound, octavia);
            evidence.is_being_edited = self.events.quiet_at(id).is_some();
            evidence.is_doubted = self.cloud.replicas.is_doubted(id);
            decide(id, cause, evidence)
        })
    }

    /// Statuses are unconditional, so an older one from another agent, a former leader or the sync utility may land
    /// after ours. No event shows that, and its sender may not live to correct it.
    pub(crate) fn read_back_later(&self, id: LoadBalancerId) {
        let due = self.cloud.health.last_sent(id).map(|sent| sent + READ_BACK);
        if let Some(at) = due.filter(|at| *at > Instant::now() && self.events.is_leading()) {
            self.queue.schedule(id, Job::Repair(None), at);
        }
    }
}
