//! Rows and ports whose load balancer Octavia did not list.

use std::collections::{BTreeMap, BTreeSet};

use ovn_lb_core::ovn::PortLabels;
use ovn_lb_core::upkeep::{VIP_PORT_GRACE, has_leftover_rows};
use ovn_lb_core::world::Baseline;
use ovn_lb_core::{Answer, Answers, Cause, Job, LoadBalancerId, Look, Northbound, Reading, Skip};
use ovn_lb_runtime::cloud::Cloud;
use ovn_lb_runtime::errors::Setback;
use ovn_lb_runtime::services::{Port, PortFilter};

use crate::entry::{Entry, Outcome, Progress, SyncError};
use crate::options::Options;

fn has_rows(cloud: &Cloud, id: LoadBalancerId) -> bool {
    cloud.world.northbound(|northbound| has_leftover_rows(northbound, id))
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
        ports.extend(neutron.ports(PortFilter::Ids(&cloud.world.northbound(Northbound::ownerless_vip_ports))).await?);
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
    let basis = cloud.world.northbound(|northbound| northbound.fingerprint(id));
    if services.octavia.graph(id).await?.is_some() {
        return Ok(Entry::noted(id, Outcome::Skipped, Skip::Exists));
    }
    if let Ok(Some(_)) = services.octavia.spec(id).await {
        let doubt = "Octavia's API does not have it, but the Octavia on this host does; check [service_auth]";
        return Err(Setback::Refusal(doubt.into()));
    }
    let mut differences = Vec::new();
    if has_rows {
        differences = remove_rows(cloud, id, Reading::new(basis, Answer::Gone), dry_run).await?;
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
    if differences.is_empty() {
        return Ok(Entry { id, outcome: Outcome::Skipped, differences, notes });
    }
    Ok(Entry { notes, ..Entry::compared(id, differences, dry_run) })
}

/// Returns what there was to remove.
async fn remove_rows(cloud: &Cloud, id: LoadBalancerId, gone: Reading, dry_run: bool) -> Result<Vec<String>, Setback> {
    let view = if dry_run {
        cloud.view(id, Look::Removal, &mut Answers::with(Some(gone))).await?.done().map(|seen| seen.view)
    } else {
        cloud.reconcile(&mut Job::new(id, Cause::Removal).with_reading(Some(gone))).await?.done().map(|done| done.view)
    };
    Ok(view.map(|view| view.differences()).unwrap_or_default())
}
