//! Compares all that belongs to one load balancer.

use std::collections::BTreeSet;

use ovsdb_proto::{Atom, Condition, Datum, Operation};
use uuid::Uuid;

use super::finding::Finding;
use super::row::Edit;
use super::{Move, Plan, operations};
use crate::member::orders::Orders;
use crate::ovn::format::keys;
use crate::ovn::format::keys::Key;
use crate::ovn::format::layout::RowRole;
use crate::ovn::northbound::query::StoredRow;
use crate::ovn::northbound::rows::{BALANCER, NAT};
use crate::ovn::{Authority, Northbound};
use crate::plan::render::Wanted;
use crate::plan::render::attachments::AttachmentReason;
use crate::plan::render::row::WantedRow;
use crate::spec::LoadBalancerId;

/// The plan that makes Northbound hold what is wanted. Keys and options that are not ours are kept.
pub fn diff(northbound: &Northbound, wanted: &Wanted) -> Plan {
    if wanted.is_provisional {
        return diff_attachments(northbound, wanted);
    }
    let rows = northbound.rows_of(wanted.id);
    let mut plan = Plan { members: wanted.duties.len(), ..Plan::new(wanted.id, &rows) };

    let mut spare: Vec<_> = rows.iter().collect();
    let mut matched = vec![None; wanted.rows.len()];
    // Best match first. A row never changes its role, since the roles are attached to different things.
    for (needs_protocol, needs_child) in [(true, true), (true, false), (false, false)] {
        for (WantedRow { row, .. }, slot) in wanted.rows.iter().zip(&mut matched).filter(|(_, slot)| slot.is_none()) {
            let fits = |stored: &&StoredRow<'_>| {
                let mut children = row.external_ids.keys().filter(|key| Key::parse(key).is_some());
                stored.row.role() == row.role()
                    && (!needs_protocol || stored.row.protocol == row.protocol)
                    && (!needs_child
                        || children.any(|key| stored.row.external_ids.contains_key(key))
                        || (!stored.is_serving() && row.vips.keys().any(|vip| stored.row.vips.contains_key(vip))))
            };
            *slot = spare.iter().position(fits).map(|position| spare.remove(position));
        }
    }
    let edits: Vec<_> = wanted.rows.iter().zip(matched).map(|(row, stored)| Edit::new(stored, row, wanted)).collect();

    plan.note(edits.iter().flat_map(|edit| edit.faults.iter().cloned()));
    spare.into_iter().for_each(|stored| plan.delete_row(stored));
    plan.access(northbound, &wanted.groups, &wanted.gates);
    let serving = edits.iter().filter(|edit| wanted.needs_excerpts() && edit.role().leads_clients());
    plan.excerpts(northbound, &serving.map(Edit::result).collect::<Vec<_>>(), &wanted.attachments, &wanted.addresses);
    plan.orders(northbound, &wanted.orders);
    for (nat, address) in &wanted.centralise {
        let cleared = ["logical_port", "external_mac"].map(|column| (column, Datum::Set(Vec::new())));
        plan.operations.push(operations::update(NAT, *nat, operations::row(cleared)));
        plan.note([Finding::Distributed { floating_ip: *address }]);
    }
    for (uuid, role) in edits.iter().filter_map(|edit| Some((edit.uuid()?, edit.role()))) {
        plan.attachments(northbound, wanted, Atom::Uuid(uuid), role);
    }

    let is_marked = rows.iter().any(|stored| stored.row.external_ids.contains_key(keys::MARKER));
    let is_ours = match wanted.authority {
        Authority::Full => true,
        Authority::Repair => is_marked || wanted.needs_marker,
        Authority::DerivedOnly => false,
    };
    if is_ours && plan.findings.is_empty() {
        plan.note(edits.iter().flat_map(|edit| edit.blemishes.iter().cloned()));
    }
    if !plan.findings.is_empty() {
        for edit in edits {
            let role = edit.role();
            if let new @ Atom::NamedUuid(_) = edit.write(&mut plan) {
                plan.attachments(northbound, wanted, new, role);
            }
        }
    }
    plan
}

