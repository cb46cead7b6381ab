//! Keeps the operating statuses that Octavia shows in line with ours.

use std::time::Duration;

use ovn_lb_core::{LoadBalancerId, Statuses, health_report};
use tokio::time::Instant;

use super::shown::agreement;
use super::{Reconciler, Setback};
use crate::queue::Lane;

/// How long after its last health report the leader reads back what Octavia shows.
const READ_BACK: Duration = Duration::from_secs(60);

impl Reconciler {
    /// Sends the operating statuses that differ from `shown`, and remembers the result.
    pub(super) async fn tell(&self, id: LoadBalancerId, shown: Statuses, now: Statuses) -> Result<(), Setback> {
        let records = health_report(&shown, &now);
        if records.is_empty() || self.shown.is_hushed(id) {
            self.shown.set(id, if records.is_empty() { now } else { shown }, false);
            return Ok(());
        }
        let outcome = Box::pin(self.reporter.tell(records)).await;
        self.shown.set(id, if outcome.is_ok() { now } else { agreement(now, &shown) }, true);
        self.read_back_later(id);
        outcome.map_err(|error| Setback::Outage(error.to_string()))
    }

    /// Statuses are unconditional, so an older one from another agent, a former leader or the sync utility may land
    /// after ours. No event shows that, and its sender may not live to correct it.
    pub(super) fn read_back_later(&self, id: LoadBalancerId) {
        let due = self.shown.last_sent(id).map(|sent| sent + READ_BACK);
        if let Some(at) = due.filter(|at| *at > Instant::now() && self.world.is_leading()) {
            self.world.queue.schedule(id, Lane::Repair, at);
        }
    }
}
