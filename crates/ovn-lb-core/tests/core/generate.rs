//! Random requests and events. A case is a list of steps, each a few bytes, so that shrinking drops whole steps.

use std::collections::BTreeSet;

use ipnet::IpNet;
use ovn_lb_testkit::{Port, id};
use ovsdb_proto::Uuid;
use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, TestRng, TestRunner};

use crate::stage::*;

/// Runs the same cases every time.
pub fn check<S: Strategy>(cases: u32, strategy: S, test: impl Fn(S::Value)) {
    let cases = if std::env::var_os("PROPTEST_CASES").is_some() { ProptestConfig::default().cases } else { cases };
    let config = ProptestConfig { cases, failure_persistence: None, max_shrink_iters: 20, ..Default::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::default()));
    let outcome = runner.run(&strategy, |value| {
        test(value);
        Ok(())
    });
    outcome.unwrap();
}

pub fn steps(most: usize) -> impl Strategy<Value = Vec<Dice>> {
    prop::collection::vec(any::<u128>().no_shrink().prop_map(Dice), 1..most)
}

/// The choices of one step.
#[derive(Clone, Copy, Debug)]
pub struct Dice(u128);

impl Dice {
    pub fn below(&mut self, bound: u64) -> u64 {
        let choice = self.0 % u128::from(bound);
        self.0 /= u128::from(bound);
        choice as u64
    }

    pub fn one_in(&mut self, times: u64) -> bool {
        self.below(times) == times - 1
    }

    pub fn pick<T>(&mut self, items: impl IntoIterator<Item = T>) -> Option<T> {
        let mut items: Vec<_> = items.into_iter().collect();
        (!items.is_empty()).then(|| items.swap_remove(self.below(items.len() as u64) as usize))
    }

    pub fn of<T, const N: usize>(&mut self, items: [T; N]) -> T {
        self.pick(items).unwrap()
    }

    /// The network and host number of a server.
    pub fn place(&mut self) -> (u64, u64) {
        (self.of([BACK, BACK, BACK, FRONT, ISLAND]), 11 + self.below(3))
    }

    fn cidrs(&mut self) -> BTreeSet<IpNet> {
        let texts = ["10.0.3.0/24", "192.0.0.0/8", "fd00::/16"].into_iter().filter(|_| self.one_in(4));
        texts.map(|text| text.parse().unwrap()).collect()
    }

    fn member(&mut self, pool: PoolId) -> (MemberId, Member) {
        let ((network, host), is_ipv6) = (self.place(), self.one_in(4));
        let mut new = if is_ipv6 { member6(network, host) } else { member(network, host) };
        (new.enabled, new.weight, new.backup) = (!self.one_in(6), self.of([1, 1, 1, 0, 2, 5]), self.one_in(4));
        new.monitor_port = self.one_in(8).then_some(9000);
        // Octavia allows an address once in a pool.
        let number = (pool.0.as_u128() as u64 & 0xffff) * 10_000 + u64::from(is_ipv6) * 1000 + network * 100 + host;
        (MemberId(id(number)), new)
    }

    fn monitor(&mut self, pool: PoolId, protocol: Protocol) -> HealthMonitor {
        let timing = Timing { interval: self.of([5, 9]), ..Timing::default() };
        let mut monitor =
            HealthMonitor::new(MonitorId(Uuid::from_u128(pool.0.as_u128() + 0x200)), Probe::Connect(protocol), timing);
        monitor.enabled = !self.one_in(5);
        monitor
    }

