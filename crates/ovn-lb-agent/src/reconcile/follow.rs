//! Answers any event: the rows and statuses of one load balancer are derived afresh.

use std::collections::BTreeSet;

use ovn_lb_core::{LoadBalancerId, Stored, roll_up};
use tracing::{info, warn};

use super::converge::{Goal, Scope};
use super::{Reconciler, Setback, replanning};
use crate::queue::{Job, Lane};

impl Reconciler {
    pub(super) async fn follow(&self, id: LoadBalancerId) -> Result<(), Setback> {
        if !self.world.is_leading() {
            return Box::pin(self.look_again(id)).await;
        }
        replanning(async || if self.world.is_leading() { self.follow_once(id).await } else { Ok(()) }).await
    }

    async fn follow_once(&self, id: LoadBalancerId) -> Result<(), Setback> {
        self.require_northbound()?;
        let (basis, stored) = self.world.stored(id);
        let quiet_at = self.world.quiet_at(id);
        match (quiet_at, &stored) {
            (Some(at), _) => {
                self.world.queue.schedule(id, Lane::Follow, at);
                // Whoever edited the rows may have reported statuses too, by other rules.
                self.world.queue.schedule(id, Lane::Repair, at);
            }
            (None, Stored::Newer(version)) => {
                warn!("its rows have the marker version {version} of a later release, and are left alone");
            }
            (None, _) if stored.needs_octavia() => self.world.queue.push(id, Job::Repair(None)),
            (None, _) => {}
        }
        let Some(spec) = stored.spec() else {
            self.world.watch(id, &BTreeSet::new());
            self.shown.forget(id);
            return Ok(());
        };

        let scope = if quiet_at.is_none() { Scope::Differences } else { Scope::Attachments };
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

    /// For an agent that does not lead: corrects the statuses of its last report, and forgets them.
    async fn look_again(&self, id: LoadBalancerId) -> Result<(), Setback> {
        if let (Some(sent), (_, Stored::Marked(spec))) = (self.shown.get(id), self.world.stored(id)) {
            self.require_northbound()?;
            // Without `shown`, what the leader has stored counts for members that are not probed yet.
            if let Ok(now) = self.world.read(|context| roll_up(&spec, &context)) {
                self.tell(id, sent, now).await?;
            }
        }
        self.shown.forget(id);
        Ok(())
    }
}
