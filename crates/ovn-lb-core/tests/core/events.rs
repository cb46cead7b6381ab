//! A load balancer that is planned again only when it is woken ends up as it would after a fresh start.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ovn_lb_testkit::{Columns, id, row};
use ovsdb_proto::Datum;

use crate::generate::{Dice, check, render_with_ports, steps};
use crate::stage::*;

const PROBES: &str = "Service_Monitor";

#[derive(Clone)]
struct Agent {
    world: Stage,
    /// What Octavia has.
    specs: BTreeMap<LoadBalancerId, LoadBalancer>,
    last: BTreeMap<LoadBalancerId, Wanted>,
    dirty: BTreeSet<LoadBalancerId>,
    /// The servers that do not answer.
    down: BTreeSet<String>,
}

impl Agent {
    /// Two load balancers that share a backend.
    fn new() -> Self {
        let first = edited(monitored(), |spec| {
            spec.additional_vips.insert(vip6(10));
            server(spec, SECOND).backup = true;
            listener(spec).allowed_cidrs.insert("10.0.0.0/8".parse().unwrap());
        });
        let (mut second, mut pool) = (LoadBalancer::new(LoadBalancerId(id(101)), vip(20)), Pool::new(Protocol::Tcp));
        pool.members.extend([(MemberId(id(421)), member(BACK, 11)), (MemberId(id(422)), member(ISLAND, 12))]);
        pool.monitor = Some(tcp_monitor(MonitorId(id(510)), Timing::default()));
        second.pools.insert(PoolId(id(310)), pool);
        second.listeners.insert(ListenerId(id(210)), Listener::new(Protocol::Tcp, 90, Some(PoolId(id(310)))));
        let specs = BTreeMap::from([first, second].map(|spec| (spec.id, owned(spec))));
        let (world, dirty) = (Stage::new(), specs.keys().copied().collect());
        let mut agent = Self { world, dirty, specs, last: BTreeMap::new(), down: BTreeSet::new() };
        agent.world.mandate.shown.is_followed = true;
        agent.world.start_prober("east");
        agent.world.link_prober(BACK);
        agent.world.link_prober(FRONT);
        agent.drain();
        agent
    }

    fn wake(&mut self) {
        self.world.sync();
        let changes = std::mem::take(&mut self.world.changes);
        for (id, wanted) in &self.last {
            let has_expired = wanted.expires.is_some_and(|at| at <= self.world.now);
            if has_expired || changes.touched.contains(id) || !changes.topics.is_disjoint(&wanted.topics) {
                self.dirty.insert(*id);
            }
        }
    }

    fn show(&mut self, id: LoadBalancerId) {
        self.world.mandate.shown.statuses =
            self.last.get(&id).map(|wanted| wanted.statuses.clone()).unwrap_or_default();
    }

    fn reconcile(&mut self, id: LoadBalancerId) {
        self.show(id);
        let wanted = render_with_ports(&mut self.world, &self.specs[&id]);
        self.wake();
        self.dirty.remove(&id);
        self.world.commit(&diff(&self.world.nb, &wanted));
        assert_eq!(decode(&self.world.nb, id), Stored::Marked(self.specs[&id].clone()));
        self.last.insert(id, wanted);
    }

    /// Works until nobody is awake. Returns whether anybody was.
    fn drain(&mut self) -> bool {
        for round in 0..12 {
            self.wake();
            let Some(id) = self.dirty.first().copied() else { return round > 0 };
            self.reconcile(id);
        }
        panic!("the load balancers keep waking each other");
    }

    fn assert_nobody_overslept(&mut self) {
        for (id, spec) in self.specs.clone() {
            self.show(id);
            let wanted = self.world.render(&spec);
            assert_eq!(diff(&self.world.nb, &wanted).findings(), []);
            assert_eq!(wanted.statuses, self.last[&id].statuses);
        }
    }

