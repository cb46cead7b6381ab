//! Deletes the ports that an agent was about to delete when it died.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ovn_lb_core::{LoadBalancerId, SubnetId};
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::Leader;
use crate::services::CallError;

const INTERVAL: Duration = Duration::from_secs(30);
/// A probe port is made a moment before the rows that use it. One that goes too soon is made again.
const PROBE_PORT_GRACE: Duration = Duration::from_secs(60);
/// A VIP port is made before Octavia commits its load balancer, so only age tells an orphan.
pub(crate) const VIP_PORT_GRACE: Duration = Duration::from_secs(600);

/// Keeps `seen` to those that are unused `now`, and returns the ones that have been so for `grace`.
fn overdue<K: Ord + Copy>(seen: &mut BTreeMap<K, Instant>, now: BTreeSet<K>, grace: Duration) -> Vec<K> {
    *seen = now.into_iter().map(|key| (key, seen.get(&key).copied().unwrap_or_else(Instant::now))).collect();
    let due: Vec<_> = seen.iter().filter(|(_, since)| since.elapsed() >= grace).map(|(key, _)| *key).collect();
    seen.retain(|_, since| since.elapsed() < grace);
    due
}

impl Leader<'_> {
    pub(super) async fn reap(&self) {
        let (mut subnets, mut balancers) = (BTreeMap::new(), BTreeMap::new());
        loop {
            let (spare, without_rows) = self.reconciler.world.read(|context| {
                let mut spare = context.northbound.probed_subnets();
                spare.retain(|subnet| !context.northbound.spare_probe_ports(*subnet).is_empty());
                (spare, context.northbound.load_balancers_with_ports_only())
            });
            let due =
                (overdue(&mut subnets, spare, PROBE_PORT_GRACE), overdue(&mut balancers, without_rows, VIP_PORT_GRACE));
            if let Err(cause) = self.delete_ports(due.0, due.1).await {
                warn!("cannot delete unused ports yet: {cause}");
            }
            sleep(INTERVAL).await;
        }
    }

    async fn delete_ports(&self, subnets: Vec<SubnetId>, balancers: Vec<LoadBalancerId>) -> Result<(), CallError> {
        for subnet in subnets {
            self.reconciler.delete_spare_probe_ports(subnet).await?;
        }
        for id in balancers {
            if self.reconciler.services.octavia.spec(id).await?.is_none() {
                self.reconciler.delete_vip_ports(id, &BTreeSet::new()).await?;
            }
        }
        Ok(())
    }
}
