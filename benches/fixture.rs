//! A consistent cloud of a given size, and events in it.

use std::collections::{BTreeSet, HashMap};
use std::hint::black_box;
use std::time::Duration;

use ovn_lb_core::octavia::{Change, changed_statuses};
use ovn_lb_core::ovn::{Stored, decode};
use ovn_lb_core::world::Knowledge;
use ovn_lb_core::*;
use ovn_lb_testkit::{Cloud, Database, Port, id};
use ovsdb_proto::{Operation, Updates};

/// A site has a router, two networks with 10 rows in all, and 10 load balancers with 9 rows each.
const ROWS_PER_SITE: u64 = 100;
/// The owner of everything, as of the test kit's ports.
const PROJECT: &str = "project";

pub struct Fixture {
    pub snapshot: String,
    pub northbound: Northbound,
    pub knowledge: Knowledge,
    pub watchers: HashMap<Topic, Vec<LoadBalancerId>>,
    pub sample: LoadBalancer,
    /// The first router gains an interface, and loses it again.
    pub router_event: [String; 2],
    /// One member fails, and recovers.
    pub health_event: [String; 2],
}

fn site(cloud: &mut Cloud, site: u64) -> Vec<LoadBalancer> {
    let of = |number| id(site * 10_000 + number);
    let prefix = |side: u64| format!("10.{}.{}", site / 100, site % 100 * 2 + side);
    let port = |side: u64, host: u64| {
        Port::new(of(1000 + side * 1000 + host), of(side), &format!("{}.{host}/24", prefix(side)))
    };
    let address = |side, host| format!("{}.{host}", prefix(side)).parse::<std::net::IpAddr>().unwrap();
    cloud.add_router(of(9));
    for side in [0, 1] {
        cloud.add_network(of(side));
        cloud.add_subnet(of(10 + side), of(side), &format!("{}.0/24", prefix(side)));
        cloud.set_gateway_ip(of(10 + side), Some(&address(side, 1).to_string()));
        cloud.add_interface(of(9), &port(side, 1), &[of(10 + side)]);
    }
    cloud.put_port(&port(1, 2).probe_of(of(11)));
    let balancer = |number: u64| {
        let (vip_port, pool_id) = (port(0, 10 + number).vip_of(of(100 + number)), PoolId(of(300 + number)));
        cloud.put_port(&vip_port);
        let mut pool = Pool::new(Protocol::Tcp);
        pool.monitor =
            Some(HealthMonitor::new(MonitorId(of(400 + number)), Probe::Connect(Protocol::Tcp), Timing::default()));
        for host in (10 + number * 6..).take(6) {
            cloud.put_port(&port(1, host));
            pool.members.insert(MemberId(of(500 + host)), Member::new(address(1, host), 8080, Some(SubnetId(of(11)))));
        }
        let vip = Vip::new(address(0, 10 + number), PortId(vip_port.id), SubnetId(of(10)), NetworkId(of(0)));
        let mut spec = LoadBalancer::new(LoadBalancerId(of(100 + number)), vip);
        spec.project = Some(PROJECT.into());
        spec.pools.insert(pool_id, pool);
        spec.listeners.insert(ListenerId(of(200 + number)), Listener::new(Protocol::Tcp, 80, Some(pool_id)));
        spec
    };
    (0..10).map(balancer).collect()
}

/// Answers what planning asks Octavia and Neutron. Without that, a load balancer stays off every further network.
fn learn_owners(knowledge: &mut Knowledge, northbound: &Northbound, spec: &LoadBalancer) {
    loop {
        let doubts = render(spec, &Context { knowledge, ..Context::new(northbound) }).unwrap().doubts;
        if doubts.queries.is_empty() {
            assert!(!doubts.is_undecided);
            return;
        }
        for query in doubts.queries {
            let fact = match query {
                Query::LoadBalancer(_) => Fact::of(spec),
                Query::Router(_) => Fact::Router(PROJECT.into()),
                Query::Network(_) => Fact::Network(NetworkFacts { project: PROJECT.into(), has_port_security: true }),
                Query::Public(_) => Fact::Public(false),
                Query::Subnet(_) | Query::SecurityGroup(_) => Fact::Untold,
            };
            knowledge.tenancy.learn(query, fact, Duration::ZERO);
        }
    }
}

