//! The running agent's state, as `status` and the metrics show it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ovn_lb_core::LoadBalancerId;
use ovn_lb_runtime::ovn::remote_of;
use ovn_lb_runtime::program::{COMMIT, RELEASE};
use ovn_lb_runtime::services::ReportRoute;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::access::{Access, Need};
use crate::agent::Agent;
use crate::leader::{LastRun, finish_stuck_requests, maintenance};
use crate::prober_status::Probers;
use crate::statistics::Books;
use crate::statistics::status::Meters;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Status {
    pub version: String,
    /// An earlier release does not send it.
    pub commit: Option<String>,
    pub uptime_seconds: u64,
    pub leader: bool,
    pub northbound: Health,
    pub southbound: Health,
    /// What else it can use. An earlier release does not send it.
    #[serde(default)]
    pub access: BTreeMap<Need, Health>,
    pub queue: QueueStatus,
    /// Only in the answer to the call `status`, since it takes a probe.
    pub reports: Option<ReportRoute>,
    #[serde(flatten)]
    pub probers: Probers,
    #[serde(flatten)]
    pub meters: Meters,
    /// The rest is the leader's alone.
    pub recovery: Option<Health>,
    pub pending_in_octavia: usize,
    pub oldest_pending: Option<Aged>,
    pub compared_with_octavia: bool,
    pub maintenance: BTreeMap<String, Health>,
    /// Every task that has run in this term. An earlier release does not send it.
    #[serde(default)]
    pub tasks: BTreeMap<String, TaskStatus>,
}

impl Status {
    /// As `--version` gives it.
    pub fn version_and_commit(&self) -> String {
        match &self.commit {
            Some(commit) => format!("{} ({commit})", self.version),
            None => self.version.clone(),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct TaskStatus {
    pub period_seconds: f64,
    pub seconds_since_last_run: u64,
    /// Why the last run failed.
    pub error: Option<String>,
}

impl From<&LastRun> for TaskStatus {
    fn from(run: &LastRun) -> Self {
        Self {
            period_seconds: run.period.as_secs_f64(),
            seconds_since_last_run: run.ended.elapsed().as_secs(),
            error: run.outcome.clone().err(),
        }
    }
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

pub(crate) struct State {
    pub agent: Arc<Agent>,
    pub access: Access,
    pub books: Arc<Books>,
    started: Instant,
}

impl State {
    pub fn new(agent: Arc<Agent>, books: Arc<Books>) -> Self {
        Self { agent, books, access: Access::default(), started: Instant::now() }
    }

    /// It takes a few calls.
    pub async fn fresh_status(&self) -> Status {
        let (route, ()) = tokio::join!(self.agent.cloud.services.octavia.report_route(), self.access.look_again());
        Status { reports: Some(route), ..self.status() }
    }

    pub fn status(&self) -> Status {
        let Agent { cloud, queue, outbox, .. } = &*self.agent;
        let (jobs, reports, progress) = (queue.backlog(), outbox.queue.backlog(), self.agent.progress.lock().clone());
        let health_of = |task: &str, good: &str| {
            let outcome = progress.tasks.get(task)?.outcome.clone();
            Some(Health::from(outcome.map(|()| good.to_owned())))
        };
        let oldest_pending = progress.pending.iter().min_by_key(|(_, since)| **since);
        Status {
            version: RELEASE.into(),
            commit: Some(COMMIT.into()),
            uptime_seconds: self.started.elapsed().as_secs(),
            leader: cloud.world.is_leading(),
            northbound: remote_of(&*cloud.services.northbound).into(),
            southbound: remote_of(&*cloud.services.southbound).into(),
            access: self.access.needs(),
            queue: QueueStatus {
                requests: jobs.requests + reports.requests,
                other_jobs: jobs.others + reports.others,
                running: jobs.running + reports.running,
                oldest: jobs.oldest.into_iter().chain(reports.oldest).max_by_key(|(_, age)| *age).map(Aged::from),
            },
            reports: None,
            probers: cloud.prober_ports.rows(Probers::of),
            meters: cloud.world.northbound(Meters::of),
            recovery: health_of(finish_stuck_requests::NAME, "on"),
            pending_in_octavia: progress.pending.len(),
            oldest_pending: oldest_pending.map(|(id, since)| (*id, cloud.world.now().saturating_sub(*since)).into()),
            compared_with_octavia: progress.has_compared_all,
            maintenance: maintenance::NAMES
                .into_iter()
                .filter_map(|name| Some((name.into(), health_of(name, "finished")?)))
                .collect(),
            tasks: progress.tasks.iter().map(|(name, run)| (name.to_string(), run.into())).collect(),
        }
    }
}
