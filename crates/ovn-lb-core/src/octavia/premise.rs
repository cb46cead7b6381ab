//! What a call says about the state before it. Rows that contradict this are older than Octavia, whatever their marker.

use super::change::Change;
use super::models::{ListenerModel, MemberModel, PoolModel};
use crate::spec::{HealthMonitor, Listener, ListenerId, LoadBalancer, Member, MemberId, Pool, PoolId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Premise {
    Listener(ListenerId, Listener),
    Pool(PoolId, Pool),
    Member(MemberId, Member),
    Monitor(HealthMonitor),
}

impl Premise {
    pub(super) fn of_listener(model: &ListenerModel) -> Vec<Self> {
        let own = model.build().map(|listener| Self::Listener(model.listener_id, listener));
        own.into_iter().chain(model.default_pool.iter().flat_map(Self::of_pool)).collect()
    }

    pub(super) fn of_pool(model: &PoolModel) -> Vec<Self> {
        model.build().map(|pool| Self::Pool(model.pool_id, pool)).into_iter().collect()
    }

    pub(super) fn of_member(model: &MemberModel) -> Vec<Self> {
        model.fields.build().map(|member| Self::Member(model.member_id, member)).into_iter().collect()
    }

    pub(crate) fn holds_for(&self, spec: &LoadBalancer) -> bool {
        // Rows fill in the subnet that a member was given none of.
        let is_same = |a: &Member, b: &Member| *a == Member { subnet: a.subnet, ..b.clone() };
        let settings = |pool: &Pool| (pool.enabled, pool.algorithm, pool.persistence);
        match self {
            Self::Listener(id, listener) => spec.listeners.get(id).is_some_and(|found| {
                // Octavia does not always send a listener's `allowed_cidrs` along.
                let sent = if listener.allowed_cidrs.is_empty() { found } else { listener };
                *found == Listener { allowed_cidrs: sent.allowed_cidrs.clone(), ..listener.clone() }
            }),
            Self::Pool(id, pool) => spec.pools.get(id).is_some_and(|found| {
                let mut pairs = pool.members.values().zip(found.members.values());
                // Octavia does not always send a pool's members along.
                let has_its_members = pool.members.is_empty()
                    || (pool.members.keys().eq(found.members.keys()) && pairs.all(|(a, b)| is_same(a, b)));
                settings(found) == settings(pool) && has_its_members
            }),
            Self::Member(id, member) => spec.members().any(|found| found.0 == *id && is_same(found.1, member)),
            Self::Monitor(monitor) => {
                let mut monitors = spec.pools.values().filter_map(|pool| pool.monitor.as_ref());
                monitors.any(|found| {
                    (found.id, found.enabled, found.timing) == (monitor.id, monitor.enabled, monitor.timing)
                })
            }
        }
    }
}

impl Change {
    /// Whether the spec has a twin of what is being created. Octavia allows none, so it has lost the older one.
    pub(crate) fn has_twin_in(&self, spec: &LoadBalancer) -> bool {
        match self {
            Self::CreateMember(pool, id, new) => spec.pools.get(pool).is_some_and(|pool| {
                pool.members.iter().any(|(other, old)| other != id && old.socket() == new.socket())
            }),
            Self::CreateListener(id, new) => spec
                .listeners
                .iter()
                .any(|(other, old)| other != id && (old.protocol, old.port) == (new.protocol, new.port)),
            _ => false,
        }
    }
}
