//! Neutron: a small fixed topology, and the ports that agents make in it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use async_trait::async_trait;
use ipnet::IpNet;
use ovn_lb_core::ovn::PortLabels;
use ovn_lb_core::upkeep::PortEdit;
use ovn_lb_core::{Fact, FloatingIpId, NetworkFacts, NetworkId, PortId, Query, Subnet, SubnetId};
use ovn_lb_testkit::{self as testkit, FloatingIp, id};
use ovsdb_proto::Uuid;
use tokio::time::sleep;

use super::process::Process;
use super::rig::{Service, State, seconds};
use ovn_lb_runtime::errors::{CallError, Peer};
use ovn_lb_runtime::services::{FixedIp, Network, Neutron, NewPort, Port, PortFilter};

pub const NETWORKS: usize = 3;
pub const ROUTERS: usize = 2;
/// It belongs to another project, which may plug it into `SHARED_NETWORK`.
pub const NEIGHBOURS_ROUTER: usize = 2;
pub const SHARED_NETWORK: usize = 1;
/// Subnet `n` is on network `n`, and this one is network 0's second.
pub const IPV6_SUBNET: usize = 3;
/// It has no DHCP, so only Neutron knows it.
const HIDDEN_SUBNET: usize = 2;
const SERVERS_PER_SUBNET: usize = 3;

pub fn network(number: usize) -> Uuid {
    id(10 + (number % NETWORKS) as u64)
}

pub fn subnet(number: usize) -> SubnetId {
    SubnetId(id(20 + number as u64))
}

pub fn router(number: usize) -> Uuid {
    id(30 + number as u64)
}

pub fn number_of(id: SubnetId) -> usize {
    (0..=IPV6_SUBNET).find(|number| subnet(*number) == id).unwrap()
}

pub fn address(subnet: usize, host: usize) -> String {
    if subnet == IPV6_SUBNET { format!("fd00::{host}") } else { format!("10.{subnet}.{}.{}", host / 256, host % 256) }
}

pub fn cidr(subnet: usize, address: &str) -> String {
    format!("{address}/{}", if subnet == IPV6_SUBNET { 64 } else { 16 })
}

/// Each one's subnet and host number.
pub fn servers() -> impl Iterator<Item = (usize, usize)> {
    (0..=IPV6_SUBNET).flat_map(|subnet| (0..SERVERS_PER_SUBNET).map(move |index| (subnet, 11 + index)))
}

#[derive(Default)]
pub struct Topology {
    /// Router and network.
    pub interfaces: BTreeSet<(usize, usize)>,
    /// The addresses of the servers that have a port.
    pub present: BTreeSet<String>,
    /// The addresses that fail their probes.
    pub failing: BTreeSet<String>,
    /// The addresses of the servers that are switched off.
    pub off: BTreeSet<String>,
    /// Whether the chassis of `MORTAL_NODE` is dead.
    pub is_node_dead: bool,
    pub floating: BTreeMap<PortId, FloatingIp>,
}

/// Servers with the same host number share a chassis.
const MORTAL_NODE: usize = 13;

fn node(host: usize) -> String {
    format!("node{host}")
}

impl Topology {
    pub fn is_on_dead_node(&self, of: &str) -> bool {
        self.is_node_dead && (0..=IPV6_SUBNET).any(|subnet| address(subnet, MORTAL_NODE) == of)
    }
}

fn toggle<T: Ord>(set: &mut BTreeSet<T>, item: T) -> bool {
    !set.remove(&item) && set.insert(item)
}

impl State {
    pub fn lay_out(&mut self) {
        self.edit(|cloud| {
            cloud.restore(&cloud.nb.clone());
            (0..NETWORKS).for_each(|number| cloud.add_network(network(number)));
            (0..=NEIGHBOURS_ROUTER).for_each(|number| cloud.add_router(router(number)));
            for number in (0..=IPV6_SUBNET).filter(|number| *number != HIDDEN_SUBNET) {
                cloud.add_subnet(subnet(number).0, network(number), &cidr(number, &address(number, 0)));
            }
        });
        servers().for_each(|server| self.toggle_server(server));
        self.trace.clear();
    }

    pub fn toggle_server(&mut self, (subnet, host): (usize, usize)) {
        let is_present = toggle(&mut self.topology.present, address(subnet, host));
        self.note(format_args!("{} has a port: {is_present}", address(subnet, host)));
        self.write_server(subnet, host);
    }

    pub fn toggle_power(&mut self, (subnet, host): (usize, usize)) {
        let is_off = toggle(&mut self.topology.off, address(subnet, host));
        self.note(format_args!("{} is off: {is_off}", address(subnet, host)));
        self.write_server(subnet, host);
    }

    pub fn toggle_node(&mut self) {
        self.topology.is_node_dead ^= true;
        self.note(format!("{} is dead: {}", node(MORTAL_NODE), self.topology.is_node_dead));
        self.cloud_changed.notify_one();
    }

