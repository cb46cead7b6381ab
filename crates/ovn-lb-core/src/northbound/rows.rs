//! The columns of each Northbound table that matter here. Columns of references are kept apart, in `References`.

use std::net::IpAddr;

use ipnet::IpNet;
use ovsdb_proto::{Atom, Datum};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64;

use crate::format::keys;
use crate::ports::{probed_subnet, vip_balancer};
use crate::replica::{Columns, TextMap, merge_keys, merge_map, text, toggle_texts};
use crate::{FloatingIpId, LoadBalancerId, NetworkId, PortId, PortLabels, SubnetId};

pub(crate) const BALANCER: &str = "Load_Balancer";
pub(crate) const CHECK: &str = "Load_Balancer_Health_Check";
pub(crate) const SWITCH: &str = "Logical_Switch";
pub(crate) const SWITCH_PORT: &str = "Logical_Switch_Port";
pub(crate) const ROUTER: &str = "Logical_Router";
pub(crate) const ROUTER_PORT: &str = "Logical_Router_Port";
pub(crate) const NAT: &str = "NAT";
pub(crate) const DHCP: &str = "DHCP_Options";
pub(crate) const GROUP: &str = "Port_Group";
pub(crate) const ACL: &str = "ACL";

fn network_named(name: &str) -> Option<NetworkId> {
    name.strip_prefix("neutron-")?.parse().ok()
}

fn address_of(cidr: &str) -> Option<IpAddr> {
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
        let is_exact = |id: &LoadBalancerId| *id.0.hyphenated().encode_lower(&mut Uuid::encode_buffer()) == self.name;
        self.name.parse().ok().filter(is_exact)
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
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum PortType {
    Localnet,
    Localport,
    #[default]
    Other,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PortRow {
    pub id: Option<PortId>,
    pub kind: PortType,
    pub disabled: bool,
    /// The exclusive or of the hashes of `addresses` other than `unknown`, since only whether there are any matters.
    addresses: u64,
    network_name: Box<str>,
    cidrs: Box<str>,
    name: Box<str>,
    device_owner: Box<str>,
    device_id: Box<str>,
    project_id: Box<str>,
}

impl Columns for PortRow {
    fn merge(&mut self, column: &str, diff: &Datum) {
        match column {
            "name" => self.id = text(diff).parse().ok(),
            "type" => {
                self.kind = match text(diff) {
                    "localnet" => PortType::Localnet,
                    "localport" => PortType::Localport,
                    _ => PortType::Other,
                }
            }
            "enabled" => self.disabled = diff.atoms().first().and_then(Atom::as_bool) == Some(false),
            "addresses" => {
                let known = diff.atoms().iter().filter_map(Atom::as_str).filter(|address| *address != "unknown");
                known.for_each(|address| self.addresses ^= xxh3_64(address.as_bytes()));
            }
            "external_ids" => merge_keys(
                [
                    ("neutron:network_name", &mut self.network_name),
                    ("neutron:cidrs", &mut self.cidrs),
                    ("neutron:port_name", &mut self.name),
                    ("neutron:device_owner", &mut self.device_owner),
                    ("neutron:device_id", &mut self.device_id),
                    ("neutron:project_id", &mut self.project_id),
                ],
                diff,
            ),
            _ => {}
        }
    }
}

impl PortRow {
    pub fn network(&self) -> Option<NetworkId> {
        network_named(&self.network_name)
    }

    pub fn ips(&self) -> impl Iterator<Item = IpAddr> {
        self.cidrs.split_whitespace().filter_map(address_of)
    }

    pub fn labels(&self) -> PortLabels {
        let Self { name, device_owner, device_id, .. } = self;
        PortLabels { name: name.to_string(), device_owner: device_owner.to_string(), device_id: device_id.to_string() }
    }

    pub fn probe_of(&self) -> Option<SubnetId> {
        let Self { name, device_owner, device_id, .. } = self;
        probed_subnet(name, device_owner, device_id)
    }

    pub fn vip_of(&self) -> Option<LoadBalancerId> {
        let Self { device_owner, device_id, .. } = self;
        vip_balancer(device_owner, device_id)
    }

    pub fn is_gateway(&self) -> bool {
        &*self.device_owner == "network:router_gateway"
    }

    pub fn project(&self) -> &str {
        &self.project_id
    }

    /// OVN needs a MAC address to send a probe to.
    pub fn can_be_probed(&self) -> bool {
        self.addresses != 0
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct RouterPortRow {
    /// The Neutron port, whose switch port is this one's peer.
    pub port: Option<PortId>,
    networks: Vec<String>,
    network_name: Box<str>,
    subnet_ids: Box<str>,
    is_ext_gw: Box<str>,
}

impl Columns for RouterPortRow {
    fn merge(&mut self, column: &str, diff: &Datum) {
        match column {
            "name" => self.port = text(diff).strip_prefix("lrp-").and_then(|id| id.parse().ok()),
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
}

impl Columns for NatRow {
    fn merge(&mut self, column: &str, diff: &Datum) {
        match column {
            "type" => self.is_floating_ip = text(diff) == "dnat_and_snat",
            "external_ip" => self.external_ip = text(diff).parse().ok(),
            "logical_ip" => self.logical_ip = text(diff).parse().ok(),
            "logical_port" => self.has_logical_port = !text(diff).is_empty(),
            "external_mac" => self.has_external_mac = !text(diff).is_empty(),
            "external_ids" => {
                merge_keys([("neutron:fip_port_id", &mut self.fip_port_id), ("neutron:fip_id", &mut self.fip_id)], diff)
            }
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
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct DhcpRow {
    pub cidr: Option<IpNet>,
    subnet_id: Box<str>,
    network_id: Box<str>,
}

impl Columns for DhcpRow {
    fn merge(&mut self, column: &str, diff: &Datum) {
        match column {
            "cidr" => self.cidr = text(diff).parse().ok(),
            "external_ids" => {
                merge_keys([("subnet_id", &mut self.subnet_id), ("neutron:network_id", &mut self.network_id)], diff)
            }
            _ => {}
        }
    }
}

impl DhcpRow {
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
            _ => {}
        }
    }
}
