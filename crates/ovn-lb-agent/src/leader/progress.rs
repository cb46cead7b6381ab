//! How the leader's tasks stand, for `status` and the metrics.

use std::collections::BTreeMap;

use ovn_lb_core::LoadBalancerId;
use tokio::time::Instant;

#[derive(Clone, Debug, Default)]
pub struct Progress {
    /// How the last search for stuck requests ended; `None` before the first.
    pub recovery: Option<Result<(), String>>,
    /// Pending load balancers, and since when they have not moved.
    pub pending: BTreeMap<LoadBalancerId, Instant>,
    pub has_compared_all: bool,
    /// The outcome of each maintenance task's last run.
    pub maintenance: BTreeMap<&'static str, Result<(), String>>,
}
