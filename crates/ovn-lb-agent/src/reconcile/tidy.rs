//! What a change leaves behind in Neutron: probe ports, centralised floating IPs and VIP ports.

use std::collections::BTreeSet;

use ovn_lb_core::{LoadBalancer, LoadBalancerId, Member, PortId, PortLabels, SubnetId, floating_ips_to_give_back};
use tracing::info;

use super::{Reconciler, Setback};
use crate::services::{CallError, PortFilter, unless_refused};

/// What a load balancer used before a change.
#[derive(Default)]
pub(super) struct Leftovers {
    pub members: Vec<Member>,
    pub vip_ports: BTreeSet<PortId>,
}

impl Leftovers {
    pub fn note(&mut self, spec: Option<&LoadBalancer>) {
        let Some(spec) = spec else { return };
        self.members.extend(spec.members().map(|(_, member)| member.clone()));
        self.members.sort_by_key(place);
        self.members.dedup_by_key(|member| place(member));
        self.vip_ports.extend(spec.vips().filter_map(|vip| vip.port));
    }
}

fn place(member: &Member) -> (Option<SubnetId>, std::net::IpAddr) {
    (member.subnet, member.address.ip())
}

impl Reconciler {
    /// `spec` is what the rows now hold.
    pub(super) async fn tidy(
        &self,
        id: LoadBalancerId,
        spec: Option<&LoadBalancer>,
        leftovers: &Leftovers,
    ) -> Result<(), Setback> {
        self.tidy_members(spec, leftovers).await?;
        if spec.is_none() {
            self.delete_vip_ports(id, &leftovers.vip_ports).await?;
        }
        Ok(())
    }

    pub(super) async fn tidy_members(&self, spec: Option<&LoadBalancer>, leftovers: &Leftovers) -> Result<(), Setback> {
        let staying: BTreeSet<_> = spec.into_iter().flat_map(LoadBalancer::members).map(|(_, it)| place(it)).collect();
        let former = leftovers.members.iter().filter(|member| !staying.contains(&place(member)));
        for id in self.world.read(|context| floating_ips_to_give_back(former, &context)) {
            let outcome = self.services.neutron.refresh_floating_ip(id).await;
            unless_refused(outcome, format_args!("give back the floating IP {id}"))?;
        }
        for subnet in leftovers.members.iter().filter_map(|member| member.subnet).collect::<BTreeSet<_>>() {
            self.delete_spare_probe_ports(subnet).await?;
        }
        Ok(())
    }

    /// Deletes the VIP ports of a load balancer, unless Octavia has it. Returns whether it was an orphan.
    pub(crate) async fn delete_orphan_vip_ports(&self, id: LoadBalancerId) -> Result<bool, CallError> {
        if self.services.octavia.spec(id).await?.is_some() {
            return Ok(false);
        }
        self.delete_vip_ports(id, &BTreeSet::new()).await.map(|()| true)
    }

    /// `named` are ports that the load balancer names. They are ours only if an old release made them.
    async fn delete_vip_ports(&self, id: LoadBalancerId, named: &BTreeSet<PortId>) -> Result<(), CallError> {
        let neutron = &self.services.neutron;
        let mut ports = neutron.ports(PortFilter::Device(&PortLabels::vip(id, 0).device_id)).await?;
        let others: Vec<_> = named.iter().copied().filter(|id| ports.iter().all(|port| port.id != *id)).collect();
        ports.extend(neutron.ports(PortFilter::Ids(&others)).await?);
        for port in ports {
            if port.labels.is_deleted_with(id, named.contains(&port.id)) {
                self.delete_port(port.id, "VIP").await?;
            }
        }
        Ok(())
    }

    pub(super) async fn delete_port(&self, id: PortId, kind: &str) -> Result<(), CallError> {
        let outcome = self.services.neutron.delete_port(id).await.inspect(|()| info!("deleted the {kind} port {id}"));
        unless_refused(outcome, format_args!("delete the {kind} port {id}"))
    }
}
