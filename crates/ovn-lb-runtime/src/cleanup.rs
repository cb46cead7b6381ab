//! Clears away what a change leaves behind in Neutron: centralised floating IPs, probe ports and VIP ports.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ovn_lb_core::{Leftovers, LoadBalancerId, PortId, PortLabels};

use crate::probe_ports::ProbePorts;
use crate::prober_ports::ProberPorts;
use crate::replicas::Replicas;
use crate::services::{CallError, Port, PortFilter, SECOND_OPINION, Services, delete_port, unless_refused};

/// A VIP port is made before Octavia commits its load balancer, so only age tells an orphan.
pub const VIP_PORT_GRACE: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct Cleanup {
    pub(crate) replicas: Arc<Replicas>,
    pub(crate) services: Services,
    pub probe_ports: Arc<ProbePorts>,
    pub prober_ports: Arc<ProberPorts>,
}

impl Cleanup {
    /// Call it once the change is committed.
    pub async fn clear(&self, id: LoadBalancerId, leftovers: &Leftovers) -> Result<(), CallError> {
        for floating_ip in self.replicas.read(|context| leftovers.floating_ips(&context)) {
            let outcome = self.services.neutron.refresh_floating_ip(floating_ip).await;
            unless_refused(outcome, format_args!("give back the floating IP {floating_ip}"))?;
        }
        for subnet in leftovers.subnets() {
            self.probe_ports.delete_spare(subnet).await?;
        }
        self.prober_ports.delete_unused(leftovers.subnets()).await?;
        match leftovers.vip_ports() {
            Some(named) => self.delete_vip_ports(id, named).await,
            None => Ok(()),
        }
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
        // A Neutron that has just started leaves ports out of its lists.
        let mut ports = self.vip_ports(id, named).await?;
        if ports.is_empty() || !named.iter().all(|named| ports.iter().any(|port| port.id == *named)) {
            tokio::time::sleep(SECOND_OPINION).await;
            ports = self.vip_ports(id, named).await?;
        }
        for port in ports {
            // Anyone can give a port our labels, also that of a server.
            let is_named = named.contains(&port.id);
            if port.labels.is_deleted_with(id, is_named) && (is_named || !port.is_bound()) {
                delete_port(&*self.services.neutron, port.id, "VIP").await?;
            }
        }
        Ok(())
    }
}
