//! Compares all that belongs to one load balancer.

use std::collections::{BTreeMap, BTreeSet};

use ovsdb_proto::{Atom, Condition, Datum, Operation};
use uuid::Uuid;

use super::finding::Fault;
use super::row::Edit;
use super::{Finding, Move, Plan, operations};
use crate::format::keys::{self, Key};
use crate::format::layout::RowRole;
use crate::format::marker::{Marker, Reading};
use crate::northbound::StoredRow;
use crate::northbound::rows::{BALANCER, NAT};
use crate::prober::{self, Orders};
use crate::render::{Group, WantedRow, group_names};
use crate::{AttachmentReason, Authority, LoadBalancerId, Northbound, Wanted};

/// The plan that makes Northbound hold what is wanted. Keys and options that are not ours are kept.
pub fn diff(northbound: &Northbound, wanted: &Wanted) -> Plan {
    if wanted.authority == Authority::AttachmentsOnly {
        return diff_attachments(northbound, wanted);
    }
    let rows = northbound.rows_of(wanted.id);
    let mut plan = Plan::new(wanted.id, &rows);

    let mut spare: Vec<_> = rows.iter().collect();
    let mut matched = vec![None; wanted.rows.len()];
    // Best match first. A row never changes its role, since the roles are attached to different things.
    for (needs_protocol, needs_child) in [(true, true), (true, false), (false, false)] {
        for (WantedRow { row, .. }, slot) in wanted.rows.iter().zip(&mut matched).filter(|(_, slot)| slot.is_none()) {
            let fits = |stored: &&StoredRow<'_>| {
                let mut children = row.external_ids.keys().filter(|key| Key::parse(key).is_some());
                stored.row.role() == row.role()
                    && (!needs_protocol || stored.row.protocol == row.protocol)
                    && (!needs_child || children.any(|key| stored.row.external_ids.contains_key(key)))
            };
            *slot = spare.iter().position(fits).map(|position| spare.remove(position));
        }
    }
    let edits: Vec<_> = wanted.rows.iter().zip(matched).map(|(row, stored)| Edit::new(stored, row, wanted)).collect();

    plan.note(edits.iter().flat_map(|edit| edit.faults.iter().cloned()));
    spare.into_iter().for_each(|stored| plan.delete_row(stored));
    plan.groups(northbound, &wanted.groups);
    plan.orders(northbound, &wanted.orders);
    for (nat, address) in &wanted.centralise {
        let cleared = ["logical_port", "external_mac"].map(|column| (column, Datum::Set(Vec::new())));
        plan.operations.push(operations::update(NAT, *nat, operations::row(cleared)));
        plan.note([Fault::Distributed { floating_ip: *address }]);
    }
    for (uuid, role) in edits.iter().filter_map(|edit| Some((edit.uuid()?, edit.role()))) {
        plan.attachments(northbound, wanted, Atom::Uuid(uuid), role);
    }

    let is_marked = rows.iter().any(|stored| stored.row.external_ids.contains_key(keys::MARKER));
    let is_ours = match wanted.authority {
        Authority::Full => true,
        Authority::Repair => is_marked || wanted.needs_marker,
        Authority::DerivedOnly | Authority::AttachmentsOnly => false,
    };
    if is_ours && plan.findings.is_empty() {
        plan.note(edits.iter().flat_map(|edit| edit.blemishes.iter().cloned()));
    }
    if !plan.findings.is_empty() {
        for edit in &edits {
            if let new @ Atom::NamedUuid(_) = edit.write(&mut plan) {
                plan.attachments(northbound, wanted, new, edit.role());
            }
        }
    }
    plan
}

/// The part of [`diff`] that attaches and detaches existing rows, for while someone else may be editing them.
///
/// ACLs are extended to the new attachments, and never narrowed: the rows may be wrong.
pub fn diff_attachments(northbound: &Northbound, wanted: &Wanted) -> Plan {
    let rows = northbound.rows_of(wanted.id);
    let mut plan = Plan::new(wanted.id, &rows);
    for stored in &rows {
        plan.attachments(northbound, wanted, Atom::Uuid(stored.uuid), stored.row.role());
    }
    let mut groups: BTreeMap<_, _> = wanted.groups.iter().map(|group| (group.name.as_str(), group.clone())).collect();
    for (name, ports, acls) in northbound.groups_of(wanted.id) {
        let empty = || Group { name: name.into(), ports: BTreeSet::new(), acls: BTreeSet::new() };
        let group = groups.entry(name).or_insert_with(empty);
        group.ports.extend(ports);
        group.acls.extend(acls.into_iter().flatten().filter(|acl| acl.action == "drop").cloned());
    }
    plan.groups(northbound, &groups.into_values().collect::<Vec<_>>());
    plan
}

