//! The reconciler run once over many load balancers, as `octavia-ovn-db-sync-util` does.

mod prune;

use std::collections::BTreeSet;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use ovn_lb_core::api::Graph;
use ovn_lb_core::{AttachmentReason, LoadBalancerId};
use serde::Serialize;
use tokio::time::Instant;
use tracing::{Instrument, info_span};

use crate::cloud::Cloud;
use crate::config::Config;
use crate::reconcile::{Mode, Reading, Reconciler, Setback, Verdict, backoff};
use crate::services::CallError;

const READERS: usize = 4;
/// Load balancers that are repaired at a time. They share transactions and reports.
const PARALLEL: usize = 256;
/// How often a load balancer is tried again during an outage: for about three seconds.
const RETRIES: usize = 4;

/// What to do, and to which load balancers. Without a selection, to all.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Write nothing, anywhere.
    pub dry_run: bool,
    /// Also remove extra attachments, and the rows and ports of load balancers that Octavia confirms to be gone.
    pub prune: bool,
    /// Select these load balancers.
    pub load_balancers: Vec<LoadBalancerId>,
    /// Select the load balancers of these projects.
    pub projects: Vec<String>,
}

/// How one load balancer fared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// Nothing was wrong.
    Intact,
    /// Something was wrong, and is not any more.
    Repaired,
    /// Something is wrong, and this is a dry run.
    Differs,
    /// It was left alone on purpose.
    Skipped,
    /// It could not be compared or repaired.
    Failed,
}

/// The result for one load balancer.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Entry {
    /// The load balancer.
    pub id: LoadBalancerId,
    /// How it fared.
    pub outcome: Outcome,
    /// What was wrong.
    pub differences: Vec<String>,
    /// Why it was skipped or failed, and what was noticed and left.
    pub notes: Vec<String>,
}

impl Entry {
    fn noted(id: LoadBalancerId, outcome: Outcome, note: impl ToString) -> Self {
        Self { id, outcome, differences: Vec::new(), notes: vec![note.to_string()] }
    }

    fn compared(id: LoadBalancerId, differences: Vec<String>, dry_run: bool) -> Self {
        let outcome = match (differences.is_empty(), dry_run) {
            (true, _) => Outcome::Intact,
            (false, true) => Outcome::Differs,
            (false, false) => Outcome::Repaired,
        };
        Self { id, outcome, differences, notes: Vec::new() }
    }
}

/// Hears of a run as it goes.
pub trait Progress {
    /// This many more load balancers will be visited.
    fn expect(&mut self, count: usize);
    /// One has been visited.
    fn visited(&mut self, entry: Entry);
}

/// Why a run could not start or finish.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct SyncError(String);

impl From<CallError> for SyncError {
    fn from(error: CallError) -> Self {
        Self(error.to_string())
    }
}

/// Repairs load balancers from Octavia, each in one transaction. When `stop` resolves, no further one is begun.
pub async fn run(
    config: &Config,
    options: &Options,
    progress: &mut dyn Progress,
    stop: impl Future<Output = ()>,
) -> Result<(), SyncError> {
    let (cloud, stop) = (Cloud::new(config), stop.shared());
    let work = async {
        // Only a load balancer that is named can be read without seeing the whole cloud.
        let needs_all = options.prune || options.load_balancers.is_empty() || !options.projects.is_empty();
        let rights =
            async { if needs_all { cloud.reconciler.services.octavia.sees_all_projects().await } else { Ok(()) } };
        let unproven = |error| SyncError(format!("cannot prove that Octavia shows the whole cloud: {error}"));
        tokio::try_join!(cloud.loaded().map(|it| it.map_err(SyncError)), rights.map(|it| it.map_err(unproven)))
    };
    tokio::select! {
        outcome = work => drop(outcome?),
        () = stop.clone() => return Err(interrupted()),
    }
    Run { reconciler: &cloud.reconciler, options }.all(progress, stop).await
}

fn interrupted() -> SyncError {
    SyncError("interrupted; each load balancer is as it was, or repaired".into())
}

pub(crate) struct Run<'a> {
    pub reconciler: &'a Reconciler,
    pub options: &'a Options,
}

type Selection<'a> = (BTreeSet<LoadBalancerId>, BoxStream<'a, (LoadBalancerId, Option<Graph>)>);

