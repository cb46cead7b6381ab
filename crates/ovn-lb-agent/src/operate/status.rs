//! The running agent's state: taken inside it, and fetched by `octavia-ovn-agent status`.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::{SinkExt, StreamExt};
use ovn_lb_core::LoadBalancerId;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::net::UnixStream;
use tokio::time::{Instant, timeout};
use tokio_util::codec::{Framed, LinesCodec};

use crate::leader::Standing;
use crate::ovn::{Ovn, remote_of};
use crate::reconcile::Reconciler;
use crate::server::protocol::{MAX_LINE, VERSION};

const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Status {
    pub version: String,
    pub uptime_seconds: u64,
    pub leader: bool,
    pub northbound: Health,
    pub southbound: Health,
    pub queue: QueueStatus,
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

pub(crate) struct Observer {
    pub reconciler: Arc<Reconciler>,
    pub standing: Mutex<Standing>,
    ovn: Ovn,
    started: Instant,
}

impl Observer {
    pub fn new(reconciler: Arc<Reconciler>, ovn: Ovn) -> Self {
        Self { reconciler, standing: Mutex::default(), ovn, started: Instant::now() }
    }

    pub fn status(&self) -> Status {
        let (backlog, standing) = (self.reconciler.world.queue.backlog(), self.standing.lock().clone());
        let health = |outcome: Result<(), String>, good: &str| Health::from(outcome.map(|()| good.to_owned()));
        let oldest = standing.pending.iter().min_by_key(|(_, since)| **since);
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            uptime_seconds: self.started.elapsed().as_secs(),
            leader: self.reconciler.world.is_leading(),
            northbound: remote_of(&self.ovn.northbound).into(),
            southbound: remote_of(&self.ovn.southbound).into(),
            queue: QueueStatus {
                requests: backlog.requests,
                other_jobs: backlog.others,
                running: backlog.running,
                oldest: backlog.oldest.map(Aged::from),
            },
            recovery: standing.recovery.map(|outcome| health(outcome, "on")),
            pending_in_octavia: standing.pending.len(),
            oldest_pending: oldest.map(|(id, since)| (*id, since.elapsed()).into()),
            compared_with_octavia: standing.has_compared_all,
            maintenance: standing
                .maintenance
                .into_iter()
                .map(|(name, it)| (name.into(), health(it, "finished")))
                .collect(),
        }
    }
}

/// Asks the agent on this host.
pub(crate) async fn fetch(socket: &Path) -> Result<Status, String> {
    #[derive(Deserialize)]
    struct Reply {
        ok: Option<Status>,
        error: Option<serde_json::Value>,
    }
    let exchange = async {
        let mut lines = Framed::new(UnixStream::connect(socket).await?, LinesCodec::new_with_max_length(MAX_LINE));
        lines.send(json!({"version": VERSION, "call": "status"}).to_string()).await?;
        let reply: Reply = serde_json::from_str(&lines.next().await.ok_or("it hung up")??)?;
        Ok::<_, Box<dyn std::error::Error>>(reply.ok.ok_or_else(|| reply.error.unwrap_or_default().to_string())?)
    };
    let outcome = timeout(TIMEOUT, exchange).await.unwrap_or_else(|_| Err(format!("no reply in {TIMEOUT:?}").into()));
    outcome.map_err(|cause| format!("no agent answers on {}: {cause}", socket.display()))
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let oldest = |aged: &Option<Aged>| match aged {
            Some(Aged { loadbalancer, seconds }) => format!("; the oldest for {seconds} s ({loadbalancer})"),
            None => String::new(),
        };
        let health = |health: &Health, bad: &str| format!("{}{}", if health.ok { "" } else { bad }, health.detail);
        let QueueStatus { requests, other_jobs, running, .. } = self.queue;
        writeln!(f, "agent        {}, up for {} s", self.version, self.uptime_seconds)?;
        writeln!(f, "leader       {}", if self.leader { "yes" } else { "no" })?;
        writeln!(f, "northbound   {}", health(&self.northbound, "DISCONNECTED: "))?;
        writeln!(f, "southbound   {}", health(&self.southbound, "DISCONNECTED: "))?;
        let age = oldest(&self.queue.oldest);
        writeln!(f, "queue        {requests} requests and {other_jobs} other jobs wait, {running} run{age}")?;
        if !self.leader {
            return Ok(());
        }
        writeln!(f, "recovery     {}", self.recovery.as_ref().map_or("starting".into(), |it| health(it, "OFF: ")))?;
        writeln!(f, "pending      {} in Octavia{}", self.pending_in_octavia, oldest(&self.oldest_pending))?;
        writeln!(f, "comparison   {}", if self.compared_with_octavia { "finished" } else { "not finished" })?;
        self.maintenance
            .iter()
            .try_for_each(|(name, it)| writeln!(f, "maintenance  {name}: {}", health(it, "will run again: ")))
    }
}
