//! A small cloud with its replicas, and the load balancer that most tests start from.
//!
//! Network `n` has the ranges `10.0.n.0/24` and `fd00:n::/64`. One router joins `FRONT`, `BACK` and `SIDE`, and has its
//! gateway on `EXTERNAL`. `ISLAND` has no router.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

pub use ovn_lb_core::admit::*;
pub use ovn_lb_core::decide::*;
pub use ovn_lb_core::octavia::*;
pub use ovn_lb_core::ovn::*;
pub use ovn_lb_core::plan::*;
pub use ovn_lb_core::upkeep::*;
pub use ovn_lb_core::world::*;
pub use ovn_lb_core::*;
use ovn_lb_testkit::{Cloud, Columns, FloatingIp, Port, id, row};
use ovsdb_proto::{Datum, Row, Updates};

pub const FRONT: u64 = 1;
pub const BACK: u64 = 2;
pub const SIDE: u64 = 3;
pub const ISLAND: u64 = 4;
pub const EXTERNAL: u64 = 9;
pub const ROUTER: u64 = 31;
pub const OTHER_ROUTER: u64 = 32;

pub type Edit = fn(&mut LoadBalancer);

/// That of every port, unless a test says otherwise.
pub const PROJECT: &str = "project";
pub const TABLE: &str = "Load_Balancer";
pub const CHECKS: &str = "Load_Balancer_Health_Check";
pub const MARKER: &str = "octavia:intent";

const fn fixed(digits: u128) -> Uuid {
    Uuid::from_u128(0x4000_8000_0000_0000_0000 + digits)
}

pub const LB: LoadBalancerId = LoadBalancerId(fixed(0x100));
pub const LISTENER: ListenerId = ListenerId(fixed(0x200));
pub const POOL: PoolId = PoolId(fixed(0x300));
pub const FIRST: MemberId = MemberId(fixed(0x411));
pub const SECOND: MemberId = MemberId(fixed(0x412));
pub const THIRD: MemberId = MemberId(fixed(0x413));
pub const MONITOR: MonitorId = MonitorId(fixed(0x500));

pub fn subnet(network: u64) -> SubnetId {
    SubnetId(id(10 + network))
}

pub fn subnet6(network: u64) -> SubnetId {
    SubnetId(id(20 + network))
}

/// The dual-stack port with this host number.
pub fn port(network: u64, host: u64) -> Port {
    Port::new(id(network * 1000 + host), id(network), &format!("10.0.{network}.{host}/24 fd00:{network}::{host}/64"))
}

pub fn probe_port(network: u64, is_ipv6: bool) -> Port {
    let (host, subnet, cidr) = match is_ipv6 {
        false => (4, subnet(network), format!("10.0.{network}.4/24")),
        true => (6, subnet6(network), format!("fd00:{network}::6/64")),
    };
    Port { cidrs: cidr, ..port(network, host).probe_of(subnet.0) }
}

pub fn member(network: u64, host: u64) -> Member {
    Member::new(format!("10.0.{network}.{host}").parse::<MemberAddress>().unwrap(), 8080, Some(subnet(network)))
}

pub fn member6(network: u64, host: u64) -> Member {
    Member::new(format!("fd00:{network}::{host}").parse::<MemberAddress>().unwrap(), 8080, Some(subnet6(network)))
}

pub fn vip(host: u64) -> Vip {
    let address = format!("10.0.1.{host}").parse().unwrap();
    Vip::new(address, PortId(port(FRONT, host).id), subnet(FRONT), NetworkId(id(FRONT)))
}

pub fn vip6(host: u64) -> Vip {
    let address = format!("fd00:1::{host}").parse().unwrap();
    Vip::new(address, PortId(port(FRONT, host).id), subnet6(FRONT), NetworkId(id(FRONT)))
}

/// `172.24.4.number`, for the port with this host number.
pub fn floating(number: u64, network: u64, host: u64) -> FloatingIp {
    let (address, fixed) = (format!("172.24.4.{number}"), format!("10.0.{network}.{host}"));
    FloatingIp {
        id: id(800 + number),
        router: id(ROUTER),
        address,
        network: id(EXTERNAL),
        port: port(network, host).id,
        fixed,
        distributed: true,
    }
}

