//! Octavia's API with the driver in it: what a request locks, and what the agent hears before and after the commit.

use std::collections::BTreeMap;

use ovn_lb_core::ProvisioningStatus::{Active, Error, PendingCreate, PendingDelete, PendingUpdate};
use ovn_lb_core::{LoadBalancerId, Object, OperatingStatus, PoolId, ProvisioningStatus};
use serde_json::{Value, json};

use super::process::Process;
use super::rig::{Rig, State, Step};
use super::store::{Balancer, Entity, merged};
use ovn_lb_agent::server::Session;

pub type Objects = Vec<(Object, Value)>;

#[derive(Clone, Debug)]
pub enum Order {
    /// A load balancer with its children, or one child. The subject comes first.
    Create(Objects),
    Update(Object, Value),
    Delete(Object),
    /// All the members that the pool is to have.
    Batch(PoolId, Objects),
    Failover,
}

/// What becomes of the transaction once the driver has accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Committed,
    RolledBack,
    /// The API's worker dies, and the agent gets no word.
    DiesBeforeCommit,
    DiesAfterCommit,
    /// The commit goes through, but looks failed to the driver.
    Misreported,
}

pub fn line(call: &str, args: &Value) -> String {
    json!({"version": 1, "call": call, "args": args}).to_string()
}

/// The prefix of its driver methods, and the name of its argument.
fn names(object: Object) -> (&'static str, &'static str) {
    match object {
        Object::Member(_) => ("member", "member"),
        Object::Monitor(_) => ("health_monitor", "healthmonitor"),
        Object::Pool(_) => ("pool", "pool"),
        Object::Listener(_) => ("listener", "listener"),
        Object::LoadBalancer(_) => ("loadbalancer", "loadbalancer"),
    }
}

impl Order {
    fn subject(&self, id: LoadBalancerId) -> Object {
        match self {
            Self::Create(objects) => objects[0].0,
            Self::Update(object, _) | Self::Delete(object) => *object,
            Self::Batch(pool, _) => Object::Pool(*pool),
            Self::Failover => Object::LoadBalancer(id),
        }
    }

    /// `after` already has the order in it.
    fn driver_call(&self, before: &Balancer, after: &Balancer) -> String {
        let (kind, argument) = names(self.subject(after.id));
        match self {
            Self::Create(objects) => line(&format!("{kind}_create"), &json!({argument: after.model(objects[0].0)})),
            Self::Update(it, new) => line(&format!("{kind}_update"), &json!({"old": before.model(*it), "new": new})),
            Self::Delete(it) => line(&format!("{kind}_delete"), &json!({argument: before.model(*it)})),
            Self::Batch(pool, members) => {
                let members: Vec<_> = members.iter().map(|(_, fields)| fields).collect();
                line("member_batch_update", &json!({"pool_id": pool, "members": members}))
            }
            Self::Failover => line("loadbalancer_failover", &json!({"loadbalancer_id": after.id})),
        }
    }
}

impl Balancer {
    fn mark(&mut self, object: Object, status: ProvisioningStatus, now: u64) {
        let entity = self.objects.get_mut(&object).unwrap();
        (entity.provisioning, entity.updated_at) = (status, now);
    }

    fn put(&mut self, object: Object, fields: &Value, now: u64) {
        if let Some(entity) = self.objects.get_mut(&object) {
            entity.fields = merged(entity.fields.take(), fields);
            return self.mark(object, PendingUpdate, now);
        }
        let (fields, operating) = (fields.clone(), OperatingStatus::Offline);
        let mut entity = Entity { fields, provisioning: PendingCreate, operating, updated_at: now };
        if matches!(object, Object::Member(_)) && self.monitor(entity.pool().unwrap()).is_none() {
            entity.operating = OperatingStatus::NoMonitor;
        }
        self.objects.insert(object, entity);
    }

    fn write(&mut self, order: &Order, now: u64) {
        let (own, subject) = (Object::LoadBalancer(self.id), order.subject(self.id));
        match order {
            Order::Create(objects) => {
                objects.iter().for_each(|(object, fields)| self.put(*object, fields, now));
                if let (Object::Pool(pool), Some(listener)) = (subject, objects[0].1["listener_id"].as_str()) {
                    self.put(Object::Listener(listener.parse().unwrap()), &json!({"default_pool_id": pool}), now);
                }
            }
            Order::Update(_, fields) => self.put(subject, fields, now),
            Order::Delete(_) => self.mark(subject, PendingDelete, now),
            Order::Batch(pool, members) => {
                let old: Vec<_> = self.members(*pool).into_iter().map(|(member, _)| member).collect();
                old.into_iter().for_each(|member| self.mark(member, PendingDelete, now));
                members.iter().for_each(|(member, fields)| self.put(*member, fields, now));
            }
            Order::Failover => {}
        }
        let mut parents = vec![own];
        if let Some(pool) = self.objects[&subject].pool().filter(|_| !matches!(subject, Object::Listener(_))) {
            parents.extend(self.listeners_of(pool).iter().map(|(listener, _)| *listener).chain([Object::Pool(pool)]));
        }
        for parent in parents {
            if parent != subject || matches!(order, Order::Batch(..) | Order::Failover) {
                self.mark(parent, PendingUpdate, now);
            }
        }
    }

