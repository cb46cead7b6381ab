//! Questions that the model answers, each through an index.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ipnet::IpNet;
use uuid::Uuid;

use super::Northbound;
use super::port::{PortRow, PortType};
use super::recent::Lingering;
use super::rows::{BalancerRow, CarrierRow, CheckRow, NatRow, RouterPortRow};
use crate::ovn::format::keys;
use crate::ovn::format::layout::RowRole;
use crate::ovn::labels::PortLabels;
use crate::ovn::replica::Table;
use crate::spec::{LoadBalancerId, NetworkId, PoolId, PortId, Protocol, SubnetId};

/// Stands for a load balancer's rows at one moment. The default stands for no rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fingerprint(Option<u64>);

/// A `Load_Balancer` row with its checks.
#[derive(Clone, Debug, Hash)]
pub(crate) struct StoredRow<'a> {
    pub uuid: Uuid,
    pub row: &'a BalancerRow,
    pub checks: Vec<(Uuid, &'a CheckRow)>,
}

impl StoredRow<'_> {
    /// OVN reads a row without a protocol as TCP.
    pub fn protocol(&self) -> Protocol {
        self.row.protocol.parse().unwrap_or(Protocol::Tcp)
    }

    pub fn is_serving(&self) -> bool {
        self.row.role() == RowRole::Serving
    }

    /// The listener ports that have a live check. OVN does not care whose monitor a check is from.
    pub fn checked_ports(&self) -> BTreeSet<u16> {
        let of_monitors = self.checks.iter().filter(|(_, check)| check.is_a_monitors());
        of_monitors.filter_map(|(_, check)| check.vip.rsplit_once(':')?.1.parse().ok()).collect()
    }

    /// Every backend in `vips`.
    pub fn backends(&self) -> impl Iterator<Item = SocketAddr> {
        let lists: BTreeSet<_> = self.row.vips.values().collect();
        lists.into_iter().flat_map(|list| keys::items(list)).filter_map(|backend| backend.parse().ok())
    }

    /// Those that OVN may give new connections: under a check, it gives none to an address without a mapping.
    pub fn reachable_backends(&self) -> impl Iterator<Item = SocketAddr> {
        let is_checked = |vip: &str| self.checks.iter().any(|(_, check)| check.vip == vip);
        let lists: BTreeSet<_> = self.row.vips.iter().map(|(vip, list)| (is_checked(vip), list)).collect();
        lists.into_iter().flat_map(|(is_checked, list)| {
            let is_mapped = |backend: &SocketAddr| self.row.ip_port_mappings.contains_key(&keys::host(backend.ip()));
            keys::items(list).filter_map(|backend| backend.parse().ok()).filter(move |it| !is_checked || is_mapped(it))
        })
    }
}

/// A port that joins a router to a network.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RouterLink<'a> {
    pub router: Uuid,
    pub network: NetworkId,
    /// The port's counterpart on the switch.
    pub peer: Option<Uuid>,
    /// False for a gateway, and for a port that cannot be told from one.
    pub is_interface: bool,
    pub row: &'a RouterPortRow,
}

pub(super) fn rows<T>(table: &Table<T>, uuids: impl Iterator<Item = Uuid>) -> impl Iterator<Item = (Uuid, &T)> {
    uuids.filter_map(|uuid| Some((uuid, table.get(&uuid)?)))
}

impl Northbound {
    /// Every load balancer that has rows, ACLs or policies. A row that is merely named like one is included.
    pub fn load_balancers(&self) -> BTreeSet<LoadBalancerId> {
        let by = &self.by;
        [&by.balancer_id, &by.excerpt_balancer, &by.group_balancer, &by.gate_balancer]
            .into_iter()
            .flat_map(|index| index.keys())
            .collect()
    }

    /// The load balancers that have a member with one of these addresses, on any subnet. It reads a whole index.
    pub fn load_balancers_with_members_at(&self, addresses: &BTreeSet<IpAddr>) -> BTreeSet<LoadBalancerId> {
        let places = self.by.balancer_member.keys().filter(|(_, address)| addresses.contains(address));
        let found = places.collect::<BTreeSet<_>>().into_iter().flat_map(|place| self.by.balancer_member.get(place));
        rows(&self.tables.balancers, found).filter_map(|(_, row)| row.id()).collect()
    }

    /// The load balancer whose rows hold this pool.
    pub fn load_balancer_of(&self, pool: PoolId) -> Option<LoadBalancerId> {
        rows(&self.tables.balancers, self.by.balancer_pool.get(pool)).find_map(|(_, row)| row.id())
    }

