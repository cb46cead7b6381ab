//! What the parts of one running agent share.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ovn_lb_core::{LoadBalancerId, Object, Wakeup};
use ovn_lb_runtime::cloud::Cloud;
use ovn_lb_runtime::world::Alarm;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::job::Job;
use crate::leader::Progress;
use crate::metrics::Metrics;
use crate::outbox::Outbox;
use crate::queue::Queue;

pub struct Agent {
    pub cloud: Cloud,
    pub queue: Arc<Queue<Job>>,
    pub(crate) outbox: Outbox,
    pub(crate) metrics: Metrics,
    /// How the leader's tasks stand in this term.
    pub progress: Mutex<Progress>,
    /// Load balancers that a repair found pending, for the search for stuck requests.
    pub(crate) found_pending: Mutex<BTreeSet<LoadBalancerId>>,
    /// The objects that the comparison last found in provisioning `ERROR`. Like the comparison, they outlast a term.
    pub(crate) found_failed: Mutex<BTreeMap<LoadBalancerId, BTreeSet<Object>>>,
}

impl Agent {
    /// `connect` makes a cloud whose world rings this alarm.
    pub fn new(connect: impl FnOnce(Alarm) -> Cloud) -> Arc<Self> {
        let queue = Arc::new(Queue::default());
        let woken = queue.clone();
        Arc::new(Self {
            cloud: connect(Box::new(move |wakeups, epoch| enqueue(&woken, wakeups, epoch))),
            queue,
            outbox: Outbox::default(),
            metrics: Metrics::default(),
            progress: Mutex::default(),
            found_pending: Mutex::default(),
            found_failed: Mutex::default(),
        })
    }

    /// Starts or ends a term as leader.
    pub(crate) fn set_leading(&self, is_leading: bool) {
        self.cloud.world.edit(|world, now| world.set_leading(is_leading, now));
    }

    /// Requests that wait, run, or are being reported.
    pub fn requests(&self) -> usize {
        self.queue.requests() + self.outbox.queue.requests()
    }

    pub(crate) fn has_request_for(&self, id: LoadBalancerId) -> bool {
        self.queue.has_request_for(id) || self.outbox.queue.has_request_for(id)
    }
}

fn enqueue(queue: &Queue<Job>, mut wakeups: Vec<Wakeup>, epoch: Instant) {
    let now = epoch.elapsed();
    let later: Vec<_> = wakeups.extract_if(.., |wakeup| wakeup.at > now).collect();
    queue.push_all(wakeups.into_iter().map(|wakeup| (wakeup.id, wakeup.work.into())));
    for Wakeup { at, id, work } in later {
        if let Some(at) = epoch.checked_add(at) {
            queue.schedule(id, work.into(), at);
        }
    }
}
