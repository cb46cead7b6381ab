//! Octavia's database: its objects, what a status does to them, and how its interfaces show them.

use std::collections::{BTreeMap, BTreeSet};

use ovn_lb_core::octavia::Tree;
use ovn_lb_core::{LoadBalancerId, MonitorId, Object, OperatingStatus, PoolId, ProvisioningStatus, Record};
use ovsdb_proto::Uuid;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

#[derive(Clone)]
pub struct Entity {
    /// As in `octavia-lib`'s model, with its own id and its parent's.
    pub fields: Value,
    pub provisioning: ProvisioningStatus,
    pub operating: OperatingStatus,
    /// In whole seconds, as Octavia keeps it.
    pub updated_at: u64,
}

#[derive(Clone)]
pub struct Balancer {
    pub id: LoadBalancerId,
    pub objects: BTreeMap<Object, Entity>,
    /// The number of the latest request.
    pub request: u64,
}

#[derive(Clone, Default)]
pub struct Store {
    pub balancers: BTreeMap<LoadBalancerId, Balancer>,
    pub deleted: BTreeSet<LoadBalancerId>,
    pub owners: BTreeMap<Object, LoadBalancerId>,
    /// Those whose row an open transaction has locked.
    pub locked: BTreeSet<LoadBalancerId>,
    /// The objects that count against the project's quota.
    pub quota: usize,
    pub requests: u64,
}

pub fn merged(mut fields: Value, more: &Value) -> Value {
    fields.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    fields
}

pub fn parsed<T: DeserializeOwned>(value: &Value) -> T {
    T::deserialize(value).unwrap()
}

fn references(ids: impl Iterator<Item = Uuid>) -> Value {
    ids.map(|id| json!({"id": id})).collect()
}

impl Entity {
    pub fn is_enabled(&self) -> bool {
        self.fields["admin_state_up"] == true
    }

    /// The pool that it is, is in, or leads to.
    pub fn pool(&self) -> Option<PoolId> {
        let id = self.fields.get("pool_id").or(self.fields.get("default_pool_id"))?;
        id.as_str().map(|id| id.parse().unwrap())
    }
}

impl Balancer {
    pub fn own(&self) -> &Entity {
        &self.objects[&Object::LoadBalancer(self.id)]
    }

    fn select(&self, keep: impl Fn(Object, &Entity) -> bool) -> Vec<(Object, &Entity)> {
        self.objects.iter().map(|(object, entity)| (*object, entity)).filter(|(it, entity)| keep(*it, entity)).collect()
    }

    pub fn listeners(&self) -> Vec<(Object, &Entity)> {
        self.select(|object, _| matches!(object, Object::Listener(_)))
    }

    pub fn listeners_of(&self, pool: PoolId) -> Vec<(Object, &Entity)> {
        self.select(|object, entity| matches!(object, Object::Listener(_)) && entity.pool() == Some(pool))
    }

    pub fn pools(&self) -> Vec<(PoolId, &Entity)> {
        let pools = self.select(|object, _| matches!(object, Object::Pool(_)));
        pools.into_iter().map(|(object, entity)| (PoolId(object.uuid()), entity)).collect()
    }

    pub fn members(&self, pool: PoolId) -> Vec<(Object, &Entity)> {
        self.select(|object, entity| matches!(object, Object::Member(_)) && entity.pool() == Some(pool))
    }

    pub fn monitor(&self, pool: PoolId) -> Option<(Object, &Entity)> {
        let [first, last] = [Uuid::nil(), Uuid::max()].map(|id| Object::Monitor(MonitorId(id)));
        self.objects.range(first..=last).map(|(it, entity)| (*it, entity)).find(|(_, it)| it.pool() == Some(pool))
    }

    /// The fields of the primary VIP and the others, under the names of the latter.
    pub fn vips(&self) -> Vec<Value> {
        let own = &self.own().fields;
        let primary =
            json!({"ip_address": own["vip_address"], "port_id": own["vip_port_id"], "subnet_id": own["vip_subnet_id"]});
        [primary].into_iter().chain(own["additional_vips"].as_array().unwrap().clone()).collect()
    }

