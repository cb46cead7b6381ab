//! Answers any event: the rows and statuses of one load balancer are derived afresh.

use ovn_lb_core::{Cause, Finding, Job, LoadBalancerId, Skip};
use ovn_lb_runtime::errors::Setback;
use ovn_lb_runtime::reconcile::Ended;
use tracing::{info, warn};

use crate::agent::Agent;
use crate::outbox::Occasion;

pub async fn run(agent: &Agent, id: LoadBalancerId) -> Result<(), Setback> {
    match agent.cloud.reconcile(&mut Job::new(id, Cause::Event)).await? {
        Ended::Skipped(Skip::NewerMarker(version)) => {
            warn!("its rows have the marker version {version} of a later release, and are left alone");
        }
        Ended::Skipped(_) => {}
        Ended::Done(done) => {
            if !done.view.findings.is_empty() {
                log(&done.view.findings);
                agent.metrics.updates.inc();
            }
            if let Some(report) = done.report {
                agent.outbox.post(report, Occasion::Health);
            }
        }
    }
    Ok(())
}

/// A member's new verdict has a line of its own, which also stands for the changes of backends that follow from it.
fn log(findings: &[Finding]) {
    let has_verdict = findings.contains(&Finding::MemberStatuses);
    let follows = |finding: &Finding| {
        use Finding::{Backends, Marker, MemberStatuses, MissingHelper, SurplusHelper};
        matches!(finding, MemberStatuses | Backends { .. } | Marker | MissingHelper { .. } | SurplusHelper { .. })
    };
    let mut others = findings.iter().filter(|finding| !has_verdict || !follows(finding));
    if let Some(first) = others.next() {
        info!("brought up to date: {first}{}", if others.next().is_some() { ", and more" } else { "" });
    }
}