    fn probe(&mut self) {
        let cloud = &mut self.world.cloud;
        cloud.run_northd();
        let addresses: BTreeSet<_> = cloud.sb.rows(PROBES).map(|(_, row)| row.text("ip").to_owned()).collect();
        for address in addresses {
            cloud.probe(&address, !self.down.contains(&address));
        }
        self.world.sync();
        for id in self.specs.keys() {
            for (member, order) in Vec::from_iter(self.world.nb.prober_rows().orders(*id)) {
                let verdict = match self.down.contains(&order.address.to_string()) {
                    true => prober::Verdict::Failing("503".into()),
                    false => prober::Verdict::Passing,
                };
                self.world.write([prober::Verdict::write(*id, [(member, &verdict)])]);
            }
        }
    }

    /// Lets time pass and probes run until nothing changes any more.
    fn settle(&mut self) {
        for _ in 0..8 {
            self.world.now += Duration::from_secs(60);
            self.probe();
            if !self.drain() {
                return self.assert_nobody_overslept();
            }
        }
        panic!("probes and plans never come to rest");
    }

    fn forget_probes_of_servers_that_are_down(&mut self) {
        let Stage { cloud, knowledge: Knowledge { chassis, .. }, .. } = &mut self.world;
        let is_on_dead_chassis = |port: &ovsdb_proto::Row| chassis.is_dead(port.map("external_ids")["neutron:host_id"]);
        let is_down = |row: &ovsdb_proto::Row| {
            let port = cloud.port(row.text("logical_port").parse().unwrap());
            port.is_some_and(|port| port.get("up") == Some(&false.into()) || is_on_dead_chassis(port))
        };
        let stale = Vec::from_iter(cloud.sb.rows(PROBES).filter(|(_, row)| is_down(row)).map(|(uuid, _)| uuid));
        for uuid in stale {
            cloud.sb.update(PROBES, uuid, row([("status", Datum::Set(Vec::new()))]));
        }
        self.drain();
    }

    fn drift(&mut self, dice: &mut Dice) {
        let cloud = &mut self.world.cloud;
        let Some(uuid) = dice.pick(cloud.nb.rows(TABLE).map(|(uuid, _)| uuid)) else { return };
        let (group, check) = (dice.pick(cloud.nb.rows("Port_Group")), dice.pick(cloud.nb.rows(CHECKS)));
        match (dice.below(6), group.map(|(uuid, _)| uuid), check.map(|(uuid, _)| uuid)) {
            (0, ..) => cloud.nb.delete(TABLE, uuid),
            (1, ..) => cloud.nb.update(TABLE, uuid, row([(dice.of(["vips", "ip_port_mappings"]), Datum::Map(vec![]))])),
            (2, Some(group), _) => cloud.nb.update("Port_Group", group, row([("acls", Datum::Set(vec![]))])),
            (3, _, Some(check)) => cloud.nb.update(CHECKS, check, row([("vip", "10.9.9.9:1".into())])),
            _ => {
                let carrier = dice.of([FRONT, SIDE, ISLAND, EXTERNAL, ROUTER, OTHER_ROUTER]);
                cloud.set_attached(id(carrier), uuid, dice.one_in(2));
            }
        }
    }

    fn step(&mut self, mut dice: Dice) {
        let id = *dice.pick(self.specs.keys()).unwrap();
        match dice.below(16) {
            0 | 1 => {
                if let Some(change) = dice.change(&self.specs[&id]) {
                    let mut spec = change.apply(id, self.specs.remove(&id)).unwrap().spec.unwrap();
                    if let Change::SetMonitor(pool, _) = change
                        && dice.one_in(2)
                    {
                        spec.pools.get_mut(&pool).unwrap().monitor.as_mut().unwrap().probe = Probe::Check(Check::Ping);
                    }
                    self.specs.insert(id, spec);
                    self.reconcile(id);
                }
            }
            2..=7 => dice.disturb(&mut self.world),
            8 | 9 => {
                let (network, host) = dice.place();
                for address in [format!("10.0.{network}.{host}"), format!("fd00:{network}::{host}")] {
                    if !self.down.remove(&address) {
                        self.down.insert(address);
                    }
                }
                self.probe();
            }
            10 => self.world.cloud.run_northd(),
            11 => self.world.now += Duration::from_secs(dice.of([1, 4, 10])),
            12 => self.drift(&mut dice),
            13 => self.wake(),
            _ => {
                self.drain();
                self.assert_nobody_overslept();
            }
        }
    }

