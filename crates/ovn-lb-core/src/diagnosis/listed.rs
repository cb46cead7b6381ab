//! What only Octavia's REST API shows: names, requests that do not end, and fields that never reach OVN.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use uuid::Uuid;

use super::rows::difference;
use super::{Code, Problem};
use crate::api::ListedLoadBalancer;
use crate::{ListenerId, LoadBalancer, LoadBalancerId};

/// The leader finishes a lost request in well under half of this.
pub const STUCK_AFTER: Duration = Duration::from_secs(120);

/// An object of any kind and provider, with all its fields.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// Its id.
    pub id: Uuid,
    /// The other fields.
    #[serde(flatten)]
    pub fields: Map<String, Value>,
}

impl Entry {
    /// A field that holds text.
    pub fn text(&self, field: &str) -> Option<&str> {
        self.fields.get(field)?.as_str()
    }

    /// The ids in a field that lists other objects.
    pub fn references(&self, field: &str) -> impl Iterator<Item = Uuid> {
        let listed = self.fields.get(field).and_then(Value::as_array).into_iter().flatten();
        listed.filter_map(|reference| reference["id"].as_str()?.parse().ok())
    }

    /// Whether a request holds it.
    pub fn is_pending(&self) -> bool {
        self.text("provisioning_status").is_some_and(|status| status.starts_with("PENDING"))
    }

    /// Whether the field holds anything but its default.
    pub fn is_set(&self, field: &str) -> bool {
        match self.fields.get(field) {
            None | Some(Value::Null) => false,
            Some(Value::Bool(flag)) => *flag,
            Some(Value::Number(number)) => number.as_i64().is_some_and(|number| number > 0),
            Some(Value::String(text)) => !text.is_empty(),
            Some(Value::Array(items)) => !items.is_empty(),
            Some(Value::Object(members)) => !members.is_empty(),
        }
    }
}

/// A load balancer with those of its descendants that were read, in the form that `Graph::from_json` takes.
#[derive(Clone, Debug, Serialize)]
#[allow(missing_docs, reason = "Octavia's own names")]
pub struct Tree {
    pub loadbalancer: Entry,
    pub listeners: Vec<Entry>,
    pub pools: Vec<Entry>,
    pub healthmonitors: Vec<Entry>,
    /// By pool.
    pub members: BTreeMap<Uuid, Vec<Entry>>,
}

/// The kind of object, the field, what its owner does not get, and the command that clears it.
const INEFFECTIVE: [(&str, &str, &str, &str); 4] = [
    ("loadbalancer", "vip_sg_ids", "it shuts out nobody; use allowed_cidrs", "unset --vip-sg-id"),
    ("loadbalancer", "vip_qos_policy_id", "no packet passes through the VIP's port", "unset --vip-qos-policy-id"),
    ("listener", "connection_limit", "OVN does not count connections", "listener unset --connection-limit"),
    ("pool", "tls_enabled", "nothing is encrypted on the way to members", "pool set --disable-tls"),
];

impl Tree {
    /// A load balancer without descendants.
    pub fn new(loadbalancer: Entry) -> Self {
        let (listeners, pools, healthmonitors, members) = Default::default();
        Self { loadbalancer, listeners, pools, healthmonitors, members }
    }

    /// The load balancer's id.
    pub fn id(&self) -> LoadBalancerId {
        LoadBalancerId(self.loadbalancer.id)
    }

    /// The load balancer's spec without listeners and pools.
    pub fn bare_spec(&self) -> Option<LoadBalancer> {
        ListedLoadBalancer::deserialize(serde_json::to_value(&self.loadbalancer).ok()?).ok()?.bare_spec().ok()
    }

    /// Every object, with Octavia's name for its kind.
    pub fn entries(&self) -> impl Iterator<Item = (&'static str, &Entry)> {
        let own = [("loadbalancer", std::slice::from_ref(&self.loadbalancer))];
        let children =
            [("listener", &self.listeners[..]), ("pool", &self.pools), ("healthmonitor", &self.healthmonitors)];
        let members = self.members.values().map(|members| ("member", &members[..]));
        own.into_iter()
            .chain(children)
            .chain(members)
            .flat_map(|(kind, all)| all.iter().map(move |entry| (kind, entry)))
    }

    /// Each field that promises a limit or protection which OVN does not give, with the reason and the way to clear it.
    pub(crate) fn ineffective_fields(&self) -> impl Iterator<Item = (&'static str, Uuid, [&'static str; 3])> {
        self.entries().flat_map(|(kind, entry)| {
            let set = INEFFECTIVE.into_iter().filter(move |(of, field, ..)| *of == kind && entry.is_set(field));
            set.map(move |(_, field, reason, command)| (kind, entry.id, [field, reason, command]))
        })
    }

    /// `age` says how long ago one of Octavia's timestamps was.
    pub fn problems(&self, age: impl Fn(&str) -> Option<Duration>) -> Vec<Problem> {
        let stuck = self.entries().filter(|(_, entry)| entry.is_pending()).find_map(|(kind, entry)| {
            let age = age(entry.text("updated_at").or(entry.text("created_at"))?).filter(|age| *age >= STUCK_AFTER)?;
            let status = entry.text("provisioning_status")?.escape_debug();
            let message = format!("{kind} {} has been {status} for {} minutes", entry.id, age.as_secs() / 60);
            let remedy = "octavia-ovn-agent status  # on each API host: one must lead, with recovery on";
            Some(Problem::new(Code::StuckRequest, message, remedy.into()))
        });
        let ineffective = self.ineffective_fields().map(|(kind, id, [field, reason, command])| {
            let message = format!("{field} of {kind} {id} has no effect: {reason}");
            Problem::new(Code::IneffectiveField, message, format!("openstack loadbalancer {command} {id}"))
        });
        stuck.into_iter().chain(ineffective).collect()
    }

    /// As much of a comparison as the list of load balancers allows. The rows must not have changed since it was asked for.
    pub fn compare(&self, in_rows: &LoadBalancer) -> Option<Problem> {
        let mut listeners = self.loadbalancer.references("listeners").filter(|_| !self.loadbalancer.is_pending());
        let lost = listeners.find(|id| !in_rows.listeners.contains_key(&ListenerId(*id)))?;
        Some(difference(self.id(), &format!("listener {lost} is missing")))
    }
}
