//! What Neutron's OVN driver writes. Each call is one transaction, and takes Neutron's ids.

use ovsdb_proto::{Atom, Condition, Datum, Mutation, Mutator, Operation, Row, Uuid};

use crate::{Cloud, Columns, row};

const SWITCH: &str = "Logical_Switch";
const ROUTER: &str = "Logical_Router";
const PORT: &str = "Logical_Switch_Port";
const ROUTER_PORT: &str = "Logical_Router_Port";
const DHCP: &str = "DHCP_Options";
const NAT: &str = "NAT";

/// A Neutron port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    pub id: Uuid,
    pub network: Uuid,
    /// Addresses with their prefix lengths, separated by spaces.
    pub cidrs: String,
    pub name: String,
    pub device_owner: String,
    pub device_id: String,
    pub project: String,
    /// The switch port's `type`.
    pub kind: String,
    pub enabled: bool,
    /// If not, `addresses` is only `unknown`, and OVN cannot probe the port.
    pub has_mac: bool,
    /// `None` until northd has seen the port.
    pub up: Option<bool>,
    pub host: String,
    /// Its allowed address pairs, separated by spaces.
    pub pairs: String,
    pub has_port_security: bool,
    /// Separated by spaces.
    pub security_groups: String,
}

impl Port {
    /// A server's port.
    pub fn new(id: Uuid, network: Uuid, cidrs: &str) -> Self {
        let (name, device_id, kind, up, host, pairs) = Default::default();
        let (cidrs, device_owner, project) = (cidrs.into(), "compute:nova".into(), "project".into());
        Self {
            id,
            network,
            cidrs,
            name,
            device_owner,
            device_id,
            project,
            kind,
            enabled: true,
            has_mac: true,
            up,
            host,
            pairs,
            has_port_security: true,
            security_groups: String::new(),
        }
    }

    #[must_use]
    pub fn labelled(self, name: &str, device_owner: &str, device_id: &str) -> Self {
        Self { name: name.into(), device_owner: device_owner.into(), device_id: device_id.into(), ..self }
    }

    /// Labels it as the load balancer's VIP port.
    #[must_use]
    pub fn vip_of(self, balancer: Uuid) -> Self {
        self.labelled(&format!("ovn-lb-vip-{balancer}"), "ovn-lb:vip", &format!("lb-{balancer}"))
    }

    /// Labels it as the subnet's probe port.
    #[must_use]
    pub fn probe_of(self, subnet: Uuid) -> Self {
        let name = format!("ovn-lb-hm-{subnet}");
        Self { kind: "localport".into(), ..self.labelled(&name, "ovn-lb-hm:distributed", &name) }
    }

    fn columns(&self) -> Row {
        let ips = self.cidrs.split_whitespace().filter_map(|cidr| cidr.split('/').next());
        let address = std::iter::once("fa:16:3e:00:00:01").chain(ips).collect::<Vec<_>>().join(" ");
        let ids = [
            ("neutron:cidrs", self.cidrs.clone()),
            ("neutron:device_id", self.device_id.clone()),
            ("neutron:device_owner", self.device_owner.clone()),
            ("neutron:host_id", self.host.clone()),
            ("neutron:network_name", format!("neutron-{}", self.network)),
            ("neutron:port_name", self.name.clone()),
            ("neutron:project_id", self.project.clone()),
            ("neutron:security_group_ids", self.security_groups.clone()),
        ];
        row([
            ("name", self.id.to_string().into()),
            ("type", self.kind.as_str().into()),
            ("enabled", self.enabled.into()),
            ("up", Datum::set(self.up)),
            ("port_security", Datum::set(self.has_port_security.then(|| format!("{address} {}", self.pairs)))),
            ("addresses", if self.has_mac { address.into() } else { "unknown".into() }),
            ("external_ids", Datum::map(ids)),
        ])
    }
}

/// A floating IP that is associated with a port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FloatingIp {
    pub id: Uuid,
    pub router: Uuid,
    pub address: String,
    /// The network that the address is from.
    pub network: Uuid,
    pub port: Uuid,
    pub fixed: String,
    /// Whether its NAT row has an `external_mac`.
    pub distributed: bool,
}

