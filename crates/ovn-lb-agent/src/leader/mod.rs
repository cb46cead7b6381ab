//! What one agent does for the whole cloud, besides following events. Each task has a file.

mod compare_with_octavia;
mod delete_unused_ports;
pub(crate) mod direct_probers;
pub(crate) mod election;
mod finish_stuck_requests;
mod give_back_floating_ips;
pub mod maintenance;
mod notice_octavia_restore;
pub mod progress;
mod tend_ports;

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tracing::info;

use self::progress::Progress;
use crate::agent::Agent;

/// The first look at every load balancer, on which events depend, gets the processor first.
const HEAD_START: Duration = Duration::from_secs(2);

/// Serves a term each time `leading` is set to true. Any change of it ends the term.
pub async fn serve(
    agent: &Agent,
    progress: &Mutex<Progress>,
    maintenance_interval: Duration,
    leading: watch::Receiver<bool>,
) {
    let comparison = compare_with_octavia::run(agent, progress, leading.clone());
    tokio::join!(biased; serve_terms(agent, progress, maintenance_interval, leading), comparison);
}

async fn serve_terms(
    agent: &Agent,
    progress: &Mutex<Progress>,
    maintenance_interval: Duration,
    mut leading: watch::Receiver<bool>,
) {
    while leading.wait_for(|leading| *leading).await.is_ok() {
        info!("this agent is the leader now");
        agent.set_leading(true);
        let less_urgent = async {
            tokio::time::sleep(HEAD_START).await;
            tokio::join!(
                biased;
                maintenance::run(agent, progress, maintenance_interval),
                delete_unused_ports::run(&agent.cloud),
                give_back_floating_ips::run(&agent.cloud),
                tend_ports::run(&agent.cloud),
            );
        };
        tokio::select! {
            biased;
            _ = leading.changed() => {}
            _ = async { tokio::join!(biased; finish_stuck_requests::run(agent, progress), less_urgent) } => {}
        }
        agent.set_leading(false);
        *progress.lock() = Progress::default();
        info!("this agent is no longer the leader");
    }
}
