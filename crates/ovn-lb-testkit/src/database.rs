//! One database: its rows, and transactions on them.

use std::collections::BTreeMap;
use std::sync::Arc;

use ovsdb_proto::{Condition, Datum, Function, Monitor, Operation, OperationResult, Row, TransactError, Uuid};

use crate::schema::{self, Table};
use crate::{Columns, value};

/// The rows that a transaction touched, as they were before it.
pub(crate) type Undo = BTreeMap<(&'static str, Uuid), Option<Arc<Row>>>;

type Names = BTreeMap<String, Uuid>;

/// An OVSDB in memory. The same transactions always give the same uuids.
#[derive(Clone, Debug)]
pub struct Database {
    name: &'static str,
    pub(crate) schema: &'static [Table],
    pub(crate) tables: BTreeMap<&'static str, BTreeMap<Uuid, Arc<Row>>>,
    pub(crate) monitors: Option<Vec<Monitor>>,
    inserted: u128,
    journal: Vec<String>,
}

/// The outcome of a transaction that passed.
#[derive(Clone, Debug)]
pub struct Commit {
    /// One for each operation.
    pub results: Vec<OperationResult>,
    /// The `<table-updates2>` object; `None` if nothing that is monitored changed.
    pub updates: Option<String>,
}

pub(crate) enum Failure {
    Conflict(String),
    Refused(String),
}

impl From<String> for Failure {
    fn from(error: String) -> Self {
        Self::Refused(error)
    }
}

impl Failure {
    fn at(self, operation: Option<usize>) -> TransactError {
        match self {
            Self::Conflict(error) => TransactError::Conflict { operation, error },
            Self::Refused(error) => TransactError::Refused { operation, error },
        }
    }
}

impl Database {
    pub fn northbound() -> Self {
        Self::new("OVN_Northbound", schema::NORTHBOUND)
    }

    pub fn southbound() -> Self {
        Self::new("OVN_Southbound", schema::SOUTHBOUND)
    }

    fn new(name: &'static str, schema: &'static [Table]) -> Self {
        let tables = schema.iter().map(|table| (table.name, BTreeMap::new())).collect();
        Self { name, schema, tables, monitors: None, inserted: 0, journal: Vec::new() }
    }

    /// The schema, in a form that `ovsdb-tool create` takes.
    pub fn schema(&self) -> String {
        schema::to_json(self.name, self.schema).to_string()
    }

    /// Limits snapshots and updates to what these monitors select. At first they hold everything.
    pub fn monitor(&mut self, monitors: Vec<Monitor>) {
        self.monitors = Some(monitors);
    }

    /// The updates of each commit since the last call, oldest first.
    pub fn take_updates(&mut self) -> Vec<String> {
        std::mem::take(&mut self.journal)
    }

    pub fn rows(&self, table: &str) -> impl Iterator<Item = (Uuid, &Row)> + use<'_> {
        self.tables[table].iter().map(|(uuid, row)| (*uuid, &**row))
    }

    pub fn row(&self, table: &str, uuid: Uuid) -> Option<&Row> {
        self.tables[table].get(&uuid).map(|row| &**row)
    }

    /// The rows whose `name` is this.
    pub fn named(&self, table: &str, name: &str) -> Vec<(Uuid, &Row)> {
        self.rows(table).filter(|(_, row)| row.text("name") == name).collect()
    }

    /// Overwrites columns of one row.
    pub fn update(&mut self, table: &str, uuid: Uuid, row: Row) {
        let conditions = vec![Condition::uuid(uuid)];
        self.transact(&[Operation::Update { table: table.into(), conditions, row }]).unwrap();
    }

    /// Sets or removes one key of a map column.
    pub fn set_key(&mut self, table: &str, uuid: Uuid, column: &str, key: &str, value: Option<&str>) {
        let mut map = self.row(table, uuid).unwrap().map(column);
        map.remove(key);
        map.extend(value.map(|value| (key, value)));
        let row = value::row([(column, Datum::map(map))]);
        self.update(table, uuid, row);
    }

    pub fn delete(&mut self, table: &str, uuid: Uuid) {
        self.transact(&[Operation::Delete { table: table.into(), conditions: vec![Condition::uuid(uuid)] }]).unwrap();
    }

    /// Runs all of the operations or none.
    pub fn transact(&mut self, operations: &[Operation]) -> Result<Commit, TransactError> {
        self.transact_choosing(operations, Names::new())
    }

    /// The same, with the uuids of some named rows chosen by the caller.
    pub(crate) fn transact_choosing(
        &mut self,
        operations: &[Operation],
        names: Names,
    ) -> Result<Commit, TransactError> {
        let mut undo = Undo::new();
        match self.attempt(operations, names, &mut undo) {
            Ok(results) => {
                let updates = self.updates(&undo);
                self.journal.extend(updates.clone());
                Ok(Commit { results, updates })
            }
            Err(error) => {
                for ((table, uuid), old) in undo {
                    self.put(table, uuid, old.map(Arc::unwrap_or_clone), &mut Undo::new());
                }
                Err(error)
            }
        }
    }

    fn attempt(
        &mut self,
        operations: &[Operation],
        mut names: Names,
        undo: &mut Undo,
    ) -> Result<Vec<OperationResult>, TransactError> {
        // A name may be used before its insert.
        for operation in operations {
            if let Operation::Insert { uuid_name: Some(name), .. } = operation {
                names.entry(name.clone()).or_insert_with(|| self.fresh_uuid());
            }
        }
        let mut results = Vec::new();
        for (index, operation) in operations.iter().enumerate() {
            results.push(self.execute(operation, &names, undo).map_err(|failure| failure.at(Some(index)))?);
        }
        self.finish(undo).map_err(|failure| failure.at(None))?;
        Ok(results)
    }

    /// Scattered, so that nothing can come to rely on rows sorting in the order of their insertion.
    fn fresh_uuid(&mut self) -> Uuid {
        self.inserted += 1;
        Uuid::from_u128(self.inserted.wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835))
    }

    pub(crate) fn table(&self, name: &str) -> Result<&'static Table, String> {
        self.schema.iter().find(|table| table.name == name).ok_or_else(|| format!("syntax error: no table {name}"))
    }

    pub(crate) fn put(&mut self, table: &'static str, uuid: Uuid, row: Option<Row>, undo: &mut Undo) {
        let rows = self.tables.get_mut(table).unwrap();
        let old = match row {
            Some(row) => rows.insert(uuid, Arc::new(row)),
            None => rows.remove(&uuid),
        };
        undo.entry((table, uuid)).or_insert(old);
    }

    fn matching(&self, table: &Table, conditions: &[Condition]) -> Result<Vec<(Uuid, Row)>, String> {
        let by_uuid = conditions.iter().find(|test| test.column == "_uuid" && test.function == Function::Equal);
        let only = by_uuid.and_then(|test| test.value.atoms().first()?.as_uuid());
        let mut found = Vec::new();
        for (uuid, row) in self.tables[table.name].range(only.unwrap_or(Uuid::nil())..=only.unwrap_or(Uuid::max())) {
            if conditions.iter().try_fold(true, |all, test| holds(table, *uuid, row, test).map(|it| it && all))? {
                found.push((*uuid, Row::clone(row)));
            }
        }
        Ok(found)
    }

    fn select(&self, table: &str, conditions: &[Condition], columns: &[String]) -> Result<Vec<Row>, String> {
        let table = self.table(table)?;
        let project = |(uuid, row): (Uuid, Row)| {
            columns.iter().map(|column| Ok((column.clone(), read(table, uuid, &row, column)?))).collect()
        };
        self.matching(table, conditions)?.into_iter().map(project).collect()
    }

    /// Replaces each matching row by what `edit` makes of it.
    fn rewrite(
        &mut self,
        table: &str,
        conditions: &[Condition],
        undo: &mut Undo,
        edit: impl Fn(&Table, Row) -> Result<Option<Row>, String>,
    ) -> Result<OperationResult, Failure> {
        let table = self.table(table)?;
        let rows = self.matching(table, conditions)?;
        let count = Some(rows.len() as u64);
        for (uuid, row) in rows {
            self.put(table.name, uuid, edit(table, row)?, undo);
        }
        let mut result = OperationResult::default();
        result.count = count;
        Ok(result)
    }

    fn execute(&mut self, operation: &Operation, names: &Names, undo: &mut Undo) -> Result<OperationResult, Failure> {
        let mut result = OperationResult::default();
        match operation {
            Operation::Insert { table, row, uuid_name } => {
                let table = self.table(table)?;
                let uuid = uuid_name.as_ref().map_or_else(|| self.fresh_uuid(), |name| names[name]);
                if self.row(table.name, uuid).is_some() {
                    return Err(Failure::Refused("duplicate uuid-name".into()));
                }
                self.put(table.name, uuid, Some(written(table, Row::new(), row, names)?), undo);
                result.uuid = Some(uuid);
            }
            Operation::Select { table, conditions, columns } => {
                let all = self.table(table)?.columns.iter().map(|(name, _)| *name).chain(["_uuid"]);
                let all: Vec<_> = all.map(String::from).collect();
                result.rows = self.select(table, conditions, if columns.is_empty() { &all } else { columns })?;
            }
            Operation::Update { table, conditions, row: new } => {
                return self.rewrite(table, conditions, undo, |table, row| written(table, row, new, names).map(Some));
            }
            Operation::Mutate { table, conditions, mutations } => {
                return self.rewrite(table, conditions, undo, |table, mut row| {
                    for mutation in mutations {
                        let old = read(table, Uuid::nil(), &row, &mutation.column)?;
                        let new = value::mutate(&old, mutation.mutator, &value::normal(&mutation.value, names)?);
                        row = written(table, row, &value::row([(&mutation.column, new)]), names)?;
                    }
                    Ok(Some(row))
                });
            }
            Operation::Delete { table, conditions } => return self.rewrite(table, conditions, undo, |_, _| Ok(None)),
            Operation::Wait { table, conditions, columns, rows } => {
                let found = self.select(table, conditions, columns)?;
                let normal = |row: &Row| -> Result<Row, String> {
                    row.iter().map(|(column, datum)| Ok((column.clone(), value::normal(datum, names)?))).collect()
                };
                let rows = rows.iter().map(normal).collect::<Result<Vec<_>, _>>()?;
                if !(found.iter().all(|row| rows.contains(row)) && rows.iter().all(|row| found.contains(row))) {
                    return Err(Failure::Conflict("timed out".into()));
                }
            }
            Operation::Comment { .. } => {}
            other => panic!("the fake database lacks {other:?}"),
        }
        Ok(result)
    }
}

