//! Deletes the ports that an agent was about to delete when it died, and those that keep a project on a network.

use std::collections::BTreeMap;
use std::time::Duration;

use ovn_lb_core::upkeep::{PROBE_PORT_GRACE, Unused, VIP_PORT_GRACE};
use ovn_lb_core::{LoadBalancerId, NetworkId, SubnetId};
use ovn_lb_runtime::errors::Setback;

use super::task::{Next, Task};
use crate::agent::Agent;

pub(super) struct DeleteUnusedPorts {
    probe_ports: Unused<SubnetId>,
    vip_ports: Unused<LoadBalancerId>,
    /// The projects of the networks whose probe ports may be a former guest's.
    owners: BTreeMap<NetworkId, String>,
}

impl DeleteUnusedPorts {
    pub fn new() -> Self {
        Self {
            probe_ports: Unused::new(PROBE_PORT_GRACE),
            vip_ports: Unused::new(VIP_PORT_GRACE),
            owners: BTreeMap::new(),
        }
    }
}

impl Task for DeleteUnusedPorts {
    const PERIOD: Duration = Duration::from_secs(30);

    fn name(&self) -> &'static str {
        "delete_unused_ports"
    }

    fn complaint(&self) -> String {
        "cannot delete unused ports yet".into()
    }

    async fn run(&mut self, Agent { cloud, .. }: &Agent) -> Result<Next, Setback> {
        let (subnets, balancers) = cloud.world.read(|world, now| {
            let northbound = world.northbound();
            let mut spare = northbound.probed_subnets();
            spare.retain(|subnet| !northbound.spare_probe_ports(*subnet).is_empty());
            (
                self.probe_ports.overdue(spare, now),
                self.vip_ports.overdue(northbound.load_balancers_with_ports_only(), now),
            )
        });
        for subnet in subnets {
            cloud.probe_ports.delete_spare(subnet).await?;
            self.probe_ports.forget(subnet);
        }
        for id in balancers {
            cloud.delete_orphan_vip_ports(id).await?;
            self.vip_ports.forget(id);
        }
        cloud.probe_ports.delete_those_of_former_guests(&mut self.owners).await?;
        Ok(Next::AfterPeriod)
    }
}
