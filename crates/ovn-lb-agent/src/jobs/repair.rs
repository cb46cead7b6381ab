//! The leader's repair: at the start of its term, after others' edits, and whenever rows cannot be trusted.

use ovn_lb_core::ovn::{Stored, decode};
use ovn_lb_core::{Cause, Job, LoadBalancerId, Obstacle, Reading, Skip, View};
use ovn_lb_runtime::errors::{CallError, Peer, Setback};
use ovn_lb_runtime::reconcile::Ended;
use tracing::{info, warn};

use crate::agent::Agent;
use crate::outbox::Occasion;

pub async fn run(agent: &Agent, id: LoadBalancerId, reading: Option<Reading>) -> Result<(), Setback> {
    // Octavia does not show the outcome of that request yet.
    if agent.outbox.queue.has_request_for(id) {
        return Err(Setback::Stale);
    }
    let (cloud, mut job) = (&agent.cloud, Job::new(id, Cause::Repair).with_reading(reading));
    let stored = cloud.world.northbound(|northbound| decode(northbound, id));
    let done = match cloud.reconcile(&mut job).await {
        Ok(Ended::Done(done)) => done,
        Ok(Ended::Skipped(skip)) => return skipped(agent, id, skip, stored),
        Err(Setback::Obstacle(Obstacle::VipPortRemains)) => return Ok(()),
        Err(Setback::Obstacle(obstacle)) => {
            warn!("not repaired: {obstacle}");
            return Ok(());
        }
        Err(setback) => return Err(setback),
    };
    if done.view.state.is_some() && job.answers().graph().is_none() {
        agent.metrics.repairs.inc();
        warn!("rebuilt from Octavia's get socket, since its API cannot be used");
        // That socket cannot tell what is being deleted, so the job is tried again.
        return Err(CallError::no_answer(Peer::Octavia, "Octavia's API cannot be used").into());
    }
    log(agent, &done.view, stored);
    if let Some(report) = done.report {
        agent.outbox.post(report, Occasion::Health);
    }
    Ok(())
}

fn log(agent: &Agent, view: &View, before: Stored) {
    let differences = view.differences();
    if differences.is_empty() {
        return;
    }
    if view.state.is_none() {
        return info!("removed its rows, since it was deleted");
    }
    agent.metrics.repairs.inc();
    match before {
        Stored::Damaged(damage) => warn!("its rows could not be decoded, and were rebuilt from Octavia: {damage}"),
        _ => info!("repaired from Octavia: {}", differences.join("; ")),
    }
}

fn skipped(agent: &Agent, id: LoadBalancerId, skip: Skip, stored: Stored) -> Result<(), Setback> {
    match skip {
        Skip::Pending => {
            agent.found_pending.lock().insert(id);
            return Err(Setback::Stale);
        }
        Skip::Gone => {
            if let Stored::Damaged(damage) = stored
                && agent.cloud.world.northbound(|northbound| northbound.has_provider_rows(id))
            {
                warn!("its rows cannot be decoded, and Octavia does not have it: {damage}");
            }
        }
        Skip::NotLeading | Skip::BeingEdited => {}
        reason => warn!("not repaired: {reason}"),
    }
    Ok(())
}
