//! Repairs one load balancer, or finds out what that would do, and says how it fared.

use std::time::Duration;

use backon::BackoffBuilder;
use ovn_lb_core::{Answers, AttachmentReason, Cause, Job, LoadBalancerId, Look, Reading, Report, Skip, Wanted};
use ovn_lb_runtime::cloud::Cloud;
use ovn_lb_runtime::errors::{ReportError, Setback, backoff};

use crate::entry::{Entry, Outcome};
use crate::options::Options;
use crate::rollback;

/// How often a load balancer is tried again during an outage: for about three seconds.
const RETRIES: usize = 4;

pub async fn visit(cloud: &Cloud, options: &Options, id: LoadBalancerId, mut reading: Option<Reading>) -> Entry {
    // Rows that are left alone may have a form that the Python provider mishandles.
    let left = if options.for_rollback { Outcome::Failed } else { Outcome::Skipped };
    let mut pauses = backoff(Duration::from_secs(4)).with_max_times(RETRIES).build();
    loop {
        let outcome = match options.dry_run {
            true => look(cloud, options, id, reading.take()).await,
            false => repair(cloud, options, id, reading.take()).await,
        };
        if outcome.as_ref().is_err_and(Setback::is_outage)
            && let Some(pause) = pauses.next()
        {
            tokio::time::sleep(pause).await;
            continue;
        }
        return match outcome {
            Ok(Ok(entry)) => entry,
            Ok(Err(Skip::Unsupported(why))) => Entry::noted(id, Outcome::Failed, why),
            Ok(Err(Skip::Gone)) => Entry::noted(id, Outcome::Skipped, Skip::Gone),
            Ok(Err(reason)) => Entry::noted(id, left, reason),
            Err(Setback::Stale) => Entry::noted(id, left, "it is being changed"),
            Err(Setback::Obstacle(obstacle)) => Entry::noted(id, Outcome::Skipped, obstacle),
            Err(setback) => Entry::noted(id, Outcome::Failed, setback),
        };
    }
}

type Visited = Result<Result<Entry, Skip>, Setback>;

async fn look(cloud: &Cloud, options: &Options, id: LoadBalancerId, reading: Option<Reading>) -> Visited {
    let mut answers = Answers::with(reading);
    let ended = cloud.view(id, Look::Octavia { prunes: options.prune }, &mut answers).await?;
    Ok(ended.done().map(|seen| {
        let mut entry = Entry::compared(id, seen.differences(), true);
        if let Some((_, wanted)) = &seen.view.state {
            add_notes(&mut entry, wanted, &answers, options);
        }
        entry
    }))
}

async fn repair(cloud: &Cloud, options: &Options, id: LoadBalancerId, reading: Option<Reading>) -> Visited {
    let cause = if options.prune { Cause::SyncAndPrune } else { Cause::Sync };
    let mut job = Job::new(id, cause).with_reading(reading);
    let done = match cloud.reconcile(&mut job).await?.done() {
        Ok(done) => done,
        Err(skip) => return Ok(Err(skip)),
    };
    let mut entry = Entry::compared(id, done.view.differences(), false);
    if let Some((_, wanted)) = &done.view.state {
        add_notes(&mut entry, wanted, job.answers(), options);
    }
    if let Some(report) = done.report
        && let Err(cause) = send(cloud, report).await
    {
        entry.notes.push(format!("its statuses did not reach Octavia: {cause}"));
        // A rollback runs while Octavia's driver agent is stopped, and only the rows matter to it.
        if !options.for_rollback {
            entry.outcome = Outcome::Failed;
        }
    }
    Ok(Ok(entry))
}

async fn send(cloud: &Cloud, report: Report) -> Result<(), ReportError> {
    let outcome = cloud.reporter.send_health(report.records.clone()).await;
    cloud.world.edit(|world, now| world.reported(report, outcome.is_ok(), now));
    outcome
}

fn add_notes(entry: &mut Entry, wanted: &Wanted, answers: &Answers, options: &Options) {
    if let Some(graph) = answers.graph().filter(|_| options.for_rollback) {
        entry.notes.extend(rollback::notes(graph, wanted, options.acls));
    }
    if let Some(rival) = wanted.displaced_by {
        entry.notes.push(format!("its VIP now belongs to the port {rival}, so it has no rows"));
    }
    for extra in wanted.attachments.iter().filter(|it| it.reason == AttachmentReason::Extra) {
        entry.notes.push(format!("it need not be attached to {:?}; --prune detaches it", extra.name));
    }
    for object in &wanted.impaired {
        entry.notes.push(format!("{object} lacks a probe port, which Neutron refuses"));
        entry.outcome = Outcome::Failed;
    }
    if wanted.doubts.is_undecided {
        entry.notes.push("Neutron does not say who owns something that it uses, so that was left as it is".into());
        // An open question means that Neutron did not answer at all.
        if !wanted.doubts.queries.is_empty() {
            entry.outcome = Outcome::Failed;
        }
    }
}
