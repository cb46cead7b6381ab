//! What the server does between the last operation and the commit: garbage, references and indexes.

use std::collections::{BTreeMap, BTreeSet};

use ovsdb_proto::{Datum, Row, Uuid};

use crate::database::{Failure, Undo, written};
use crate::schema::{Kind, Table};
use crate::{Columns, Database, row};

fn strong_references(table: &Table, row: &Row) -> Vec<(&'static str, Uuid)> {
    let mut references = Vec::new();
    for (column, kind) in table.columns {
        if let Kind::Strong(target) = kind {
            references.extend(row.uuids(column).into_iter().map(|uuid| (*target, uuid)));
        }
    }
    references
}

impl Database {
    pub(crate) fn finish(&mut self, undo: &mut Undo) -> Result<(), Failure> {
        self.collect_garbage(undo)?;
        // Only a deletion can break the references of a row that was not touched.
        let has_deleted = undo.keys().any(|(table, uuid)| self.row(table, *uuid).is_none());
        let suspects: Vec<_> = if has_deleted {
            self.tables.iter().flat_map(|(table, rows)| rows.keys().map(|uuid| (*table, *uuid))).collect()
        } else {
            undo.keys().copied().collect()
        };
        suspects.into_iter().try_for_each(|(table, uuid)| self.check_references(self.table(table)?, uuid, undo))?;
        for &(table, uuid) in undo.keys() {
            if let Some(row) = self.row(table, uuid)
                && self.table(table)?.has_unique_names
                && self.named(table, row.text("name")).len() > 1
            {
                return Err(Failure::Conflict(format!("constraint violation: two rows of {table} have one name")));
            }
        }
        Ok(())
    }

    fn collect_garbage(&mut self, undo: &mut Undo) -> Result<(), Failure> {
        let (mut orphans, mut held) = (BTreeSet::new(), Vec::new());
        for (&(name, uuid), old) in undo.iter() {
            let table = self.table(name)?;
            orphans.extend((!table.is_root && old.is_none()).then_some((name, uuid)));
            orphans.extend(old.iter().flat_map(|old| strong_references(table, old)));
            held.extend(self.row(name, uuid).into_iter().flat_map(|new| strong_references(table, new)));
        }
        for reference in held {
            orphans.remove(&reference);
        }
        if !orphans.is_empty() {
            for table in self.schema {
                for reference in self.rows(table.name).flat_map(|(_, row)| strong_references(table, row)) {
                    orphans.remove(&reference);
                }
            }
        }
        orphans.into_iter().for_each(|(table, uuid)| self.put(table, uuid, None, undo));
        Ok(())
    }

    fn check_references(&mut self, table: &'static Table, uuid: Uuid, undo: &mut Undo) -> Result<(), Failure> {
        for (column, kind) in table.columns {
            let (Kind::Strong(target) | Kind::Weak(target), Some(found)) = (kind, self.row(table.name, uuid)) else {
                continue;
            };
            let (live, dead): (Vec<_>, Vec<_>) =
                found.uuids(column).into_iter().partition(|child| self.row(target, *child).is_some());
            match kind {
                _ if dead.is_empty() => {}
                Kind::Strong(_) => return Err(Failure::Conflict("referential integrity violation".into())),
                _ => {
                    let new = written(table, found.clone(), &row([(column, Datum::set(live))]), &BTreeMap::new())?;
                    self.put(table.name, uuid, Some(new), undo);
                }
            }
        }
        Ok(())
    }
}