/// Derived from Neutron's id, so that rows are found without a scan, yet never equal to it.
fn uuid_in(table: &str, id: Uuid) -> Uuid {
    let salt = table.bytes().fold(1_u32, |salt, byte| salt.wrapping_mul(31).wrapping_add(byte.into()));
    Uuid::from_u128(id.as_u128() ^ (u128::from(salt) << 96))
}

pub(crate) fn link(table: &str, id: Uuid, column: &str, mutator: Mutator, child: impl Into<Atom>) -> Operation {
    Operation::Mutate {
        table: table.into(),
        conditions: vec![Condition::uuid(uuid_in(table, id))],
        mutations: vec![Mutation { column: column.into(), mutator, value: child.into().into() }],
    }
}

fn unlink(table: &str, column: &str, child: Uuid) -> Operation {
    Operation::Mutate {
        table: table.into(),
        conditions: vec![Condition::includes(column, child)],
        mutations: vec![Mutation { column: column.into(), mutator: Mutator::Delete, value: child.into() }],
    }
}

impl Cloud {
    /// Inserts or overwrites rows, at most one in each table, then runs `links`.
    fn put<const N: usize>(&mut self, rows: [(&str, Uuid, Row); N], links: Vec<Operation>) {
        let names = rows.iter().map(|(table, id, _)| (table.to_string(), uuid_in(table, *id))).collect();
        let writes = rows.map(|(table, id, row)| match (uuid_in(table, id), table.to_owned()) {
            (uuid, table) if self.nb.row(&table, uuid).is_some() => {
                Operation::Update { table, conditions: vec![Condition::uuid(uuid)], row }
            }
            (_, table) => Operation::Insert { uuid_name: Some(table.clone()), table, row },
        });
        self.nb.transact_choosing(&writes.into_iter().chain(links).collect::<Vec<_>>(), names).unwrap();
    }

    pub fn add_network(&mut self, id: Uuid) {
        self.put([(SWITCH, id, row([("name", format!("neutron-{id}").into())]))], Vec::new());
    }

    /// A network with a `localnet` port. On an existing network, this adds the port.
    pub fn add_physical_network(&mut self, id: Uuid) {
        let switch = row([("name", format!("neutron-{id}").into())]);
        let port = row([("name", format!("provnet-{id}").into()), ("type", "localnet".into())]);
        let links = vec![link(SWITCH, id, "ports", Mutator::Insert, uuid_in(PORT, id))];
        self.put([(SWITCH, id, switch), (PORT, id, port)], links);
    }

    pub fn remove_network(&mut self, id: Uuid) {
        self.nb.delete(SWITCH, uuid_in(SWITCH, id));
    }

    /// A subnet with DHCP. One without has no row, and shows only in a router interface's `neutron:subnet_ids`.
    pub fn add_subnet(&mut self, id: Uuid, network: Uuid, cidr: &str) {
        let ids = Datum::map([("subnet_id", id.to_string()), ("neutron:network_id", network.to_string())]);
        self.put([(DHCP, id, row([("cidr", cidr.into()), ("external_ids", ids)]))], Vec::new());
    }

    /// What a subnet's DHCP says of its `gateway_ip`.
    pub fn set_gateway_ip(&mut self, subnet: Uuid, address: Option<&str>) {
        self.nb.set_key(DHCP, uuid_in(DHCP, subnet), "options", "router", address);
    }

    /// Also what switching off a subnet's DHCP does.
    pub fn remove_subnet(&mut self, id: Uuid) {
        self.nb.delete(DHCP, uuid_in(DHCP, id));
    }

    /// Creates or updates a port.
    pub fn put_port(&mut self, port: &Port) {
        let links = vec![link(SWITCH, port.network, "ports", Mutator::Insert, uuid_in(PORT, port.id))];
        self.put([(PORT, port.id, port.columns())], links);
    }

    /// Removes any port, also a router's interface or gateway.
    pub fn remove_port(&mut self, id: Uuid) {
        let unlinks = [unlink(SWITCH, "ports", uuid_in(PORT, id)), unlink(ROUTER, "ports", uuid_in(ROUTER_PORT, id))];
        self.nb.transact(&unlinks).unwrap();
    }

    /// The switch port of a Neutron port.
    pub fn port(&self, id: Uuid) -> Option<&Row> {
        self.nb.row(PORT, uuid_in(PORT, id))
    }

