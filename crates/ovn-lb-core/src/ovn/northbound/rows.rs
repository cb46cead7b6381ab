//! The columns of each Northbound table that matter here. Columns of references are kept apart, in `References`.

use std::net::IpAddr;

use ipnet::IpNet;
use ovsdb_proto::{Atom, Datum};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64;

use crate::ovn::format::keys;
use crate::ovn::format::layout::RowRole;
use crate::ovn::replica::{Columns, Text, TextMap, merge_keys, merge_map, text, toggle_texts};
use crate::spec::{FloatingIpId, LoadBalancerId, NetworkId, PortId, RouterId, SubnetId};

pub(crate) const BALANCER: &str = "Load_Balancer";
pub(crate) const CHECK: &str = "Load_Balancer_Health_Check";
pub(crate) const SWITCH: &str = "Logical_Switch";
pub(crate) const SWITCH_PORT: &str = "Logical_Switch_Port";
pub(crate) const ROUTER: &str = "Logical_Router";
pub(crate) const ROUTER_PORT: &str = "Logical_Router_Port";
pub(crate) const NAT: &str = "NAT";
pub(crate) const DHCP: &str = "DHCP_Options";
pub(crate) const GROUP: &str = "Port_Group";
pub(crate) const GLOBAL: &str = "NB_Global";
pub(crate) const ACL: &str = "ACL";
pub(crate) const POLICY: &str = "Logical_Router_Policy";
pub(crate) const QOS: &str = "QoS";

pub(super) fn network_named(name: &str) -> Option<NetworkId> {
    name.strip_prefix("neutron-")?.parse().ok()
}