    /// As drivers and the get socket see it: without statuses, so with what is being deleted.
    pub fn model(&self, object: Object) -> Value {
        let models = |all: Vec<(Object, &Entity)>| all.iter().map(|(it, _)| self.model(*it)).collect::<Vec<_>>();
        let nested = match object {
            Object::LoadBalancer(_) => {
                let pools: Vec<_> = self.pools().iter().map(|(pool, _)| self.model(Object::Pool(*pool))).collect();
                json!({"listeners": models(self.listeners()), "pools": pools})
            }
            Object::Pool(pool) => {
                let monitor = self.monitor(pool).map(|(monitor, _)| self.model(monitor));
                json!({"members": models(self.members(pool)), "healthmonitor": monitor})
            }
            _ => json!({}),
        };
        merged(self.objects[&object].fields.clone(), &nested)
    }

    /// As the REST API lists it.
    pub fn listed<T: DeserializeOwned>(&self, object: Object) -> T {
        let entity = &self.objects[&object];
        let mut entry = json!({
            "id": object.uuid(),
            "provider": "ovn",
            "provisioning_status": entity.provisioning,
            "operating_status": entity.operating,
            "updated_at": entity.updated_at.to_string(),
            "loadbalancers": [{"id": self.id}],
        });
        match object {
            Object::LoadBalancer(_) => {
                entry["listeners"] = references(self.listeners().iter().map(|(it, _)| it.uuid()));
                entry["pools"] = references(self.pools().iter().map(|(it, _)| it.0));
            }
            Object::Pool(pool) => {
                entry["members"] = references(self.members(pool).iter().map(|(it, _)| it.uuid()));
                entry["healthmonitor_id"] = json!(self.monitor(pool).map(|(monitor, _)| monitor.uuid()));
            }
            Object::Monitor(_) => entry["pools"] = json!([{"id": entity.pool()}]),
            _ => {}
        }
        parsed(&merged(entry, &entity.fields))
    }

    /// Without members. The API takes several calls, so the pools may be of a `later` moment.
    pub fn tree(&self, later: &Self) -> Tree {
        let pools = later.pools().into_iter().map(|(pool, _)| pool);
        Tree {
            loadbalancer: self.listed(Object::LoadBalancer(self.id)),
            listeners: self.listeners().iter().map(|(listener, _)| self.listed(*listener)).collect(),
            pools: pools.clone().map(|pool| later.listed(Object::Pool(pool))).collect(),
            healthmonitors: pools.filter_map(|pool| Some(later.listed(later.monitor(pool)?.0))).collect(),
            members: BTreeMap::new(),
        }
    }
}

impl Store {
    pub fn entity(&self, object: Object) -> Option<&Entity> {
        self.balancers.get(self.owners.get(&object)?)?.objects.get(&object)
    }

    /// Applies a record without asking whether it fits. Returns false where Octavia answers 500.
    pub fn apply(&mut self, Record { object, provisioning, operating }: Record, now: u64) -> bool {
        let is_deletion = provisioning == Some(ProvisioningStatus::Deleted);
        let balancer = self.owners.get(&object).and_then(|id| self.balancers.get_mut(id));
        let Some(balancer) = balancer.filter(|balancer| balancer.objects.contains_key(&object)) else {
            return is_deletion || !matches!(object, Object::Listener(_));
        };
        if !is_deletion {
            let entity = balancer.objects.get_mut(&object).unwrap();
            entity.provisioning = provisioning.unwrap_or(entity.provisioning);
            entity.operating = operating.unwrap_or(entity.operating);
            entity.updated_at = now;
            return true;
        }
        // Children that were not reported first keep their quota for good.
        self.quota -= 1;
        balancer.objects.remove(&object);
        match object {
            Object::LoadBalancer(id) => {
                self.balancers.remove(&id);
                self.deleted.insert(id);
            }
            Object::Pool(pool) => balancer.objects.retain(|child, entity| {
                if matches!(child, Object::Listener(_)) && entity.pool() == Some(pool) {
                    entity.fields["default_pool_id"] = Value::Null;
                }
                entity.pool() != Some(pool)
            }),
            _ => {}
        }
        true
    }
}
