//! Which fields of another provider's load balancer stand in the way of serving it.

use serde::Serialize;
use uuid::Uuid;

use super::fields::Objection;
use super::listed::{Ineffective, Tree};
use super::monitor_fields::without_prober;
use crate::settings::Settings;
use crate::spec::{Object, Probe};

/// A field that would be refused, or that would lose its effect.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Hindrance {
    /// Octavia's name for the kind of object.
    pub object: &'static str,
    /// The object's id.
    pub id: Uuid,
    /// The field, as the REST API names it.
    pub field: &'static str,
    /// Why it cannot stay.
    pub reason: String,
}

/// Every field that a request would be refused for, and then those that would have no effect.
pub fn hindrances(tree: &Tree, settings: Settings, has_prober: bool) -> Vec<Hindrance> {
    let mut found = Vec::new();
    let mut add = |object: Object, mut objections: Vec<Objection>| {
        objections.sort_by_key(|objection| objection.field);
        for Objection { field, what } in objections {
            let reason = format!("no support for {what}");
            found.push(Hindrance { object: object.kind(), id: object.uuid(), field, reason });
        }
    };
    add(Object::LoadBalancer(tree.id()), tree.loadbalancer.rest.fields.objections());
    for listener in &tree.listeners {
        add(Object::Listener(listener.id), listener.rest.fields.objections());
    }
    for pool in &tree.pools {
        add(Object::Pool(pool.id), pool.rest.fields.objections(settings));
    }
    for monitor in &tree.healthmonitors {
        let mut objections = monitor.rest.fields.objections();
        if let (Ok(Probe::Check(check)), false) = (monitor.rest.fields.probe(), has_prober) {
            objections.extend(Objection::to::<()>("type", Err(without_prober(&check))));
        }
        add(Object::Monitor(monitor.id), objections);
    }
    for member in tree.members.values().flatten() {
        add(Object::Member(member.id), member.rest.objections());
    }

    for Ineffective { object, field, reason, .. } in tree.ineffective_fields() {
        if !found.iter().any(|known| known.id == object.uuid() && known.field == field) {
            let reason = format!("no effect: {reason}");
            found.push(Hindrance { object: object.kind(), id: object.uuid(), field, reason });
        }
    }
    found
}
