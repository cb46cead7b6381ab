//! Which fields of another provider's load balancer stand in the way of serving it.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use uuid::Uuid;

use super::Refusal;
use super::fields::{ListenerFields, LoadBalancerFields, MemberFields, MonitorFields, PoolFields};
use crate::Settings;
use crate::diagnosis::Tree;

/// A field that would be refused, or that would lose its effect.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Hindrance {
    /// Octavia's name for the kind of object.
    pub object: &'static str,
    /// The object's id.
    pub id: Uuid,
    /// The field, as the REST API names it.
    pub field: String,
    /// Why it cannot stay.
    pub reason: String,
}

/// A request stops at its first refusal, so each field is put to the same checks alone.
pub fn hindrances(tree: &Tree, settings: Settings) -> Vec<Hindrance> {
    let mut found = Vec::new();
    for (object, entry) in tree.entries() {
        // A member's `monitor_address` is held against its address.
        let address = entry.text("address");
        for (field, value) in entry.fields.iter().filter(|(field, _)| entry.is_set(field)) {
            if let Err(Refusal::Unsupported(what)) = vet(object, field, value, address, settings) {
                let reason = format!("no support for {what}");
                found.push(Hindrance { object, id: entry.id, field: field.clone(), reason });
            }
        }
    }
    for (object, id, [field, reason, _]) in tree.ineffective_fields() {
        if !found.iter().any(|known| known.id == id && known.field == field) {
            found.push(Hindrance { object, id, field: field.into(), reason: format!("no effect: {reason}") });
        }
    }
    found
}

fn vet(object: &str, field: &str, value: &Value, address: Option<&str>, settings: Settings) -> Result<(), Refusal> {
    fn parse<T: DeserializeOwned>(object: Value) -> Result<T, Refusal> {
        serde_json::from_value(object).map_err(|error| Refusal::Malformed(error.to_string()))
    }
    let mut alone = json!({"protocol": "TCP", "protocol_port": 80, "address": address});
    alone[if field == "flavor_id" { "flavor" } else { field }] = value.clone();
    match object {
        "loadbalancer" => parse::<LoadBalancerFields>(alone)?.vet(),
        "listener" => parse::<ListenerFields>(alone).and_then(|it| it.vet().and(it.build().map(drop))),
        "pool" => parse::<PoolFields>(alone).and_then(|it| it.vet(settings).and(it.build().map(drop))),
        "member" => parse::<MemberFields>(alone).and_then(|it| it.vet().and(it.build().map(drop))),
        _ => parse::<MonitorFields>(alone)?.vet(settings),
    }
}
