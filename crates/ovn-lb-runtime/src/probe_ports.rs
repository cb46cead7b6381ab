//! The life of the port from which a subnet's members are probed: made on first use, deleted with its last user.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use ovn_lb_core::ovn::PortLabels;
use ovn_lb_core::upkeep::{ProbePortHome, is_trusted_probe_port, probe_port_homes};
use ovn_lb_core::{NetworkId, SubnetId};
use tracing::warn;

use crate::errors::CallError;
use crate::services::{FixedIp, Neutron, NewPort, PortFilter, delete_port};
use crate::world::SharedWorld;

pub struct ProbePorts {
    world: Arc<SharedWorld>,
    neutron: Arc<dyn Neutron>,
    /// Finding, making and deleting one subnet's port take turns.
    turns: [tokio::sync::Mutex<()>; 16],
}

impl ProbePorts {
    pub fn new(world: Arc<SharedWorld>, neutron: Arc<dyn Neutron>) -> Self {
        Self { world, neutron, turns: Default::default() }
    }

    /// The port's address. A new port gets `former` if that is free, since some releases of OVN go on probing from a
    /// mapping's old source. With `missing`, a port that does not exist is listed there instead of being made.
    pub async fn address(
        &self,
        subnet: SubnetId,
        network: NetworkId,
        former: Option<IpAddr>,
        missing: Option<&mut Vec<SubnetId>>,
    ) -> Result<Option<IpAddr>, CallError> {
        let _turn = self.turn(subnet).await;
        let owner = self.neutron.network(network).await?.map(|network| network.project_id);
        match (self.find(subnet, network, owner.as_deref()).await?, missing) {
            (Some(address), _) => Ok(Some(address)),
            (None, None) => self.make(subnet, network, owner, former).await,
            (None, Some(missing)) => {
                missing.push(subnet);
                // Any address of the family shows what else a real run would change.
                Ok(self.neutron.subnet(subnet).await?.map(|subnet| subnet.cidr.network()))
            }
        }
    }

    /// If another agent has just begun to use the port, the leader sees it go and makes a new one.
    pub async fn delete_spare(&self, subnet: SubnetId) -> Result<(), CallError> {
        let spare = || self.world.northbound(|northbound| northbound.spare_probe_ports(subnet));
        if spare().is_empty() {
            return Ok(());
        }
        let _turn = self.turn(subnet).await;
        for port in spare() {
            delete_port(&*self.neutron, port, "probe").await?;
        }
        Ok(())
    }

    async fn turn(&self, subnet: SubnetId) -> tokio::sync::MutexGuard<'_, ()> {
        self.turns[usize::from(subnet.0.as_bytes()[15]) % self.turns.len()].lock().await
    }

    async fn find(
        &self,
        subnet: SubnetId,
        network: NetworkId,
        owner: Option<&str>,
    ) -> Result<Option<IpAddr>, CallError> {
        let mut ports = self.neutron.ports(PortFilter::Name(&PortLabels::probe(subnet).name)).await?;
        ports.retain(|port| port.network_id == network && port.labels.probe_of() == Some(subnet));
        if ports.iter().any(|port| Some(port.project_id.as_str()) != owner) {
            let ours = self.neutron.own_project().await?;
            ports.retain(|port| is_trusted_probe_port(&port.project_id, owner, ours.as_deref()));
        }
        ports.sort_by_key(|port| port.id);
        Ok(ports.iter().find_map(|port| port.addresses_on(subnet).next()))
    }

    /// `None` if Neutron refuses, as it does when the subnet or the quotas are full.
    async fn make(
        &self,
        subnet: SubnetId,
        network_id: NetworkId,
        owner: Option<String>,
        former: Option<IpAddr>,
    ) -> Result<Option<IpAddr>, CallError> {
        let addresses: Vec<_> = former.map(Some).into_iter().chain([None]).collect();
        let mut refusal = None;
        for home in probe_port_homes(owner) {
            let (project_id, port_security_enabled) = match home {
                ProbePortHome::NetworkOwner(project) => (project, Some(false)),
                ProbePortHome::Own => (String::new(), None),
            };
            for &ip_address in &addresses {
                let port = NewPort {
                    network_id,
                    project_id: project_id.clone(),
                    labels: PortLabels::probe(subnet),
                    fixed_ips: [FixedIp { subnet_id: subnet, ip_address }],
                    port_security_enabled,
                };
                match self.neutron.create_port(&port).await {
                    Ok(port) => return Ok(port.addresses_on(subnet).next()),
                    Err(cause @ CallError::Refused { .. }) => refusal = Some(cause),
                    Err(outage) => return Err(outage),
                }
            }
        }
        refusal.inspect(|cause| warn!("Neutron refuses a port to probe subnet {subnet} from: {cause}"));
        Ok(None)
    }

    /// Deletes the ports of projects that have left a shared network. The leader sees each go, and makes a new one.
    pub async fn delete_those_of_former_guests(
        &self,
        owners: &mut BTreeMap<NetworkId, String>,
    ) -> Result<(), CallError> {
        let lone = self.world.northbound(|northbound| northbound.lone_probe_ports());
        owners.retain(|known, _| lone.iter().any(|(_, network, _)| network == known));
        for (port, network, project) in lone {
            if !owners.contains_key(&network) {
                owners.extend(self.neutron.network(network).await?.map(|it| (network, it.project_id)));
            }
            if owners.get(&network).is_some_and(|owner| *owner != project)
                && self.neutron.own_project().await? != Some(project)
            {
                delete_port(&*self.neutron, port, "probe").await?;
            }
        }
        Ok(())
    }
}
