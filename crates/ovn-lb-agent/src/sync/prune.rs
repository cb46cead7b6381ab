//! Rows and ports whose load balancer Octavia did not list.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ovn_lb_core::{Fingerprint, LoadBalancerId, PortLabels, Stored, decode};

use super::{Entry, Outcome, Progress, Run, SyncError};
use crate::leader::VIP_PORT_GRACE;
use crate::reconcile::Setback;
use crate::services::{Port, PortFilter};

impl Run<'_> {
    /// Rows that a provider wrote, or ACLs without rows. A stranger's row may be named like a load balancer too.
    fn has_rows(&self, id: LoadBalancerId) -> bool {
        self.reconciler.world.read(|context| {
            let northbound = context.northbound;
            northbound.has_provider_rows(id) || (northbound.has_acls(id) && decode(northbound, id) == Stored::Absent)
        })
    }

    pub(super) fn has_remains(&self, id: LoadBalancerId) -> bool {
        self.has_rows(id)
            || self.reconciler.world.read(|it| it.northbound.load_balancers_with_ports_only().contains(&id))
    }

    /// `seen` had rows before Octavia listed `known`.
    pub(super) async fn strays(
        &self,
        known: &BTreeSet<LoadBalancerId>,
        seen: &HashMap<LoadBalancerId, Fingerprint>,
        progress: &mut dyn Progress,
    ) -> Result<(), SyncError> {
        let options = self.options;
        let is_whole_cloud = options.load_balancers.is_empty() && options.projects.is_empty();
        let is_stray =
            |id: &LoadBalancerId| !known.contains(id) && (is_whole_cloud || options.load_balancers.contains(id));
        let with_rows = seen.keys().copied().filter(|id| is_stray(id) && self.has_rows(*id));
        let mut strays: BTreeMap<_, Vec<Port>> = with_rows.map(|id| (id, Vec::new())).collect();
        if options.prune {
            for port in self.reconciler.services.neutron.ports(PortFilter::Owner(PortLabels::VIP_OWNER)).await? {
                if let Some(id) = port.labels.vip_of().filter(is_stray) {
                    strays.entry(id).or_default().push(port);
                }
            }
        } else if !strays.is_empty() {
            let count = strays.len();
            tracing::warn!("OVN has rows of {count} load balancer(s) that Octavia did not list; --prune removes them");
            return Ok(());
        }
        progress.expect(strays.len());
        for (id, ports) in strays {
            progress
                .visited(self.prune(id, ports).await.unwrap_or_else(|cause| Entry::noted(id, Outcome::Failed, cause)));
        }
        Ok(())
    }

    async fn prune(&self, id: LoadBalancerId, ports: Vec<Port>) -> Result<Entry, Setback> {
        let (services, dry_run) = (&self.reconciler.services, self.options.dry_run);
        // Rows are written only after Octavia's commit, so those seen before it is asked cannot be of a later create.
        let has_rows = self.has_rows(id);
        if services.octavia.graph(id).await?.is_some() {
            return Ok(Entry::noted(id, Outcome::Skipped, "it was created meanwhile"));
        }
        if let Ok(Some(_)) = services.octavia.spec(id).await {
            let doubt = "Octavia's API does not have it, but the Octavia on this host does; check [service_auth]";
            return Err(Setback::Refusal(doubt.into()));
        }
        let mut differences = if has_rows { self.reconciler.remove(id, dry_run).await? } else { Vec::new() };
        let mut notes = vec!["Octavia does not have it".to_owned()];
        for port in ports {
            if port.created_at.is_some_and(|created| created <= jiff::Timestamp::now() - VIP_PORT_GRACE) {
                if !dry_run {
                    services.neutron.delete_port(port.id).await?;
                }
                differences.push(format!("Neutron still has its VIP port {}", port.id));
            } else {
                notes.push(format!("its VIP port {} is kept until it is ten minutes old", port.id));
            }
        }
        let outcome = differences.is_empty().then_some(Outcome::Skipped);
        let entry = Entry::compared(id, differences, dry_run);
        Ok(Entry { outcome: outcome.unwrap_or(entry.outcome), notes, ..entry })
    }
}