/// `10.0.1.10:80` leads to `10.0.2.11:8080` and `10.0.2.12:8080`.
pub fn web() -> LoadBalancer {
    let (mut spec, mut pool) = (LoadBalancer::new(LB, vip(10)), Pool::new(Protocol::Tcp));
    pool.members.extend([(FIRST, member(BACK, 11)), (SECOND, member(BACK, 12))]);
    spec.pools.insert(POOL, pool);
    spec.listeners.insert(LISTENER, Listener::new(Protocol::Tcp, 80, Some(POOL)));
    spec
}

pub fn tcp_monitor(id: MonitorId, timing: Timing) -> HealthMonitor {
    HealthMonitor::new(id, Probe::Connect(Protocol::Tcp), timing)
}

pub fn set_probe(spec: &mut LoadBalancer, probe: Probe) {
    pool(spec).monitor.as_mut().unwrap().probe = probe;
}

pub fn monitored() -> LoadBalancer {
    edited(web(), |spec| pool(spec).monitor = Some(tcp_monitor(MONITOR, Timing::default())))
}

pub fn owned(spec: LoadBalancer) -> LoadBalancer {
    edited(spec, |spec| spec.project = Some(PROJECT.into()))
}

pub fn edited<T>(mut value: T, edit: impl FnOnce(&mut T)) -> T {
    edit(&mut value);
    value
}

/// Adds a UDP listener on port 53, with `THIRD` in its pool.
pub fn add_dns(spec: &mut LoadBalancer) {
    let mut pool = Pool::new(Protocol::Udp);
    pool.members.insert(THIRD, member(BACK, 13));
    spec.pools.insert(PoolId(id(301)), pool);
    spec.listeners.insert(ListenerId(id(201)), Listener::new(Protocol::Udp, 53, Some(PoolId(id(301)))));
}

pub fn pool(spec: &mut LoadBalancer) -> &mut Pool {
    spec.pools.get_mut(&POOL).unwrap()
}

pub fn listener(spec: &mut LoadBalancer) -> &mut Listener {
    spec.listeners.get_mut(&LISTENER).unwrap()
}

pub fn server(spec: &mut LoadBalancer, id: MemberId) -> &mut Member {
    pool(spec).members.get_mut(&id).unwrap()
}

#[derive(Clone)]
pub struct Stage {
    pub cloud: Cloud,
    pub nb: Northbound,
    pub knowledge: Knowledge,
    pub answers: PortAnswers,
    pub settings: Settings,
    /// For the tests that render by themselves. The others get theirs from `decide`.
    pub mandate: Mandate,
    pub now: Duration,
    /// What the updates have touched since this was last emptied.
    pub changes: Affected,
    /// If set, the cloud as the replicas know it; all commits since then arrive as one notification.
    pub seen: Option<Cloud>,
}

impl Stage {
    pub fn new() -> Self {
        let mut cloud = Cloud::default();
        cloud.nb.monitor(Northbound::monitors());
        cloud.sb.monitor(Southbound::monitors());
        let mut world = Self {
            cloud,
            nb: Northbound::default(),
            knowledge: Knowledge { is_southbound_current: true, ..Knowledge::default() },
            answers: PortAnswers::default(),
            settings: Settings::default(),
            mandate: Mandate::default(),
            now: Duration::ZERO,
            changes: Affected::default(),
            seen: None,
        };
        world.knowledge.chassis = Liveness::new([], &world.nb);
        world.knowledge.external_networks = (1..10).map(|number| (NetworkId(id(number)), false)).collect();
        world.offer(false, false);
        for network in [FRONT, BACK, SIDE, ISLAND] {
            world.cloud.add_network(id(network));
            world.cloud.add_subnet(subnet(network).0, id(network), &format!("10.0.{network}.0/24"));
            world.cloud.add_subnet(subnet6(network).0, id(network), &format!("fd00:{network}::/64"));
            world.cloud.set_gateway_ip(subnet(network).0, Some(&format!("10.0.{network}.{ROUTER}")));
        }
        world.cloud.add_physical_network(id(EXTERNAL));
        world.cloud.add_router(id(ROUTER));
        world.cloud.add_router(id(OTHER_ROUTER));
        [FRONT, BACK, SIDE].into_iter().for_each(|network| world.connect(ROUTER, network));
        world.cloud.add_gateway(id(ROUTER), &port(EXTERNAL, ROUTER), &[subnet(EXTERNAL).0]);
        let servers = [11, 12, 13].map(|host| port(BACK, host));
        for port in servers.into_iter().chain([port(FRONT, 10), probe_port(BACK, false), probe_port(BACK, true)]) {
            world.cloud.put_port(&port);
        }
        world.reload();
        world.own_everything();
        world
    }

