//! A new leader compares every load balancer with Octavia once, so that nothing that happened before is missed.

use std::collections::HashMap;
use std::time::Duration;

use futures::StreamExt;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::Leader;
use crate::queue::Job;
use crate::reconcile::{Reading, backoff};
use crate::services::CallError;

/// One at a time leaves Octavia's API free for tenants.
const READERS: usize = 1;

impl Leader<'_> {
    pub(super) async fn audit(&self) {
        for pause in backoff(Duration::from_secs(20)) {
            match self.compare_all().await {
                Ok(count) => {
                    info!("read {count} load balancers from Octavia to compare them with OVN");
                    return self.standing.lock().has_compared_all = true;
                }
                Err(cause) => warn!("cannot compare OVN with Octavia yet: {cause}"),
            }
            sleep(pause).await;
        }
    }

    async fn compare_all(&self) -> Result<usize, CallError> {
        let (world, octavia) = (&self.reconciler.world, &self.reconciler.services.octavia);
        octavia.sees_all_projects().await?;
        let (bases, started): (HashMap<_, _>, _) = (world.fingerprints(), Instant::now());
        let mut graphs = octavia.graphs(None, READERS).await?;
        while let Some((id, graph)) = graphs.stream.next().await {
            let basis = bases.get(&id).copied().unwrap_or_default();
            world.queue.push(id, Job::Repair(graph.ok().map(|graph| Box::new(Reading { basis, started, graph }))));
        }
        Ok(graphs.ids.len())
    }
}
