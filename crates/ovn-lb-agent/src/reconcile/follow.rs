//! Answers any event: the rows and statuses of one load balancer are derived afresh.

use std::collections::BTreeSet;
use std::time::Duration;

use ovn_lb_core::{LoadBalancerId, Statuses, Stored, bracket_mappings, health_report, roll_up};
use tokio::time::Instant;
use tracing::{info, warn};

use super::converge::{Goal, Scope};
use super::shown::agreement;
use super::{REPLANS, Reconciler, Setback};
use crate::queue::{Job, Lane};

/// How long after its last health report the leader reads back what Octavia shows.
const READ_BACK: Duration = Duration::from_secs(60);

impl Reconciler {
    pub(super) async fn follow(&self, id: LoadBalancerId) -> Result<(), Setback> {
        if !self.world.is_leading() {
            return Box::pin(self.look_again(id)).await;
        }
        let mut outcome = Err(Setback::Stale);
        for _ in 0..REPLANS {
            outcome = self.follow_once(id).await;
            if outcome != Err(Setback::Stale) {
                break;
            }
        }
        outcome
    }

    async fn follow_once(&self, id: LoadBalancerId) -> Result<(), Setback> {
        self.require_northbound()?;
        let (basis, stored) = self.stored(id);
        let quiet_at = self.world.quiet_at(id);
        let is_trusted = !stored.needs_octavia();
        match (quiet_at, &stored) {
            (Some(at), _) => {
                self.world.queue.schedule(id, Lane::Follow, at);
                // Whoever edited the rows may have reported statuses too, by other rules.
                self.world.queue.schedule(id, Lane::Repair, at);
            }
            (None, Stored::Newer(version)) => {
                warn!("its rows have the marker version {version} of a later release, and are left alone");
            }
            (None, _) if !is_trusted => self.world.queue.push(id, Job::Repair(None)),
            (None, _) => {}
        }
        let Some(spec) = stored.spec() else {
            self.world.watch(id, &BTreeSet::new());
            self.shown.forget(id);
            return Ok(());
        };

        let scope = if is_trusted && quiet_at.is_none() { Scope::Differences } else { Scope::Attachments };
        let authority = stored.authority();
        let believed = self.shown.get(id);
        let (shown, watched) = (believed.as_ref(), believed.is_some());
        let reached =
            self.converge(&Goal { authority, shown, watched, ..Goal::new(id, Some(spec), basis, scope) }).await?;
        if let Some(first) = reached.findings.first() {
            info!("brought up to date: {first}{}", if reached.findings.len() > 1 { ", and more" } else { "" });
            self.metrics.updates.inc();
        }
        let Some(wanted) = reached.wanted else { return Ok(()) };
        self.tell(id, believed.unwrap_or(wanted.presumed), wanted.statuses).await
    }

    /// Sends the operating statuses that differ from `shown`, and remembers the result.
    pub(super) async fn tell(&self, id: LoadBalancerId, shown: Statuses, now: Statuses) -> Result<(), Setback> {
        let records = health_report(&shown, &now);
        if records.is_empty() || self.shown.is_hushed(id) {
            self.shown.set(id, if records.is_empty() { now } else { shown }, false);
            return Ok(());
        }
        let outcome = Box::pin(self.reporter.tell(records)).await;
        self.shown.set(id, if outcome.is_ok() { now } else { agreement(now, &shown) }, true);
        self.read_back_later(id);
        outcome.map_err(|error| Setback::Outage(error.to_string()))
    }

    /// Statuses are unconditional, so an older one from another agent, a former leader or the sync utility may land
    /// after ours. No event shows that, and its sender may not live to correct it.
    pub(super) fn read_back_later(&self, id: LoadBalancerId) {
        let due = self.shown.last_sent(id).map(|sent| sent + READ_BACK);
        if let Some(at) = due.filter(|at| *at > Instant::now() && self.world.is_leading()) {
            self.world.queue.schedule(id, Lane::Repair, at);
        }
    }

    /// For an agent that does not lead: corrects the statuses of its last report, and forgets them.
    async fn look_again(&self, id: LoadBalancerId) -> Result<(), Setback> {
        if let (Some(sent), (_, Stored::Marked(spec))) = (self.shown.get(id), self.stored(id)) {
            self.require_northbound()?;
            // Without `shown`, what the leader has stored counts for members that are not probed yet.
            if let Ok(now) = self.world.read(|context| roll_up(&spec, &context)) {
                self.tell(id, sent, now).await?;
            }
        }
        self.shown.forget(id);
        Ok(())
    }

    /// Brackets the IPv6 addresses in a load balancer's `ip_port_mappings`, even if its rows cannot be decoded.
    pub(crate) async fn bracket_mappings(&self, id: LoadBalancerId) -> Result<(), Setback> {
        for _ in 0..REPLANS {
            let plan = self.world.read(|context| bracket_mappings(context.northbound, id));
            if plan.is_empty() {
                return Ok(());
            }
            match self.committer.commit(plan, 0).await {
                Err(Setback::Stale) => {}
                outcome => return outcome.map(|()| self.world.claim_edit(id)),
            }
        }
        Err(Setback::Stale)
    }
}
