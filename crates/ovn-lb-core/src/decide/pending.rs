//! What a lost request asked for. Octavia's API may read a database node that froze while an old request was pending, so
//! nothing else in that reading may overwrite rows with a good marker.

use std::collections::BTreeSet;

use ipnet::IpNet;

use crate::octavia::Graph;
use crate::spec::{LoadBalancer, Object, Pool, PoolId};

/// The rows' spec, with Octavia's word on the objects that are pending for their own sake.
pub(crate) fn applied_to(rows: &LoadBalancer, octavia: &LoadBalancer, graph: &Graph) -> LoadBalancer {
    let is_pending = |object| graph.provisioning.get(&object).is_some_and(|status| status.is_pending());
    let pending: Vec<_> = graph.provisioning.keys().copied().filter(|object| is_pending(*object)).collect();
    let has_pending_pool = pending.iter().any(|object| matches!(object, Object::Pool(_)));
    let is_for_grandchild = pending.iter().any(|object| matches!(object, Object::Member(_) | Object::Monitor(_)));

    let mut spec = LoadBalancer { project: octavia.project.clone().or(rows.project.clone()), ..rows.clone() };
    // The request may be a failover, which asks for all that Octavia has. It may also be a rename, so it opens nothing.
    if pending == [Object::LoadBalancer(graph.id)] {
        spec = LoadBalancer { project: spec.project, ..octavia.clone() };
        admit_no_more_than(rows, &mut spec);
        return spec;
    }
    for &object in &pending {
        match object {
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

/// Keeps out the clients that the rows keep out. Returns whether that has changed the spec.
pub(crate) fn admit_no_more_than(rows: &LoadBalancer, spec: &mut LoadBalancer) -> bool {
    let mut has_changed = false;
    for (id, listener) in &mut spec.listeners {
        if let Some(stored) = rows.listeners.get(id) {
            let narrowed = no_wider(&listener.allowed_cidrs, &stored.allowed_cidrs);
            has_changed |= narrowed != listener.allowed_cidrs;
            listener.allowed_cidrs = narrowed;
        }
    }
    has_changed
}

/// The part of `new` that `old` admits too, or `old` if there is none. An empty list admits everyone.
fn no_wider(new: &BTreeSet<IpNet>, old: &BTreeSet<IpNet>) -> BTreeSet<IpNet> {
    if old.is_empty() {
        return new.clone();
    }
    let lies_in = |range: &IpNet, list: &BTreeSet<IpNet>| list.iter().any(|other| other.contains(range));
    let mut common: BTreeSet<_> = new.iter().filter(|range| lies_in(range, old)).copied().collect();
    if common.len() < new.len() {
        common.extend(old.iter().filter(|range| lies_in(range, new)));
    }
    if common.is_empty() { old.clone() } else { common }
}
