//! What a committed change leaves to do in Neutron.

use std::collections::BTreeSet;

use crate::decide::Leftovers;
use crate::spec::{FloatingIpId, PortId, SubnetId};
use crate::world::Context;

/// One thing to do in Neutron. What is left undone, the leader of `octavia-ovn-agent` finds later.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Chore {
    /// Update this floating IP of a former member without a change, which makes Neutron distribute it again.
    GiveBackFloatingIp(FloatingIpId),
    /// Delete the subnet's [spare probe ports](Northbound::spare_probe_ports).
    DeleteSpareProbePorts(SubnetId),
    /// Delete the prober's port on this subnet.
    DeleteProberPort(SubnetId),
    /// Delete the ports that were made for the load balancer's VIPs. It named these, of which some may be a user's.
    DeleteVipPorts(BTreeSet<PortId>),
}

/// The replica must show the commit.
pub fn chores(leftovers: &Leftovers, context: &Context<'_>) -> BTreeSet<Chore> {
    let northbound = context.northbound;
    let mut chores = BTreeSet::new();
    for &(subnet, address) in &leftovers.members {
        if !northbound.is_member(subnet, address)
            && let Ok(Some(network)) = context.network_of(subnet)
            && let Some((port, _)) = northbound.port_at(network, address)
        {
            let centralised = northbound.nats_of(port, address).filter(|(_, nat)| !nat.has_logical_port);
            chores.extend(centralised.filter_map(|(_, nat)| nat.floating_ip()).map(Chore::GiveBackFloatingIp));
        }
    }
    let of_members = leftovers.members.iter().map(|(subnet, _)| subnet);
    for &subnet in of_members.chain(&leftovers.probed_subnets).collect::<BTreeSet<_>>() {
        if !northbound.spare_probe_ports(subnet).is_empty() {
            chores.insert(Chore::DeleteSpareProbePorts(subnet));
        }
        // While members remain, the next monitor may be on its way. The leader deletes the port if none comes.
        if northbound.prober_rows().is_unused(subnet) && !northbound.has_members_on(subnet) {
            chores.insert(Chore::DeleteProberPort(subnet));
        }
    }
    if leftovers.is_deleted {
        chores.insert(Chore::DeleteVipPorts(leftovers.vip_ports.clone()));
    }
    chores
}