    pub fn add_router(&mut self, id: Uuid) {
        self.put([(ROUTER, id, row([("name", format!("neutron-{id}").into())]))], Vec::new());
    }

    /// Creates or updates a router's interface.
    pub fn add_interface(&mut self, router: Uuid, port: &Port, subnets: &[Uuid]) {
        self.connect(router, port, subnets, "network:router_interface", "False");
    }

    pub fn add_gateway(&mut self, router: Uuid, port: &Port, subnets: &[Uuid]) {
        self.connect(router, port, subnets, "network:router_gateway", "True");
    }

    /// Drops `neutron:is_ext_gw` from a router's port, which Neutron did not write before release 24.
    pub fn unlabel_router_port(&mut self, port: Uuid) {
        self.nb.set_key(ROUTER_PORT, uuid_in(ROUTER_PORT, port), "external_ids", "neutron:is_ext_gw", None);
    }

    fn connect(&mut self, router: Uuid, port: &Port, subnets: &[Uuid], owner: &str, is_gateway: &str) {
        let peer = Port { kind: "router".into(), ..port.clone().labelled("", owner, &router.to_string()) };
        let ids = [
            ("neutron:is_ext_gw", is_gateway.into()),
            ("neutron:network_name", format!("neutron-{}", port.network)),
            ("neutron:subnet_ids", subnets.iter().map(Uuid::to_string).collect::<Vec<_>>().join(" ")),
        ];
        let columns = row([
            ("name", format!("lrp-{}", port.id).into()),
            ("networks", Datum::set(port.cidrs.split_whitespace())),
            ("external_ids", Datum::map(ids)),
        ]);
        let links = vec![
            link(SWITCH, port.network, "ports", Mutator::Insert, uuid_in(PORT, port.id)),
            link(ROUTER, router, "ports", Mutator::Insert, uuid_in(ROUTER_PORT, port.id)),
        ];
        self.put([(PORT, port.id, peer.columns()), (ROUTER_PORT, port.id, columns)], links);
    }

    /// Associates a floating IP, or rewrites its NAT row.
    pub fn put_floating_ip(&mut self, floating: &FloatingIp) {
        let ids = [
            ("neutron:fip_id", floating.id.to_string()),
            ("neutron:fip_port_id", floating.port.to_string()),
            ("neutron:fip_network_id", floating.network.to_string()),
        ];
        let columns = row([
            ("type", "dnat_and_snat".into()),
            ("external_ip", floating.address.as_str().into()),
            ("logical_ip", floating.fixed.as_str().into()),
            ("logical_port", floating.port.to_string().into()),
            ("external_mac", Datum::set(floating.distributed.then_some("fa:16:3e:00:00:02"))),
            ("external_ids", Datum::map(ids)),
        ]);
        let links = vec![link(ROUTER, floating.router, "nat", Mutator::Insert, uuid_in(NAT, floating.id))];
        self.put([(NAT, floating.id, columns)], links);
    }

    pub fn remove_floating_ip(&mut self, id: Uuid) {
        self.nb.transact(&[unlink(ROUTER, "nat", uuid_in(NAT, id))]).unwrap();
    }

    /// The NAT row of a floating IP.
    pub fn nat(&self, id: Uuid) -> Option<&Row> {
        self.nb.row(NAT, uuid_in(NAT, id))
    }

    /// Attaches a `Load_Balancer` row to a network's switch or to a router, or detaches it.
    pub fn set_attached(&mut self, carrier: Uuid, row: Uuid, attached: bool) {
        let mutator = if attached { Mutator::Insert } else { Mutator::Delete };
        self.nb.transact(&[SWITCH, ROUTER].map(|table| link(table, carrier, "load_balancer", mutator, row))).unwrap();
    }

    /// The networks and routers that carry a `Load_Balancer` row, sorted.
    pub fn carriers(&self, row: Uuid) -> Vec<Uuid> {
        let all = self.nb.rows(SWITCH).chain(self.nb.rows(ROUTER)).map(|(_, carrier)| carrier);
        let carrying = all.filter(|carrier| carrier.uuids("load_balancer").contains(&row));
        let mut ids: Vec<Uuid> = carrying.map(|it| it.text("name")["neutron-".len()..].parse().unwrap()).collect();
        ids.sort_unstable();
        ids
    }
}