pub(super) fn address_of(cidr: &str) -> Option<IpAddr> {
    cidr.split('/').next()?.parse().ok()
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct BalancerRow {
    pub name: String,
    pub protocol: String,
    pub vips: TextMap,
    pub ip_port_mappings: TextMap,
    pub external_ids: TextMap,
    pub options: TextMap,
    pub selection_fields: Vec<String>,
}

impl Columns for BalancerRow {
    fn merge(&mut self, column: &str, diff: &Datum) {
        match column {
            "name" => self.name = text(diff).into(),
            "protocol" => self.protocol = text(diff).into(),
            "vips" => merge_map(&mut self.vips, diff),
            "ip_port_mappings" => merge_map(&mut self.ip_port_mappings, diff),
            "external_ids" => merge_map(&mut self.external_ids, diff),
            "options" => merge_map(&mut self.options, diff),
            "selection_fields" => toggle_texts(&mut self.selection_fields, diff),
            _ => {}
        }
    }
}

impl BalancerRow {
    /// Only the exact text counts, since guards select rows by it.
    pub fn id(&self) -> Option<LoadBalancerId> {
        let name = keys::without_helper_suffix(&self.name);
        let is_exact = |id: &LoadBalancerId| *id.0.hyphenated().encode_lower(&mut Uuid::encode_buffer()) == *name;
        name.parse().ok().filter(is_exact)
    }

    /// Whether it has the load balancer's own name, and so is what the Python provider finds.
    pub fn has_plain_name(&self) -> bool {
        keys::without_helper_suffix(&self.name) == self.name
    }

    pub fn project(&self) -> Option<&str> {
        self.external_ids.get(keys::PROJECT).map(Text::as_str).filter(|project| !project.is_empty())
    }

    pub fn role(&self) -> RowRole {
        self.external_ids.get(keys::ROLE).and_then(|text| RowRole::parse(text)).unwrap_or_default()
    }

    /// Differs between marked rows that ask for different things, since a marker holds a digest of its row.
    pub fn marker_hash(&self) -> u64 {
        self.external_ids.get(keys::MARKER).map_or(0, |marker| xxh3_64(marker.as_bytes()))
    }

    /// Its VIPs and floating IPs, whether or not a listener is open on them.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        let lists = [keys::VIP, keys::ADDITIONAL_VIPS, keys::VIP_FLOATING, keys::ADDITIONAL_FLOATING, keys::ADDRESSES];
        let lists = lists.into_iter().filter_map(|key| self.external_ids.get(key));
        lists.flat_map(|list| keys::items(list)).filter_map(|item| item.parse().ok())
    }

    pub fn has_backends(&self) -> bool {
        self.vips.values().any(|backends| !backends.is_empty())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct VersionRow(Option<Uuid>);

impl Columns for VersionRow {
    fn merge(&mut self, column: &str, diff: &Datum) {
        if column == "_version" {
            self.0 = diff.atoms().first().and_then(Atom::as_uuid);
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct CheckRow {
    pub vip: String,
    pub options: TextMap,
    pub external_ids: TextMap,
}

impl CheckRow {
    /// The others only keep new flows from members that drain.
    pub fn is_a_monitors(&self) -> bool {
        !self.external_ids.contains_key(keys::ROLE)
    }
}

impl Columns for CheckRow {
    fn merge(&mut self, column: &str, diff: &Datum) {
        match column {
            "vip" => self.vip = text(diff).into(),
            "options" => merge_map(&mut self.options, diff),
            "external_ids" => merge_map(&mut self.external_ids, diff),
            _ => {}
        }
    }
}

/// A switch or a router.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct CarrierRow {
    pub name: String,
}

impl Columns for CarrierRow {
    fn merge(&mut self, column: &str, diff: &Datum) {
        if column == "name" {
            self.name = text(diff).into();
        }
    }
}

impl CarrierRow {
    pub fn network(&self) -> Option<NetworkId> {
        network_named(&self.name)
    }

    pub fn router(&self) -> Option<RouterId> {
        self.name.strip_prefix("neutron-")?.parse().ok()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct GlobalRow {
    ignore_lsp_down: Box<str>,
}

impl Columns for GlobalRow {
    fn merge(&mut self, column: &str, diff: &Datum) {
        if column == "options" {
            merge_keys([("ignore_lsp_down", &mut self.ignore_lsp_down)], diff);
        }
    }
}

impl GlobalRow {
    /// OVN's default is true.
    pub fn ignores_ports_being_down(&self) -> bool {
        !self.ignore_lsp_down.eq_ignore_ascii_case("false")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct RouterPortRow {
    /// The Neutron port, whose switch port is this one's peer.
    pub port: Option<PortId>,
    /// The name of a port that is not Neutron's.
    other_name: Box<str>,
    networks: Vec<String>,
    network_name: Box<str>,
    subnet_ids: Box<str>,
    is_ext_gw: Box<str>,
}

impl Columns for RouterPortRow {
    fn merge(&mut self, column: &str, diff: &Datum) {
        match column {
            "name" => {
                self.port = text(diff).strip_prefix("lrp-").and_then(|id| id.parse().ok());
                self.other_name = if self.port.is_some() { "" } else { text(diff) }.into();
            }
            "networks" => toggle_texts(&mut self.networks, diff),
            "external_ids" => merge_keys(
                [
                    ("neutron:network_name", &mut self.network_name),
                    ("neutron:subnet_ids", &mut self.subnet_ids),
                    ("neutron:is_ext_gw", &mut self.is_ext_gw),
                ],
                diff,
            ),
            _ => {}
        }
    }
}

impl RouterPortRow {
    pub fn name(&self) -> String {
        self.port.map_or_else(|| self.other_name.to_string(), |id| format!("lrp-{id}"))
    }

    /// Whether the address lies on one of the port's subnets.
    pub fn covers(&self, address: IpAddr) -> bool {
        self.ranges().any(|range| range.contains(&address))
    }

    pub fn network(&self) -> Option<NetworkId> {
        network_named(&self.network_name)
    }

    pub fn subnets(&self) -> impl Iterator<Item = SubnetId> {
        self.subnet_ids.split_whitespace().filter_map(|id| id.parse().ok())
    }

    /// Neutron says so only from release 24.
    pub fn is_gateway(&self) -> Option<bool> {
        keys::parse_bool(&self.is_ext_gw)
    }

    pub fn ips(&self) -> impl Iterator<Item = IpAddr> {
        self.networks.iter().filter_map(|cidr| address_of(cidr))
    }

    pub fn ranges(&self) -> impl Iterator<Item = IpNet> {
        self.networks.iter().filter_map(|cidr| cidr.parse().ok())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct NatRow {
    is_floating_ip: bool,
    pub external_ip: Option<IpAddr>,
    pub logical_ip: Option<IpAddr>,
    pub has_logical_port: bool,
    pub has_external_mac: bool,
    fip_port_id: Box<str>,
    fip_id: Box<str>,
    fip_network_id: Box<str>,
}

impl Columns for NatRow {
    fn merge(&mut self, column: &str, diff: &Datum) {
        match column {
            "type" => self.is_floating_ip = text(diff) == "dnat_and_snat",
            "external_ip" => self.external_ip = text(diff).parse().ok(),
            "logical_ip" => self.logical_ip = text(diff).parse().ok(),
            "logical_port" => self.has_logical_port = !text(diff).is_empty(),
            "external_mac" => self.has_external_mac = !text(diff).is_empty(),
            "external_ids" => merge_keys(
                [
                    ("neutron:fip_port_id", &mut self.fip_port_id),
                    ("neutron:fip_id", &mut self.fip_id),
                    ("neutron:fip_network_id", &mut self.fip_network_id),
                ],
                diff,
            ),
            _ => {}
        }
    }
}

impl NatRow {
    /// The internal port, if this is a floating IP.
    pub fn port(&self) -> Option<PortId> {
        self.fip_port_id.parse().ok().filter(|_| self.is_floating_ip)
    }

    pub fn floating_ip(&self) -> Option<FloatingIpId> {
        self.fip_id.parse().ok()
    }

    /// The network of the floating IP.
    pub fn network(&self) -> Option<NetworkId> {
        self.fip_network_id.parse().ok()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct DhcpRow {
    pub cidr: Option<IpNet>,
    subnet_id: Box<str>,
    network_id: Box<str>,
    port_id: Box<str>,
    router: Box<str>,
}

impl Columns for DhcpRow {
    fn merge(&mut self, column: &str, diff: &Datum) {
        match column {
            "cidr" => self.cidr = text(diff).parse().ok(),
            "options" => merge_keys([("router", &mut self.router)], diff),
            "external_ids" => merge_keys(
                [
                    ("subnet_id", &mut self.subnet_id),
                    ("neutron:network_id", &mut self.network_id),
                    ("port_id", &mut self.port_id),
                ],
                diff,
            ),
            _ => {}
        }
    }
}

impl DhcpRow {
    /// The subnet's `gateway_ip`. A port's own copy of the options says whatever its tenant likes.
    pub fn gateway(&self) -> Option<IpAddr> {
        self.router.parse().ok().filter(|_| self.port_id.is_empty())
    }

    pub fn subnet(&self) -> Option<SubnetId> {
        self.subnet_id.parse().ok()
    }

    pub fn network(&self) -> Option<NetworkId> {
        self.network_id.parse().ok()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct GroupRow {
    pub name: String,
    balancer_id: Box<str>,
}

impl Columns for GroupRow {
    fn merge(&mut self, column: &str, diff: &Datum) {
        match column {
            "name" => self.name = text(diff).into(),
            "external_ids" => merge_keys([(keys::GROUP_BALANCER, &mut self.balancer_id)], diff),
            _ => {}
        }
    }
}

impl GroupRow {
    pub fn balancer(&self) -> Option<LoadBalancerId> {
        self.balancer_id.parse().ok()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct AclRow {
    pub direction: String,
    pub action: String,
    pub condition: String,
    pub priority: i64,
    pub tier: i64,
    pub is_after_balancing: bool,
}

impl Columns for AclRow {
    fn merge(&mut self, column: &str, diff: &Datum) {
        let number = || diff.atoms().first().and_then(Atom::as_integer).unwrap_or_default();
        match column {
            "direction" => self.direction = text(diff).into(),
            "action" => self.action = text(diff).into(),
            "match" => self.condition = text(diff).into(),
            "priority" => self.priority = number(),
            "tier" => self.tier = number(),
            "options" => {
                let mut value: Box<str> = if self.is_after_balancing { "true" } else { "" }.into();
                merge_keys([(keys::AFTER_BALANCING, &mut value)], diff);
                self.is_after_balancing = &*value == "true";
            }
            _ => {}
        }
    }
}
