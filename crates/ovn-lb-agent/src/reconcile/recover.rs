//! Finishes a request that its owner gave up or took to the grave, from what Octavia stores.

use ovn_lb_core::LoadBalancerId;
use ovn_lb_core::api::Graph;
use tokio::time::Instant;
use tracing::{error, warn};

use super::converge::{Goal, Reached, Scope};
use super::lease::Lease;
use super::tidy::Leftovers;
use super::{Reconciler, Setback};

impl Reconciler {
    pub(super) async fn recover(&self, id: LoadBalancerId, progress: u64) -> Result<(), Setback> {
        self.require_northbound()?;
        let still_stuck = async || {
            let graph = self.services.octavia.graph(id).await?;
            Ok::<_, Setback>(graph.filter(|graph| graph.progress == progress && self.world.is_leading()))
        };
        let (basis, stored) = self.world.stored(id);
        let Some(graph) = still_stuck().await? else { return Ok(()) };
        let mut leftovers = Leftovers::default();
        leftovers.note(stored.spec());
        leftovers.members.extend(graph.leaving.iter().cloned());
        leftovers.vip_ports.extend(&graph.ports);

        let (records, statuses) = match self.rebuild(&graph, basis, &leftovers).await {
            Ok(reached) => reached.report(&graph.locks(), &graph.shown),
            Err(Setback::Refusal(cause)) => {
                error!("the pending request cannot be carried out: {cause}");
                (graph.locks().failure(), graph.shown.clone())
            }
            Err(setback) => return Err(setback),
        };
        if still_stuck().await?.is_none() {
            // What was written may be older than what Octavia has now.
            self.world.queue.schedule(id, crate::queue::Lane::Repair, Instant::now());
            return Ok(());
        }
        let released = self.reporter.release(records, &mut Lease::since(Instant::now())).await;
        released.map_err(|error| Setback::Outage(error.to_string()))?;
        self.shown.set(id, statuses, true);
        self.world.queue.wake([id]);
        self.metrics.recoveries.inc();
        warn!("finished a request that nobody else had finished");
        Ok(())
    }

    async fn rebuild(
        &self,
        graph: &Graph,
        basis: ovn_lb_core::Fingerprint,
        leftovers: &Leftovers,
    ) -> Result<Reached, Setback> {
        let spec = graph.spec.as_ref().map_err(|refusal| Setback::Refusal(refusal.to_string()))?.as_ref();
        let reached = self.converge(&Goal::new(graph.id, spec, basis, Scope::Request)).await?;
        self.tidy(graph.id, spec, leftovers).await?;
        Ok(reached)
    }
}