pub(crate) fn read(table: &Table, uuid: Uuid, row: &Row, column: &str) -> Result<Datum, String> {
    match (table.kind(column), row.get(column)) {
        (_, Some(value)) => Ok(value.clone()),
        (Some(kind), None) => Ok(value::default(kind)),
        (None, None) if column == "_uuid" => Ok(uuid.into()),
        (None, None) => Err(format!("unknown column: {column}")),
    }
}

pub(crate) fn written(table: &Table, mut row: Row, new: &Row, names: &Names) -> Result<Row, String> {
    for (column, datum) in new {
        let kind = table.kind(column).ok_or_else(|| format!("unknown column: {column}"))?;
        let datum = value::normal(datum, names)?;
        let is_unknown_protocol = column == "protocol" && datum.atoms().iter().any(|atom| !is_protocol(atom.as_str()));
        if !value::fits(kind, &datum) || is_unknown_protocol {
            return Err(format!("constraint violation: {column} cannot hold {datum:?}"));
        }
        row.remove(column);
        row.extend((datum != value::default(kind)).then(|| (column.clone(), datum)));
    }
    Ok(row)
}

fn is_protocol(text: Option<&str>) -> bool {
    matches!(text, Some("tcp" | "udp" | "sctp" | "icmp"))
}

pub(crate) fn holds(table: &Table, uuid: Uuid, row: &Row, test: &Condition) -> Result<bool, String> {
    let (found, given) = (read(table, uuid, row, &test.column)?, value::normal(&test.value, &Names::new())?);
    let atoms = given.atoms().iter().map(|atom| value::has(&found, atom));
    let mut present = atoms.chain(given.pairs().iter().map(|pair| found.pairs().contains(pair)));
    Ok(match test.function {
        Function::Equal => found == given,
        Function::NotEqual => found != given,
        Function::Includes => present.all(|it| it),
        Function::Excludes => !present.any(|it| it),
        other => return Err(format!("unknown function {other:?}")),
    })
}
