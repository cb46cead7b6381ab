//! Repairs many load balancers, once each.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryFutureExt};
use ovn_lb_core::api::Graph;
use ovn_lb_core::{AttachmentReason, Cause, LoadBalancerId, Skip};
use ovn_lb_runtime::chassis;
use ovn_lb_runtime::cloud::Cloud;
use ovn_lb_runtime::config::Config;
use ovn_lb_runtime::openstack::OctaviaClient;
use ovn_lb_runtime::ovn::early_baseline;
use ovn_lb_runtime::repair::{Baseline, Comparison, Repair, TimedReading};
use ovn_lb_runtime::retry::{Setback, backoff, replanning};
use ovn_lb_runtime::services::Octavia;
use tracing::{Instrument, info_span, warn};

use crate::entry::{Entry, Outcome, Progress, SyncError};
use crate::options::{Acls, Options};
use crate::{prune, rollback};

const READERS: usize = 4;
/// Load balancers that are repaired at a time. They share transactions and reports.
const PARALLEL: usize = 256;
/// How often a load balancer is tried again during an outage: for about three seconds.
const RETRIES: usize = 4;

/// Repairs load balancers from Octavia, each in one transaction. When `stop` resolves, no further one is begun.
pub async fn run(
    config: &Config,
    options: &Options,
    progress: &mut dyn Progress,
    stop: impl Future<Output = ()>,
) -> Result<(), SyncError> {
    let mut config = config.clone();
    config.agent.settings.plain_form = options.for_rollback;
    config.agent.settings.drops_acls = options.acls == Some(Acls::Drop);
    let (octavia, stop) = (OctaviaClient::new(&config), stop.shared());
    // Only a load balancer that is named can be read without seeing the whole cloud.
    let needs_all = options.prune || options.load_balancers.is_empty() || !options.projects.is_empty();
    let rights = async { if needs_all { octavia.sees_all_projects().await } else { Ok(()) } };
    let unproven = |error| SyncError(format!("cannot prove that Octavia shows the whole cloud: {error}"));
    let (baseline, ()) = tokio::select! {
        both = try_join(early_baseline(&config).map_err(SyncError), rights.map_err(unproven)) => both?,
        () = stop.clone() => return Err(interrupted()),
    };
    let (cloud, ovn) = Cloud::connect_with(&config, Arc::new(()), octavia);
    let mut lock = None;
    let loading = async {
        ovn.loaded().await.map_err(SyncError)?;
        if options.for_rollback && !options.dry_run {
            lock = Some(rollback::keep_leaders_out(&ovn.northbound).await?);
        }
        Ok(())
    };
    Run { cloud: &cloud, options }.all(baseline, loading, progress, stop).await?;
    if options.for_rollback && !options.dry_run {
        rollback::remove_prober_ports(&cloud.cleanup.prober_ports).await?;
    }
    Ok(())
}

fn interrupted() -> SyncError {
    SyncError("interrupted; each load balancer is as it was, or repaired".into())
}

pub struct Run<'a> {
    pub cloud: &'a Cloud,
    pub options: &'a Options,
}

type Selection<'a> = (BTreeSet<LoadBalancerId>, BoxStream<'a, (LoadBalancerId, Option<Graph>)>);

impl<'a> Run<'a> {
    /// Octavia is read after `baseline`, and already while the replicas are `loading`.
    pub async fn all(
        &self,
        baseline: Baseline,
        loading: impl Future<Output = Result<(), SyncError>>,
        progress: &mut dyn Progress,
        stop: impl Future<Output = ()> + Clone,
    ) -> Result<(), SyncError> {
        let loaded = loading.and_then(|()| self.ask_for_dead_chassis().map(Ok)).shared();
        let read_ahead = async {
            let (ids, mut graphs) = self.select(loaded.clone()).await?;
            let mut early: Vec<_> = graphs.by_ref().take_until(loaded.clone()).collect().await;
            if self.options.for_rollback && !self.options.dry_run && self.options.acls.is_none() {
                early.extend(graphs.by_ref().collect::<Vec<_>>().await);
                loaded.clone().await?;
                rollback::require_no_limits(self.cloud, &early)?;
            }
            Ok((ids, stream::iter(early).chain(graphs)))
        };
        let (ids, graphs) = tokio::select! {
            biased;
            () = stop.clone() => return Err(interrupted()),
            both = try_join(loaded.clone(), read_ahead) => both?.1,
        };
        progress.expect(ids.len());
        let visits = graphs.take_until(stop.clone()).map(|(id, graph)| {
            let reading = graph.map(|graph| baseline.reading(graph));
            self.visit(id, reading).instrument(info_span!("sync", loadbalancer = %id))
        });
        let mut visits = std::pin::pin!(visits.buffer_unordered(PARALLEL));
        while let Some(entry) = visits.next().await {
            progress.visited(entry);
        }
        // At the end, since one list then serves for all.
        let inserted: Vec<_> = self.cloud.repairer.unconfirmed.lock().iter().copied().collect();
        let unconfirmed =
            |cause| SyncError(format!("cannot confirm that the rebuilt load balancers still exist: {cause}"));
        self.cloud.repairer.withdraw_if_deleted(&inserted).await.map_err(unconfirmed)?;
        tokio::select! {
            biased;
            () = stop => Err(interrupted()),
            outcome = prune::strays(self.cloud, self.options, &ids, &baseline, progress) => outcome,
        }
    }

