//! Answers any event: the rows and statuses of one load balancer are derived afresh.

use ovn_lb_core::{Cause, Decision, Fault, Finding, LoadBalancerId, Skip, Stored, roll_up};
use ovn_lb_runtime::executor::Options;
use ovn_lb_runtime::retry::{Setback, replanning};
use tracing::{info, warn};

use crate::agent::Agent;
use crate::job::Job;

pub async fn run(agent: &Agent, id: LoadBalancerId) -> Result<(), Setback> {
    if !agent.events.is_leading() {
        return Box::pin(correct_last_report(agent, id)).await;
    }
    replanning(async || if agent.events.is_leading() { attempt(agent, id).await } else { Ok(()) }).await
}

async fn attempt(agent: &Agent, id: LoadBalancerId) -> Result<(), Setback> {
    let Agent { cloud, queue, events, .. } = agent;
    cloud.executor.committer.require_northbound()?;
    let decision = agent.decide(id, Cause::Event, None);
    match (events.quiet_at(id), &decision) {
        (Some(at), _) => {
            queue.schedule(id, Job::Event, at);
            // Whoever edited the rows may have reported statuses too, by other rules.
            queue.schedule(id, Job::Repair(None), at);
        }
        (None, Decision::Proceed(intent)) if !intent.is_provisional() => {}
        (None, Decision::Skip(Skip::NewerMarker(version))) => {
            warn!("its rows have the marker version {version} of a later release, and are left alone");
        }
        (None, _) => queue.push(id, Job::Repair(None)),
    }
    let Decision::Proceed(intent) = decision else {
        events.stop_watching(id);
        cloud.health.forget(id);
        return Ok(());
    };

    let believed = cloud.health.believed(id);
    let done = cloud.executor.carry_out(&intent, Options::believing(believed.as_ref())).await?;
    if !done.findings.is_empty() {
        log(&done.findings);
        agent.metrics.updates.inc();
    }
    let Some(wanted) = done.wanted else { return Ok(()) };
    // Rows from a backup may name children that are gone, or in other states. The repair reports instead.
    if cloud.replicas.is_doubted(id) {
        return Ok(());
    }
    let before = cloud.health.last_sent(id);
    let outcome = cloud.health.send(id, believed.unwrap_or(wanted.presumed), wanted.statuses).await;
    if cloud.health.last_sent(id) != before {
        agent.read_back_later(id);
    }
    outcome
}

/// A member's new verdict has a line of its own, which also stands for the changes of backends that follow from it.
fn log(findings: &[Finding]) {
    let has_verdict = findings.iter().any(|finding| *finding.fault() == Fault::MemberStatuses);
    let follows = |fault: &Fault| {
        use Fault::{Backends, Marker, MemberStatuses, MissingHelper, SurplusHelper};
        matches!(fault, MemberStatuses | Backends { .. } | Marker | MissingHelper { .. } | SurplusHelper { .. })
    };
    let mut others = findings.iter().filter(|finding| !has_verdict || !follows(finding.fault()));
    if let Some(first) = others.next() {
        info!("brought up to date: {first}{}", if others.next().is_some() { ", and more" } else { "" });
    }
}

/// For an agent that does not lead: corrects the statuses of its last report, and forgets them.
async fn correct_last_report(Agent { cloud, .. }: &Agent, id: LoadBalancerId) -> Result<(), Setback> {
    if let (Some(sent), Stored::Marked(spec)) = (cloud.health.believed(id), cloud.replicas.stored(id)) {
        cloud.executor.committer.require_northbound()?;
        // Without `shown`, what the leader has stored counts for members that are not probed yet.
        if let Some(Ok(now)) = cloud.replicas.read(|context| context.southbound.map(|_| roll_up(&spec, &context))) {
            cloud.health.send(id, sent, now).await?;
        }
    }
    cloud.health.forget(id);
    Ok(())
}
