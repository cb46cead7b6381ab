//! One API request as a change to the spec, and what Octavia locked for it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use super::locks::Locks;
use crate::spec::{
    Algorithm, HealthMonitor, Listener, ListenerId, LoadBalancer, LoadBalancerId, Member, MemberId, MonitorId, Object,
    Persistence, Pool, PoolId,
};

/// One request. In an update, `None` leaves a value as it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// Creates a load balancer with any children.
    CreateLoadBalancer(Box<LoadBalancer>),
    /// Updates the load balancer.
    UpdateLoadBalancer {
        /// The administrative state.
        enabled: Option<bool>,
    },
    /// Deletes the load balancer with all its descendants. Those given are reported even if the spec lacks them.
    DeleteLoadBalancer(BTreeSet<Object>),
    /// Changes nothing; the caller takes the spec from Octavia.
    Failover,
    /// Creates a listener.
    CreateListener(ListenerId, Listener),
    /// Updates a listener.
    UpdateListener(ListenerId, ListenerUpdate),
    /// Deletes a listener. Its pool stays.
    DeleteListener(ListenerId),
    /// Creates a pool, as the default pool of the listener if one is given.
    CreatePool(PoolId, Pool, Option<ListenerId>),
    /// Updates a pool.
    UpdatePool(PoolId, PoolUpdate),
    /// Deletes a pool with its children. Those given are reported even if the spec lacks them.
    DeletePool(PoolId, BTreeSet<Object>),
    /// Creates a member.
    CreateMember(PoolId, MemberId, Member),
    /// Updates a member.
    UpdateMember(PoolId, MemberId, MemberUpdate),
    /// Deletes a member.
    DeleteMember(PoolId, MemberId),
    /// Sets all members of a pool.
    ReplaceMembers {
        /// The pool.
        pool: PoolId,
        /// Its new members. One that exists and names no subnet keeps its own.
        members: BTreeMap<MemberId, Member>,
        /// Those that lose their subnet instead, because the request set it to null.
        without_subnet: BTreeSet<MemberId>,
    },
    /// Creates or updates a pool's monitor.
    SetMonitor(PoolId, HealthMonitor),
    /// Deletes a pool's monitor.
    DeleteMonitor(PoolId, MonitorId),
}

/// New values for a [`Listener`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ListenerUpdate {
    /// The administrative state.
    pub enabled: Option<bool>,
    /// The default pool; `Some(None)` clears it.
    pub default_pool: Option<Option<PoolId>>,
    /// The clients that may connect.
    pub allowed_cidrs: Option<BTreeSet<IpNet>>,
}

/// New values for a [`Pool`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PoolUpdate {
    /// The administrative state.
    pub enabled: Option<bool>,
    /// The algorithm.
    pub algorithm: Option<Algorithm>,
    /// The session persistence; `Some(None)` switches it off.
    pub persistence: Option<Option<Persistence>>,
}

/// New values for a [`Member`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemberUpdate {
    /// The administrative state.
    pub enabled: Option<bool>,
    /// The weight.
    pub weight: Option<u16>,
    /// Whether it is a backup.
    pub backup: Option<bool>,
    /// The port number to probe; `Some(None)` clears it.
    pub monitor_port: Option<Option<u16>>,
    /// The address to probe; `Some(None)` clears it.
    pub monitor_address: Option<Option<IpAddr>>,
}

/// The result of [`Change::apply`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Applied {
    /// The new spec; `None` if the load balancer is deleted.
    pub spec: Option<LoadBalancer>,
    /// What the report must release.
    pub locks: Locks,
}

/// A change refers to an object that its base does not have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0} is not known")]
pub struct UnknownObject(pub Object);

fn edit(spec: &mut LoadBalancer, change: &Change, deleted: &mut BTreeSet<Object>) -> Result<(), UnknownObject> {
    match change {
        Change::CreateLoadBalancer(_) | Change::DeleteLoadBalancer(_) | Change::Failover => {}
        Change::UpdateLoadBalancer { enabled } => set(&mut spec.enabled, enabled),
        Change::CreateListener(id, listener) => {
            listener.default_pool.map(|id| pool(spec, id)).transpose()?;
            spec.listeners.insert(*id, listener.clone());
        }
        Change::UpdateListener(id, update) => {
            update.default_pool.flatten().map(|id| pool(spec, id)).transpose()?;
            let listener = listener(spec, *id)?;
            set(&mut listener.enabled, &update.enabled);
            set(&mut listener.default_pool, &update.default_pool);
            set(&mut listener.allowed_cidrs, &update.allowed_cidrs);
        }
        Change::DeleteListener(id) => drop(spec.listeners.remove(id)),
        Change::CreatePool(id, pool, parent) => {
            if let Some(parent) = parent {
                listener(spec, *parent)?.default_pool = Some(*id);
            }
            spec.pools.insert(*id, pool.clone());
        }
        Change::UpdatePool(id, update) => {
            let pool = pool(spec, *id)?;
            set(&mut pool.enabled, &update.enabled);
            set(&mut pool.algorithm, &update.algorithm);
            set(&mut pool.persistence, &update.persistence);
        }
        Change::DeletePool(id, _) => {
            deleted.extend(spec.pools.remove(id).iter().flat_map(|pool| pool.objects(*id)));
            for listener in spec.listeners.values_mut() {
                listener.default_pool.take_if(|pool| pool == id);
            }
        }
        Change::CreateMember(parent, id, member) => drop(pool(spec, *parent)?.members.insert(*id, member.clone())),
        Change::UpdateMember(parent, id, update) => {
            let member = pool(spec, *parent)?.members.get_mut(id).ok_or(UnknownObject(Object::Member(*id)))?;
            set(&mut member.enabled, &update.enabled);
            set(&mut member.weight, &update.weight);
            set(&mut member.backup, &update.backup);
            set(&mut member.monitor_port, &update.monitor_port);
            if let Some(address) = update.monitor_address {
                member.set_monitor_address(address);
            }
        }
        Change::DeleteMember(parent, id) => drop(pool(spec, *parent)?.members.remove(id)),
        Change::ReplaceMembers { pool: parent, members, without_subnet } => {
            let pool = pool(spec, *parent)?;
            for (id, old) in std::mem::replace(&mut pool.members, members.clone()) {
                match pool.members.get_mut(&id) {
                    Some(kept) => kept.subnet = kept.subnet.or(old.subnet.filter(|_| !without_subnet.contains(&id))),
                    None => drop(deleted.insert(Object::Member(id))),
                }
            }
        }
        Change::SetMonitor(parent, monitor) => pool(spec, *parent)?.monitor = Some(monitor.clone()),
        Change::DeleteMonitor(parent, _) => pool(spec, *parent)?.monitor = None,
    }
    Ok(())
}

