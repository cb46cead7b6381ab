//! The write of the maintenance task `format_ip_port_mappings_ipv6`.

use ovn_lb_core::{LoadBalancerId, bracket_mappings};

use super::{Reconciler, Setback, replanning};

impl Reconciler {
    /// Brackets the IPv6 addresses in a load balancer's `ip_port_mappings`, even if its rows cannot be decoded.
    pub(crate) async fn bracket_mappings(&self, id: LoadBalancerId) -> Result<(), Setback> {
        replanning(async || {
            let plan = self.world.read(|context| bracket_mappings(context.northbound, id));
            if plan.is_empty() {
                return Ok(());
            }
            // This write is no repair, so it must not end the wait for another program to finish its edits.
            let is_quiet = self.world.quiet_at(id).is_none();
            self.committer.commit(plan, 0).await?;
            if is_quiet {
                self.world.claim_edit(id);
            }
            Ok(())
        })
        .await
    }
}