    fn write_server(&mut self, subnet: usize, host: usize) {
        let (uuid, address) = (id((1000 + 100 * subnet + host) as u64), address(subnet, host));
        let port = testkit::Port::new(uuid, network(subnet), &cidr(subnet, &address));
        let port = testkit::Port { up: Some(!self.topology.off.contains(&address)), host: node(host), ..port };
        let is_present = self.topology.present.contains(&address);
        self.edit(|cloud| if is_present { cloud.put_port(&port) } else { cloud.remove_port(uuid) });
    }

    pub fn toggle_health(&mut self, (subnet, host): (usize, usize)) {
        let is_failing = toggle(&mut self.topology.failing, address(subnet, host));
        self.note(format_args!("{} fails: {is_failing}", address(subnet, host)));
        self.cloud_changed.notify_one();
    }

    pub fn toggle_interface(&mut self, owner: usize, number: usize) {
        let uuid = id((2000 + 10 * owner + number) as u64);
        let port = testkit::Port::new(uuid, network(number), &cidr(number, &address(number, 1 + owner)));
        let port =
            if owner == NEIGHBOURS_ROUTER { testkit::Port { project: "neighbour".into(), ..port } } else { port };
        let is_added = toggle(&mut self.topology.interfaces, (owner, number));
        self.note(format_args!("router {owner} is on network {number}: {is_added}"));
        self.edit(|cloud| match is_added {
            true => cloud.add_interface(router(owner), &port, &[subnet(number).0]),
            false => cloud.remove_port(uuid),
        });
    }

    pub fn toggle_floating_ip(&mut self, port: PortId) {
        self.note(format_args!("the floating IP of {port} changes"));
        if let Some(floating) = self.topology.floating.remove(&port) {
            return self.edit(|cloud| cloud.remove_floating_ip(floating.id));
        }
        let fixed = self.ports[&port].fixed_ips[0].ip_address.unwrap().to_string();
        let (id, address) = (self.fresh_id(), format!("172.24.{}.{}", self.dice.below(256), self.dice.below(256)));
        let floating = FloatingIp {
            id,
            router: router(0),
            address,
            network: testkit::id(19),
            port: port.0,
            fixed,
            distributed: false,
        };
        self.edit(|cloud| cloud.put_floating_ip(&floating));
        self.topology.floating.insert(port, floating);
    }

    pub fn make_port(&mut self, new: &NewPort) -> Result<Port, CallError> {
        let [FixedIp { subnet_id, ip_address }] = new.fixed_ips;
        let taken: BTreeSet<_> = self.ports.values().flat_map(|port| port.addresses_on(subnet_id)).collect();
        let number = number_of(subnet_id);
        let mut free = (9000..).map(|host| address(number, host).parse::<IpAddr>().unwrap());
        let ip = ip_address.or_else(|| free.find(|ip| !taken.contains(ip))).unwrap();
        if taken.contains(&ip) {
            let (kind, message) = ("IpAddressAlreadyAllocated".into(), format!("{ip} is taken"));
            return Err(CallError::Refused { status: 409, kind, message });
        }
        let (id, labels) = (PortId(self.fresh_id()), new.labels.clone());
        let mut row = testkit::Port::new(id.0, new.network_id.0, &cidr(number, &ip.to_string()));
        row = row.labelled(&labels.name, &labels.device_owner, &labels.device_id);
        row.kind = if labels.device_owner.ends_with(":distributed") { "localport" } else { "" }.into();
        self.note(format_args!("Neutron makes {id}, {}, at {ip}", labels.name));
        self.edit(|cloud| cloud.put_port(&row));
        let fixed_ips = vec![FixedIp { subnet_id, ip_address: Some(ip) }];
        let (project_id, host) = ("project".into(), None);
        let port = Port { id, network_id: new.network_id, project_id, host, labels, fixed_ips, created_at: None };
        self.ports.insert(id, port.clone());
        Ok(port)
    }

    fn remove_port(&mut self, id: PortId) {
        if self.topology.floating.contains_key(&id) {
            self.toggle_floating_ip(id);
        }
        if self.ports.remove(&id).is_some() {
            self.note(format_args!("Neutron deletes {id}"));
            self.edit(|cloud| cloud.remove_port(id.0));
        }
    }
}

impl Process {
    /// Once Neutron has a call, it carries it out, whatever becomes of the caller.
    pub async fn ask_neutron<T: Send + 'static>(
        &self,
        is_late: bool,
        call: impl FnOnce(&mut State) -> Result<T, CallError> + Send + 'static,
    ) -> Result<T, CallError> {
        let (rig, silence) = (self.rig.clone(), CallError::no_answer(Peer::Neutron, "Neutron does not answer"));
        let (is_down, is_late) = rig.with(|state| (state.is_down(Service::Neutron), is_late || state.loses()));
        if is_down {
            rig.pause(50).await;
            return Err(silence);
        }
        // Not a local task, since the agent also asks from tasks of its own.
        let answer = tokio::spawn(self.rig.clone().watch(async move {
            sleep(seconds(if is_late { 6 } else { 0 })).await;
            rig.pause(150).await;
            let outcome = rig.with(call);
            rig.pause(150).await;
            outcome
        }));
        tokio::time::timeout(seconds(5), answer).await.map_err(|_| silence)?.unwrap().unwrap()
    }
}