/// The part of [`diff`] that attaches and detaches existing rows, for while someone else may be editing them.
///
/// ACLs are extended to the new attachments, and never narrowed: the rows may be wrong.
fn diff_attachments(northbound: &Northbound, wanted: &Wanted) -> Plan {
    let rows = northbound.rows_of(wanted.id);
    let mut plan = Plan { members: wanted.duties.len(), ..Plan::new(wanted.id, &rows) };
    for stored in &rows {
        plan.attachments(northbound, wanted, Atom::Uuid(stored.uuid), stored.row.role());
    }
    let as_it_is = |stored: &StoredRow<'_>| WantedRow {
        row: stored.row.clone(),
        checks: stored.checks.iter().map(|(_, check)| (*check).clone()).collect(),
    };
    let serving = rows.iter().filter(|stored| wanted.needs_excerpts() && stored.row.role().leads_clients());
    // Rows that have lost their `allowed_cidrs` could not close a new carrier, so they get none.
    if wanted.groups.is_empty() && northbound.has_access_rules(wanted.id) {
        plan.moves.retain(|it| !it.attach);
        plan.findings.retain(|finding| !matches!(finding, Finding::Detached { .. }));
    } else {
        plan.excerpts(northbound, &serving.map(as_it_is).collect::<Vec<_>>(), &wanted.attachments, &wanted.addresses);
    }
    plan.extend_access(northbound, wanted);
    plan
}

/// The plan that removes a load balancer's rows, checks, attachments and ACLs.
pub fn diff_deletion(northbound: &Northbound, id: LoadBalancerId) -> Plan {
    let rows = northbound.rows_of(id);
    let mut plan = Plan { needs_census: true, ..Plan::new(id, &rows) };
    rows.iter().for_each(|stored| plan.delete_row(stored));
    plan.access(northbound, &[], &BTreeSet::new());
    plan.excerpts(northbound, &[], &[], &[]);
    plan.orders(northbound, &Orders::default());
    plan
}

impl Plan {
    pub(super) fn note(&mut self, faults: impl IntoIterator<Item = Finding>) {
        self.findings.extend(faults);
    }

    fn note_once(&mut self, fault: Finding) {
        if !self.findings.contains(&fault) {
            self.note([fault]);
        }
    }

    /// Its checks and attachments go with it.
    fn delete_row(&mut self, stored: &StoredRow<'_>) {
        self.operations
            .push(Operation::Delete { table: BALANCER.into(), conditions: vec![Condition::uuid(stored.uuid)] });
        self.needs_census = true;
        let protocol = stored.row.protocol.clone();
        self.note([match stored.row.role().text() {
            None => Finding::SurplusRow { protocol },
            Some(role) => Finding::SurplusHelper { role: role.into() },
        }]);
    }

    fn attachments(&mut self, northbound: &Northbound, wanted: &Wanted, row: Atom, role: RowRole) {
        let mut present: BTreeSet<Uuid> =
            row.as_uuid().into_iter().flat_map(|row| northbound.carriers_of(row)).collect();
        let carriers = wanted.attachments.iter().filter(|attachment| match role {
            RowRole::Serving | RowRole::Ipv6 => !attachment.needs_excerpt(),
            RowRole::Draining => attachment.has_gateway,
            RowRole::Probes => false,
        });
        let missing = carriers.filter(|it| !present.remove(&it.uuid) && it.reason != AttachmentReason::Extra);
        let missing: Vec<_> = missing.map(|attachment| (attachment.uuid, true)).collect();
        for (carrier, attach) in missing.into_iter().chain(present.into_iter().map(|carrier| (carrier, false))) {
            self.move_row(northbound, &row, carrier, attach);
            let router = northbound.router(carrier);
            if let (Atom::Uuid(_), Some(found)) = (&row, router.or(northbound.switch(carrier))) {
                let is_kept_off = wanted.kept_off.iter().any(|it| it.uuid == carrier && it.is_certain);
                let carrier = format!("{} {:?}", if router.is_some() { "router" } else { "switch" }, found.name);
                self.note_once(match (attach, is_kept_off) {
                    (true, _) => Finding::Detached { carrier },
                    (false, true) => Finding::Intrudes { carrier },
                    (false, false) => Finding::Misattached { carrier },
                });
            }
        }
    }

    pub(super) fn move_row(&mut self, northbound: &Northbound, row: &Atom, carrier: Uuid, attach: bool) {
        self.moves.push(Move { carrier, is_router: northbound.router(carrier).is_some(), attach, row: row.clone() });
    }

    fn orders(&mut self, northbound: &Northbound, orders: &Orders) {
        let written = self.operations.len();
        self.group(northbound.probe_group_of(self.id), orders.group(self.id).as_ref());
        self.operations.extend(orders.address_operations(self.id, northbound.prober_rows()));
        self.operations.extend(orders.operation(self.id, northbound.prober_rows()));
        if self.operations.len() > written {
            self.note([Finding::Orders]);
        }
    }
}
