//! Questions about the whole cloud, for the leader's periodic tasks. Unlike the others, they read whole tables.

use std::collections::{BTreeMap, BTreeSet};

use super::Northbound;
use super::port::PortRow;
use super::query::rows;
use crate::spec::{FloatingIpId, LoadBalancerId, NetworkId, PortId};

impl Northbound {
    /// Whether switches answer ARP for ports that are down, as a VIP's port always is.
    pub fn announces_ports_that_are_down(&self) -> bool {
        self.tables.global.values().any(|row| row.ignores_ports_being_down())
    }

    /// Every port that has the labels of a VIP's port or a probe port.
    pub(crate) fn labelled_ports(&self) -> impl Iterator<Item = &PortRow> {
        let all = self.by.port_balancer.rows().chain(self.by.port_probed_subnet.rows());
        rows(&self.tables.ports, all).map(|(_, port)| port)
    }

    /// The ports that have a VIP's name and device, and no owner by which Neutron could list them.
    pub fn ownerless_vip_ports(&self) -> Vec<PortId> {
        let ownerless = self.labelled_ports().filter(|port| port.labels().ownerless_vip_of().is_some());
        ownerless.filter_map(|port| port.id).collect()
    }

    /// Whether rows use the port as its labels say.
    pub(crate) fn is_in_use(&self, port: &PortRow) -> bool {
        let is_named = |id| port.id.is_some_and(|port| self.vip_ports(id).contains(&port));
        port.vip_of().is_some_and(is_named) || self.is_probe_source(port)
    }

    /// Whether any load balancer has a health monitor.
    pub fn has_monitors(&self) -> bool {
        !self.tables.checks.is_empty()
    }

    /// The floating IPs that were centralised for a member's sake, and whose address is in no pool any more.
    pub fn floating_ips_owed(&self) -> BTreeSet<FloatingIpId> {
        let centralised = self.tables.nats.values().filter(|nat| !nat.has_logical_port);
        let mut owed = BTreeMap::<_, Vec<_>>::new();
        for nat in centralised {
            let port = nat.port().and_then(|port| self.port(port)).filter(|(_, port)| port.is_a_servers());
            if let (Some((_, port)), Some(address), Some(id)) = (port, nat.logical_ip, nat.floating_ip()) {
                owed.entry(address).or_default().push((port.network(), id));
            }
        }
        for (subnet, address) in self.by.balancer_member.keys() {
            if let Some(candidates) = owed.get_mut(&address) {
                let home = self.network_of(subnet);
                candidates.retain(|(network, _)| home.is_some() && *network != home);
            }
        }
        owed.into_values().flatten().map(|(_, id)| id).collect()
    }

    /// Each probe port whose project has no other port on its network, with that network and project.
    pub fn lone_probe_ports(&self) -> Vec<(PortId, NetworkId, String)> {
        let all = self.probed_subnets().into_iter().flat_map(|subnet| self.by.port_probed_subnet.get(subnet));
        let lone = rows(&self.tables.ports, all).filter(|(_, probe)| !probe.is_bound()).filter_map(|(_, probe)| {
            let network = probe.network()?;
            let mut others = self.ports_on(network).filter(|port| port.probe_of().is_none());
            others.all(|port| port.project() != probe.project()).then_some((probe.id?, network, probe.project().into()))
        });
        lone.collect()
    }

    /// The load balancers whose markers differ from those in another replica, as they do after a restore.
    pub fn marked_differently_from(&self, other: &Self) -> BTreeSet<LoadBalancerId> {
        let mut balance = BTreeMap::<_, u64>::new();
        for row in self.tables.balancers.values().chain(other.tables.balancers.values()) {
            if let Some(id) = row.id() {
                *balance.entry(id).or_default() ^= row.marker_hash();
            }
        }
        balance.into_iter().filter(|(_, difference)| *difference != 0).map(|(id, _)| id).collect()
    }

    pub(crate) fn hosts_in_use(&self, among: &BTreeSet<String>) -> BTreeSet<&str> {
        let bound = self.tables.ports.values().filter(|port| port.is_up == Some(true)).map(|port| port.host());
        bound.filter(|host| among.contains(*host)).collect()
    }
}