/// The plan that removes a load balancer's rows, checks, attachments and ACLs.
pub fn diff_deletion(northbound: &Northbound, id: LoadBalancerId) -> Plan {
    let rows = northbound.rows_of(id);
    let mut plan = Plan::new(id, &rows).guard_row_set();
    rows.iter().for_each(|stored| plan.delete_row(stored));
    plan.groups(northbound, &[]);
    plan.orders(northbound, &Orders::default());
    plan
}

impl Plan {
    pub(super) fn note(&mut self, faults: impl IntoIterator<Item = Fault>) {
        self.findings.extend(faults.into_iter().map(Finding));
    }

    fn note_once(&mut self, fault: Fault) {
        if !self.findings.iter().any(|finding| finding.0 == fault) {
            self.note([fault]);
        }
    }

    /// Its checks and attachments go with it.
    fn delete_row(&mut self, stored: &StoredRow<'_>) {
        self.operations
            .push(Operation::Delete { table: BALANCER.into(), conditions: vec![Condition::uuid(stored.uuid)] });
        self.sends_census = true;
        let protocol = stored.row.protocol.clone();
        self.note([match stored.row.role().text() {
            None => Fault::SurplusRow { protocol },
            Some(role) => Fault::SurplusHelper { role: role.into() },
        }]);
    }

    fn attachments(&mut self, northbound: &Northbound, wanted: &Wanted, row: Atom, role: RowRole) {
        let mut present: BTreeSet<Uuid> =
            row.as_uuid().into_iter().flat_map(|row| northbound.carriers_of(row)).collect();
        let carriers = wanted.attachments.iter().filter(|attachment| match role {
            RowRole::Serving => true,
            RowRole::Draining => attachment.has_gateway,
            RowRole::Probes => false,
        });
        let missing = carriers.filter(|it| !present.remove(&it.uuid) && it.reason != AttachmentReason::Extra);
        let missing: Vec<_> = missing.map(|attachment| (attachment.uuid, true)).collect();
        for (carrier, attach) in missing.into_iter().chain(present.into_iter().map(|carrier| (carrier, false))) {
            let router = northbound.router(carrier);
            self.moves.push(Move { carrier, is_router: router.is_some(), attach, row: row.clone() });
            if let (Atom::Uuid(_), Some(found)) = (&row, router.or(northbound.switch(carrier))) {
                let carrier = format!("{} {:?}", if router.is_some() { "router" } else { "switch" }, found.name);
                self.note_once(if attach { Fault::Detached { carrier } } else { Fault::Misattached { carrier } });
            }
        }
    }

    fn orders(&mut self, northbound: &Northbound, orders: &Orders) {
        let (found, wanted) = (northbound.probe_group_of(self.id), orders.group(self.id));
        let written = self.operations.len();
        if found != wanted.as_ref().map(|it| (it.ports.clone(), it.acls.iter().map(Some).collect())) {
            self.delete_group(&prober::group_name(self.id));
            wanted.iter().for_each(|group| self.insert_group(group));
        }
        self.operations.extend(orders.operation(self.id, northbound.prober_rows()));
        self.note((self.operations.len() > written).then_some(Fault::Orders));
    }

    /// Groups that differ are replaced whole. That is one step for OVN, so no packet slips through.
    fn groups(&mut self, northbound: &Northbound, wanted: &[Group]) {
        let found: BTreeMap<_, _> =
            northbound.groups_of(self.id).map(|(name, ports, acls)| (name, (ports, acls))).collect();
        let is_there = |group: &Group| {
            found.get(group.name.as_str()).is_some_and(|(ports, acls)| {
                *ports == group.ports && acls.iter().copied().eq(group.acls.iter().map(Some))
            })
        };
        if found.len() == wanted.len() && wanted.iter().all(is_there) {
            return;
        }
        let were_removed = found.is_empty() && northbound.rows_of(self.id).iter().any(marker_limits_clients);
        self.note([if were_removed { Fault::AclsRemoved } else { Fault::Access }]);
        let ours = group_names(self.id);
        for name in found.keys().copied().chain(ours.iter().map(String::as_str)).collect::<BTreeSet<_>>() {
            self.delete_group(name);
        }
        wanted.iter().for_each(|group| self.insert_group(group));
    }
}

fn marker_limits_clients(stored: &StoredRow<'_>) -> bool {
    let reading = Marker::read(stored.row, stored.checks.iter().map(|(_, check)| *check));
    matches!(reading, Reading::Current(marker) if marker.limits_clients())
}
