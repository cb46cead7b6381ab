//! Repairs many load balancers, once each.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use backon::Retryable;
use futures::future::try_join;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryFutureExt};
use ovn_lb_core::api::Graph;
use ovn_lb_core::upkeep::has_remains;
use ovn_lb_core::world::Baseline;
use ovn_lb_core::{Answer, Cause, Form, Job, LoadBalancerId};
use ovn_lb_runtime::chassis;
use ovn_lb_runtime::cloud::Cloud;
use ovn_lb_runtime::config::Config;
use ovn_lb_runtime::errors::{Setback, backoff};
use ovn_lb_runtime::openstack::OctaviaClient;
use ovn_lb_runtime::ovn::{early_baseline, loaded};
use ovn_lb_runtime::services::Octavia;
use ovn_lb_runtime::world::no_alarm;
use tracing::{Instrument, info_span, warn};

use crate::entry::{Progress, SyncError};
use crate::options::{Acls, Options};
use crate::visit::visit;
use crate::{prune, rollback};

const READERS: usize = 4;
/// Load balancers that are repaired at a time. They share transactions and reports.
const PARALLEL: usize = 256;

/// Repairs load balancers from Octavia, each in one transaction. When `stop` resolves, no further one is begun.
pub async fn run(
    config: &Config,
    options: &Options,
    progress: &mut dyn Progress,
    stop: impl Future<Output = ()>,
) -> Result<(), SyncError> {
    let mut config = config.clone();
    config.agent.settings.form = match (options.for_rollback, options.acls) {
        (false, _) => Form::Full,
        (true, Some(Acls::Drop)) => Form::PlainWithoutAcls,
        (true, _) => Form::Plain,
    };
    let (octavia, stop) = (Arc::new(OctaviaClient::new(&config)), stop.shared());
    // Only a load balancer that is named can be read without seeing the whole cloud.
    let needs_all = options.prune || options.load_balancers.is_empty() || !options.projects.is_empty();
    let rights = async { if needs_all { octavia.sees_all_projects().await } else { Ok(()) } };
    let unproven = |error| SyncError(format!("cannot prove that Octavia shows the whole cloud: {error}"));
    let (baseline, ()) = tokio::select! {
        both = try_join(early_baseline(&config).map_err(SyncError), rights.map_err(unproven)) => both?,
        () = stop.clone() => return Err(interrupted()),
    };
    let cloud = Cloud::connect(&config, no_alarm(), octavia);
    let mut lock = None;
    let loading = async {
        loaded(&cloud.services).await.map_err(SyncError)?;
        if options.for_rollback && !options.dry_run {
            lock = Some(rollback::keep_leaders_out(&*cloud.services.northbound).await?);
        }
        Ok(())
    };
    Run { cloud: &cloud, options }.all(baseline, loading, progress, stop).await?;
    if options.for_rollback && !options.dry_run {
        rollback::remove_prober_ports(&cloud.prober_ports).await?;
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
            let reading = graph.map(|graph| baseline.reading(id, Answer::Graph(graph)));
            visit(self.cloud, self.options, id, reading).instrument(info_span!("sync", loadbalancer = %id))
        });
        let mut visits = std::pin::pin!(visits.buffer_unordered(PARALLEL));
        while let Some(entry) = visits.next().await {
            progress.visited(entry);
        }
        // At the end, since one list then serves for all.
        let unconfirmed =
            |cause| SyncError(format!("cannot confirm that the rebuilt load balancers still exist: {cause}"));
        (|| self.withdraw_deleted())
            .retry(backoff(Duration::from_secs(10)).with_max_times(16))
            .await
            .map_err(unconfirmed)?;
        tokio::select! {
            biased;
            () = stop => Err(interrupted()),
            outcome = prune::strays(self.cloud, self.options, &ids, &baseline, progress) => outcome,
        }
    }

    /// Takes back the rows that this run made for load balancers which Octavia has begun to delete since it was read.
    async fn withdraw_deleted(&self) -> Result<(), Setback> {
        let inserted: Vec<_> = self.cloud.world.read(|world, _| world.unconfirmed().iter().copied().collect());
        for id in self.cloud.services.octavia.leaving(&inserted).await? {
            self.cloud.reconcile(&mut Job::new(id, Cause::Removal)).await?;
        }
        Ok(())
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
            let trees = octavia.trees(project).await?;
            if let (Some(project), true) = (project, trees.is_empty()) {
                return Err(SyncError(format!(
                    "Octavia has no ovn load balancer in a project with the id {project:?}"
                )));
            }
            rollback::require_old_name(trees.iter().map(|it| (it.id(), it.loadbalancer.our_name())), self.options)?;
            ids.extend(trees.iter().map(|tree| tree.id()));
            let graphs =
                stream::iter(trees).map(move |tree| async move { (tree.id(), octavia.complete(tree).await.ok()) });
            streams.push(graphs.buffer_unordered(READERS).boxed());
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
                    rollback::require_old_name([(id, graph.provider)].into_iter(), self.options)?;
                    ids.insert(id);
                    streams.push(stream::iter([(id, Some(graph))]).boxed());
                }
                None if self.options.prune && self.cloud.world.northbound(|northbound| has_remains(northbound, id)) => {
                }
                None => return Err(SyncError(format!("Octavia has no ovn load balancer with the id {id}"))),
            }
        }
        Ok((ids, stream::iter(streams).flatten().boxed()))
    }
}
