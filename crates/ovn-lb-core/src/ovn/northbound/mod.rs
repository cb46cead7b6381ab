//! The model of OVN's Northbound database, with its indexes.

mod carriers;
pub(crate) mod gate;
mod housekeeping;
pub(crate) mod leavers;
pub(crate) mod port;
pub(crate) mod probes;
pub(crate) mod query;
mod recent;
pub(crate) mod rows;
mod update;

use std::net::IpAddr;

use ovsdb_proto::{Condition, Datum, Monitor};

use self::gate::GateRow;
use self::port::PortRow;
pub use self::query::Fingerprint;
use self::recent::Recent;
use self::rows::{
    AclRow, BalancerRow, CarrierRow, CheckRow, DhcpRow, GlobalRow, GroupRow, NatRow, RouterPortRow, VersionRow,
};
use super::format::keys;
use super::prober_rows::ProberRows;
use super::replica::{Index, References, Table};
use crate::spec::{LoadBalancerId, NetworkId, PoolId, PortId, SubnetId};

/// A replica of the tables that load balancers depend on.
///
/// Every lookup goes through an index, so planning one load balancer costs the same in any cloud.
///
/// ```
/// use ovn_lb_core::Northbound;
/// use ovsdb_proto::Updates;
///
/// let snapshot = r#"{"Load_Balancer": {"11111111-1111-4111-8111-111111111111":
///     {"initial": {"name": "5a1d0c1e-0000-4000-8000-000000000001"}}}}"#;
/// assert_eq!(Northbound::load(Updates::from_json(snapshot))?.load_balancers().len(), 1);
/// # Ok::<(), ovn_lb_core::ReplicaError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Northbound {
    tables: Tables,
    columns: ReferenceColumns,
    by: Indexes,
    prober: ProberRows,
    recent: Recent,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Tables {
    global: Table<GlobalRow>,
    balancers: Table<BalancerRow>,
    /// Apart from the rows, since a new version alone is no edit.
    balancer_versions: Table<VersionRow>,
    checks: Table<CheckRow>,
    switches: Table<CarrierRow>,
    routers: Table<CarrierRow>,
    ports: Table<PortRow>,
    router_ports: Table<RouterPortRow>,
    nats: Table<NatRow>,
    dhcp: Table<DhcpRow>,
    groups: Table<GroupRow>,
    acls: Table<AclRow>,
    /// Policies and QoS rules.
    gates: Table<GateRow>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct ReferenceColumns {
    checks: References,
    /// `load_balancer` of both switches and routers.
    carried: References,
    switch_ports: References,
    router_ports: References,
    group_ports: References,
    group_acls: References,
    /// `policies` of routers, and `qos_rules` of switches.
    gates: References,
}

/// Each index but `localnet` is a function of single rows, so the order of a notification's tables does not matter.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Indexes {
    balancer_id: Index<LoadBalancerId>,
    balancer_pool: Index<PoolId>,
    balancer_member: Index<(SubnetId, IpAddr)>,
    /// By the subnet of a member, and the address that its probes come from.
    balancer_probe_source: Index<(SubnetId, IpAddr)>,
    balancer_mapped_port: Index<PortId>,
    excerpt_balancer: Index<LoadBalancerId>,
    switch_network: Index<NetworkId>,
    /// The part of `switch_ports` that leads to physical networks.
    localnet: References,
    port_id: Index<PortId>,
    port_address: Index<(NetworkId, IpAddr)>,
    port_probed_subnet: Index<SubnetId>,
    port_balancer: Index<LoadBalancerId>,
    port_with_pairs: Index<NetworkId>,
    gateway_network: Index<NetworkId>,
    router_port_id: Index<PortId>,
    /// Without known gateways, of which an external network may have thousands.
    router_port_network: Index<NetworkId>,
    router_port_subnet: Index<SubnetId>,
    nat_port: Index<PortId>,
    nat_external_ip: Index<IpAddr>,
    dhcp_subnet: Index<SubnetId>,
    group_balancer: Index<LoadBalancerId>,
    gate_balancer: Index<LoadBalancerId>,
}

impl Northbound {
    /// The tables and columns to monitor.
    pub fn monitors() -> Vec<Monitor> {
        let ours = |mut monitor: Monitor| {
            monitor.conditions.push(Condition::includes("external_ids", Datum::map([keys::OWNER])));
            monitor
        };
        let balancer = [
            "name",
            "protocol",
            "vips",
            "ip_port_mappings",
            "external_ids",
            "options",
            "selection_fields",
            "health_check",
            "_version",
        ];
        vec![
            Monitor::new(rows::GLOBAL, &["options"]),
            Monitor::new(rows::BALANCER, &balancer),
            Monitor::new(rows::CHECK, &["vip", "options", "external_ids"]),
            Monitor::new(rows::SWITCH, &["name", "ports", "load_balancer", "qos_rules"]),
            Monitor::new(rows::ROUTER, &["name", "ports", "load_balancer", "policies"]),
            Monitor::new(
                rows::SWITCH_PORT,
                &[
                    "name",
                    "type",
                    "enabled",
                    "up",
                    "addresses",
                    "port_security",
                    "parent_name",
                    "options",
                    "external_ids",
                ],
            ),
            Monitor::new(rows::ROUTER_PORT, &["name", "networks", "external_ids"]),
            Monitor::new(
                rows::NAT,
                &["type", "external_ip", "logical_ip", "logical_port", "external_mac", "external_ids"],
            ),
            Monitor::new(rows::DHCP, &["cidr", "options", "external_ids"]),
            ours(Monitor::new(rows::GROUP, &["name", "ports", "acls", "external_ids"])),
            ours(Monitor::new(rows::ACL, &["direction", "action", "match", "priority", "tier", "options"])),
            ours(Monitor::new(rows::POLICY, &["priority", "match", "action", "external_ids"])),
            ours(Monitor::new(rows::QOS, &["priority", "match", "action", "external_ids"])),
            ProberRows::monitor(),
        ]
    }

    /// The part of [`monitors`](Self::monitors) that [`fingerprint`](Self::fingerprint) reads, which loads much sooner.
    pub fn fingerprint_monitors() -> Vec<Monitor> {
        Self::monitors().into_iter().filter(|it| [rows::BALANCER, rows::CHECK].contains(&it.table.as_str())).collect()
    }

    /// What agents and probers tell each other.
    pub fn prober_rows(&self) -> &ProberRows {
        &self.prober
    }
}