impl<'a> Run<'a> {
    pub async fn all(
        &self,
        progress: &mut dyn Progress,
        stop: impl Future<Output = ()> + Clone,
    ) -> Result<(), SyncError> {
        let (bases, started) = (self.reconciler.world.fingerprints(), Instant::now());
        let (ids, graphs) = tokio::select! {
            biased;
            () = stop.clone() => return Err(interrupted()),
            selection = self.select() => selection?,
        };
        progress.expect(ids.len());
        let visits = graphs.take_until(stop.clone()).map(|(id, graph)| {
            let reading =
                graph.map(|graph| Reading { basis: bases.get(&id).copied().unwrap_or_default(), started, graph });
            self.visit(id, reading).instrument(info_span!("sync", loadbalancer = %id))
        });
        let mut visits = std::pin::pin!(visits.buffer_unordered(PARALLEL));
        while let Some(entry) = visits.next().await {
            progress.visited(entry);
        }
        // At the end, since one list then serves for all.
        let inserted: Vec<_> = self.reconciler.unconfirmed.lock().iter().copied().collect();
        let unconfirmed =
            |cause| SyncError(format!("cannot confirm that the rebuilt load balancers still exist: {cause}"));
        self.reconciler.withdraw_if_deleted(&inserted).await.map_err(unconfirmed)?;
        tokio::select! {
            biased;
            () = stop => Err(interrupted()),
            outcome = self.strays(&ids, &bases, progress) => outcome,
        }
    }

    async fn select(&self) -> Result<Selection<'a>, SyncError> {
        let (octavia, Options { load_balancers, projects, .. }) = (&self.reconciler.services.octavia, self.options);
        let (mut ids, mut streams) = (BTreeSet::new(), Vec::new());
        let everything = (load_balancers.is_empty() && projects.is_empty()).then_some(None);
        for project in projects.iter().map(|project| Some(project.as_str())).chain(everything).collect::<BTreeSet<_>>()
        {
            let graphs = octavia.graphs(project, READERS).await?;
            if let (Some(project), true) = (project, graphs.ids.is_empty()) {
                return Err(SyncError(format!(
                    "Octavia has no ovn load balancer in a project with the id {project:?}"
                )));
            }
            ids.extend(graphs.ids);
            streams.push(graphs.stream.map(|(id, graph)| (id, graph.ok())).boxed());
        }
        for &id in load_balancers {
            if ids.contains(&id) {
                continue;
            }
            match octavia.graph(id).await? {
                Some(graph) => {
                    ids.insert(id);
                    streams.push(stream::iter([(id, Some(graph))]).boxed());
                }
                None if self.options.prune && self.has_remains(id) => {}
                None => return Err(SyncError(format!("Octavia has no ovn load balancer with the id {id}"))),
            }
        }
        Ok((ids, stream::iter(streams).flatten().boxed()))
    }

    async fn visit(&self, id: LoadBalancerId, mut reading: Option<Reading>) -> Entry {
        let mode = Mode { dry_run: self.options.dry_run, prune: self.options.prune, as_leader: false };
        let mut pauses = backoff(Duration::from_secs(4)).take(RETRIES);
        loop {
            match (self.reconciler.repair(id, reading.take(), mode).await, pauses.next()) {
                (Err(Setback::Outage(_)), Some(pause)) => tokio::time::sleep(pause).await,
                (Err(Setback::Stale), _) => break Entry::noted(id, Outcome::Skipped, "it is being changed"),
                (Err(setback), _) => break Entry::noted(id, Outcome::Failed, setback),
                (Ok(Verdict::Gone), _) => break Entry::noted(id, Outcome::Skipped, "it was deleted meanwhile"),
                (Ok(Verdict::Pending), _) => break Entry::noted(id, Outcome::Skipped, "a request for it is pending"),
                (Ok(Verdict::Skipped(reason)), _) => break Entry::noted(id, Outcome::Skipped, reason),
                (Ok(Verdict::Unsupported(refusal)), _) => break Entry::noted(id, Outcome::Failed, refusal),
                (Ok(Verdict::Compared(found)), _) => {
                    let mut entry = Entry::compared(id, found.differences, mode.dry_run);
                    let extras = found.wanted.attachments.iter().filter(|it| it.reason == AttachmentReason::Extra);
                    entry.notes.extend(
                        extras.map(|it| format!("it need not be attached to {:?}; --prune detaches it", it.name)),
                    );
                    let impaired = found
                        .wanted
                        .impaired
                        .iter()
                        .map(|it| format!("{it} lacks a probe port, which Neutron refuses"));
                    let untold = found.untold.map(|cause| format!("its statuses did not reach Octavia: {cause}"));
                    for failure in impaired.chain(untold) {
                        entry.outcome = Outcome::Failed;
                        entry.notes.push(failure);
                    }
                    break entry;
                }
            }
        }
    }
}
