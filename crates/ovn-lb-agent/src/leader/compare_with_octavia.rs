//! A new leader compares every load balancer with Octavia, so that nothing that happened before is missed. It does so
//! again after a restore of Octavia's database.
//!
//! In a large cloud a round outlasts many elections, so it pauses between this agent's terms and never starts over.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::StreamExt;
use ovn_lb_core::{LoadBalancerId, Stored};
use ovn_lb_runtime::repair::Baseline;
use ovn_lb_runtime::retry::backoff;
use ovn_lb_runtime::services::CallError;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::progress::Progress;
use super::{HEAD_START, notice_octavia_restore};
use crate::agent::Agent;
use crate::job::Job;

/// One call at a time leaves Octavia's API free for tenants.
const READERS: usize = 1;
/// After this long, a round rests as long as it reads, and so takes half of one API worker.
const AT_FULL_PACE: Duration = Duration::from_secs(300);

pub async fn run(agent: &Agent, progress: &Mutex<Progress>, mut terms: watch::Receiver<bool>) {
    while terms.wait_for(|leading| *leading).await.is_ok() {
        sleep(HEAD_START).await;
        let round_and_rest = async {
            compare_until_done(agent, terms.clone()).await;
            progress.lock().has_compared_all = agent.events.is_leading();
            let _ = terms.changed().await;
        };
        tokio::select! {
            biased;
            () = round_and_rest => {}
            () = notice_octavia_restore::run(agent) => {
                warn!("Octavia's database seems to have been restored from a backup; comparing everything again");
                progress.lock().has_compared_all = false;
            }
        }
    }
}

async fn compare_until_done(agent: &Agent, mut terms: watch::Receiver<bool>) {
    for pause in backoff(Duration::from_secs(20)) {
        match compare_all(agent, &mut terms).await {
            Ok(count) => return info!("read {count} load balancers from Octavia to compare them with OVN"),
            Err(cause) => warn!("cannot compare OVN with Octavia yet: {cause}"),
        }
        sleep(pause).await;
    }
}

async fn compare_all(
    Agent { cloud, queue, .. }: &Agent,
    terms: &mut watch::Receiver<bool>,
) -> Result<usize, CallError> {
    let _ = terms.wait_for(|leading| *leading).await;
    cloud.services.octavia.sees_all_projects().await?;
    let (baseline, started) = (Baseline::take(&cloud.replicas), Instant::now());
    let mut marked = BTreeSet::<LoadBalancerId>::new();
    for &id in baseline.fingerprints.keys() {
        marked.extend(matches!(cloud.replicas.stored(id), Stored::Marked(_)).then_some(id));
        tokio::task::coop::consume_budget().await;
    }
    let mut graphs = cloud.services.octavia.graphs(None, READERS, &marked).await?;
    let _ = terms.wait_for(|leading| *leading).await;
    queue.push_all(marked.difference(&graphs.ids).map(|id| (*id, Job::Repair(None))));
    let mut asked = Instant::now();
    while let Some((id, graph)) = graphs.stream.next().await {
        let rest = if started.elapsed() > AT_FULL_PACE { asked.elapsed() } else { Duration::ZERO };
        let _ = terms.wait_for(|leading| *leading).await;
        queue.push(id, Job::Repair(graph.ok().map(|graph| Box::new(baseline.reading(graph)))));
        if !rest.is_zero() {
            sleep(rest).await;
        }
        asked = Instant::now();
    }
    Ok(graphs.ids.len())
}
