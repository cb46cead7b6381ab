//! Deletes the ports that an agent was about to delete when it died, and those that keep a project on a network.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ovn_lb_core::{LoadBalancerId, NetworkId, SubnetId};
use tokio::time::{Instant, sleep};
use tracing::warn;

use ovn_lb_runtime::cleanup::VIP_PORT_GRACE;
use ovn_lb_runtime::cloud::Cloud;
use ovn_lb_runtime::services::CallError;

const INTERVAL: Duration = Duration::from_secs(30);
/// A probe port is made a moment before the rows that use it. One that goes too soon is made again.
const PROBE_PORT_GRACE: Duration = Duration::from_secs(60);

/// Keeps `seen` to those that are unused `now`, and returns the ones that have been so for `grace`.
fn overdue<K: Ord + Copy>(seen: &mut BTreeMap<K, Instant>, now: BTreeSet<K>, grace: Duration) -> Vec<K> {
    *seen = now.into_iter().map(|key| (key, seen.get(&key).copied().unwrap_or_else(Instant::now))).collect();
    seen.iter().filter(|(_, since)| since.elapsed() >= grace).map(|(key, _)| *key).collect()
}

/// Since when each port has been unused. An entry outlasts a failed deletion, so an outage does not restart its wait.
#[derive(Default)]
struct Unused {
    probe_ports: BTreeMap<SubnetId, Instant>,
    vip_ports: BTreeMap<LoadBalancerId, Instant>,
    /// The projects of the networks whose probe ports may be a former guest's.
    owners: BTreeMap<NetworkId, String>,
}

pub async fn run(cloud: &Cloud) {
    let mut unused = Unused::default();
    loop {
        if let Err(cause) = delete_overdue(cloud, &mut unused).await {
            warn!("cannot delete unused ports yet: {cause}");
        }
        sleep(INTERVAL).await;
    }
}

async fn delete_overdue(cloud: &Cloud, unused: &mut Unused) -> Result<(), CallError> {
    let (spare, without_rows) = cloud.replicas.northbound(|northbound| {
        let mut spare = northbound.probed_subnets();
        spare.retain(|subnet| !northbound.spare_probe_ports(*subnet).is_empty());
        (spare, northbound.load_balancers_with_ports_only())
    });
    let subnets = overdue(&mut unused.probe_ports, spare, PROBE_PORT_GRACE);
    let balancers = overdue(&mut unused.vip_ports, without_rows, VIP_PORT_GRACE);
    for subnet in subnets {
        cloud.cleanup.probe_ports.delete_spare(subnet).await?;
        unused.probe_ports.remove(&subnet);
    }
    for id in balancers {
        cloud.cleanup.delete_orphan_vip_ports(id).await?;
        unused.vip_ports.remove(&id);
    }
    cloud.cleanup.probe_ports.delete_those_of_former_guests(&mut unused.owners).await
}
