//! Carries out a request that Octavia has committed.

use std::time::Duration;

use backon::BackoffBuilder;
use ovn_lb_core::{Cause, Job, Report};
use ovn_lb_runtime::errors::{Setback, backoff};
use ovn_lb_runtime::lease::Lease;
use ovn_lb_runtime::reconcile::Ended;
use tokio::time::sleep;
use tracing::{Instrument, error, info_span, warn};

use crate::agent::Agent;
use crate::job::Request;
use crate::metrics::Ending;
use crate::outbox::Occasion;

pub async fn run(agent: &Agent, request: &Request) {
    see_through(agent, request).instrument(info_span!("request", request_id = request.request_id.as_deref())).await;
}

async fn see_through(agent: &Agent, request: &Request) {
    let Request { id, ref method, ref call, committed, .. } = *request;
    let (mut job, mut lease) = (Job::new(id, Cause::Request(call)), Lease::since(committed));
    let outcome = tokio::select! {
        biased;
        () = lease.lapse(&*agent.cloud.services.octavia) => Ok(None),
        outcome = try_until_done(agent, request, &mut job) => outcome,
    };
    let (report, ending) = match outcome {
        Ok(Some(report)) => (report, Ending::Done),
        Err(refusal) => {
            error!("{method} failed: {refusal}");
            (job.failure(), Ending::Failed)
        }
        Ok(None) => {
            warn!("{method} is left for the leader to finish");
            return agent.metrics.request_ended(method, Ending::GivenUp, Some(committed.elapsed()));
        }
    };
    agent.outbox.post(report, Occasion::Request { method: method.clone(), committed, ending, lease });
}

/// `None` if the request is no longer ours, or Octavia does not have what it is about, so any report could do harm.
async fn try_until_done(agent: &Agent, request: &Request, job: &mut Job<'_>) -> Result<Option<Report>, Setback> {
    let (mut pauses, mut lease) = (backoff(Duration::from_secs(2)).build(), Lease::since(request.committed));
    // After a stall, newer requests may have run. The guards stop only a plan that was made before it.
    while lease.holds(&*agent.cloud.services.octavia).await {
        match agent.cloud.reconcile(job).await {
            Ok(Ended::Done(done)) => return Ok(done.report),
            Ok(Ended::Skipped(_)) => break,
            Err(setback) if setback.is_final() => return Err(setback),
            Err(setback) => {
                warn!(peer = setback.peer(), "{} has to wait: {setback}", request.method);
                sleep(pauses.next().unwrap_or_default()).await;
            }
        }
    }
    Ok(None)
}