    /// Says what Northbound's schema offers.
    pub fn offer(&mut self, ipv6_hashing: bool, marks: bool) {
        self.settings.follow_schema(|table, _, _| if table == "QoS" { marks } else { ipv6_hashing });
    }

    pub fn learn(&mut self, query: Query, fact: Fact) {
        self.changes.topics.extend(self.knowledge.tenancy.learn(query, fact, self.now));
    }

    /// One project has all networks, routers and load balancers.
    fn own_everything(&mut self) {
        for network in (1..10).map(|number| NetworkId(id(number))) {
            let facts = NetworkFacts { project: PROJECT.into(), has_port_security: true };
            self.learn(Query::Network(network), Fact::Network(facts));
        }
        for router in [ROUTER, OTHER_ROUTER] {
            self.learn(Query::Router(RouterId(id(router))), Fact::Router(PROJECT.into()));
        }
        self.learn(Query::LoadBalancer(LB), Fact::of(&owned(web())));
        self.changes = Affected::default();
    }

    /// A world in which this load balancer is set up.
    pub fn with(spec: &LoadBalancer) -> Self {
        let mut world = Self::new();
        world.converge(spec);
        world
    }

    /// The interface's host number is the router's number.
    pub fn connect(&mut self, router: u64, network: u64) {
        self.cloud.add_interface(id(router), &port(network, router), &[subnet(network).0, subnet6(network).0]);
    }

    pub fn disconnect(&mut self, router: u64, network: u64) {
        self.cloud.remove_port(port(network, router).id);
    }

    /// Nodes 11 to 13 have the servers with those host numbers. All that are not named are alive.
    pub fn kill_chassis(&mut self, dead: &[u64]) {
        self.sync();
        let agents = [11, 12, 13].map(|host| (format!("node{host}"), !dead.contains(&host)));
        let now = Liveness::new(agents, &self.nb);
        self.changes.topics.extend(now.changes_since(&self.knowledge.chassis).topics);
        self.knowledge.chassis = now;
    }

    pub fn write(&mut self, operations: impl IntoIterator<Item = ovsdb_proto::Operation>) {
        self.cloud.nb.transact(&Vec::from_iter(operations)).unwrap();
        self.sync();
    }

    pub fn start_prober(&mut self, chassis: &str) {
        let prober = prober::Prober::new(chassis, chassis, "1", prober::TRUNKS);
        self.write(self.nb.prober_rows().record(prober::RowName::of_chassis(chassis), &prober));
    }

    /// Gives the prober a port on the network's IPv4 subnet.
    pub fn link_prober(&mut self, network: u64) {
        self.link_prober_over(network, None);
    }

    pub fn link_prober_over(&mut self, network: u64, physical_network: Option<&str>) {
        let berth = prober::berth_for(self.nb.prober_rows(), physical_network);
        self.write(prober::begin_link(self.nb.prober_rows(), subnet(network), physical_network, berth.as_ref()));
        if berth.is_none() {
            return;
        }
        let own = port(network, 7);
        self.cloud.put_port(&own);
        let link = prober::Link::Ready(prober::LinkPort {
            id: PortId(own.id),
            network: NetworkId(id(network)),
            vlan: network as u16,
            mac: "02:02:02:02:02:02".to_owned().try_into().unwrap(),
            address: format!("10.0.{network}.7/24").parse().unwrap(),
        });
        self.write(self.nb.prober_rows().record(prober::RowName::Link(subnet(network)), &link));
    }

    /// Starts afresh from snapshots.
    pub fn reload(&mut self) {
        self.cloud.nb.take_updates();
        self.cloud.sb.take_updates();
        self.nb = Northbound::load(Updates::from_json(&self.cloud.nb.snapshot())).unwrap();
        self.knowledge.southbound = Southbound::load(Updates::from_json(&self.cloud.sb.snapshot())).unwrap();
        self.seen = self.seen.take().map(|_| self.cloud.clone());
    }

