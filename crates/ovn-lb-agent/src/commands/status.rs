//! `octavia-ovn-agent status`: asks the running agent how it is doing.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;
use std::time::Duration;

use futures::{SinkExt, StreamExt};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::net::UnixStream;
use tokio::time::timeout;
use tokio_util::codec::{Framed, LinesCodec};

use crate::access::Need;
use crate::server::protocol::{MAX_LINE, VERSION};
use crate::state::{Aged, Health, QueueStatus, Status, TaskStatus};

const TIMEOUT: Duration = Duration::from_secs(8);
/// A job that has waited this many seconds is not merely in a queue.
const STALLED: u64 = 120;

/// A status, and whether it calls for action.
#[derive(Serialize)]
pub(crate) struct Verdict {
    #[serde(flatten)]
    status: Status,
    pub healthy: bool,
    faults: Vec<Fault>,
}

#[derive(Serialize)]
struct Fault {
    message: &'static str,
    remedy: String,
}

impl Verdict {
    pub fn on(status: Status) -> Self {
        let mut faults = Vec::new();
        let mut add = |message, remedy: &str| faults.push(Fault { message, remedy: remedy.into() });
        let check =
            "octavia-ovn-agent check  # if only its line agent fails, restart the agent, which has older options";
        if !status.northbound.ok {
            add("without Northbound, no request can be carried out", check);
        }
        if !status.southbound.ok {
            add("without Southbound, members' statuses are not kept up", check);
        }
        let mut unmet: BTreeSet<_> = status.access.iter().filter(|(_, it)| !it.ok).map(|(need, _)| *need).collect();
        if status.recovery.as_ref().is_some_and(|recovery| !recovery.ok) {
            unmet.insert(Need::OctaviaApi);
        }
        if !status.southbound.ok {
            unmet.remove(&Need::SouthboundWrites);
        }
        for need in unmet {
            add(need.consequence(), check);
        }
        if let Some(Aged { loadbalancer, .. }) = status.queue.oldest.as_ref().filter(|job| job.seconds >= STALLED) {
            add(
                "a job has waited for minutes",
                &format!("octavia-ovn-agent explain {loadbalancer}  # and see the log"),
            );
        }
        Self { status, healthy: faults.is_empty(), faults }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.status.fmt(f)?;
        self.faults
            .iter()
            .try_for_each(|Fault { message, remedy }| writeln!(f, "UNHEALTHY    {message}. Remedy: {remedy}"))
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
        writeln!(f, "agent        {}, up for {} s", self.version_and_commit(), self.uptime_seconds)?;
        writeln!(f, "leader       {}", if self.leader { "yes" } else { "no" })?;
        writeln!(f, "northbound   {}", health(&self.northbound, "DISCONNECTED: "))?;
        writeln!(f, "southbound   {}", health(&self.southbound, "DISCONNECTED: "))?;
        for (need, it) in &self.access {
            writeln!(f, "access       {need}: {}", health(it, "FAILS: "))?;
        }
        let age = oldest(&self.queue.oldest);
        writeln!(f, "queue        {requests} requests and {other_jobs} other jobs wait, {running} run{age}")?;
        self.reports.iter().try_for_each(|route| writeln!(f, "reports      {route}"))?;
        self.probers.fmt(f)?;
        self.meters.fmt(f)?;
        if !self.leader {
            return Ok(());
        }
        writeln!(f, "recovery     {}", self.recovery.as_ref().map_or("starting".into(), |it| health(it, "OFF: ")))?;
        if self.recovery.as_ref().is_some_and(|recovery| recovery.ok) {
            writeln!(f, "pending      {} in Octavia{}", self.pending_in_octavia, oldest(&self.oldest_pending))?;
        } else {
            writeln!(f, "pending      unknown, until Octavia has been read")?;
        }
        writeln!(f, "comparison   {}", if self.compared_with_octavia { "finished" } else { "not finished" })?;
        for (name, it) in &self.maintenance {
            writeln!(f, "maintenance  {name}: {}", health(it, "will run again: "))?;
        }
        for (name, task) in self.tasks.iter().filter(|(name, _)| !self.maintenance.contains_key(*name)) {
            let outcome = task.error.as_ref().map_or("ok".into(), |error| format!("FAILED: {error}"));
            let TaskStatus { period_seconds, seconds_since_last_run, .. } = task;
            writeln!(
                f,
                "task         {name}, every {period_seconds} s, last {seconds_since_last_run} s ago: {outcome}"
            )?;
        }
        Ok(())
    }
}
