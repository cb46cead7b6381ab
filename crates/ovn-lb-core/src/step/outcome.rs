//! What follows from a commit.

use std::collections::BTreeSet;
use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use ovsdb_proto::Operation;

use super::job::{Attempt, Job};
use super::report::Report;
use super::view::View;
use crate::decide::Cause;
use crate::member::Duty;
use crate::octavia::OperatingStatus;
use crate::ovn::{Stored, decode};
use crate::plan::{Chore, Deferred, Finding, chores};
use crate::spec::{MemberId, Object};
use crate::topic::Query;
use crate::world::World;

/// What is left to do after a commit, in this order.
#[derive(Debug)]
#[must_use = "without its Southbound writes, chores and report, the job is half done"]
pub struct Outcome {
    /// A transaction for Southbound, which holds new members back until their first probe. It may be empty.
    pub southbound: Vec<Operation>,
    /// Later transactions for Southbound. They move the UDP flows that a change of members has missed.
    pub deferred: Vec<Deferred>,
    /// Owners to look up without hurry, for [`World::learn_owners`].
    pub queries: BTreeSet<Query>,
    /// What to clean up in Neutron.
    pub chores: BTreeSet<Chore>,
    /// Whether the report must wait until the chores are done. If one fails, step again.
    pub chores_come_first: bool,
    /// What to tell Octavia, if anything. Afterwards call [`World::reported`].
    pub report: Option<Report>,
    /// What the load balancer is now, and what was wrong.
    pub view: View,
    /// Octavia contradicts rows with a good marker, and they were left as they are for now.
    pub is_disputed: bool,
    /// The members that have failed or recovered with this commit.
    pub health_changes: Vec<HealthChange>,
}

/// A member has failed, or no longer counts as failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HealthChange {
    member: MemberId,
    address: SocketAddr,
    duty: Duty,
}

impl fmt::Display for HealthChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { member, address, duty } = self;
        let news = if duty.has_failed() { "has failed" } else { "no longer counts as failed" };
        write!(f, "member {member} at {address} {news}, and {duty}")
    }
}

impl World {
    /// Call it when the job's transaction has returned, and so the replica shows it. `None` means that the commit
    /// cannot be relied on: step again.
    pub fn committed(&mut self, job: &mut Job<'_>, now: Duration) -> Option<Outcome> {
        let (id, attempt) = (job.id, job.attempt.take()?);
        // No guard has looked for a row that the Python provider added unseen.
        if attempt.must_be_verified && !matches!(decode(&self.northbound, id), Stored::Marked(_)) {
            job.start_over();
            return None;
        }
        if attempt.leaves_rows_quiet {
            self.forget_edit(id);
        }
        let Attempt { intent, wanted, findings, planned_at, leavers, .. } = attempt;
        if !leavers.is_empty() {
            self.overheard.forget_own(id, &leavers, planned_at);
        }
        if intent.as_ref().is_some_and(|intent| !intent.mandate.is_provisional)
            && self.suspicions.settle_doubt(id, planned_at)
        {
            self.read_again_later(id, now);
        }
        let has_made_first_rows = self.suspicions.unconfirmed.contains(&id) && self.northbound.has_provider_rows(id);
        if has_made_first_rows && matches!(job.cause(), Some(Cause::Repair)) {
            self.read_again_later(id, now);
        }
        if matches!(job.cause(), Some(Cause::Removal)) {
            self.suspicions.unconfirmed.remove(&id);
        }

        let chores_come_first = intent.as_ref().is_some_and(|intent| intent.is_awaited || intent.spec.is_none());
        // An event changes no spec, so it frees nothing.
        let may_have_freed = chores_come_first || (!findings.is_empty() && !matches!(job.cause(), Some(Cause::Event)));
        let chores = if may_have_freed { chores(&job.leftovers, &self.context(now)) } else { BTreeSet::new() };
        let report = self.report(job, wanted.as_ref(), now);
        let southbound = match (&intent, &wanted) {
            (Some(_), Some(wanted)) => wanted.southbound_operations(),
            _ => Vec::new(),
        };
        let queries =
            wanted.as_ref().map(|wanted| &wanted.doubts.queries - &job.answers.awaited_owners).unwrap_or_default();
        let shown = job.shown.as_ref().filter(|_| job.answers.graph().is_some());
        let view = View::new(intent.and_then(|intent| intent.spec).zip(wanted), findings, shown);
        Some(Outcome {
            southbound,
            deferred: Deferred::all_for(id, &leavers),
            queries,
            chores,
            chores_come_first,
            is_disputed: job.is_disputed,
            report,
            health_changes: health_changes(&view),
            view,
        })
    }

    /// For a leader: the [`deferred`](Outcome::deferred) transactions of each commit that another process has made in
    /// the last minute, to be timed from now. It does no harm if that process sends them too.
    pub fn take_deferred_of_others(&mut self, now: Duration) -> Vec<Vec<Deferred>> {
        self.overheard.take(now).map(|(id, leavers)| Deferred::all_for(id, &leavers)).collect()
    }
}

/// The rows store each member's last verdict, so only the process that commits a new one learns of the change.
fn health_changes(view: &View) -> Vec<HealthChange> {
    let Some((spec, wanted)) = view.state.as_ref().filter(|_| view.findings.contains(&Finding::MemberStatuses)) else {
        return Vec::new();
    };
    let mut changes = Vec::new();
    for (id, member) in spec.members() {
        let Some(&duty) = wanted.duties.get(&id) else { continue };
        let has_changed = match wanted.presumed.get(&Object::Member(id)) {
            Some(OperatingStatus::Online | OperatingStatus::NoMonitor) => duty.has_failed(),
            Some(OperatingStatus::Error) => !duty.has_failed(),
            _ => false,
        };
        if has_changed {
            changes.push(HealthChange { member: id, address: member.socket(), duty });
        }
    }
    changes
}
