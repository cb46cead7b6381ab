//! Snapshots and changes as `<table-updates2>` objects.

use std::collections::{BTreeMap, BTreeSet};

use ovsdb_proto::{Row, Uuid};
use serde_json::json;

use crate::database::{Undo, holds, read};
use crate::schema::Table;
use crate::{Database, value};

impl Database {
    /// What a monitor's first reply holds.
    pub fn snapshot(&self) -> String {
        let rows = self.tables.iter().flat_map(|(table, rows)| rows.keys().map(|uuid| ((*table, *uuid), None)));
        self.describe(&rows.collect(), "initial").unwrap_or_else(|| "{}".into())
    }

    /// All commits since `earlier`, a clone of this database, in one notification: what a slow reader gets.
    pub fn updates_since(&self, earlier: &Self) -> Option<String> {
        let tables = self.tables.iter().chain(&earlier.tables);
        let keys: BTreeSet<_> = tables.flat_map(|(table, rows)| rows.keys().map(|uuid| (*table, *uuid))).collect();
        self.updates(&keys.into_iter().map(|key| (key, earlier.tables[key.0].get(&key.1).cloned())).collect())
    }

    pub(crate) fn updates(&self, undo: &Undo) -> Option<String> {
        self.describe(undo, "insert")
    }

    fn describe(&self, undo: &Undo, insert: &str) -> Option<String> {
        let mut tables = BTreeMap::<_, Vec<_>>::new();
        for (&(name, uuid), old) in undo {
            let table = self.table(name).unwrap();
            let (old, new) = (old.as_deref(), self.row(name, uuid));
            if old == new {
                continue;
            }
            let update = match [old, new].map(|row| self.visible(table, uuid, row?)) {
                [old, new] if old == new => continue,
                [_, None] => json!({"delete": null}),
                [None, Some(new)] => json!({insert: new}),
                [Some(old), Some(new)] => json!({"modify": modification(table, &old, &new)}),
            };
            tables.entry(name).or_default().push(format!(r#""{uuid}":{update}"#));
        }
        let tables: Vec<_> = tables.iter().map(|(name, rows)| format!(r#""{name}":{{{}}}"#, rows.join(","))).collect();
        (!tables.is_empty()).then(|| format!("{{{}}}", tables.join(",")))
    }

    fn visible(&self, table: &Table, uuid: Uuid, row: &Row) -> Option<Row> {
        let mut visible = row.clone();
        let Some(monitors) = &self.monitors else { return Some(visible) };
        let monitor = monitors.iter().find(|monitor| monitor.table == table.name)?;
        visible.retain(|column, _| monitor.columns.contains(column));
        let is_selected = monitor.conditions.iter().any(|test| holds(table, uuid, row, test).unwrap());
        (is_selected || monitor.conditions.is_empty()).then_some(visible)
    }
}

fn modification(table: &Table, old: &Row, new: &Row) -> Row {
    let changed = table.columns.iter().filter(|(column, _)| old.get(*column) != new.get(*column));
    let difference = changed.map(|(column, kind)| {
        let [old, new] = [old, new].map(|row| read(table, Uuid::nil(), row, column).unwrap());
        (column.to_string(), value::difference(*kind, &old, &new))
    });
    difference.collect()
}