    /// Brings the replicas up to date.
    pub fn sync(&mut self) {
        let (mut north, mut south) = (self.cloud.nb.take_updates(), self.cloud.sb.take_updates());
        if let Some(seen) = self.seen.as_mut().filter(|_| north.len() + south.len() > 0) {
            north = self.cloud.nb.updates_since(&seen.nb).into_iter().collect();
            south = self.cloud.sb.updates_since(&seen.sb).into_iter().collect();
            *seen = self.cloud.clone();
        }
        let north = north.iter().map(|json| self.nb.update(Updates::from_json(json), self.now).unwrap());
        let south =
            south.iter().map(|json| self.knowledge.southbound.update(Updates::from_json(json), self.now).unwrap());
        for changes in north.chain(south) {
            self.changes.topics.extend(changes.topics);
            self.changes.touched.extend(changes.touched);
            self.changes.edited.extend(changes.edited);
            self.changes.restored.extend(changes.restored);
        }
    }

    pub fn context(&mut self) -> Context<'_> {
        self.sync();
        Context {
            northbound: &self.nb,
            knowledge: &self.knowledge,
            answers: &self.answers,
            settings: self.settings,
            now: self.now,
        }
    }

    pub fn try_render(&mut self, spec: &LoadBalancer) -> Result<Wanted, Questions> {
        let mandate = self.mandate.clone();
        render_under(spec, &mandate, &self.context())
    }

    pub fn render(&mut self, spec: &LoadBalancer) -> Wanted {
        self.try_render(spec).unwrap()
    }

    /// What an event does with rows that may be wrong.
    pub fn plan_attachments(&mut self, spec: &LoadBalancer) -> Plan {
        let mandate = Mandate { is_provisional: true, ..self.mandate.clone() };
        let wanted = render_under(spec, &mandate, &self.context()).unwrap();
        diff(&self.nb, &wanted)
    }

    pub fn plan(&mut self, spec: &LoadBalancer) -> Plan {
        let wanted = self.render(spec);
        diff(&self.nb, &wanted)
    }

    pub fn commit(&mut self, plan: &Plan) {
        self.cloud.nb.transact(&transaction([plan])).unwrap();
        self.sync();
    }

    /// Plans and commits once, and checks that once is enough.
    pub fn converge(&mut self, spec: &LoadBalancer) -> Wanted {
        let wanted = self.render(spec);
        let plan = diff(&self.nb, &wanted);
        assert_eq!(plan.is_empty(), plan.findings().is_empty());
        self.commit(&plan);
        let next = self.plan(spec);
        assert!(next.is_empty(), "a second plan finds {:?}", next.findings());
        wanted
    }

    /// What Octavia's REST API says about a load balancer that has this spec, and nothing pending.
    pub fn reading(&mut self, spec: &LoadBalancer) -> Reading {
        self.sync();
        let mut graph = crate::graph::graph([""; 5], "");
        graph.spec = Ok(Some(spec.clone()));
        Reading::new(self.nb.fingerprint(LB), Answer::Graph(graph))
    }

    /// Decides, plans and commits.
    pub fn carry_out(&mut self, cause: Cause<'_>, octavia: Option<&Reading>) -> Result<Planned, Obstacle> {
        self.sync();
        let Decision::Proceed(intent) = decide(LB, cause, Evidence::new(&self.nb, octavia)) else {
            panic!("no intent")
        };
        let planned = plan(&intent, &self.context())?;
        self.commit(&planned.plan);
        Ok(planned)
    }

    pub fn sync_with(&mut self, spec: &LoadBalancer) -> Result<Planned, Obstacle> {
        let reading = self.reading(spec);
        self.carry_out(Cause::Sync, Some(&reading))
    }

    /// Lets northd follow the checks, then records the verdicts on hosts of `BACK`.
    pub fn probe(&mut self, verdicts: &[(u64, bool)]) {
        self.cloud.run_northd();
        for (host, is_up) in verdicts {
            assert_ne!(self.cloud.probe(&format!("10.0.2.{host}"), *is_up), 0, "host {host} is not probed");
        }
    }

    pub fn decode(&mut self) -> Stored {
        self.sync();
        decode(&self.nb, LB)
    }

    pub fn row_of(&self, protocol: &str) -> (Uuid, &Row) {
        let is_serving = |row: &Row| !row.map("external_ids").contains_key("octavia:role");
        let rows = self.cloud.nb.named(TABLE, &LB.to_string());
        rows.into_iter().find(|(_, row)| row.text("protocol") == protocol && is_serving(row)).unwrap()
    }

    /// The TCP row.
    pub fn row(&self) -> &Row {
        self.row_of("tcp").1
    }

    pub fn uuid(&self) -> Uuid {
        self.row_of("tcp").0
    }

    pub fn key(&self, key: &str) -> Option<&str> {
        self.row().map("external_ids").get(key).copied()
    }

    pub fn set_key(&mut self, column: &str, key: &str, value: Option<&str>) {
        self.cloud.nb.set_key(TABLE, self.uuid(), column, key, value);
    }

    /// A map column of the TCP row, as `key=value`.
    pub fn entries(&self, column: &str) -> Vec<String> {
        self.row().map(column).iter().map(|(key, value)| format!("{key}={value}")).collect()
    }

    /// The `vip` of each check, sorted.
    pub fn checks(&self) -> Vec<&str> {
        let mut vips: Vec<_> = self.cloud.nb.rows(CHECKS).map(|(_, check)| check.text("vip")).collect();
        vips.sort_unstable();
        vips
    }

    /// Who gets the new connections of one protocol and VIP, in the order of their places.
    pub fn buckets(&mut self, protocol: &str, front: &str) -> Vec<SocketAddr> {
        self.cloud.run_northd();
        let mut rows = self.cloud.nb.rows(TABLE).map(|(_, row)| row);
        let row = rows.find(|row| row.text("protocol") == protocol && row.map("vips").contains_key(front)).unwrap();
        self.cloud.buckets(row, front)
    }

    /// Each backend's part of each VIP's new connections, in thousandths.
    pub fn shares(&self) -> BTreeMap<String, usize> {
        let mut shares = BTreeMap::new();
        for (_, row) in self.cloud.nb.rows(TABLE) {
            for front in
                row.map("vips").into_keys().filter(|it| !it.starts_with("0.0.0.1") && !it.starts_with("[100::"))
            {
                let buckets = self.cloud.buckets(row, front);
                for backend in &buckets {
                    let share = 1000 * buckets.iter().filter(|it| *it == backend).count() / buckets.len();
                    shares.insert(format!("{} {front} {backend}", row.text("protocol")), share);
                }
            }
        }
        shares
    }

    /// Removes what rows keep on purpose of earlier states: the order of lists, and what helper rows remember.
    pub fn forget_history(&mut self) {
        let rows: Vec<_> = self.cloud.nb.rows(TABLE).map(|(uuid, row)| (uuid, row.text("name").to_owned())).collect();
        for (uuid, name) in rows {
            if name.ends_with("-helper") {
                self.cloud.nb.delete(TABLE, uuid);
            } else {
                self.cloud.nb.update(TABLE, uuid, row([("vips", Datum::Map(Vec::new()))]));
                self.cloud.nb.set_key(TABLE, uuid, "external_ids", "octavia:places", None);
            }
        }
        self.sync();
    }

    /// All that Northbound holds for load balancers, without the uuids of their rows.
    pub fn picture(&self) -> BTreeSet<String> {
        let nb = &self.cloud.nb;
        let inline = |row: &Row, column: &str, table: &str| {
            let children = row.uuids(column).into_iter().map(|child| format!("{:?}", nb.row(table, child).unwrap()));
            let rest: Vec<_> = row.iter().filter(|(name, _)| *name != column).collect();
            format!("{rest:?} {:?}", children.collect::<BTreeSet<_>>())
        };
        let balancer = |(uuid, row)| format!("{} {:?}", inline(row, "health_check", CHECKS), self.cloud.carriers(uuid));
        nb.rows(TABLE).map(balancer).chain(nb.rows("Port_Group").map(|(_, row)| inline(row, "acls", "ACL"))).collect()
    }
}

pub fn replace_members(pool: PoolId, members: BTreeMap<MemberId, Member>) -> Change {
    Change::ReplaceMembers { pool, members, without_subnet: [].into() }
}
