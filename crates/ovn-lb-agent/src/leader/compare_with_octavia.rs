//! A new leader compares every load balancer with Octavia once, so that nothing that happened before is missed.
//! It does so again after a restore of Octavia's database.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::StreamExt;
use ovn_lb_core::Stored;
use ovn_lb_runtime::repair::Baseline;
use ovn_lb_runtime::retry::backoff;
use ovn_lb_runtime::services::CallError;
use parking_lot::Mutex;
use tokio::time::sleep;
use tracing::{info, warn};

use super::notice_octavia_restore;
use super::progress::Progress;
use crate::agent::Agent;
use crate::job::Job;

/// One at a time leaves Octavia's API free for tenants.
const READERS: usize = 1;

pub async fn run(agent: &Agent, progress: &Mutex<Progress>) {
    loop {
        let comparison = async {
            compare_until_done(agent, progress).await;
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = notice_octavia_restore::run(&agent.cloud) => {}
            () = comparison => {}
        }
        warn!("Octavia's database seems to have been restored from a backup; comparing everything again");
        progress.lock().has_compared_all = false;
    }
}

async fn compare_until_done(agent: &Agent, progress: &Mutex<Progress>) {
    for pause in backoff(Duration::from_secs(20)) {
        match compare_all(agent).await {
            Ok(count) => {
                info!("read {count} load balancers from Octavia to compare them with OVN");
                return progress.lock().has_compared_all = true;
            }
            Err(cause) => warn!("cannot compare OVN with Octavia yet: {cause}"),
        }
        sleep(pause).await;
    }
}

async fn compare_all(Agent { cloud, queue, .. }: &Agent) -> Result<usize, CallError> {
    cloud.services.octavia.sees_all_projects().await?;
    let baseline = Baseline::take(&cloud.replicas);
    let mut graphs = cloud.services.octavia.graphs(None, READERS).await?;
    let unlisted = baseline.fingerprints.keys().filter(|id| !graphs.ids.contains(id));
    let with_markers = unlisted.filter(|id| matches!(cloud.replicas.stored(**id), Stored::Marked(_)));
    queue.push_all(with_markers.map(|id| (*id, Job::Repair(None))).collect::<BTreeMap<_, _>>());
    while let Some((id, graph)) = graphs.stream.next().await {
        queue.push(id, Job::Repair(graph.ok().map(|graph| Box::new(baseline.reading(graph)))));
    }
    Ok(graphs.ids.len())
}
