//! What one agent does for the whole cloud, besides following events.

mod audit;
mod election;
mod maintenance;
mod reaper;
mod sweep;

use std::collections::BTreeMap;
use std::time::Duration;

use ovn_lb_core::LoadBalancerId;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;
use tracing::info;

pub(crate) use self::reaper::VIP_PORT_GRACE;
use crate::reconcile::Reconciler;

/// The first look at every load balancer, on which events depend, gets the processor first.
const HEAD_START: Duration = Duration::from_secs(2);

/// How the leader's work stands, for `status` and the metrics.
#[derive(Clone, Debug, Default)]
pub(crate) struct Standing {
    /// `None` before the first sweep.
    pub recovery: Option<Result<(), String>>,
    /// Pending load balancers, and since when they have made no progress.
    pub pending: BTreeMap<LoadBalancerId, Instant>,
    pub has_compared_all: bool,
    /// The outcome of each task's last run.
    pub maintenance: BTreeMap<&'static str, Result<(), String>>,
}

pub(crate) struct Leader<'a> {
    pub reconciler: &'a Reconciler,
    pub standing: &'a Mutex<Standing>,
    pub maintenance_interval: Duration,
}

impl Leader<'_> {
    async fn chores(&self) {
        tokio::time::sleep(HEAD_START).await;
        tokio::join!(biased; self.audit(), self.maintain(), self.reap());
    }

    /// Serves a term each time `leading` is set to true. Any change of it ends the term.
    pub async fn serve(&self, mut leading: watch::Receiver<bool>) {
        while leading.wait_for(|leading| *leading).await.is_ok() {
            info!("this agent is the leader now");
            self.reconciler.set_leading(true);
            tokio::select! {
                biased;
                _ = leading.changed() => {}
                _ = async { tokio::join!(biased; self.sweep(), self.chores()) } => {}
            }
            self.reconciler.set_leading(false);
            *self.standing.lock() = Standing::default();
            info!("this agent is no longer the leader");
        }
    }
}
