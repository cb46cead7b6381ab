//! What tenants ask for: plain objects for staged tests, and random requests of every kind.

use ovn_lb_core::{ListenerId, LoadBalancerId, MemberId, MonitorId, Object, PoolId, ProvisioningStatus};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::api::{Fate, Objects, Order};
use super::neutron::{IPV6_SUBNET, NETWORKS, address, network, servers, subnet};
use super::rig::{Rig, State, seconds};
use super::store::{Balancer, merged};

const MOST_BALANCERS: usize = 3;
const PROTOCOLS: [&str; 5] = ["TCP", "TCP", "HTTPS", "UDP", "SCTP"];

fn enabled(fields: Value) -> Value {
    merged(json!({"admin_state_up": true}), &fields)
}

impl State {
    pub fn new_balancer(&mut self, on: usize) -> (LoadBalancerId, (Object, Value)) {
        let id = LoadBalancerId(self.fresh_id());
        let fields = json!({"loadbalancer_id": id, "project_id": "project", "additional_vips": [],
            "vip_network_id": network(on), "vip_subnet_id": subnet(on)});
        (id, (Object::LoadBalancer(id), enabled(fields)))
    }

    fn new_listener(
        &mut self,
        of: LoadBalancerId,
        protocol: &str,
        port: usize,
        pool: Option<PoolId>,
    ) -> (Object, Value) {
        let id = ListenerId(self.fresh_id());
        let fields = json!({"listener_id": id, "loadbalancer_id": of, "protocol": protocol, "protocol_port": port,
            "default_pool_id": pool});
        (Object::Listener(id), enabled(fields))
    }

    pub fn new_pool(&mut self, of: LoadBalancerId, protocol: &str) -> (PoolId, (Object, Value)) {
        let id = PoolId(self.fresh_id());
        let fields =
            json!({"pool_id": id, "loadbalancer_id": of, "protocol": protocol, "lb_algorithm": "SOURCE_IP_PORT"});
        (id, (Object::Pool(id), enabled(fields)))
    }

    pub fn new_member(&mut self, pool: PoolId, (on, host): (usize, usize)) -> (Object, Value) {
        let id = MemberId(self.fresh_id());
        let fields = json!({"member_id": id, "pool_id": pool, "address": address(on, host), "protocol_port": 8080,
            "subnet_id": subnet(on), "weight": 1, "backup": false});
        (Object::Member(id), enabled(fields))
    }

    fn new_monitor(&mut self, pool: PoolId) -> (Object, Value) {
        let id = MonitorId(self.fresh_id());
        let fields = json!({"healthmonitor_id": id, "pool_id": pool, "type": "TCP", "delay": 2, "timeout": 1,
            "max_retries": 1, "max_retries_down": 1});
        (Object::Monitor(id), enabled(fields))
    }

    /// A load balancer on network 0, a listener, a pool, its monitor, and members from host 11 on, in this order.
    pub fn whole(&mut self, members: usize) -> (LoadBalancerId, PoolId, Objects) {
        let (id, own) = self.new_balancer(0);
        let (pool, fields) = self.new_pool(id, "TCP");
        let mut objects = vec![own, self.new_listener(id, "TCP", 80, Some(pool)), fields, self.new_monitor(pool)];
        objects.extend((0..members).map(|index| self.new_member(pool, (0, 11 + index))));
        (id, pool, objects)
    }

    fn random_change(&mut self, object: Object) -> Value {
        let dice = &mut self.dice;
        match object {
            _ if dice.chance(30) => json!({"admin_state_up": dice.chance(60)}),
            Object::Member(_) if dice.chance(20) => json!({"monitor_port": dice.one_of([json!(null), json!(9000)])}),
            Object::Member(_) => json!({"weight": dice.one_of([0, 1, 1, 2, 4]), "backup": dice.chance(25)}),
            Object::Monitor(_) => json!({"delay": 2 + dice.below(5)}),
            Object::Pool(_) => json!({"lb_algorithm": dice.one_of(["SOURCE_IP", "SOURCE_IP_PORT"])}),
            Object::Listener(_) => json!({"allowed_cidrs": dice.one_of([json!(null), json!(["128.0.0.0/2"])])}),
            Object::LoadBalancer(_) => json!({"admin_state_up": true}),
        }
    }

    fn varied(&mut self, (object, fields): (Object, Value)) -> (Object, Value) {
        (object, if self.dice.chance(30) { merged(fields, &self.random_change(object)) } else { fields })
    }

    fn random_balancer(&mut self) -> (LoadBalancerId, Order) {
        let on = self.dice.below(NETWORKS);
        let (id, mut own) = self.new_balancer(on);
        if on == 0 && self.dice.chance(60) {
            own.1["additional_vips"] = json!([{"subnet_id": subnet(IPV6_SUBNET)}]);
        }
        let mut objects = vec![own];
        for port in 0..self.dice.below(3) {
            let protocol = self.dice.one_of(PROTOCOLS);
            let (pool, fields) = self.new_pool(id, protocol);
            let mut children = vec![fields, self.new_listener(id, protocol, 80 + port, Some(pool))];
            let (monitor, fields) = self.new_monitor(pool);
            let kind = if protocol != "TCP" && protocol != "HTTPS" && self.dice.chance(40) { "SCTP" } else { "TCP" };
            let kind = if protocol == "TCP" && self.dice.chance(40) { "HTTP" } else { kind };
            children.extend(self.dice.chance(70).then(|| (monitor, merged(fields, &json!({"type": kind})))));
            for server in servers().filter(|(on, _)| *on != IPV6_SUBNET) {
                children.extend(self.dice.chance(25).then(|| self.new_member(pool, server)));
            }
            objects.extend(children.into_iter().map(|child| self.varied(child)));
        }
        (id, Order::Create(objects))
    }

