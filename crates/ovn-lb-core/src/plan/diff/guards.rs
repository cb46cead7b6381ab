//! The operations that fail a transaction unless the rows are as its plan has read them.
//!
//! Most plans are empty and never sent, so these are spelt out only for a transaction.

use ovsdb_proto::{Atom, Condition, Operation};
use uuid::Uuid;

use super::operations::{intent_columns, map, row, unchanged};
use crate::ovn::northbound::query::StoredRow;
use crate::ovn::northbound::rows::{BALANCER, BalancerRow, CHECK};
use crate::ovn::replica::TextMap;
use crate::spec::LoadBalancerId;

/// What is guarded of one row.
#[derive(Clone, Debug)]
pub(super) struct ReadRow {
    uuid: Uuid,
    /// Without the columns that are derived.
    intent: BalancerRow,
    /// Each check with its options.
    checks: Vec<(Uuid, TextMap)>,
}

impl ReadRow {
    pub fn of(StoredRow { uuid, row, checks }: &StoredRow<'_>) -> Self {
        let intent = BalancerRow {
            name: row.name.clone(),
            protocol: row.protocol.clone(),
            vips: TextMap::new(),
            ip_port_mappings: TextMap::new(),
            external_ids: row.external_ids.clone(),
            options: row.options.clone(),
            selection_fields: row.selection_fields.clone(),
        };
        Self {
            uuid: *uuid,
            intent,
            checks: checks.iter().map(|(uuid, check)| (*uuid, check.options.clone())).collect(),
        }
    }

    pub fn guards(&self) -> impl Iterator<Item = Operation> {
        let checks = self.checks.iter().map(|(uuid, _)| Atom::Uuid(*uuid)).collect();
        let own = unchanged(BALANCER, self.uuid, intent_columns(&self.intent, checks));
        let of_checks =
            self.checks.iter().map(|(uuid, options)| unchanged(CHECK, *uuid, row([("options", map(options))])));
        std::iter::once(own).chain(of_checks)
    }
}

/// There are no other rows of this name. The server scans the table for it, so it is sent only where it matters.
pub(super) fn census(id: LoadBalancerId, rows: &[ReadRow]) -> Operation {
    // A helper row that is made twice does no harm, and the leader removes one.
    let named = rows.iter().filter(|read| read.intent.has_plain_name());
    Operation::Wait {
        table: BALANCER.into(),
        conditions: vec![Condition::equal("name", id.to_string())],
        columns: vec!["_uuid".into()],
        rows: named.map(|read| row([("_uuid", read.uuid.into())])).collect(),
    }
}