    /// A member without a port may show as either `OFFLINE` or `ERROR`.
    fn statuses(&self) -> Statuses {
        let mut all = Statuses::new();
        for wanted in self.last.values() {
            all.extend(&wanted.statuses);
            let portless = wanted.duties.iter().filter(|(_, duty)| **duty == Duty::NoPort);
            all.extend(portless.map(|(id, _)| (Object::Member(*id), OperatingStatus::Error)));
        }
        all
    }
}

#[test]
fn any_order_of_events_ends_as_a_fresh_start_does() {
    let start = Agent::new();
    check(48, steps(50), |steps| {
        let mut agent = start.clone();
        agent.world.seen = (steps.len() % 2 == 0).then(|| agent.world.cloud.clone());
        agent.world.cloud.monitors_start_offline = steps.len() % 3 == 0;
        steps.into_iter().for_each(|dice| agent.step(dice));
        agent.settle();

        let mut fresh = Agent { last: BTreeMap::new(), dirty: agent.specs.keys().copied().collect(), ..agent.clone() };
        for id in agent.specs.keys() {
            fresh.world.commit(&diff_deletion(&fresh.world.nb, *id));
        }
        fresh.world.cloud.run_northd();
        fresh.world.reload();
        fresh.drain();
        fresh.settle();
        assert_eq!(agent.statuses(), fresh.statuses());

        // Extra attachments are history that is kept on purpose.
        agent.world.mandate.prunes = true;
        agent.dirty.extend(agent.specs.keys());
        agent.drain();
        // So is a failed member that stays in `vips` because OVN has had a probe of it. New probes take that away.
        for agent in [&mut agent, &mut fresh] {
            agent.forget_probes_of_servers_that_are_down();
        }
        assert_eq!(agent.world.shares(), fresh.world.shares());
        for agent in [&mut agent, &mut fresh] {
            agent.world.forget_history();
            agent.drain();
        }
        assert_eq!(&agent.world.picture() ^ &fresh.world.picture(), BTreeSet::new());
    });
}

#[test]
fn events_elsewhere_wake_nobody() {
    let mut world = Stage::with(&monitored());
    let topics = world.render(&monitored()).topics;
    world.changes = Affected::default();
    world.cloud.put_port(&port(BACK, 50));
    world.cloud.put_floating_ip(&floating(1, BACK, 50));
    world.connect(OTHER_ROUTER, ISLAND);
    world.cloud.add_gateway(id(OTHER_ROUTER), &port(EXTERNAL, OTHER_ROUTER), &[]);
    world.sync();
    assert!(!world.changes.topics.is_empty() && world.changes.topics.is_disjoint(&topics));
    assert_eq!(world.changes.touched, [].into());
}

#[test]
fn only_the_writes_of_others_count_as_edits() {
    let mut world = Stage::with(&monitored());
    world.converge(&edited(monitored(), add_dns));
    world.converge(&edited(web(), |spec| server(spec, FIRST).weight = 2));
    assert_eq!((&world.changes.touched, &world.changes.edited), (&[LB].into(), &[].into()));
    world.set_key("external_ids", "enabled", Some("False"));
    world.sync();
    assert_eq!(world.changes.edited, [LB].into());
}

#[test]
fn a_failed_probe_leads_to_its_load_balancer() {
    let mut world = Stage::with(&monitored());
    for (is_up, expected) in [(true, vec![]), (false, vec![LB])] {
        world.probe(&[(11, is_up)]);
        world.reload();
        let failing = world.nb.load_balancers_with_members_at(&world.knowledge.southbound.failed_addresses());
        assert_eq!(Vec::from_iter(failing), expected);
    }
}
