//! What the leader does when Octavia contradicts rows that have a good marker. Its API may be reading a database node
//! that lags, and then a repair would undo tenants' requests.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Halt;
use super::job::Job;
use crate::decide::pending::{admit_no_more_than, applied_to};
use crate::decide::{Intent, Skip};
use crate::ovn::{Stored, decode};
use crate::spec::{Algorithm, LoadBalancer, Probe};
use crate::world::{Answer, Dispute, Question, READ_AGAIN, Work, World};

impl World {
    /// A node that lags still shows a load balancer that was just deleted. Rows that went together with their VIP port
    /// therefore come back only after the grace period.
    pub(super) fn keep_deleted_away(&mut self, intent: &mut Intent, now: Duration) {
        let Some(went_at) = self.suspicions.rows_went_at(intent.id) else { return };
        let due = went_at + self.settings.restore_grace_period.0;
        if now < due && intent.spec.is_some() && !self.northbound.has_provider_rows(intent.id) {
            intent.needs_vip_port = true;
            self.wake(intent.id, Work::Repair, due.min(now + READ_AGAIN));
        }
    }

    /// A node that froze shows an old request as pending, and finishing it again would undo later ones. So the request
    /// waits while a node that takes writes sides with the rows.
    pub(super) fn vet_recovery(&self, job: &Job<'_>, intent: &mut Intent) -> Result<(), Halt> {
        let stored = decode(&self.northbound, job.id);
        let (Stored::Marked(rows), Some(wanted), Some(graph)) = (&stored, &intent.spec, job.answers.graph()) else {
            return Ok(());
        };
        // The get socket still lists what is being deleted, and no later request can have brought that back.
        let deleted = graph.locks().deleted;
        let has_more_to_delete = rows.objects().any(|object| deleted.contains(&object));
        if has_more_to_delete || essence(wanted) == essence(rows) || self.suspicions.is_doubted(job.id) {
            return Ok(());
        }
        let Some(confirmation) = &job.answers.confirmation else { return Err(Question::Confirmation.into()) };
        let Answer::Spec(Ok(told)) = confirmation else { return Ok(()) };
        let confirmed = applied_to(rows, told, graph);
        if essence(&confirmed) == essence(rows) {
            return Err(Halt::Skip(Skip::MovedOn));
        }
        // All three differ, so the REST API's reading is the oldest.
        if deleted.is_empty() && essence(&confirmed) != essence(wanted) {
            intent.spec = Some(LoadBalancer { additional_vips: wanted.additional_vips.clone(), ..confirmed });
        }
        Ok(())
    }

    /// Keeps the intent to what the rows say, until every reading has agreed for the whole grace period.
    pub(super) fn spare_marked_rows(&mut self, job: &mut Job<'_>, intent: &mut Intent, now: Duration) {
        let id = job.id;
        let earlier = self.suspicions.disputes.remove(&id);
        let (Stored::Marked(rows), Some(octavia)) = (decode(&self.northbound, id), &mut intent.spec) else { return };
        let sides = [essence(&rows), essence(octavia)];
        // A doubt is a sign that Northbound is the one that has gone back in time.
        if sides[0] == sides[1] || self.suspicions.is_doubted(id) {
            return;
        }
        let since = earlier.filter(|dispute| dispute.sides == sides).map_or(now, |dispute| dispute.since);
        self.suspicions.disputes.insert(id, Dispute { since, sides });
        job.is_disputed = true;

        let due = since + self.settings.restore_grace_period.0;
        if now < due {
            *octavia = rows;
            self.wake(id, Work::Repair, due.min(now + READ_AGAIN));
            return;
        }
        job.is_disputed = admit_no_more_than(&rows, octavia);
    }
}

/// The spec without what rows fill in by themselves, or leave out after a rollback or in an older format.
fn essence(spec: &LoadBalancer) -> LoadBalancer {
    let mut essence = LoadBalancer { project: None, additional_vips: BTreeSet::new(), ..spec.clone() };
    essence.vip.port = None;
    essence.vip.subnet = None;
    essence.vip.network = None;
    for pool in essence.pools.values_mut() {
        if pool.algorithm == Algorithm::RoundRobin {
            pool.algorithm = Algorithm::SourceIpPort;
        }
        for member in pool.members.values_mut() {
            member.subnet = None;
            member.monitor_port = None;
            member.monitor_address = None;
        }
        if let Some(monitor) = &mut pool.monitor {
            monitor.probe = Probe::Connect(pool.protocol);
            monitor.enabled = true;
        }
    }
    essence
}
