//! What Octavia is told after a commit, and what is believed of it afterwards.

use std::time::Duration;

use super::job::Job;
use crate::decide::Cause;
use crate::octavia::{Record, Statuses, changed_statuses, status_message};
use crate::plan::Wanted;
use crate::spec::LoadBalancerId;
use crate::world::{Shown, Work, World};

/// How long after a request the statuses are looked at again. Its report may have overtaken a newer one.
const AFTER_REQUEST: Duration = Duration::from_secs(2);
/// How soon statuses that did not arrive are sent again.
const HEALTH_RETRY: Duration = Duration::from_secs(5);
/// Statuses are unconditional, so an older one from another process may land after the leader's. No event shows that,
/// so the leader reads back what Octavia shows this long after its last report.
const READ_BACK: Duration = Duration::from_secs(60);

/// Statuses for Octavia. Send a load balancer's reports in the order in which they were made.
#[derive(Clone, Debug)]
pub struct Report {
    /// The load balancer.
    pub id: LoadBalancerId,
    /// Children come before their parents.
    pub records: Vec<Record>,
    pub(super) kind: ReportKind,
}

#[derive(Clone, Debug)]
pub(super) enum ReportKind {
    /// Operating statuses alone. They may be sent again.
    Health {
        statuses: Statuses,
        before: Shown,
        commit: u64,
    },
    /// The end of a request that was carried out.
    Success {
        statuses: Statuses,
        commit: u64,
    },
    Failure,
}

impl Report {
    /// Whether it unlocks a request. Such a report must never be sent twice, since it could unlock the next one.
    pub fn ends_request(&self) -> bool {
        !matches!(self.kind, ReportKind::Health { .. })
    }

    /// The message for Octavia's status socket.
    pub fn to_json(&self) -> String {
        status_message(&self.records)
    }
}

impl World {
    pub(super) fn report(&mut self, job: &Job<'_>, wanted: Option<&Wanted>, now: Duration) -> Option<Report> {
        let (id, cause) = (job.id, job.cause()?);
        if matches!(cause, Cause::Request(_) | Cause::Recovery { .. }) {
            let before = job.shown.clone().unwrap_or_default();
            let statuses = wanted.map(|wanted| wanted.statuses.clone()).unwrap_or_default();
            let impaired = wanted.map(|wanted| wanted.impaired.clone()).unwrap_or_default();
            // A recovery has taken only what was pending, so the rest is compared afterwards.
            if matches!(cause, Cause::Recovery { .. }) {
                self.wake(id, Work::Repair, now + AFTER_REQUEST);
            }
            let records = job.locks.success(&before.statuses, &statuses, &impaired);
            return Some(Report {
                id,
                records,
                kind: ReportKind::Success { statuses, commit: self.beliefs.note_commit(id) },
            });
        }

        let wanted = wanted?;
        let mut statuses = wanted.statuses.clone();
        let before = if matches!(cause, Cause::Event) {
            // Rows from a backup may name children that are gone, or in other states. The repair reports instead.
            if self.is_leading() && self.suspicions.is_doubted(id) {
                return None;
            }
            job.shown.clone().unwrap_or_else(|| Shown::read(wanted.presumed.clone()))
        } else {
            // The Python provider's rows may name children that Octavia does not have.
            let graph = job.answers.graph()?;
            statuses.retain(|object, _| graph.operating.contains_key(object));
            self.read_back_later(id, now);
            job.shown.clone()?
        };
        let records = changed_statuses(&before.statuses, &statuses);
        let commit = self.beliefs.note_commit(id);
        if records.is_empty() {
            self.believe(id, statuses);
            return None;
        }
        if self.term.as_ref().is_some_and(|term| term.held_back.contains(&id)) {
            self.beliefs.set(id, before.statuses);
            return None;
        }
        // While it is under way, other jobs must take neither the old statuses nor the new ones for granted.
        self.beliefs.set(id, before.clone().agreeing_with(&statuses).statuses);
        Some(Report { id, records, kind: ReportKind::Health { statuses, before, commit } })
    }

    /// Says how a report has ended. One that failed may have been applied in part.
    pub fn reported(&mut self, report: Report, is_delivered: bool, now: Duration) {
        let id = report.id;
        match report.kind {
            ReportKind::Health { statuses, before, commit } => {
                let is_latest = self.beliefs.note_report(id, commit, now);
                if is_delivered && is_latest {
                    self.believe(id, statuses);
                } else {
                    self.beliefs
                        .set(id, if is_delivered { statuses } else { before.agreeing_with(&statuses).statuses });
                    self.wake(id, Work::Event, if is_delivered { now } else { now + HEALTH_RETRY });
                }
                self.read_back_later(id, now);
            }
            ReportKind::Success { statuses, commit } if is_delivered => {
                self.beliefs.note_report(id, commit, now);
                self.beliefs.set(id, statuses);
                self.wake(id, Work::Event, now + AFTER_REQUEST);
            }
            ReportKind::Failure if is_delivered => self.wake(id, Work::Event, now + AFTER_REQUEST),
            ReportKind::Success { .. } | ReportKind::Failure => self.wake(id, Work::Repair, now + AFTER_REQUEST),
        }
    }

    /// Only the leader goes on following a load balancer.
    fn believe(&mut self, id: LoadBalancerId, statuses: Statuses) {
        if self.is_leading() {
            self.beliefs.set(id, statuses);
        } else {
            self.beliefs.forget(id);
        }
    }

    fn read_back_later(&mut self, id: LoadBalancerId, now: Duration) {
        if let Some(reported_at) = self.beliefs.reported_at(id)
            && reported_at + READ_BACK > now
            && self.is_leading()
        {
            self.wake(id, Work::Repair, reported_at + READ_BACK);
        }
    }
}
