//! The running agent's state, as `status` and the metrics show it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use ovn_lb_core::diagnosis::Code;
use ovn_lb_core::{LoadBalancerId, OperatingStatus};
use ovn_lb_runtime::ovn::{Ovn, remote_of};
use ovn_lb_runtime::services::ReportRoute;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::agent::Agent;
use crate::leader::progress::Progress;
use crate::prober_status::Probers;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Status {
    pub version: String,
    pub uptime_seconds: u64,
    pub leader: bool,
    pub northbound: Health,
    pub southbound: Health,
    pub queue: QueueStatus,
    /// Only in the answer to the call `status`, since it takes a probe.
    pub reports: Option<ReportRoute>,
    #[serde(flatten)]
    pub probers: Probers,
    /// The rest is the leader's alone.
    pub recovery: Option<Health>,
    pub pending_in_octavia: usize,
    pub oldest_pending: Option<Aged>,
    pub compared_with_octavia: bool,
    pub maintenance: BTreeMap<String, Health>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Health {
    pub ok: bool,
    pub detail: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct QueueStatus {
    pub requests: usize,
    pub other_jobs: usize,
    pub running: usize,
    pub oldest: Option<Aged>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Aged {
    pub loadbalancer: LoadBalancerId,
    pub seconds: u64,
}

impl From<Result<String, String>> for Health {
    fn from(outcome: Result<String, String>) -> Self {
        Self { ok: outcome.is_ok(), detail: outcome.unwrap_or_else(|cause| cause) }
    }
}

impl From<(LoadBalancerId, Duration)> for Aged {
    fn from((loadbalancer, age): (LoadBalancerId, Duration)) -> Self {
        Self { loadbalancer, seconds: age.as_secs() }
    }
}

/// The leader's last count. A load balancer counts once for each kind of problem that it has.
#[derive(Clone, Default)]
pub(crate) struct Fleet {
    pub load_balancers: HashMap<OperatingStatus, usize>,
    pub members: HashMap<OperatingStatus, usize>,
    pub problems: HashMap<Code, usize>,
}

pub(crate) struct State {
    pub agent: Arc<Agent>,
    pub progress: Mutex<Progress>,
    pub fleet: Mutex<Option<Fleet>>,
    ovn: Ovn,
    started: Instant,
}

impl State {
    pub fn new(agent: Arc<Agent>, ovn: Ovn) -> Self {
        Self { agent, progress: Mutex::default(), fleet: Mutex::default(), ovn, started: Instant::now() }
    }

    pub async fn status_with_report_route(&self) -> Status {
        Status { reports: Some(self.agent.cloud.services.octavia.report_route().await), ..self.status() }
    }

    pub fn status(&self) -> Status {
        let (backlog, progress) = (self.agent.queue.backlog(), self.progress.lock().clone());
        let health = |outcome: Result<(), String>, good: &str| Health::from(outcome.map(|()| good.to_owned()));
        let oldest = progress.pending.iter().min_by_key(|(_, since)| **since);
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            uptime_seconds: self.started.elapsed().as_secs(),
            leader: self.agent.events.is_leading(),
            northbound: remote_of(&self.ovn.northbound).into(),
            southbound: remote_of(&self.ovn.southbound).into(),
            queue: QueueStatus {
                requests: backlog.requests,
                other_jobs: backlog.others,
                running: backlog.running,
                oldest: backlog.oldest.map(Aged::from),
            },
            reports: None,
            probers: self.agent.cloud.cleanup.prober_ports.rows(Probers::of),
            recovery: progress.recovery.map(|outcome| health(outcome, "on")),
            pending_in_octavia: progress.pending.len(),
            oldest_pending: oldest.map(|(id, since)| (*id, since.elapsed()).into()),
            compared_with_octavia: progress.has_compared_all,
            maintenance: progress
                .maintenance
                .into_iter()
                .map(|(name, it)| (name.into(), health(it, "finished")))
                .collect(),
        }
    }
}
