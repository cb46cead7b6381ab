//! Rows as OVSDB operations.

use ovsdb_proto::{Atom, Condition, Datum, Operation, Row};
use uuid::Uuid;

use super::Plan;
use super::guards::ReadRow;
use crate::ovn::northbound::leavers::Leavers;
use crate::ovn::northbound::query::StoredRow;
use crate::ovn::northbound::rows::{BalancerRow, CheckRow};
use crate::ovn::replica::TextMap;
use crate::spec::LoadBalancerId;

pub(super) fn map(map: &TextMap) -> Datum {
    Datum::map(map.iter().map(|(key, value)| (key.as_str(), value.as_str())))
}

pub(super) fn row<const N: usize>(columns: [(&str, Datum); N]) -> Row {
    columns.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

/// The columns that say what the tenant asked for.
pub(super) fn intent_columns(balancer: &BalancerRow, checks: Vec<Atom>) -> Row {
    row([
        ("name", balancer.name.as_str().into()),
        ("protocol", Datum::set(Some(balancer.protocol.as_str()).filter(|protocol| !protocol.is_empty()))),
        ("external_ids", map(&balancer.external_ids)),
        ("options", map(&balancer.options)),
        ("selection_fields", Datum::set(balancer.selection_fields.iter().map(String::as_str))),
        ("health_check", Datum::Set(checks)),
    ])
}

pub(super) fn balancer_columns(balancer: &BalancerRow, checks: Vec<Atom>) -> Row {
    let mut columns = intent_columns(balancer, checks);
    columns.extend(row([("vips", map(&balancer.vips)), ("ip_port_mappings", map(&balancer.ip_port_mappings))]));
    columns
}

pub(super) fn check_columns(check: &CheckRow) -> Row {
    row([
        ("vip", check.vip.as_str().into()),
        ("options", map(&check.options)),
        ("external_ids", map(&check.external_ids)),
    ])
}

pub(super) fn unchanged(table: &str, uuid: Uuid, values: Row) -> Operation {
    let (conditions, columns) = (vec![Condition::uuid(uuid)], values.keys().cloned().collect());
    Operation::Wait { table: table.into(), conditions, columns, rows: vec![values] }
}

pub(super) fn update(table: &str, uuid: Uuid, row: Row) -> Operation {
    Operation::Update { table: table.into(), conditions: vec![Condition::uuid(uuid)], row }
}

impl Plan {
    /// An empty plan that is guarded on these rows.
    pub(crate) fn new(id: LoadBalancerId, rows: &[StoredRow<'_>]) -> Self {
        Self {
            id,
            findings: Vec::new(),
            read: rows.iter().map(ReadRow::of).collect(),
            guards: Vec::new(),
            needs_census: false,
            is_awaited: false,
            is_verified_later: false,
            members: 0,
            operations: Vec::new(),
            rewrites: Vec::new(),
            moves: Vec::new(),
            leavers: Leavers::default(),
        }
    }

    /// Returns a reference to the new row, under a name that no other plan uses.
    pub(super) fn insert(&mut self, table: &str, row: Row) -> Atom {
        let name = format!("row_{}_{}", self.id.0.simple(), self.operations.len());
        self.operations.push(Operation::Insert { table: table.into(), row, uuid_name: Some(name.clone()) });
        Atom::NamedUuid(name)
    }
}
