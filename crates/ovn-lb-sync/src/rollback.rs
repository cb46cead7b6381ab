//! What `--for-rollback` adds to a run.

use std::time::Duration;

use ovn_lb_core::api::Graph;
use ovn_lb_core::octavia::Provider;
use ovn_lb_core::upkeep::{Loss, losses_in_rollback};
use ovn_lb_core::{LoadBalancerId, Wanted};
use ovn_lb_runtime::cloud::Cloud;
use ovn_lb_runtime::ovn::LEADER_LOCK;
use ovn_lb_runtime::prober_ports::ProberPorts;
use ovn_lb_runtime::services::{Claim, Database};

use crate::entry::SyncError;
use crate::options::{Acls, Options};

const LOCK_PATIENCE: Duration = Duration::from_secs(3);

/// A leader would put back at once what this run removes. While the lock is held, none can begin.
pub async fn keep_leaders_out(northbound: &dyn Database) -> Result<Claim, SyncError> {
    let mut lock = northbound.lock(LEADER_LOCK);
    let is_ours = tokio::time::timeout(LOCK_PATIENCE, lock.held.wait_for(|held| *held)).await.is_ok();
    let refusal = "an agent is leading, and would undo --for-rollback; stop octavia-driver-agent on every host first";
    is_ours.then_some(lock).ok_or_else(|| SyncError(refusal.into()))
}

pub async fn remove_prober_ports(ports: &ProberPorts) -> Result<(), SyncError> {
    ports.delete_all_unused().await.map_err(|cause| SyncError(format!("cannot delete the prober's ports: {cause}")))
}

/// Runs before anything is written. Octavia's API cannot change a load balancer's provider.
pub fn require_old_name(
    mut names: impl Iterator<Item = (LoadBalancerId, Option<Provider>)>,
    options: &Options,
) -> Result<(), SyncError> {
    let (old, new) = (Provider::Ovn, Provider::OvnL4);
    match names.find(|(_, name)| *name == Some(new)) {
        Some((id, _)) if options.for_rollback && !options.dry_run => Err(SyncError(format!(
            "the Python provider lacks the provider name {new}, which load balancer {id} has. Nothing was changed. \
             Rename all such in Octavia's database: UPDATE load_balancer SET provider = '{old}' WHERE provider = '{new}';"
        ))),
        _ => Ok(()),
    }
}

/// Runs before anything is written, since only the operator can say which harm is the lesser.
pub fn require_no_limits(cloud: &Cloud, selected: &[(LoadBalancerId, Option<Graph>)]) -> Result<(), SyncError> {
    let is_limited = |(id, graph): &&(LoadBalancerId, Option<Graph>)| match graph.as_ref().map(|graph| &graph.spec) {
        Some(Ok(Some(spec))) => spec.limits_clients(),
        _ => cloud.world.northbound(|northbound| northbound.has_access_rules(*id)),
    };
    let limited: Vec<_> = selected.iter().filter(is_limited).collect();
    let Some((first, _)) = limited.first() else { return Ok(()) };
    Err(SyncError(format!(
        "{} load balancer(s) have allowed_cidrs, such as {first}, and the Python provider does not maintain their \
         ACLs; clear allowed_cidrs, or pass --keep-acls or --drop-acls. Nothing was changed, and --dry-run lists them",
        limited.len()
    )))
}

pub fn notes(graph: &Graph, wanted: &Wanted, acls: Option<Acls>) -> Vec<String> {
    let mut notes = Vec::new();
    for loss in losses_in_rollback(graph, wanted) {
        notes.push(match (&loss, acls) {
            (Loss::AllowedCidrs(id), Some(Acls::Drop)) => format!("the listener {id} is open to everyone"),
            (Loss::AllowedCidrs(_), None) => format!("{loss}; choose --keep-acls or --drop-acls"),
            _ => loss.to_string(),
        });
    }
    notes.into_iter().map(|loss| format!("after the rollback, {loss}")).collect()
}
