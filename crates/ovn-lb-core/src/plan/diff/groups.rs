//! Port groups with their ACLs, and the gates that stand in for them.

use std::collections::{BTreeMap, BTreeSet};

use ovsdb_proto::{Atom, Condition, Datum, Mutation, Mutator, Operation};
use uuid::Uuid;

use super::Plan;
use super::finding::Finding;
use super::operations::{row, unchanged, update};
use crate::ovn::Northbound;
use crate::ovn::format::keys;
use crate::ovn::format::marker::{Marker, MarkerState};
use crate::ovn::northbound::gate::{Effect, Gate, Group, StoredGate, StoredGroup, mark_action};
use crate::ovn::northbound::query::StoredRow;
use crate::ovn::northbound::rows::{ACL, AclRow, GROUP, POLICY, QOS, ROUTER, SWITCH};
use crate::plan::render::Wanted;

impl Plan {
    /// Brings the rules for `allowed_cidrs` to what is wanted.
    pub(super) fn access(&mut self, northbound: &Northbound, groups: &[Group], gates: &BTreeSet<(Uuid, Gate)>) {
        let written = self.operations.len();
        let mut found: BTreeMap<_, _> = northbound.groups_of(self.id).map(|group| (group.name, group)).collect();
        let were_removed = found.is_empty() && !groups.is_empty();
        for group in groups {
            self.group(found.remove(group.name.as_str()), Some(group));
        }
        for surplus in found.into_values() {
            self.group(Some(surplus), None);
        }
        self.gates(northbound, gates);
        if self.operations.len() > written {
            let were_removed = were_removed && northbound.rows_of(self.id).iter().any(marker_limits_clients);
            self.note([if were_removed { Finding::AclsRemoved } else { Finding::Access }]);
        }
    }

    /// The same for rows that may be wrong: the rules are extended, and never narrowed.
    pub(super) fn extend_access(&mut self, northbound: &Northbound, wanted: &Wanted) {
        let mut groups: BTreeMap<_, _> = wanted.groups.iter().map(|it| (it.name.as_str(), it.clone())).collect();
        for stored in northbound.groups_of(self.id) {
            let empty = || Group { name: stored.name.into(), ports: BTreeSet::new(), acls: BTreeSet::new() };
            let group = groups.entry(stored.name).or_insert_with(empty);
            group.ports.extend(stored.ports);
            // An `allow` after balancing only excepts clients from the `drop` below it.
            let opens_nothing = |acl: &&AclRow| acl.action == "drop" || acl.is_after_balancing;
            group.acls.extend(stored.acls.into_values().flatten().filter(opens_nothing).cloned());
        }
        let mut gates = wanted.gates.clone();
        for StoredGate { carrier, gate, .. } in northbound.gates_of(self.id) {
            let is_replaced = wanted.gates.iter().any(|(at, it)| *at == carrier && it.effect == Effect::Allow);
            if gate.effect != Effect::Other && !(gate.effect == Effect::Allow && is_replaced) {
                gates.insert((carrier, gate.clone()));
            }
        }
        self.access(northbound, &groups.into_values().collect::<Vec<_>>(), &gates);
    }

    /// A group is changed in place. Some releases of OVN lose one that is deleted and made again in one step.
    pub(super) fn group(&mut self, stored: Option<StoredGroup<'_>>, wanted: Option<&Group>) {
        match (stored, wanted) {
            (None, None) => {}
            (Some(stored), None) => self.delete_group(stored.name),
            (None, Some(wanted)) => {
                // The replica lacks a group that has lost the ids by which the monitor selects it.
                self.delete_group(&wanted.name);
                let acls = wanted.acls.iter().map(|acl| self.insert_acl(acl)).collect();
                let columns = row([
                    ("name", wanted.name.as_str().into()),
                    ("ports", Datum::set(wanted.ports.iter().copied())),
                    ("acls", Datum::Set(acls)),
                    ("external_ids", self.owner_ids()),
                ]);
                self.insert(GROUP, columns);
            }
            (Some(stored), Some(wanted)) => self.edit_group(&stored, wanted),
        }
    }

