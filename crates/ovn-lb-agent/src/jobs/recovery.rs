//! Finishes a request that its owner gave up or took to the grave, from what Octavia stores.

use ovn_lb_core::{Cause, Job, LoadBalancerId};
use ovn_lb_runtime::errors::Setback;
use ovn_lb_runtime::reconcile::Ended;
use tracing::error;

use crate::agent::Agent;
use crate::job;
use crate::outbox::Occasion;

pub async fn run(agent: &Agent, id: LoadBalancerId, progress: u64) -> Result<(), Setback> {
    let (cloud, mut job) = (&agent.cloud, Job::new(id, Cause::Recovery { progress }));
    let report = match cloud.reconcile(&mut job).await {
        Ok(Ended::Done(done)) => done.report,
        Ok(Ended::Skipped(_)) => None,
        Err(cause) if cause.is_final() => {
            error!("the pending request cannot be carried out: {cause}");
            Some(job.failure())
        }
        Err(setback) => return Err(setback),
    };
    let Some(report) = report else { return Ok(()) };

    let is_still_stuck = cloud.services.octavia.graph(id).await?.is_some_and(|graph| graph.progress == progress);
    if is_still_stuck && cloud.world.is_leading() {
        agent.outbox.post(report, Occasion::Recovery { progress });
    } else {
        // What was written may be older than what Octavia has now.
        agent.queue.push(id, job::Job::Repair(None));
    }
    Ok(())
}