/// A member's first answer changes the status that its row holds.
fn store_first_probe(cloud: &mut Cloud, knowledge: &Knowledge, spec: &LoadBalancer) {
    let northbound = Northbound::load(Updates::from_json(&cloud.nb.snapshot())).unwrap();
    let context = Context { knowledge, ..Context::new(&northbound) };
    cloud.nb.transact(&transaction([&diff(&northbound, &render(spec, &context).unwrap())])).unwrap();
}

fn last_two(database: &mut Database) -> [String; 2] {
    database.take_updates().last_chunk().unwrap().clone()
}

impl Fixture {
    pub fn new(rows: u64) -> Self {
        let mut cloud = Cloud::default();
        cloud.nb.monitor(Northbound::monitors());
        cloud.sb.monitor(Southbound::monitors());
        cloud.add_network(id(2));
        let specs: Vec<_> = (0..rows / ROWS_PER_SITE).flat_map(|number| site(&mut cloud, number)).collect();

        let topology = Northbound::load(Updates::from_json(&cloud.nb.snapshot())).unwrap();
        let (mut watchers, mut plans) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        let mut knowledge = Knowledge::default();
        for spec in &specs {
            learn_owners(&mut knowledge, &topology, spec);
            let wanted = render(spec, &Context { knowledge: &knowledge, ..Context::new(&topology) }).unwrap();
            assert!(wanted.duties.values().all(|duty| *duty == Duty::Serving), "{:?}", wanted.duties);
            wanted.topics.iter().for_each(|topic| watchers.entry(*topic).or_default().push(spec.id));
            plans.push(diff(&topology, &wanted));
        }
        let mut operations = transaction(&plans);
        // Each guard would scan the table, and nothing races here.
        operations.retain(|operation| !matches!(operation, Operation::Wait { .. }));
        cloud.nb.transact(&operations).unwrap();
        cloud.run_northd();

        cloud.probe("10.0.1.10", true);
        let southbound = Southbound::load(Updates::from_json(&cloud.sb.snapshot())).unwrap();
        let mut knowledge = Knowledge { southbound, is_southbound_current: true, ..knowledge };
        store_first_probe(&mut cloud, &knowledge, &specs[0]);
        let snapshot = cloud.nb.snapshot();
        let northbound = Northbound::load(Updates::from_json(&snapshot)).unwrap();
        cloud.probe("10.0.1.10", false);
        cloud.probe("10.0.1.10", true);
        cloud.add_interface(id(9), &Port::new(id(3001), id(2), "192.168.0.1/24"), &[id(12)]);
        let extended = Northbound::load(Updates::from_json(&cloud.nb.snapshot())).unwrap();
        learn_owners(&mut knowledge, &extended, &specs[0]);
        cloud.remove_port(id(3001));
        let (router_event, health_event) = (last_two(&mut cloud.nb), last_two(&mut cloud.sb));
        Self { snapshot, northbound, knowledge, watchers, sample: specs[0].clone(), router_event, health_event }
    }
}

pub fn plan(cloud: &Fixture, id: LoadBalancerId, change: &Change) -> Plan {
    let Stored::Marked(base) = decode(&cloud.northbound, id) else { panic!("the rows of {id} are not ours") };
    let context = Context { knowledge: &cloud.knowledge, ..Context::new(&cloud.northbound) };
    let wanted = render(&change.apply(id, Some(base)).unwrap().spec.unwrap(), &context).unwrap();
    black_box(changed_statuses(&wanted.presumed, &wanted.statuses));
    diff(&cloud.northbound, &wanted)
}

/// Plans these load balancers as they are, and returns how many need a write.
pub fn reconcile(cloud: &Fixture, ids: BTreeSet<LoadBalancerId>) -> usize {
    let plans = ids.into_iter().map(|id| plan(cloud, id, &Change::Failover));
    let plans: Vec<_> = plans.filter(|plan| !plan.is_empty()).collect();
    black_box(transaction(&plans));
    plans.len()
}
