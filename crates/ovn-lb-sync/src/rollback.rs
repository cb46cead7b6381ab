//! What `--for-rollback` adds to a run.

use std::time::Duration;

use ovn_lb_core::{Duty, losses_in_rollback};
use ovn_lb_runtime::ovn::LEADER_LOCK;
use ovn_lb_runtime::prober_ports::ProberPorts;
use ovn_lb_runtime::repair::Comparison;
use ovsdb_proto::{Client, Lock};

use crate::entry::SyncError;

const LOCK_PATIENCE: Duration = Duration::from_secs(3);

/// A leader would put back at once what this run removes. While the lock is held, none can begin.
pub async fn keep_leaders_out(northbound: &Client) -> Result<Lock, SyncError> {
    let lock = northbound.lock(LEADER_LOCK);
    let is_ours = tokio::time::timeout(LOCK_PATIENCE, lock.held().wait_for(|held| *held)).await.is_ok();
    let refusal = "an agent is leading, and would undo --for-rollback; stop octavia-driver-agent on every host first";
    is_ours.then_some(lock).ok_or_else(|| SyncError(refusal.into()))
}

pub async fn remove_prober_ports(ports: &ProberPorts) -> Result<(), SyncError> {
    ports.delete_all_unused().await.map_err(|cause| SyncError(format!("cannot delete the prober's ports: {cause}")))
}

pub fn notes(found: &Comparison) -> Vec<String> {
    let losses = losses_in_rollback(&found.spec, found.has_https);
    let down = found.wanted.duties.iter().filter(|(_, duty)| matches!(duty, Duty::ServerOff | Duty::ChassisDead));
    let down =
        down.map(|(id, _)| format!("the member {id} is down now, and may stay out until its pool is next changed"));
    losses.iter().map(ToString::to_string).chain(down).map(|loss| format!("after the rollback, {loss}")).collect()
}