    fn edit_group(&mut self, stored: &StoredGroup<'_>, wanted: &Group) {
        let existing: BTreeMap<_, _> = stored.acls.iter().filter_map(|(uuid, acl)| Some(((*acl)?, *uuid))).collect();
        let has_its_acls = stored.acls.len() == wanted.acls.len() && existing.keys().copied().eq(&wanted.acls);
        if has_its_acls && stored.ports == wanted.ports {
            return;
        }
        self.guards.push(unchanged(GROUP, stored.uuid, row([("acls", Datum::set(stored.acls.keys().copied()))])));
        let reference = |acl| existing.get(acl).map_or_else(|| self.insert_acl(acl), |uuid| Atom::Uuid(*uuid));
        let acls = Datum::Set(wanted.acls.iter().map(reference).collect());
        let ports = Datum::set(wanted.ports.iter().copied());
        self.operations.push(update(GROUP, stored.uuid, row([("ports", ports), ("acls", acls)])));
    }

    fn delete_group(&mut self, name: &str) {
        let conditions = vec![Condition::equal("name", name)];
        self.operations.push(Operation::Delete { table: GROUP.into(), conditions });
    }

    fn insert_acl(&mut self, acl: &AclRow) -> Atom {
        let mut columns = row([
            ("direction", acl.direction.as_str().into()),
            ("action", acl.action.as_str().into()),
            ("match", acl.condition.as_str().into()),
            ("priority", acl.priority.into()),
            ("external_ids", self.owner_ids()),
        ]);
        if acl.is_after_balancing {
            columns.insert("options".into(), Datum::map([(keys::AFTER_BALANCING, "true")]));
        }
        self.insert(ACL, columns)
    }

    fn gates(&mut self, northbound: &Northbound, wanted: &BTreeSet<(Uuid, Gate)>) {
        let mut missing: BTreeSet<_> = wanted.iter().map(|(carrier, gate)| (*carrier, gate)).collect();
        for StoredGate { uuid, carrier, gate } in northbound.gates_of(self.id) {
            if !missing.remove(&(carrier, gate)) {
                self.move_gate(northbound, carrier, Mutator::Delete, Atom::Uuid(uuid));
            }
        }
        for (carrier, gate) in missing {
            let mut columns = row([
                ("priority", gate.priority.into()),
                ("match", gate.condition.as_str().into()),
                ("external_ids", self.owner_ids()),
            ]);
            let (table, more) = match gate.effect {
                Effect::Mark => (QOS, row([("direction", "to-lport".into()), ("action", mark_action())])),
                Effect::Allow => (POLICY, row([("action", "allow".into())])),
                Effect::Drop | Effect::Other => (POLICY, row([("action", "drop".into())])),
            };
            columns.extend(more);
            let new = self.insert(table, columns);
            self.move_gate(northbound, carrier, Mutator::Insert, new);
        }
    }

    /// By mutation, since Neutron and operators share these columns.
    fn move_gate(&mut self, northbound: &Northbound, carrier: Uuid, mutator: Mutator, gate: Atom) {
        let (table, column) = match northbound.router(carrier) {
            Some(_) => (ROUTER, "policies"),
            None => (SWITCH, "qos_rules"),
        };
        self.operations.push(Operation::Mutate {
            table: table.into(),
            conditions: vec![Condition::uuid(carrier)],
            mutations: vec![Mutation { column: column.into(), mutator, value: gate.into() }],
        });
    }

    fn owner_ids(&self) -> Datum {
        Datum::map([keys::OWNER, (keys::GROUP_BALANCER, self.id.to_string().as_str())])
    }
}

fn marker_limits_clients(stored: &StoredRow<'_>) -> bool {
    let reading = Marker::read(stored.row, stored.checks.iter().map(|(_, check)| *check));
    matches!(reading, MarkerState::Current(marker) if marker.limits_clients())
}
