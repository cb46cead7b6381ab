//! Provides the ports of the probers. It is a task of its own, so that a slow Neutron delays no takeover.

use std::collections::BTreeSet;
use std::time::Duration;

use ovn_lb_core::SubnetId;
use ovn_lb_core::prober::ProberRows;
use ovn_lb_runtime::errors::{CallError, Setback};
use ovn_lb_runtime::prober_ports::ProberPorts;
use tokio::time::Instant;

use super::task::{Next, Task};
use crate::agent::Agent;

/// How often the ports are compared with Neutron, and how long an idle trunk stays.
const REVIEW: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(5);

pub(super) struct ProvideProberPorts {
    reviewed: Option<Instant>,
    had_work: Instant,
    /// The subnets whose ports had no use at the last review.
    unused: BTreeSet<SubnetId>,
}

impl ProvideProberPorts {
    pub fn new() -> Self {
        Self { reviewed: None, had_work: Instant::now(), unused: BTreeSet::new() }
    }

    async fn review(&mut self, ports: &ProberPorts) -> Result<(), CallError> {
        ports.delete_orphaned_orders().await?;
        let provided = ports.provide(true).await;
        // A request deletes the ports that it frees. The rest wait for one review, since a new monitor may follow.
        let unused = ports.rows(|rows| rows.linked_subnets().filter(|subnet| rows.is_unused(*subnet)).collect());
        let long_unused = &self.unused & &unused;
        self.unused = unused;
        provided.and(ports.delete_unused(long_unused).await)
    }
}

impl Task for ProvideProberPorts {
    const PERIOD: Duration = Duration::from_millis(500);
    const DELAY: Duration = Duration::ZERO;

    fn name(&self) -> &'static str {
        "provide_prober_ports"
    }

    fn complaint(&self) -> String {
        "cannot provide the prober's ports yet".into()
    }

    async fn run(&mut self, agent: &Agent) -> Result<Next, Setback> {
        let ports = &agent.cloud.prober_ports;
        if ports.rows(ProberRows::has_work) {
            self.had_work = Instant::now();
        }
        if self.had_work.elapsed() >= REVIEW {
            ports.delete_trunks().await?;
        } else if self.reviewed.is_none_or(|at| at.elapsed() >= REVIEW) {
            self.review(ports).await?;
            self.reviewed = Some(Instant::now());
        } else {
            ports.provide(false).await?;
        }
        Ok(Next::AfterPeriod)
    }

    fn pause_after(&self, _: &Setback) -> Duration {
        RETRY
    }
}