    /// Otherwise Octavia answers 409.
    fn admits(&self, order: &Order) -> bool {
        let subject = order.subject(self.id);
        let Some(own) = self.objects.get(&Object::LoadBalancer(self.id)) else {
            return matches!((order, subject), (Order::Create(_), Object::LoadBalancer(_)));
        };
        let pool = match (order, subject) {
            (Order::Batch(pool, _), _) => Some(*pool),
            (Order::Create(it), Object::Member(_) | Object::Monitor(_)) => {
                Some(super::store::parsed(&it[0].1["pool_id"]))
            }
            (_, Object::Member(_) | Object::Monitor(_)) => self.objects[&subject].pool(),
            _ => None,
        };
        let clears_error = matches!(order, Order::Failover | Order::Delete(Object::LoadBalancer(_)));
        (own.provisioning == Active || (own.provisioning == Error && clears_error))
            && pool.is_none_or(|pool| self.objects[&Object::Pool(pool)].provisioning == Active)
    }
}

impl State {
    fn balancer(&self, id: LoadBalancerId) -> Balancer {
        self.store.balancers.get(&id).cloned().unwrap_or(Balancer { id, objects: BTreeMap::new(), request: 0 })
    }

    /// Returns the request's number.
    pub fn commit(&mut self, id: LoadBalancerId, order: &Order) -> u64 {
        let mut balancer = self.balancer(id);
        let count = balancer.objects.len();
        balancer.write(order, self.epoch.elapsed().as_secs());
        let store = &mut self.store;
        store.quota += balancer.objects.len() - count;
        store.requests += 1;
        balancer.request = store.requests;
        store.owners.extend(balancer.objects.keys().map(|object| (*object, id)));
        store.balancers.insert(id, balancer);
        store.requests
    }
}

async fn call(process: &Process, session: &mut Session, line: &str) -> Result<Value, String> {
    let reply = process.while_alive(session.handle(line)).await.ok_or("the agent went away")?;
    let mut reply: Value = serde_json::from_str(&reply.unwrap()).unwrap();
    if reply["error"].is_null() { Ok(reply["ok"].take()) } else { Err(reply["error"].to_string()) }
}

impl Rig {
    /// Sends a request through the host's agent. `Ok` means that Octavia has committed it.
    pub async fn request(&self, host: usize, id: LoadBalancerId, mut order: Order, fate: Fate) -> Result<(), String> {
        let agent = self.agent(host).ok_or("no agent answers")?;
        if !self.with(|state| state.balancer(id).admits(&order) && state.store.locked.insert(id)) {
            return Err("the load balancer is immutable".into());
        }
        let (process, mut session) = (&*agent.process, Session::new(agent.admissions));
        let mut outcome = self.ask_driver(process, &mut session, id, &mut order).await;
        if outcome.is_ok() {
            process.dies_at(Step::BeforeCommit);
            self.pause(100).await;
            if matches!(fate, Fate::RolledBack | Fate::DiesBeforeCommit) {
                outcome = Err("the commit failed".into());
            }
        }
        let request = self.with(|state| {
            state.store.locked.remove(&id);
            state.note(format!("{} {fate:?} {outcome:?} {id} {order:?}", process.name).replace('"', ""));
            outcome.is_ok().then(|| state.commit(id, &order))
        });
        self.pause(10).await;
        let last_word = async {
            match (fate, request) {
                (Fate::DiesBeforeCommit | Fate::DiesAfterCommit, _) => session.hang_up(),
                (Fate::Committed, Some(request)) => {
                    process.learn(id, request);
                    assert_eq!(session.handle(&line("commit", &json!({}))).await, None);
                    process.dies_at(Step::AfterCommit);
                }
                _ => assert_eq!(session.handle(&line("rollback", &json!({}))).await, None),
            }
        };
        process.while_alive(last_word).await;
        outcome
    }

    async fn ask_driver(
        &self,
        process: &Process,
        session: &mut Session,
        id: LoadBalancerId,
        order: &mut Order,
    ) -> Result<(), String> {
        if let Order::Create(objects) = order
            && let (Object::LoadBalancer(_), own) = &mut objects[0]
        {
            let args = merged(json!({"vip": own}), own);
            let reply = call(process, session, &line("create_vip_port", &args)).await?;
            *own = merged(own.take(), &reply["vip"]);
            own["additional_vips"] = reply["additional_vips"].clone();
        }
        let before = self.lock().balancer(id);
        let mut after = before.clone();
        after.write(order, 0);
        call(process, session, &order.driver_call(&before, &after)).await.map(drop)
    }
}