    /// `None` where the dice ask for something that makes no sense.
    fn random_order(&mut self, balancer: &Balancer) -> Option<Order> {
        let (id, protocol) = (balancer.id, self.dice.one_of(PROTOCOLS));
        let object = *self.dice.pick(balancer.objects.keys())?;
        let pool = self.dice.pick(balancer.pools());
        let fitting = balancer.pools().into_iter().filter(|(_, pool)| pool.fields["protocol"] == protocol);
        let fitting = self.dice.pick(fitting).map(|(pool, _)| pool).filter(|_| self.dice.chance(80));
        let listeners = balancer.listeners().into_iter().filter(|(_, it)| it.fields["protocol"] == protocol);
        let listener = self.dice.pick(listeners);
        let free = |pool| {
            let (members, has_ipv6) = (balancer.members(pool), balancer.vips().len() > 1);
            let is_free = move |&(on, host): &(usize, usize)| {
                (on != IPV6_SUBNET || has_ipv6)
                    && members.iter().all(|(_, it)| it.fields["address"] != address(on, host))
            };
            servers().filter(is_free)
        };
        let new = match self.dice.below(20) {
            0 => return Some(Order::Failover),
            1 => return Some(Order::Delete(Object::LoadBalancer(id))),
            2..=4 => return Some(Order::Delete(object)),
            5..=9 => return Some(Order::Update(object, self.random_change(object))),
            10 => return Some(Order::Update(listener?.0, json!({"default_pool_id": fitting}))),
            11 | 12 => {
                let (pool, mut members) = (pool?.0, Vec::new());
                for (member, entity) in balancer.members(pool) {
                    members.extend(self.dice.chance(70).then(|| (member, entity.fields.clone())));
                }
                for server in free(pool) {
                    members.extend(self.dice.chance(15).then(|| self.new_member(pool, server)));
                }
                return Some(Order::Batch(pool, members.into_iter().map(|member| self.varied(member)).collect()));
            }
            13 => {
                let is_free =
                    |port: &usize| balancer.listeners().iter().all(|it| it.1.fields["protocol_port"] != *port);
                self.new_listener(id, protocol, (80..84).find(is_free)?, fitting)
            }
            14 => {
                let (_, mut pool) = self.new_pool(id, protocol);
                pool.1["listener_id"] = json!(listener.filter(|(_, it)| it.pool().is_none()).map(|(it, _)| it.uuid()));
                pool
            }
            15 | 16 => self.new_monitor(pool.filter(|(pool, _)| balancer.monitor(*pool).is_none())?.0),
            _ => {
                let server = self.dice.pick(free(pool?.0))?;
                self.new_member(pool?.0, server)
            }
        };
        Some(Order::Create(vec![self.varied(new)]))
    }

    fn random_request(&mut self) -> Option<(LoadBalancerId, Order)> {
        let store = &self.store;
        let count = store.balancers.len() + store.locked.iter().filter(|id| !store.balancers.contains_key(id)).count();
        if count < MOST_BALANCERS && self.dice.chance(30) {
            return Some(self.random_balancer());
        }
        let free = self.store.balancers.values().filter(|balancer| !balancer.own().provisioning.is_pending());
        let balancer = self.dice.pick(free)?.clone();
        Some((balancer.id, self.random_order(&balancer)?))
    }
}

impl Rig {
    /// A client that sends this many requests, each as soon as a load balancer is free.
    pub async fn client(self, mut requests: usize) {
        use Fate::{Committed, DiesAfterCommit, DiesBeforeCommit, Misreported, RolledBack};
        let end = tokio::time::Instant::now() + seconds(300);
        while requests > 0 && tokio::time::Instant::now() < end {
            self.pause(400).await;
            let Some((id, order)) = self.with(State::random_request) else { continue };
            let (host, fate) = self.with(|State { dice, .. }| {
                let mishap = dice.one_of([RolledBack, RolledBack, DiesBeforeCommit, DiesAfterCommit, Misreported]);
                (dice.below(3), if dice.chance(12) { mishap } else { Committed })
            });
            match self.request(host, id, order, fate).await {
                Ok(()) => requests -= 1,
                Err(_) => self.pause(2000).await,
            }
        }
    }

    /// Creates what `whole` describes, and waits until all is quiet.
    pub async fn create(&self, members: usize) -> (LoadBalancerId, PoolId, Objects) {
        let (id, pool, objects) = self.lock().whole(members);
        self.request(1, id, Order::Create(objects.clone()), Fate::Committed).await.unwrap();
        sleep(seconds(60)).await;
        assert_eq!(self.provisioning(id), Some(ProvisioningStatus::Active));
        (id, pool, objects)
    }

    pub fn provisioning(&self, id: LoadBalancerId) -> Option<ProvisioningStatus> {
        self.lock().store.balancers.get(&id).map(|balancer| balancer.own().provisioning)
    }

    /// When messages that end a request for the load balancer were sent.
    pub fn releases(&self, id: LoadBalancerId) -> Vec<tokio::time::Instant> {
        let ends = |record: &ovn_lb_core::Record| record.object.uuid() == id.0 && record.provisioning.is_some();
        self.lock().reports.iter().filter(|(_, records)| records.iter().any(ends)).map(|(at, _)| *at).collect()
    }
}
