//! Counts statuses and problems over all load balancers, for the leader's metrics.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use ovn_lb_core::OperatingStatus;
use ovn_lb_core::diagnosis::{Code, STUCK_AFTER};
use ovn_lb_runtime::config::Config;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::inspector::Inspector;
use crate::state::{Fleet, State};

const INTERVAL: Duration = Duration::from_secs(10);
/// Added for each load balancer, so that counting takes a few percent of a core in any cloud.
const PER_LOAD_BALANCER: Duration = Duration::from_millis(5);

/// Counts again and again while `leading` is true, and holds no connection otherwise.
pub(crate) async fn count(config: Config, state: Arc<State>, mut leading: watch::Receiver<bool>) {
    while leading.wait_for(|leading| *leading).await.is_ok() {
        tokio::select! {
            _ = leading.changed() => {}
            () = count_during_term(&config, &state) => {}
        }
        *state.fleet.lock() = None;
    }
}

async fn count_during_term(config: &Config, state: &State) {
    let (inspector, cloud) = (Inspector::connect(config), &state.agent.cloud);
    loop {
        inspector.loaded().await;
        let _ = inspector.ask_for_chassis(cloud).await;
        let ids: Vec<_> = cloud.replicas.northbound(|northbound| {
            northbound.load_balancers().into_iter().filter(|id| northbound.has_provider_rows(*id)).collect()
        });
        let pause = INTERVAL + PER_LOAD_BALANCER.saturating_mul(ids.len().try_into().unwrap_or(u32::MAX));
        let mut fleet = Fleet::default();
        for (id, examination) in inspector.examine(cloud, ids).await {
            // It was deleted meanwhile.
            if !cloud.replicas.northbound(|northbound| northbound.has_provider_rows(id)) {
                continue;
            }
            tally::<OperatingStatus>(&mut fleet.load_balancers, examination.status);
            tally(&mut fleet.members, examination.members);
            tally(&mut fleet.problems, examination.problems.iter().map(|it| it.code).collect::<BTreeSet<_>>());
        }
        let stuck = state.progress.lock().pending.values().filter(|since| since.elapsed() >= STUCK_AFTER).count();
        fleet.problems.insert(Code::StuckRequest, stuck);
        *state.fleet.lock() = Some(fleet);
        sleep(pause).await;
    }
}

fn tally<K: Eq + std::hash::Hash>(counts: &mut HashMap<K, usize>, keys: impl IntoIterator<Item = K>) {
    keys.into_iter().for_each(|key| *counts.entry(key).or_default() += 1);
}
