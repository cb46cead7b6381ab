//! A request has one owner at a time: first the agent that received it, then the leader, once it is stuck.

use std::time::Duration;

use ovn_lb_core::upkeep::STUCK_AFTER;
use tokio::time::{Instant, sleep_until};
use tracing::warn;

use crate::openstack::resident::GREETING_TIMEOUT;
use crate::openstack::socket::CONNECT_TIMEOUT;
use crate::services::Octavia;

/// How long a request stays its receiver's without progress.
const LEASE: Duration = Duration::from_secs(20);
/// By how much a lease is stretched each time that the leader proves unable to take over.
const EXTENSION: Duration = Duration::from_secs(5);
const _: () = assert!(LEASE.as_secs() + GREETING_TIMEOUT.as_secs() + CONNECT_TIMEOUT.as_secs() < STUCK_AFTER.as_secs());

/// The right to report on a request. A late `ACTIVE` would unlock the next one.
pub struct Lease {
    pub ends: Instant,
}

impl Lease {
    pub fn since(start: Instant) -> Self {
        Self { ends: start + LEASE }
    }

    /// Past its end it still holds while the REST API cannot be used, since no leader can take over then.
    pub async fn holds(&mut self, octavia: &dyn Octavia) -> bool {
        if Instant::now() < self.ends {
            return true;
        }
        let Err(cause) = octavia.sees_all_projects().await else { return false };
        warn!(peer = cause.peer(), "keeping the request, since recovery is off: {cause}");
        self.ends = Instant::now() + EXTENSION;
        true
    }

    pub async fn lapse(&mut self, octavia: &dyn Octavia) {
        while self.holds(octavia).await {
            sleep_until(self.ends).await;
        }
    }
}
