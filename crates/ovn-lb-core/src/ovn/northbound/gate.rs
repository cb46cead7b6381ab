//! Our router policies and QoS rules, and the port groups that they stand in for.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ovsdb_proto::{Atom, Datum};
use uuid::Uuid;

use super::Northbound;
use super::query::rows;
use super::rows::AclRow;
use crate::ovn::format::keys;
use crate::ovn::prober_rows::records::probe_group_name;
use crate::ovn::replica::{Columns, merge_keys, text};
use crate::spec::LoadBalancerId;

/// The `pkt.mark` of a packet from a refused client. It spells `ovlb`.
pub(crate) const REFUSED_MARK: i64 = 0x6f76_6c62;

/// The time that a new ACL gets to reach the datapaths.
pub(super) const ACL_DELIVERY: Duration = Duration::from_secs(2);

/// What a gate does to a packet that it matches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Effect {
    Allow,
    Drop,
    /// The one kind that is a QoS rule of a switch, and not a policy of a router.
    Mark,
    /// Someone has edited it.
    #[default]
    Other,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Gate {
    pub effect: Effect,
    pub priority: i64,
    pub condition: String,
}

/// A row of either table.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct GateRow {
    pub gate: Gate,
    balancer_id: Box<str>,
}

impl Columns for GateRow {
    fn merge(&mut self, column: &str, diff: &Datum) {
        match column {
            "priority" => self.gate.priority = diff.atoms().first().and_then(Atom::as_integer).unwrap_or_default(),
            "match" => self.gate.condition = text(diff).into(),
            "action" => {
                // A QoS rule's action is a map, and a diff that repeats an entry removes it.
                let is_mark = *diff == mark_action() && self.gate.effect != Effect::Mark;
                self.gate.effect = match text(diff) {
                    "allow" => Effect::Allow,
                    "drop" => Effect::Drop,
                    _ if is_mark => Effect::Mark,
                    _ => Effect::Other,
                }
            }
            "external_ids" => merge_keys([(keys::GROUP_BALANCER, &mut self.balancer_id)], diff),
            _ => {}
        }
    }
}

pub(crate) fn mark_action() -> Datum {
    Datum::map([("mark", REFUSED_MARK)])
}

impl GateRow {
    pub fn balancer(&self) -> Option<LoadBalancerId> {
        self.balancer_id.parse().ok()
    }
}

/// A port group as it should be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Group {
    pub name: String,
    pub ports: BTreeSet<Uuid>,
    pub acls: BTreeSet<AclRow>,
}

/// One of our port groups as it is.
pub(crate) struct StoredGroup<'a> {
    pub uuid: Uuid,
    pub name: &'a str,
    pub ports: BTreeSet<Uuid>,
    /// An ACL that is not ours is `None`.
    pub acls: BTreeMap<Uuid, Option<&'a AclRow>>,
}

/// One of our gates, with the router or switch that holds it.
pub(crate) struct StoredGate<'a> {
    pub uuid: Uuid,
    pub carrier: Uuid,
    pub gate: &'a Gate,
}

impl Northbound {
    /// Whether there are ACLs for the load balancer's `allowed_cidrs`.
    pub fn has_acls(&self, id: LoadBalancerId) -> bool {
        self.groups_of(id).next().is_some()
    }

    /// Whether there is any rule for them: an ACL, a policy or a QoS rule.
    pub fn has_access_rules(&self, id: LoadBalancerId) -> bool {
        self.has_acls(id) || self.by.gate_balancer.contains(id)
    }

    /// The port groups for a load balancer's `allowed_cidrs`.
    pub(crate) fn groups_of(&self, id: LoadBalancerId) -> impl Iterator<Item = StoredGroup<'_>> {
        self.all_groups_of(id).filter(move |group| group.name != probe_group_name(id))
    }

    /// The group that lets the prober through.
    pub(crate) fn probe_group_of(&self, id: LoadBalancerId) -> Option<StoredGroup<'_>> {
        self.all_groups_of(id).find(|group| group.name == probe_group_name(id))
    }

    pub(crate) fn all_groups_of(&self, id: LoadBalancerId) -> impl Iterator<Item = StoredGroup<'_>> {
        rows(&self.tables.groups, self.by.group_balancer.get(id)).map(|(uuid, row)| StoredGroup {
            uuid,
            name: &row.name,
            ports: self.columns.group_ports.children.get(uuid).collect(),
            acls: self.columns.group_acls.children.get(uuid).map(|acl| (acl, self.tables.acls.get(&acl))).collect(),
        })
    }

    pub(crate) fn has_acls_at(&self, id: LoadBalancerId, port: Uuid) -> bool {
        self.by.group_balancer.get(id).any(|group| self.columns.group_ports.has(group, port))
    }

    /// Until when some of the load balancer's ACLs may still be on their way.
    pub(crate) fn acls_arrive_at(&self, id: LoadBalancerId) -> Duration {
        self.recent.acls_arrive_at.get(&id).copied().unwrap_or_default()
    }

    pub(crate) fn gates_of(&self, id: LoadBalancerId) -> impl Iterator<Item = StoredGate<'_>> {
        rows(&self.tables.gates, self.by.gate_balancer.get(id)).flat_map(|(uuid, row)| {
            self.columns.gates.parents.get(uuid).map(move |carrier| StoredGate { uuid, carrier, gate: &row.gate })
        })
    }

    /// The load balancers that have rows, and gates on this router. Each comes once for each of its gates.
    pub(crate) fn gatekeepers_of(&self, router: Uuid) -> impl Iterator<Item = LoadBalancerId> {
        let gates = rows(&self.tables.gates, self.columns.gates.children.get(router));
        gates.filter_map(|(_, row)| row.balancer()).filter(|id| self.by.balancer_id.contains(*id))
    }

    /// Whether the load balancer's `allow` policy names the router's port.
    pub(crate) fn opens_port(&self, id: LoadBalancerId, router: Uuid, quoted_name: &str) -> bool {
        self.gates_of(id).any(|it| {
            it.carrier == router && it.gate.effect == Effect::Allow && it.gate.condition.contains(quoted_name)
        })
    }
}