    /// Whether there are rows of this name that a provider wrote, as opposed to none or a stranger's.
    pub fn has_provider_rows(&self, id: LoadBalancerId) -> bool {
        let is_ours =
            |row: &BalancerRow| [keys::VIP, keys::MARKER].iter().any(|key| row.external_ids.contains_key(*key));
        self.rows_of(id).iter().any(|stored| is_ours(stored.row))
    }

    /// Whether there are rows, and none names the load balancer's project.
    pub fn lacks_project(&self, id: LoadBalancerId) -> bool {
        let mut own = rows(&self.tables.balancers, self.by.balancer_id.get(id)).peekable();
        own.peek().is_some() && own.all(|(_, row)| row.project().is_none())
    }

    /// Whether the leader has noted that Octavia contradicts the rows.
    pub fn is_disputed(&self, id: LoadBalancerId) -> bool {
        let mut own = rows(&self.tables.balancers, self.by.balancer_id.get(id));
        own.any(|(_, row)| row.external_ids.contains_key(keys::DISPUTED))
    }

    /// Whether there is anything that the Python provider would leave behind when it deletes the load balancer.
    pub fn has_additions(&self, id: LoadBalancerId) -> bool {
        self.has_access_rules(id)
            || self.by.excerpt_balancer.contains(id)
            || rows(&self.tables.balancers, self.by.balancer_id.get(id)).any(|(_, row)| !row.has_plain_name())
    }

    /// Changes whenever the load balancer's rows or checks do, and does not come back when rows are changed back.
    pub fn fingerprint(&self, id: LoadBalancerId) -> Fingerprint {
        let (rows, mut hasher) = (self.rows_of(id), DefaultHasher::new());
        rows.iter().for_each(|row| (row, self.tables.balancer_versions.get(&row.uuid)).hash(&mut hasher));
        Fingerprint((!rows.is_empty()).then(|| hasher.finish()))
    }