    async fn ask_for_dead_chassis(&self) {
        if let Err(cause) = chassis::ask(self.cloud).await {
            warn!("cannot tell which chassis are dead, so no member that has failed counts as recovered: {cause}");
        }
    }

    async fn select(&self, loaded: impl Future<Output = Result<(), SyncError>>) -> Result<Selection<'a>, SyncError> {
        let (octavia, Options { load_balancers, projects, .. }) = (&self.cloud.services.octavia, self.options);
        let (mut ids, mut streams) = (BTreeSet::new(), Vec::new());
        let everything = (load_balancers.is_empty() && projects.is_empty()).then_some(None);
        for project in projects.iter().map(|project| Some(project.as_str())).chain(everything).collect::<BTreeSet<_>>()
        {
            let graphs = octavia.graphs(project, READERS, &BTreeSet::new()).await?;
            if let (Some(project), true) = (project, graphs.ids.is_empty()) {
                return Err(SyncError(format!(
                    "Octavia has no ovn load balancer in a project with the id {project:?}"
                )));
            }
            ids.extend(graphs.ids);
            streams.push(graphs.stream.map(|(id, graph)| (id, graph.ok())).boxed());
        }
        if !load_balancers.is_empty() {
            loaded.await?;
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
                None if self.options.prune && prune::has_remains(self.cloud, id) => {}
                None => return Err(SyncError(format!("Octavia has no ovn load balancer with the id {id}"))),
            }
        }
        Ok((ids, stream::iter(streams).flatten().boxed()))
    }

    async fn visit(&self, id: LoadBalancerId, mut reading: Option<TimedReading>) -> Entry {
        let (cause, dry_run) =
            (if self.options.prune { Cause::SyncAndPrune } else { Cause::Sync }, self.options.dry_run);
        // Rows that are left alone may have a form that the Python provider mishandles.
        let left = if self.options.for_rollback { Outcome::Failed } else { Outcome::Skipped };
        let mut pauses = backoff(Duration::from_secs(4)).take(RETRIES);
        loop {
            let outcome = replanning(async || self.cloud.repairer.repair(id, cause, reading.take(), dry_run).await);
            match (outcome.await, pauses.next()) {
                (Err(Setback::Outage(_)), Some(pause)) => tokio::time::sleep(pause).await,
                (Err(Setback::Stale), _) => break Entry::noted(id, left, "it is being changed"),
                (Err(Setback::Obstacle(obstacle)), _) => break Entry::noted(id, Outcome::Skipped, obstacle),
                (Err(setback), _) => break Entry::noted(id, Outcome::Failed, setback),
                (Ok(Repair::Skipped(Skip::Unsupported(why))), _) => break Entry::noted(id, Outcome::Failed, why),
                (Ok(Repair::Skipped(Skip::Gone)), _) => break Entry::noted(id, Outcome::Skipped, Skip::Gone),
                (Ok(Repair::Skipped(reason)), _) => break Entry::noted(id, left, reason),
                (Ok(Repair::Removed(differences)), _) => break Entry::compared(id, differences, dry_run),
                (Ok(Repair::Compared(found)), _) => break entry_of(*found, self.options),
            }
        }
    }
}

fn entry_of(found: Comparison, options: &Options) -> Entry {
    let notes = if options.for_rollback { rollback::notes(&found, options.acls) } else { Vec::new() };
    let Comparison { differences, spec, wanted, unreported, .. } = found;
    let mut entry = Entry { notes, ..Entry::compared(spec.id, differences, options.dry_run) };
    let displaced =
        wanted.displaced_by.map(|rival| format!("its VIP now belongs to the port {rival}, so it has no rows"));
    entry.notes.extend(displaced);
    let extras = wanted.attachments.iter().filter(|it| it.reason == AttachmentReason::Extra);
    entry.notes.extend(extras.map(|it| format!("it need not be attached to {:?}; --prune detaches it", it.name)));
    let impaired = wanted.impaired.iter().map(|it| format!("{it} lacks a probe port, which Neutron refuses"));
    let mut unreported = unreported.map(|cause| format!("its statuses did not reach Octavia: {cause}"));
    // A rollback runs while Octavia's driver agent is stopped, and only the rows matter to it.
    entry.notes.extend(unreported.take_if(|_| options.for_rollback));
    let mut unanswered = None;
    if wanted.doubts.is_undecided {
        let note = "Neutron does not say who owns something that it uses, so that was left as it is".to_owned();
        if wanted.doubts.queries.is_empty() { entry.notes.push(note) } else { unanswered = Some(note) }
    }
    for failure in impaired.chain(unreported).chain(unanswered) {
        entry.outcome = Outcome::Failed;
        entry.notes.push(failure);
    }
    entry
}