    /// A request that Octavia would let through.
    pub fn change(&mut self, spec: &LoadBalancer) -> Option<Change> {
        let slot = self.below(4);
        let protocol = [Protocol::Tcp, Protocol::Tcp, Protocol::Udp, Protocol::Sctp][slot as usize];
        let slot = slot + if spec.id == LB { 0 } else { 10 };
        let (listener, new_pool) = (ListenerId(id(200 + slot)), PoolId(id(300 + slot)));
        let fitting = self.pick(spec.pools.iter().filter(|(_, pool)| pool.protocol == protocol).map(|(id, _)| *id));
        let existing = self.pick(&spec.pools).map(|(id, pool)| (*id, pool));
        let has_listener = spec.listeners.contains_key(&listener);
        Some(match self.below(16) {
            0 => Change::UpdateLoadBalancer { enabled: Some(!self.one_in(3)) },
            1..=3 if !has_listener => {
                let mut new = Listener::new(protocol, 80 + slot as u16, fitting);
                new.allowed_cidrs = self.cidrs();
                Change::CreateListener(listener, new)
            }
            1 => Change::DeleteListener(listener),
            2 | 3 => {
                let mut update = ListenerUpdate::default();
                (update.enabled, update.allowed_cidrs) = (Some(!self.one_in(4)), Some(self.cidrs()));
                update.default_pool = Some(fitting.filter(|_| !self.one_in(5)));
                Change::UpdateListener(listener, update)
            }
            4..=6 if !spec.pools.contains_key(&new_pool) => {
                let mut pool = Pool::new(protocol);
                pool.members.extend([self.member(new_pool), self.member(new_pool)]);
                Change::CreatePool(new_pool, pool, has_listener.then_some(listener))
            }
            4 => Change::DeletePool(new_pool, BTreeSet::new()),
            5 | 6 => {
                let update = PoolUpdate {
                    enabled: Some(!self.one_in(4)),
                    algorithm: Some(self.of([Algorithm::SourceIp, Algorithm::SourceIpPort, Algorithm::RoundRobin])),
                    persistence: Some(
                        self.of([None, Some(None), Some(Some(30))]).map(|timeout| Persistence { timeout }),
                    ),
                };
                Change::UpdatePool(new_pool, update)
            }
            7..=9 => {
                let (id, member) = self.member(existing?.0);
                Change::CreateMember(existing?.0, id, member)
            }
            10 => {
                let (mut update, (_, like)) = (MemberUpdate::default(), self.member(POOL));
                (update.enabled, update.weight, update.backup) =
                    (Some(like.enabled), Some(like.weight), Some(like.backup));
                update.monitor_port = Some(like.monitor_port);
                Change::UpdateMember(existing?.0, *self.pick(existing?.1.members.keys())?, update)
            }
            11 => Change::DeleteMember(existing?.0, *self.pick(existing?.1.members.keys())?),
            12 => {
                let pool = existing?.0;
                replace_members(pool, (0..self.below(4)).map(|_| self.member(pool)).collect())
            }
            13 | 14 => Change::SetMonitor(existing?.0, self.monitor(existing?.0, existing?.1.protocol)),
            _ => Change::DeleteMonitor(existing?.0, existing?.1.monitor.as_ref()?.id),
        })
    }

    /// A server's port in any state. Another project's may admit its neighbours or not.
    fn server(&mut self, network: u64, host: u64) -> Port {
        Port {
            enabled: !self.one_in(5),
            has_mac: !self.one_in(5),
            up: Some(!self.one_in(3)),
            host: format!("node{host}"),
            project: self.of([PROJECT, PROJECT, PROJECT, "neighbour"]).into(),
            has_port_security: self.one_in(2),
            ..port(network, host)
        }
    }

    /// Something that happens in Neutron.
    pub fn disturb(&mut self, world: &mut Stage) {
        let (router, network) = (self.of([ROUTER, OTHER_ROUTER]), self.of([FRONT, BACK, SIDE, ISLAND]));
        let ((home, host), number) = (self.place(), 1 + self.below(2));
        let cloud = &mut world.cloud;
        match self.below(20) {
            0 | 1 => world.connect(router, network),
            2 | 3 => world.disconnect(router, network),
            4 => {
                let interface = Port { cidrs: format!("fd00:{network}::{router}/64"), ..port(network, router) };
                cloud.add_interface(id(router), &interface, &[subnet6(network).0]);
            }
            5 if self.one_in(2) => cloud.remove_port(port(EXTERNAL, router).id),
            5 => {
                cloud.add_gateway(id(router), &port(EXTERNAL, router), &[subnet(EXTERNAL).0]);
                if self.one_in(2) {
                    cloud.unlabel_router_port(port(EXTERNAL, router).id);
                }
            }
            6 | 7 | 16 | 17 => cloud.put_port(&self.server(home, host)),
            8 => cloud.remove_port(port(home, host).id),
            9 => {
                // The address moves to another port.
                cloud.remove_port(port(home, host).id);
                cloud.put_port(&Port { id: id(home * 1000 + 500 + host), ..port(home, host) });
            }
            10 => cloud.remove_port(id(home * 1000 + 500 + host)),
            11 => cloud.remove_port(probe_port(home, self.one_in(3)).id),
            12 | 13 => cloud.put_floating_ip(&floating(number, FRONT, self.of([10, 20]))),
            14 => cloud.remove_floating_ip(floating(number, FRONT, 10).id),
            15 => cloud.put_floating_ip(&floating(host, home, host)),
            18 => {
                let dead: Vec<_> = [11, 12, 13].into_iter().filter(|_| self.one_in(3)).collect();
                world.kill_chassis(&dead);
            }
            _ if self.one_in(2) => cloud.add_physical_network(id(self.of([SIDE, ISLAND]))),
            _ => cloud.remove_port(id(self.of([SIDE, ISLAND]))),
        }
    }
}

/// Renders, making the probe ports that are asked for.
pub fn render_with_ports(world: &mut Stage, spec: &LoadBalancer) -> Wanted {
    for need in world.try_render(spec).err().unwrap_or_default() {
        let Question::ProbePort { subnet: asked, network, .. } = need else { panic!("Northbound shows {need:?}") };
        let network = network.0.as_u128() as u64 & 0xf;
        let port = probe_port(network, asked == subnet6(network));
        world.cloud.put_port(&port);
        world.answers.probe_sources.insert(asked, port.cidrs.split('/').next().unwrap().parse().ok());
    }
    let wanted = world.render(spec);
    world.answers.probe_sources.clear();
    wanted
}
