//! What a lost request asked for. Octavia's API may read a database node that froze while an old request was pending, so
//! nothing else in that reading may overwrite rows with a good marker.

use crate::octavia::Graph;
use crate::spec::{LoadBalancer, Object, Pool, PoolId};

/// The rows' spec, with Octavia's word on the objects that are pending for their own sake.
pub(crate) fn applied_to(rows: &LoadBalancer, octavia: &LoadBalancer, graph: &Graph) -> LoadBalancer {
    let is_pending = |object| graph.provisioning.get(&object).is_some_and(|status| status.is_pending());
    let pending: Vec<_> = graph.provisioning.keys().copied().filter(|object| is_pending(*object)).collect();
    let has_pending_pool = pending.iter().any(|object| matches!(object, Object::Pool(_)));
    let is_for_grandchild = pending.iter().any(|object| matches!(object, Object::Member(_) | Object::Monitor(_)));

    let mut spec = LoadBalancer { project: octavia.project.clone().or(rows.project.clone()), ..rows.clone() };
    for &object in &pending {
        match object {
            Object::LoadBalancer(_) if pending.len() == 1 => spec.enabled = octavia.enabled,
            Object::LoadBalancer(_) => {}
            Object::Listener(id) => match (spec.listeners.get_mut(&id), octavia.listeners.get(&id)) {
                (_, None) => drop(spec.listeners.remove(&id)),
                (Some(_), Some(_)) if has_pending_pool && is_for_grandchild => {}
                (Some(stored), Some(shown)) if has_pending_pool => stored.default_pool = shown.default_pool,
                (_, Some(shown)) => drop(spec.listeners.insert(id, shown.clone())),
            },
            Object::Pool(id) => match (spec.pools.get_mut(&id), octavia.pools.get(&id)) {
                (_, None) => drop(spec.pools.remove(&id)),
                (Some(_), Some(_)) if is_for_grandchild => {}
                (Some(stored), Some(shown)) => {
                    (stored.enabled, stored.algorithm, stored.persistence) =
                        (shown.enabled, shown.algorithm, shown.persistence);
                }
                (None, Some(shown)) => drop(spec.pools.insert(id, shown.clone())),
            },
            Object::Member(_) | Object::Monitor(_) => {
                spec.pools.iter_mut().for_each(|(id, pool)| take_child(*id, pool, object, octavia));
            }
        }
    }
    for listener in spec.listeners.values_mut() {
        if let Some(id) = listener.default_pool.filter(|id| !spec.pools.contains_key(id)) {
            match octavia.pools.get(&id) {
                Some(pool) => drop(spec.pools.insert(id, pool.clone())),
                None => listener.default_pool = None,
            }
        }
    }
    spec
}

fn take_child(id: PoolId, pool: &mut Pool, child: Object, octavia: &LoadBalancer) {
    let shown = octavia.pools.get(&id);
    match child {
        Object::Member(member) => match shown.and_then(|pool| pool.members.get(&member)) {
            Some(new) => {
                // Octavia allows no twins, so it has lost any that the rows have.
                pool.members.retain(|_, old| old.socket() != new.socket());
                pool.members.insert(member, new.clone());
            }
            None => drop(pool.members.remove(&member)),
        },
        Object::Monitor(monitor) => match shown.and_then(|pool| pool.monitor.as_ref()).filter(|it| it.id == monitor) {
            Some(new) => pool.monitor = Some(new.clone()),
            None => drop(pool.monitor.take_if(|old| old.id == monitor)),
        },
        Object::LoadBalancer(_) | Object::Listener(_) | Object::Pool(_) => {}
    }
}
