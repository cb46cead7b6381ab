//! Rows and ports whose load balancer Octavia did not list.

use std::collections::{BTreeMap, BTreeSet};

use ovn_lb_core::{Answer, Cause, LoadBalancerId, Northbound, PortLabels, Skip, Stored, decode};
use ovn_lb_runtime::cleanup::VIP_PORT_GRACE;
use ovn_lb_runtime::cloud::Cloud;
use ovn_lb_runtime::repair::{Baseline, Repair};
use ovn_lb_runtime::retry::Setback;
use ovn_lb_runtime::services::{Port, PortFilter};

use crate::entry::{Entry, Outcome, Progress, SyncError};
use crate::options::Options;

/// Rows that a provider wrote, or our additions without rows. A stranger's row may be named like a load balancer too.
fn has_rows(cloud: &Cloud, id: LoadBalancerId) -> bool {
    cloud.replicas.northbound(|northbound| {
        northbound.has_provider_rows(id) || (northbound.has_additions(id) && decode(northbound, id) == Stored::Absent)
    })
}

pub fn has_remains(cloud: &Cloud, id: LoadBalancerId) -> bool {
    has_rows(cloud, id)
        || cloud.replicas.northbound(|northbound| northbound.load_balancers_with_ports_only().contains(&id))
}

/// `seen` had rows before Octavia listed `known`.
pub async fn strays(
    cloud: &Cloud,
    options: &Options,
    known: &BTreeSet<LoadBalancerId>,
    seen: &Baseline,
    progress: &mut dyn Progress,
) -> Result<(), SyncError> {
    let is_whole_cloud = options.load_balancers.is_empty() && options.projects.is_empty();
    let is_stray = |id: &LoadBalancerId| !known.contains(id) && (is_whole_cloud || options.load_balancers.contains(id));
    let with_rows = seen.fingerprints.keys().copied().filter(|id| is_stray(id) && has_rows(cloud, *id));
    let mut strays: BTreeMap<_, Vec<Port>> = with_rows.map(|id| (id, Vec::new())).collect();
    if options.prune {
        let neutron = &cloud.services.neutron;
        let mut ports = neutron.ports(PortFilter::Owner(PortLabels::VIP_OWNER)).await?;
        ports
            .extend(neutron.ports(PortFilter::Ids(&cloud.replicas.northbound(Northbound::ownerless_vip_ports))).await?);
        for port in ports.into_iter().filter(|port| !port.is_bound()) {
            if let Some(id) = port.labels.vip_of().or(port.labels.ownerless_vip_of()).filter(is_stray) {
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
        progress.visited(
            prune(cloud, id, ports, options.dry_run)
                .await
                .unwrap_or_else(|cause| Entry::noted(id, Outcome::Failed, cause)),
        );
    }
    Ok(())
}

async fn prune(cloud: &Cloud, id: LoadBalancerId, ports: Vec<Port>, dry_run: bool) -> Result<Entry, Setback> {
    // Rows are written only after Octavia's commit, so those seen before it is asked cannot be of a later create.
    let (services, has_rows) = (&cloud.services, has_rows(cloud, id));
    let found = cloud.repairer.read_graph(id).await?;
    if !matches!(found.reading.answer, Answer::Gone) {
        return Ok(Entry::noted(id, Outcome::Skipped, Skip::Exists));
    }
    if let Ok(Some(_)) = services.octavia.spec(id).await {
        let doubt = "Octavia's API does not have it, but the Octavia on this host does; check [service_auth]";
        return Err(Setback::Refusal(doubt.into()));
    }
    let mut differences = Vec::new();
    if has_rows
        && let Repair::Removed(findings) = cloud.repairer.repair(id, Cause::Removal, Some(found), dry_run).await?
    {
        differences = findings;
    }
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
