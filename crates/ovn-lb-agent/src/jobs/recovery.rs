//! Finishes a request that its owner gave up or took to the grave, from what Octavia stores.

use ovn_lb_core::{Answer, Cause, Decision, LoadBalancerId, Reading, Record, Statuses};
use ovn_lb_runtime::executor::Options;
use ovn_lb_runtime::lease::Lease;
use ovn_lb_runtime::retry::Setback;
use tokio::time::Instant;
use tracing::{error, warn};

use crate::agent::Agent;
use crate::job::Job;

pub async fn run(agent: &Agent, id: LoadBalancerId, progress: u64) -> Result<(), Setback> {
    let cloud = &agent.cloud;
    cloud.executor.committer.require_northbound()?;
    let still_stuck = async || {
        let graph = cloud.services.octavia.graph(id).await?;
        Ok::<_, Setback>(graph.filter(|graph| graph.progress == progress && agent.events.is_leading()))
    };
    let basis = cloud.replicas.fingerprint(id);
    let Some(graph) = still_stuck().await? else { return Ok(()) };
    let failure = (graph.locks().failure(), graph.shown.clone());

    let (records, statuses) = match rebuild(agent, id, &Reading::new(basis, Answer::Graph(graph))).await {
        Err(cause) if cause.is_final() => {
            error!("the pending request cannot be carried out: {cause}");
            failure
        }
        report => report?,
    };
    if still_stuck().await?.is_none() {
        // What was written may be older than what Octavia has now.
        agent.queue.push(id, Job::Repair(None));
        return Ok(());
    }
    let released = cloud.reporter.release(records, &mut Lease::since(Instant::now())).await;
    released.map_err(|error| Setback::Outage(error.to_string()))?;
    cloud.health.note_sent(id, statuses);
    agent.queue.push(id, Job::Event);
    agent.metrics.recoveries.inc();
    warn!("finished a request that nobody else had finished");
    Ok(())
}

async fn rebuild(agent: &Agent, id: LoadBalancerId, reading: &Reading) -> Result<(Vec<Record>, Statuses), Setback> {
    let intent = match agent.decide(id, Cause::Recovery, Some(reading)) {
        Decision::Proceed(intent) => intent,
        Decision::Skip(reason) => return Err(Setback::Refusal(reason.to_string())),
        _ => return Err(Setback::Stale),
    };
    let done = agent.cloud.executor.carry_out(&intent, Options::default()).await?;
    agent.cloud.cleanup.clear(id, intent.leftovers()).await?;
    Ok(done.report(intent.locks(), &intent.shown().cloned().unwrap_or_default()))
}