    /// The VIP ports that the load balancer's rows name, even if the rows cannot be decoded.
    pub fn vip_ports(&self, id: LoadBalancerId) -> BTreeSet<PortId> {
        let lists = |stored: StoredRow<'_>| {
            let lists = [keys::VIP_PORT, keys::ADDITIONAL_PORTS].map(|key| stored.row.external_ids.get(key));
            lists.into_iter().flatten().flat_map(|list| keys::items(list)).flat_map(str::parse).collect::<Vec<_>>()
        };
        self.rows_of(id).into_iter().flat_map(lists).collect()
    }

    /// The primary VIP's port, by a row that has a marker. The marker need not be good, nor the row decodable.
    pub(crate) fn vip_port_of_marked_rows(&self, id: LoadBalancerId) -> Option<PortId> {
        let rows = self.rows_of(id);
        let mut marked = rows.iter().map(|it| &it.row.external_ids).filter(|ids| ids.contains_key(keys::MARKER));
        marked.find_map(|ids| ids.get(keys::VIP_PORT)?.parse().ok())
    }

    /// The labels of a Neutron port, as its switch port has them.
    pub fn port_labels(&self, id: PortId) -> Option<PortLabels> {
        self.port(id).map(|(_, row)| row.labels())
    }

    /// Whether the port's type is `localport`; `None` if there is no such port.
    pub fn is_localport(&self, id: PortId) -> Option<bool> {
        self.port(id).map(|(_, row)| row.kind == PortType::Localport)
    }

    /// The load balancers that have no rows, and unbound ports with the labels of a VIP's.
    pub fn load_balancers_with_ports_only(&self) -> BTreeSet<LoadBalancerId> {
        let has_unbound =
            |id: &LoadBalancerId| rows(&self.tables.ports, self.by.port_balancer.get(*id)).any(|it| !it.1.is_bound());
        self.by.port_balancer.keys().filter(|id| !self.by.balancer_id.contains(*id)).filter(has_unbound).collect()
    }

    pub(crate) fn rows_of(&self, id: LoadBalancerId) -> Vec<StoredRow<'_>> {
        self.stored_rows(self.by.balancer_id.get(id))
    }

    pub(crate) fn excerpts_of(&self, id: LoadBalancerId) -> Vec<StoredRow<'_>> {
        self.stored_rows(self.by.excerpt_balancer.get(id))
    }

    pub(super) fn stored_rows(&self, uuids: impl Iterator<Item = Uuid>) -> Vec<StoredRow<'_>> {
        let checks = |uuid| rows(&self.tables.checks, self.columns.checks.children.get(uuid)).collect();
        rows(&self.tables.balancers, uuids).map(|(uuid, row)| StoredRow { uuid, row, checks: checks(uuid) }).collect()
    }

    /// Whether a switch or router carries a row of the load balancer that has this address.
    pub(crate) fn gives_address(&self, id: LoadBalancerId, carrier: Uuid, address: IpAddr) -> bool {
        let all = self.by.balancer_id.get(id).chain(self.by.excerpt_balancer.get(id));
        let mut carried = rows(&self.tables.balancers, all.filter(|row| self.columns.carried.has(carrier, *row)));
        carried.any(|(_, row)| row.addresses().any(|own| own == address))
    }

    /// Whether the router carries an excerpt for whose addresses it answers no ARP request.
    pub(crate) fn is_silent_on(&self, id: LoadBalancerId, router: Uuid) -> bool {
        let carried = self.by.excerpt_balancer.get(id).filter(|row| self.columns.carried.has(router, *row));
        let (option, value) = keys::SILENT;
        rows(&self.tables.balancers, carried).any(|(_, row)| row.options.get(option).is_some_and(|it| it == value))
    }

    pub(crate) fn is_member(&self, subnet: SubnetId, address: IpAddr) -> bool {
        self.by.balancer_member.contains((subnet, address))
    }

    pub(crate) fn has_members_on(&self, subnet: SubnetId) -> bool {
        let (lowest, highest) = (Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::from_bits(u128::MAX).into());
        self.by.balancer_member.within((subnet, lowest)..=(subnet, highest)).next().is_some()
    }

    pub(crate) fn port(&self, id: PortId) -> Option<(Uuid, &PortRow)> {
        rows(&self.tables.ports, self.by.port_id.get(id)).next()
    }

    pub(crate) fn port_at(&self, network: NetworkId, address: IpAddr) -> Option<(PortId, &PortRow)> {
        let ports = rows(&self.tables.ports, self.by.port_address.get((network, address)));
        ports.filter_map(|(_, row)| Some((row.id?, row))).min_by_key(|(id, _)| *id)
    }

    /// The port with the lowest address, which tends to be one that lasts.
    pub(crate) fn first_port_on(&self, network: NetworkId) -> Option<Uuid> {
        let (lowest, highest) = (Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::from_bits(u128::MAX).into());
        self.by.port_address.within((network, lowest)..=(network, highest)).next()
    }

    pub(crate) fn ports_on(&self, network: NetworkId) -> impl Iterator<Item = &PortRow> {
        let (lowest, highest) = (Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::from_bits(u128::MAX).into());
        rows(&self.tables.ports, self.by.port_address.within((network, lowest)..=(network, highest))).map(|it| it.1)
    }

    pub(crate) fn is_address_pair(&self, network: NetworkId, address: IpAddr) -> bool {
        self.ports_with_pair(network, address).next().is_some()
    }

    /// The ports whose allowed address pairs let them use this address.
    pub(crate) fn ports_with_pair(&self, network: NetworkId, address: IpAddr) -> impl Iterator<Item = &PortRow> {
        let ports = rows(&self.tables.ports, self.by.port_with_pairs.get(network)).map(|(_, port)| port);
        ports.filter(move |port| port.address_pairs().any(|range| range.contains(&address)))
    }

    pub(crate) fn has_gateway_on(&self, network: NetworkId) -> bool {
        self.by.gateway_network.contains(network)
    }

    pub(crate) fn network_of(&self, subnet: SubnetId) -> Option<NetworkId> {
        let from_dhcp = rows(&self.tables.dhcp, self.by.dhcp_subnet.get(subnet)).find_map(|(_, row)| row.network());
        from_dhcp.or_else(|| {
            rows(&self.tables.router_ports, self.by.router_port_subnet.get(subnet)).find_map(|(_, row)| row.network())
        })
    }

    pub(crate) fn cidr_of(&self, subnet: SubnetId) -> Option<IpNet> {
        rows(&self.tables.dhcp, self.by.dhcp_subnet.get(subnet)).find_map(|(_, row)| row.cidr)
    }

    /// It reads a whole table, and knows only subnets with DHCP.
    pub(crate) fn subnet_holding(&self, network: NetworkId, address: IpAddr) -> Option<SubnetId> {
        let holding = self.tables.dhcp.values().filter(|row| row.cidr.is_some_and(|cidr| cidr.contains(&address)));
        holding.filter(|row| row.network() == Some(network)).find_map(|row| row.subnet())
    }

    pub(crate) fn switch_of(&self, network: NetworkId) -> Option<Uuid> {
        self.by.switch_network.get(network).next()
    }

    pub(crate) fn switch(&self, uuid: Uuid) -> Option<&CarrierRow> {
        self.tables.switches.get(&uuid)
    }

    pub(crate) fn router(&self, uuid: Uuid) -> Option<&CarrierRow> {
        self.tables.routers.get(&uuid)
    }

    pub(crate) fn is_physical(&self, network: NetworkId) -> bool {
        self.switch_of(network).is_some_and(|switch| self.by.localnet.children.contains(switch))
    }

    pub(crate) fn carriers_of(&self, row: Uuid) -> impl Iterator<Item = Uuid> {
        self.columns.carried.parents.get(row)
    }

    /// The backends of Neutron's port forwardings on a router, which are `Load_Balancer` rows too, each with its front.
    pub(crate) fn port_forwardings_on(&self, router: Uuid) -> impl Iterator<Item = (SocketAddr, SocketAddr)> {
        let carried = rows(&self.tables.balancers, self.columns.carried.children.get(router));
        let entries = carried.filter(|(_, row)| row.name.starts_with("pf-floatingip-")).flat_map(|(_, row)| &row.vips);
        entries.filter_map(|(front, backend)| Some((front.parse().ok()?, backend.parse().ok()?)))
    }

    pub(crate) fn interfaces_on(&self, network: NetworkId) -> impl Iterator<Item = RouterLink<'_>> {
        self.by.router_port_network.get(network).filter_map(|port| self.link(port)).filter(|link| link.is_interface)
    }

    pub(crate) fn links_of(&self, router: Uuid) -> impl Iterator<Item = RouterLink<'_>> {
        self.columns.router_ports.children.get(router).filter_map(|port| self.link(port))
    }

    /// Every port of a router, also one that is not Neutron's, each with its counterpart on the switch.
    pub(crate) fn ports_of_router(&self, router: Uuid) -> impl Iterator<Item = (&RouterPortRow, Option<Uuid>)> {
        let ports = rows(&self.tables.router_ports, self.columns.router_ports.children.get(router));
        ports.map(|(_, row)| (row, row.port.and_then(|id| self.port(id)).map(|(uuid, _)| uuid)))
    }

    /// Whether DHCP names the interface as its subnet's gateway. Only subnets of IPv4 with DHCP show that.
    pub(crate) fn is_default_gateway(&self, link: &RouterLink<'_>) -> bool {
        let options = rows(&self.tables.dhcp, link.row.subnets().flat_map(|subnet| self.by.dhcp_subnet.get(subnet)));
        options.filter_map(|(_, row)| row.gateway()).any(|gateway| link.row.ips().any(|ip| ip == gateway))
    }

    /// Whether this project has a port that is the gateway of one of the network's subnets. No guest can have that.
    pub(crate) fn is_gateway_project(&self, network: NetworkId, project: &str) -> bool {
        let is_its = |link: &RouterLink<'_>| {
            link.peer.and_then(|peer| self.tables.ports.get(&peer)).is_some_and(|peer| peer.project() == project)
        };
        self.interfaces_on(network).filter(is_its).any(|link| self.is_default_gateway(&link))
    }

    fn link(&self, port: Uuid) -> Option<RouterLink<'_>> {
        let row = self.tables.router_ports.get(&port)?;
        let peer = row.port.and_then(|id| self.port(id));
        let is_interface = match (row.is_gateway(), peer) {
            (Some(true), _) | (None, None) => false,
            (_, peer) => peer.is_none_or(|(_, peer)| !peer.is_gateway()),
        };
        let router = self.columns.router_ports.parents.get(port).next()?;
        Some(RouterLink { router, network: row.network()?, peer: peer.map(|(uuid, _)| uuid), is_interface, row })
    }

    pub(crate) fn nats_of(&self, port: PortId, fixed: IpAddr) -> impl Iterator<Item = (Uuid, &NatRow)> {
        rows(&self.tables.nats, self.by.nat_port.get(port)).filter(move |(_, row)| row.logical_ip == Some(fixed))
    }

    /// The port to which a floating IP of this network leads.
    pub(crate) fn port_behind(&self, network: NetworkId, floating: IpAddr) -> Option<PortId> {
        let nats = rows(&self.tables.nats, self.by.nat_external_ip.get(floating));
        nats.filter(|(_, nat)| nat.network() == Some(network)).find_map(|(_, nat)| nat.port())
    }

    pub(crate) fn lingering(&self, port: PortId, fixed: IpAddr, floating: IpAddr) -> Option<Lingering> {
        self.recent
            .departed
            .get(&(port, fixed, floating))
            .copied()
            .filter(|_| !self.by.nat_external_ip.contains(floating))
    }
}