pub(super) fn set<T: Clone>(field: &mut T, update: &Option<T>) {
    if let Some(value) = update {
        field.clone_from(value);
    }
}

fn pool(spec: &mut LoadBalancer, id: PoolId) -> Result<&mut Pool, UnknownObject> {
    spec.pools.get_mut(&id).ok_or(UnknownObject(Object::Pool(id)))
}

fn listener(spec: &mut LoadBalancer, id: ListenerId) -> Result<&mut Listener, UnknownObject> {
    spec.listeners.get_mut(&id).ok_or(UnknownObject(Object::Listener(id)))
}

impl Change {
    /// Applying a change again gives the same spec, so the base may already contain it.
    pub fn apply(&self, id: LoadBalancerId, base: Option<LoadBalancer>) -> Result<Applied, UnknownObject> {
        let mut locks = self.locks(id);
        let mut spec = match self {
            Self::CreateLoadBalancer(spec) => return Ok(Applied { spec: Some(LoadBalancer::clone(spec)), locks }),
            Self::DeleteLoadBalancer(_) => {
                locks.deleted.extend(base.iter().flat_map(LoadBalancer::objects));
                return Ok(Applied { spec: None, locks });
            }
            _ => base.ok_or(UnknownObject(Object::LoadBalancer(id)))?,
        };
        if let Some(pool) = self.pool() {
            locks.parents.extend(spec.listeners_of(pool).map(|(id, _)| Object::Listener(id)));
        }
        edit(&mut spec, self, &mut locks.deleted)?;
        Ok(Applied { spec: Some(spec), locks })
    }

    /// The pool that is changed, or whose children are.
    pub fn pool(&self) -> Option<PoolId> {
        match self {
            Self::CreatePool(id, ..)
            | Self::UpdatePool(id, _)
            | Self::DeletePool(id, _)
            | Self::CreateMember(id, ..)
            | Self::UpdateMember(id, ..)
            | Self::DeleteMember(id, _)
            | Self::ReplaceMembers { pool: id, .. }
            | Self::SetMonitor(id, _)
            | Self::DeleteMonitor(id, _) => Some(*id),
            _ => None,
        }
    }

    /// The locks that follow from the request alone. [`apply`](Self::apply) adds those that take the base to know.
    pub fn locks(&self, id: LoadBalancerId) -> Locks {
        let own = Object::LoadBalancer(id);
        let mut locks = Locks::default();
        locks.parents.extend(self.pool().map(Object::Pool).into_iter().chain([own]));
        let Locks { parents, changed, deleted } = &mut locks;
        match self {
            Self::CreateLoadBalancer(spec) => changed.extend(spec.objects()),
            Self::UpdateLoadBalancer { .. } | Self::Failover => changed.extend([own]),
            Self::DeleteLoadBalancer(children) => deleted.extend(children.iter().chain([&own])),
            Self::CreateListener(id, _) | Self::UpdateListener(id, _) => changed.extend([Object::Listener(*id)]),
            Self::DeleteListener(id) => deleted.extend([Object::Listener(*id)]),
            Self::CreatePool(id, pool, listener) => {
                parents.extend(listener.map(Object::Listener));
                changed.extend(pool.objects(*id));
            }
            Self::UpdatePool(id, _) => changed.extend([Object::Pool(*id)]),
            Self::DeletePool(id, children) => deleted.extend(children.iter().chain([&Object::Pool(*id)])),
            Self::CreateMember(_, id, _) | Self::UpdateMember(_, id, _) => changed.extend([Object::Member(*id)]),
            Self::DeleteMember(_, id) => deleted.extend([Object::Member(*id)]),
            Self::ReplaceMembers { members, .. } => changed.extend(members.keys().copied().map(Object::Member)),
            Self::SetMonitor(_, monitor) => changed.extend([Object::Monitor(monitor.id)]),
            Self::DeleteMonitor(_, id) => deleted.extend([Object::Monitor(*id)]),
        }
        locks
    }
}
