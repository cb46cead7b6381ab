//! What matters of a switch port.

use std::net::IpAddr;

use ipnet::IpNet;
use ovsdb_proto::{Atom, Datum};
use strum::{EnumCount, EnumString};
use xxhash_rust::xxh3::xxh3_64;

use super::rows::{address_of, network_named};
use crate::ovn::labels::{PortLabels, ownerless_vip_balancer, probed_subnet, vip_balancer};
use crate::ovn::replica::{Columns, PackedValues, merge_keys, text};
use crate::spec::{LoadBalancerId, NetworkId, PortId, SecurityGroupId, SubnetId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum PortType {
    Localnet,
    Localport,
    /// An interface that a chassis can bind and probe.
    #[default]
    Plain,
    Other,
}

/// The keys of `external_ids` that are followed.
#[derive(Clone, Copy, EnumCount, EnumString)]
enum Key {
    #[strum(serialize = "neutron:network_name")]
    NetworkName,
    #[strum(serialize = "neutron:cidrs")]
    Cidrs,
    #[strum(serialize = "neutron:port_name")]
    Name,
    #[strum(serialize = "neutron:device_owner")]
    DeviceOwner,
    #[strum(serialize = "neutron:device_id")]
    DeviceId,
    #[strum(serialize = "neutron:project_id")]
    Project,
    #[strum(serialize = "neutron:security_group_ids")]
    SecurityGroups,
    #[strum(serialize = "neutron:host_id")]
    Host,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PortRow {
    pub id: Option<PortId>,
    /// The name of a port that is no port in Neutron, such as the way to a physical network.
    pub other_name: Box<str>,
    pub kind: PortType,
    pub disabled: bool,
    /// The exclusive or of the hashes of `addresses` other than `unknown`, since only whether there are any matters.
    addresses: u64,
    has_unknown_address: bool,
    /// `None` until `ovn-northd` has seen the port.
    pub is_up: Option<bool>,
    /// The addresses of `port_security`, each with the hash of its entry.
    allowed: Vec<(u64, IpNet)>,
    /// The chassis that OVN binds it to. In a live migration, the target follows after a comma.
    requested_chassis: Box<str>,
    /// The port whose trunk it is a subport of.
    pub parent: Option<PortId>,
    external_ids: PackedValues<{ Key::COUNT }>,
}

impl Columns for PortRow {
    fn merge(&mut self, column: &str, diff: &Datum) {
        match column {
            "name" => {
                self.id = text(diff).parse().ok();
                self.other_name = if self.id.is_some() { "" } else { text(diff) }.into();
            }
            "type" => {
                self.kind = match text(diff) {
                    "localnet" => PortType::Localnet,
                    "localport" => PortType::Localport,
                    "" => PortType::Plain,
                    _ => PortType::Other,
                }
            }
            "enabled" => self.disabled = diff.atoms().first().and_then(Atom::as_bool) == Some(false),
            "addresses" => {
                let known = diff.atoms().iter().filter_map(Atom::as_str).filter(|address| *address != "unknown");
                known.for_each(|address| self.addresses ^= xxh3_64(address.as_bytes()));
                self.has_unknown_address ^= diff.atoms().iter().any(|atom| atom.as_str() == Some("unknown"));
            }
            "up" => self.is_up = diff.atoms().first().and_then(Atom::as_bool),
            "port_security" => diff.atoms().iter().filter_map(Atom::as_str).for_each(|it| self.toggle_allowed(it)),
            "parent_name" => self.parent = text(diff).parse().ok(),
            "options" => merge_keys([("requested-chassis", &mut self.requested_chassis)], diff),
            "external_ids" => self.external_ids.merge(|key| key.parse::<Key>().ok().map(|key| key as usize), diff),
            _ => {}
        }
    }
}

impl PortRow {
    fn value(&self, key: Key) -> &str {
        self.external_ids.get(key as usize)
    }

    fn label_values(&self) -> [&str; 3] {
        [Key::Name, Key::DeviceOwner, Key::DeviceId].map(|key| self.value(key))
    }

    fn toggle_allowed(&mut self, entry: &str) {
        let (hash, before) = (xxh3_64(entry.as_bytes()), self.allowed.len());
        self.allowed.retain(|(other, _)| *other != hash);
        if self.allowed.len() == before {
            let range = |word: &str| word.parse().ok().or_else(|| word.parse::<IpAddr>().ok().map(IpNet::from));
            self.allowed.extend(entry.split_whitespace().filter_map(range).map(|range| (hash, range)));
            self.allowed.sort_unstable();
            self.allowed.shrink_to_fit();
        }
    }

    /// Its allowed address pairs.
    pub fn address_pairs(&self) -> impl Iterator<Item = IpNet> {
        self.allowed.iter().map(|(_, range)| *range).filter(|range| self.ips().all(|own| *range != own.into()))
    }

    pub fn has_port_security(&self) -> bool {
        !self.allowed.is_empty()
    }

    pub fn security_groups(&self) -> impl Iterator<Item = SecurityGroupId> {
        self.value(Key::SecurityGroups).split_whitespace().filter_map(|id| id.parse().ok())
    }

    /// The range of the subnet that one of its addresses is on.
    pub fn subnet_range_of(&self, address: IpAddr) -> Option<IpNet> {
        let mut ranges = self.value(Key::Cidrs).split_whitespace().filter_map(|cidr| cidr.parse::<IpNet>().ok());
        ranges.find(|range| range.addr() == address).map(|range| range.trunc())
    }

    /// Only Nova and operators can bind a port, so a tenant cannot fake this.
    pub fn is_bound(&self) -> bool {
        !self.value(Key::Host).is_empty()
    }

    /// Whether it is a server's own interface, and so is down only if nothing answers on it.
    pub fn is_a_servers(&self) -> bool {
        self.kind == PortType::Plain
            && ["compute:", "trunk:"].iter().any(|it| self.value(Key::DeviceOwner).starts_with(it))
    }

    /// The host that it is bound to, or nothing. Neutron's own key can name a former host after a migration.
    pub fn host(&self) -> &str {
        self.requested_chassis.split(',').next().filter(|host| !host.is_empty()).unwrap_or(self.value(Key::Host))
    }

    /// Whether another chassis is taking it over.
    pub fn is_migrating(&self) -> bool {
        self.requested_chassis.contains(',')
    }

    /// Whether its switch would answer ARP and neighbour solicitations for it.
    pub fn is_announced(&self) -> bool {
        self.addresses != 0 && !self.has_unknown_address
    }

    pub fn network(&self) -> Option<NetworkId> {
        network_named(self.value(Key::NetworkName))
    }

    pub fn ips(&self) -> impl Iterator<Item = IpAddr> {
        self.value(Key::Cidrs).split_whitespace().filter_map(address_of)
    }

    pub fn labels(&self) -> PortLabels {
        let [name, device_owner, device_id] = self.label_values();
        PortLabels { name: name.to_string(), device_owner: device_owner.to_string(), device_id: device_id.to_string() }
    }

    pub fn probe_of(&self) -> Option<SubnetId> {
        let [name, device_owner, device_id] = self.label_values();
        probed_subnet(name, device_owner, device_id)
    }

    pub fn vip_of(&self) -> Option<LoadBalancerId> {
        let [name, device_owner, device_id] = self.label_values();
        vip_balancer(device_owner, device_id).or_else(|| ownerless_vip_balancer(name, device_owner, device_id))
    }

    pub fn is_gateway(&self) -> bool {
        self.value(Key::DeviceOwner) == "network:router_gateway"
    }

    /// Such as a router's or the DHCP server's.
    pub fn is_neutrons(&self) -> bool {
        self.value(Key::DeviceOwner).starts_with("network:")
    }

    pub fn project(&self) -> &str {
        self.value(Key::Project)
    }

    /// OVN needs a MAC address to send a probe to.
    pub fn can_be_probed(&self) -> bool {
        self.addresses != 0
    }
}
