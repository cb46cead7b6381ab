//! Clears away what a change leaves behind in Neutron: centralised floating IPs, probe ports and VIP ports.

use std::collections::BTreeSet;

use ovn_lb_core::ovn::PortLabels;
use ovn_lb_core::upkeep::goes_with;
use ovn_lb_core::{Chore, LoadBalancerId, PortId};

use crate::cloud::Cloud;
use crate::errors::CallError;
use crate::services::{Port, PortFilter, delete_port, unless_refused, with_second_opinion};

impl Cloud {
    pub(crate) async fn do_chores(&self, id: LoadBalancerId, chores: BTreeSet<Chore>) -> Result<(), CallError> {
        for chore in chores {
            match chore {
                Chore::GiveBackFloatingIp(floating_ip) => {
                    let outcome = self.services.neutron.refresh_floating_ip(floating_ip).await;
                    unless_refused(outcome, format_args!("give back the floating IP {floating_ip}"))?;
                }
                Chore::DeleteSpareProbePorts(subnet) => self.probe_ports.delete_spare(subnet).await?,
                Chore::DeleteProberPort(subnet) => self.prober_ports.delete_unused([subnet].into()).await?,
                Chore::DeleteVipPorts(named) => self.delete_vip_ports(id, &named).await?,
            }
        }
        Ok(())
    }

    /// Deletes the VIP ports of a load balancer, unless Octavia has it. Returns whether it was an orphan.
    pub async fn delete_orphan_vip_ports(&self, id: LoadBalancerId) -> Result<bool, CallError> {
        if self.services.octavia.spec(id).await?.is_some() {
            return Ok(false);
        }
        self.delete_vip_ports(id, &BTreeSet::new()).await.map(|()| true)
    }

    async fn vip_ports(&self, id: LoadBalancerId, named: &BTreeSet<PortId>) -> Result<Vec<Port>, CallError> {
        let neutron = &self.services.neutron;
        let mut ports = neutron.ports(PortFilter::Device(&PortLabels::vip(id, 0).device_id)).await?;
        let others: Vec<_> = named.iter().copied().filter(|id| ports.iter().all(|it| it.id != *id)).collect();
        ports.extend(neutron.ports(PortFilter::Ids(&others)).await?);
        Ok(ports)
    }

    /// `named` are ports that the load balancer names. They are ours only if an old release made them.
    async fn delete_vip_ports(&self, id: LoadBalancerId, named: &BTreeSet<PortId>) -> Result<(), CallError> {
        let falls_short =
            |ports: &Vec<Port>| ports.is_empty() || named.iter().any(|id| ports.iter().all(|port| port.id != *id));
        for port in with_second_opinion(|| self.vip_ports(id, named), |it| it.as_ref().is_ok_and(falls_short)).await? {
            if goes_with(id, &port.labels, named.contains(&port.id), port.is_bound()) {
                delete_port(&*self.services.neutron, port.id, "VIP").await?;
            }
        }
        Ok(())
    }
}