#[async_trait]
impl Neutron for Process {
    async fn subnet(&self, id: SubnetId) -> Result<Option<Subnet>, CallError> {
        let number = number_of(id);
        let cidr: IpNet = cidr(number, &address(number, 0)).parse().unwrap();
        self.ask_neutron(false, move |_| Ok(Some(Subnet::new(NetworkId(network(number)), cidr)))).await
    }

    async fn network(&self, _: NetworkId) -> Result<Option<Network>, CallError> {
        self.ask_neutron(false, |_| Ok(Some(Network { project_id: "project".into(), is_external: false }))).await
    }

    async fn chassis(&self) -> Result<Vec<(String, bool)>, CallError> {
        let list = |state: &mut State| {
            let hosts = (11..11 + SERVERS_PER_SUBNET)
                .map(|host| (node(host), !state.topology.is_node_dead || host != MORTAL_NODE));
            Ok(hosts.collect())
        };
        self.ask_neutron(false, list).await
    }

    async fn facts(&self, queries: &BTreeSet<Query>) -> Result<BTreeMap<Query, Fact>, CallError> {
        let answer = |query: &Query| match query {
            Query::Router(id) if id.0 == router(NEIGHBOURS_ROUTER) => Some((*query, Fact::Router("neighbour".into()))),
            Query::Router(_) => Some((*query, Fact::Router("project".into()))),
            Query::Network(_) => {
                Some((*query, Fact::Network(NetworkFacts { project: "project".into(), has_port_security: true })))
            }
            Query::Public(id) => Some((*query, Fact::Public(id.0 == testkit::id(19)))),
            Query::Subnet(id) => {
                let gateway = address(number_of(*id), 1).parse().ok();
                let facts =
                    ovn_lb_core::SubnetFacts { project: "project".into(), gateway, allocation_pools: Vec::new() };
                Some((*query, Fact::Subnet(Box::new(facts))))
            }
            Query::LoadBalancer(_) | Query::SecurityGroup(_) => None,
        };
        let facts = queries.iter().filter_map(answer).collect();
        self.ask_neutron(false, |_| Ok(facts)).await
    }

    async fn own_project(&self) -> Result<Option<String>, CallError> {
        Ok(Some("service".into()))
    }

    async fn edit_port(&self, id: PortId, edit: PortEdit) -> Result<(), CallError> {
        self.rig
            .lock()
            .violate(format!("{id} was edited with {edit:?}, though it is no guest's and nothing announces it"));
        Ok(())
    }

    async fn ports(&self, filter: PortFilter<'_>) -> Result<Vec<Port>, CallError> {
        if matches!(filter, PortFilter::Ids([])) {
            return Ok(Vec::new());
        }
        let mut ports: Vec<Port> = self.ask_neutron(false, |state| Ok(state.ports.values().cloned().collect())).await?;
        if self.rig.lock().faults.lists_nothing_until.is_some_and(|until| tokio::time::Instant::now() < until) {
            ports.clear();
        }
        ports.retain(|port| match filter {
            PortFilter::Ids(ids) => ids.contains(&port.id),
            PortFilter::Name(name) => port.labels.name == name,
            PortFilter::Owner(owner) => port.labels.device_owner == owner,
            PortFilter::Device(device) => port.labels.device_id == device,
        });
        Ok(ports)
    }

    async fn create_port(&self, port: &NewPort) -> Result<Port, CallError> {
        self.rig.lock().neutron_writes += 1;
        let (port, is_late) = (port.clone(), std::mem::take(&mut self.rig.lock().faults.late_port));
        self.ask_neutron(is_late, move |state| state.make_port(&port)).await
    }

    async fn claim_port(&self, id: PortId, labels: &PortLabels) -> Result<(), CallError> {
        let state = &mut *self.rig.lock();
        if state.faults.refused == Some(id.0) {
            return Err(CallError::Refused { status: 409, kind: String::new(), message: "not now".into() });
        }
        let old =
            std::mem::replace(&mut state.ports.get_mut(&id).unwrap().labels.device_owner, labels.device_owner.clone());
        if old != PortLabels::LEGACY_PROBE_OWNER {
            state.violate(format!("{id} was claimed, though it is no old release's"));
        }
        Ok(())
    }

    async fn delete_port(&self, id: PortId) -> Result<(), CallError> {
        self.rig.lock().neutron_writes += 1;
        let delete = move |state: &mut State| {
            state.remove_port(id);
            Ok(())
        };
        self.ask_neutron(false, delete).await
    }

    async fn refresh_floating_ip(&self, id: FloatingIpId) -> Result<(), CallError> {
        self.rig.lock().violate(format!("{id} was given back, though no member has a floating IP"));
        Ok(())
    }
}
