//! The leader's repair: at the start of its term, after others' edits, and whenever rows cannot be trusted.

use ovn_lb_core::{Authority, Fingerprint, LoadBalancerId, Stored};
use tracing::{info, warn};

use super::converge::{Goal, Scope};
use super::{Mode, Reading, Reconciler, Setback, Verdict};
use crate::queue::Lane;

impl Reconciler {
    pub(super) async fn heal(&self, id: LoadBalancerId, reading: Option<Reading>) -> Result<(), Setback> {
        if let Some(at) = self.world.quiet_at(id) {
            self.world.queue.schedule(id, Lane::Repair, at);
            return Ok(());
        }
        let stored = self.world.stored(id).1;
        let verdict = match self.repair(id, reading, Mode { as_leader: true, ..Mode::default() }).await {
            Err(Setback::Outage(cause)) if stored.needs_octavia() => self.heal_without_api(id, cause).await,
            verdict => verdict,
        }?;
        if self.unconfirmed.lock().contains(&id) {
            self.withdraw_if_deleted(&[id]).await?;
        }
        match verdict {
            Verdict::Compared(comparison) => {
                if let Stored::Damaged(damage) = stored {
                    warn!("its rows could not be decoded, and were rebuilt from Octavia: {damage}");
                } else if !comparison.differences.is_empty() {
                    info!("repaired from Octavia: {}", comparison.differences.join("; "));
                }
                self.metrics.repairs.inc_by(u64::from(!comparison.differences.is_empty()));
                self.read_back_later(id);
                comparison.untold.map_or(Ok(()), Err)
            }
            Verdict::Pending => {
                self.suspects.lock().insert(id);
                Err(Setback::Stale)
            }
            Verdict::Skipped(reason) => {
                warn!("not repaired: {reason}");
                Ok(())
            }
            Verdict::Unsupported(refusal) => {
                warn!("not repaired: {refusal}");
                Ok(())
            }
            Verdict::Gone => match stored {
                // After a rollback, the Python provider deletes a load balancer and leaves its ACLs.
                Stored::Absent => {
                    self.converge(&Goal::new(id, None, Fingerprint::default(), Scope::Differences)).await.map(drop)
                }
                Stored::Damaged(damage) if self.world.read(|context| context.northbound.has_provider_rows(id)) => {
                    warn!("its rows cannot be decoded, and Octavia does not have it: {damage}");
                    Ok(())
                }
                _ => Ok(()),
            },
        }
    }

    /// Restores traffic from the get socket while the REST API cannot be used.
    ///
    /// That socket cannot tell what is being deleted, so this still fails with `cause`, and the job is tried again.
    async fn heal_without_api(&self, id: LoadBalancerId, cause: String) -> Result<Verdict, Setback> {
        let octavia = &self.services.octavia;
        self.require_northbound()?;
        if octavia.sees_all_projects().await.is_ok() {
            return Err(Setback::Outage(cause));
        }
        let (basis, stored) = self.world.stored(id);
        let spec = match octavia.spec(id).await? {
            None if !self.unconfirmed.lock().contains(&id) => return Ok(Verdict::Gone),
            Some(Ok(spec)) if stored.needs_octavia() && self.world.is_leading() => spec,
            _ => return Err(Setback::Outage(cause)),
        };
        // A deletion removes the rows, and then the VIP port if that is ours.
        let labels = spec.vip.port.and_then(|port| self.world.read(|context| context.northbound.port_labels(port)));
        if stored != Stored::Absent || labels.is_some_and(|labels| labels.vip_of() == Some(id)) {
            self.unconfirmed.lock().extend((stored == Stored::Absent).then_some(id));
            let goal = Goal::new(id, Some(&spec), basis, Scope::Differences);
            self.converge(&Goal { authority: Authority::Repair, ..goal }).await?;
            self.metrics.repairs.inc();
            warn!("rebuilt from Octavia's get socket, since its API cannot be used");
        }
        Err(Setback::Outage(cause))
    }
}
