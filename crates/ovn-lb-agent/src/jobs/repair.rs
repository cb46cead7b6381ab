//! The leader's repair: at the start of its term, after others' edits, and whenever rows cannot be trusted.

use ovn_lb_core::{Cause, Decision, LoadBalancerId, Obstacle, Skip, Stored};
use ovn_lb_runtime::repair::{Repair, TimedReading};
use ovn_lb_runtime::retry::{Setback, replanning};
use tokio::time::Instant;
use tracing::{info, warn};

use crate::agent::Agent;
use crate::job::Job;

pub async fn run(agent: &Agent, id: LoadBalancerId, mut reading: Option<TimedReading>) -> Result<(), Setback> {
    let Agent { cloud, events, .. } = agent;
    if let Decision::Skip(Skip::BeingEdited) = agent.decide(id, Cause::Repair, None) {
        agent.queue.schedule(id, Job::Repair(None), events.quiet_at(id).unwrap_or_else(Instant::now));
        return Ok(());
    }
    let stored = cloud.replicas.stored(id);
    let attempt = async || {
        let reading = match reading.take() {
            Some(reading) => reading,
            None => cloud.repairer.read_graph(id).await?,
        };
        repair_while_leading(agent, id, reading).await
    };
    let repair = match replanning(attempt).await {
        Err(Setback::Outage(cause)) if stored.needs_octavia() => repair_without_api(agent, id, cause).await?,
        Err(Setback::Obstacle(Obstacle::VipPortRemains)) => return Ok(()),
        Err(Setback::Obstacle(obstacle)) => {
            warn!("not repaired: {obstacle}");
            return Ok(());
        }
        repair => repair?,
    };
    if cloud.repairer.unconfirmed.lock().contains(&id) {
        cloud.repairer.withdraw_if_deleted(&[id]).await?;
    }
    match (repair, stored) {
        (Repair::Compared(comparison), stored) => {
            if let Stored::Damaged(damage) = stored {
                warn!("its rows could not be decoded, and were rebuilt from Octavia: {damage}");
            } else if !comparison.differences.is_empty() {
                info!("repaired from Octavia: {}", comparison.differences.join("; "));
            }
            agent.metrics.repairs.inc_by(u64::from(!comparison.differences.is_empty()));
            agent.read_back_later(id);
            return comparison.unreported.map_or(Ok(()), Err);
        }
        (Repair::Skipped(Skip::Pending), _) => {
            agent.found_pending.lock().insert(id);
            return Err(Setback::Stale);
        }
        (Repair::Skipped(Skip::Gone), Stored::Damaged(damage))
            if cloud.replicas.northbound(|northbound| northbound.has_provider_rows(id)) =>
        {
            warn!("its rows cannot be decoded, and Octavia does not have it: {damage}");
        }
        (Repair::Removed(findings), _) if !findings.is_empty() => info!("removed its rows, since it was deleted"),
        (Repair::Skipped(Skip::Gone) | Repair::Removed(_), _) => {}
        (Repair::Skipped(reason), _) => warn!("not repaired: {reason}"),
    }
    Ok(())
}

/// Reading Octavia takes long enough for a term to end.
async fn repair_while_leading(agent: &Agent, id: LoadBalancerId, reading: TimedReading) -> Result<Repair, Setback> {
    if !agent.events.is_leading() {
        return Err(Setback::Refusal("this agent is no longer the leader".into()));
    }
    agent.cloud.repairer.repair(id, Cause::Repair, Some(reading), false).await
}

/// Restores traffic from the get socket while the REST API cannot be used.
///
/// That socket cannot tell what is being deleted, so this still fails with `cause`, and the job is tried again.
async fn repair_without_api(agent: &Agent, id: LoadBalancerId, cause: String) -> Result<Repair, Setback> {
    let cloud = &agent.cloud;
    cloud.executor.committer.require_northbound()?;
    if cloud.services.octavia.sees_all_projects().await.is_err() {
        match repair_while_leading(agent, id, cloud.repairer.read_spec(id).await?).await? {
            Repair::Compared(_) => {
                agent.metrics.repairs.inc();
                warn!("rebuilt from Octavia's get socket, since its API cannot be used");
            }
            gone @ (Repair::Removed(_) | Repair::Skipped(Skip::Gone))
                if !cloud.repairer.unconfirmed.lock().contains(&id) =>
            {
                return Ok(gone);
            }
            _ => {}
        }
    }
    Err(Setback::Outage(cause))
}
