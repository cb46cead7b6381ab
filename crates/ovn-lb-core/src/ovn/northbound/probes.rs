//! The ports that OVN's probes come from, and who has a server probed.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use super::Northbound;
use super::port::{PortRow, PortType};
use super::query::rows;
use crate::ovn::format::keys;
use crate::ovn::labels::PortLabels;
use crate::spec::{LoadBalancerId, NetworkId, PortId, Protocol, SubnetId, Timing};

/// The longest that a port's going down is taken for a pause, however slow its monitor is.
pub(crate) const LONGEST_INTERRUPTION: Duration = Duration::from_secs(60);

/// A load balancer's live check of one backend.
pub(crate) struct Monitoring<'a> {
    pub balancer: LoadBalancerId,
    pub project: Option<&'a str>,
    pub timing: Timing,
}

impl Northbound {
    /// When the port went down or ended a migration, if that was lately.
    pub(crate) fn interrupted_at(&self, port: PortId) -> Option<Duration> {
        self.recent.interrupted.get(&port).copied()
    }

    /// The subnets that have a probe port.
    pub fn probed_subnets(&self) -> BTreeSet<SubnetId> {
        self.by.port_probed_subnet.keys().collect()
    }

    /// The subnets on which the load balancer has a `monitor_address` probed by OVN, or anything by the prober.
    pub(crate) fn subnets_probed_for(&self, id: LoadBalancerId) -> BTreeSet<SubnetId> {
        let mut subnets: BTreeSet<_> = self.prober.subnets_of(id).collect();
        for (_, row) in rows(&self.tables.balancers, self.by.balancer_id.get(id)) {
            subnets
                .extend(keys::map_at::<keys::MonitorSubnets>(&row.external_ids, keys::MONITOR_SUBNETS).into_values());
        }
        subnets
    }

    /// The unbound ports that have the labels of the subnet's probe port, except the one that its probes come from.
    pub fn spare_probe_ports(&self, subnet: SubnetId) -> Vec<PortId> {
        let is_chosen = |port: &PortRow| {
            port.network()
                .and_then(|network| self.probe_port_in_use(subnet, network))
                .is_some_and(|it| it.id == port.id)
        };
        let spare = self.probe_ports(subnet).filter(|port| !port.is_bound() && !is_chosen(port));
        spare.filter_map(|port| port.id).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Probe ports in use, with the provider's own owner, that an old Neutron did not make a `localport`.
    pub fn unsupported_probe_ports(&self) -> Vec<(PortId, PortLabels)> {
        let all = self.probed_subnets().into_iter().flat_map(|subnet| self.probe_ports(subnet));
        // The old owner makes Neutron trust a port, so labels alone must never earn it.
        let ordinary = all.filter(|port| port.kind == PortType::Plain && self.is_probe_source(port));
        let labelled = ordinary.filter_map(|port| Some((port.id?, port.labels())));
        labelled.filter(|(_, labels)| labels.device_owner != PortLabels::LEGACY_PROBE_OWNER).collect()
    }

    /// Anyone can give a port these labels. One is relied on if rows use it already, or if no guest could have made it.
    pub(crate) fn probe_port(&self, subnet: SubnetId, network: NetworkId) -> Option<&PortRow> {
        self.probe_port_in_use(subnet, network).or_else(|| {
            let on_network = self.probe_ports(subnet).filter(|port| port.network() == Some(network));
            on_network.filter(|port| self.is_gateway_project(network, port.project())).min_by_key(|port| port.id)
        })
    }

    pub(crate) fn is_probe_source(&self, port: &PortRow) -> bool {
        port.probe_of().is_some_and(|subnet| port.ips().any(|ip| self.by.balancer_probe_source.contains((subnet, ip))))
    }

    fn probe_ports(&self, subnet: SubnetId) -> impl Iterator<Item = &PortRow> {
        rows(&self.tables.ports, self.by.port_probed_subnet.get(subnet)).map(|(_, port)| port)
    }

    fn probe_port_in_use(&self, subnet: SubnetId, network: NetworkId) -> Option<&PortRow> {
        let is_elsewhere = self.network_of(subnet).is_some_and(|own| own != network);
        let on_network = self.probe_ports(subnet).filter(|port| !is_elsewhere && port.network() == Some(network));
        on_network.filter(|port| self.is_probe_source(port)).min_by_key(|port| port.id)
    }

    /// The checks of other load balancers that share OVN's one probe of this backend.
    pub(crate) fn other_monitors_of(
        &self,
        own: LoadBalancerId,
        port: PortId,
        protocol: Protocol,
        backend: SocketAddr,
    ) -> Vec<Monitoring<'_>> {
        let mut found = Vec::new();
        let others = self.by.balancer_mapped_port.get(port).filter(|row| !self.by.balancer_id.has(own, *row));
        for stored in self.stored_rows(others) {
            let (host, backend) = (keys::host(backend.ip()), backend.to_string());
            let mapped = stored.row.ip_port_mappings.get(&host).and_then(|target| keys::mapped_port(target));
            let Some(balancer) = stored.row.id().filter(|_| stored.protocol() == protocol && mapped == Some(port))
            else {
                continue;
            };
            let project = self.rows_of(balancer).into_iter().find_map(|stored| stored.row.project());
            for (_, check) in &stored.checks {
                if stored.row.vips.get(check.vip.as_str()).is_some_and(|list| keys::items(list).any(|it| it == backend))
                {
                    let timing = keys::parse_timing(&check.options).unwrap_or_default();
                    found.push(Monitoring { balancer, project, timing });
                }
            }
        }
        found
    }
}
