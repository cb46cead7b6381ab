//! The parts of a transaction and their wire form.

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use uuid::Uuid;

use crate::{Datum, Row};

/// How a [`Condition`] compares a column with its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub enum Function {
    /// The column is exactly the value.
    #[serde(rename = "==")]
    Equal,
    /// The column is anything but the value.
    #[serde(rename = "!=")]
    NotEqual,
    /// The column holds every element or entry of the value.
    #[serde(rename = "includes")]
    Includes,
    /// The column holds no element or entry of the value.
    #[serde(rename = "excludes")]
    Excludes,
}

/// A test of one column. An operation needs all of its conditions to hold, a monitor any one.
#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    /// The column to test.
    pub column: String,
    /// The comparison.
    pub function: Function,
    /// What to compare with.
    pub value: Datum,
}

impl Condition {
    /// Matches rows whose `column` is exactly `value`.
    pub fn equal(column: &str, value: impl Into<Datum>) -> Self {
        Self { column: column.to_owned(), function: Function::Equal, value: value.into() }
    }

    /// Matches rows whose `column` holds all of `value`.
    pub fn includes(column: &str, value: impl Into<Datum>) -> Self {
        Self { column: column.to_owned(), function: Function::Includes, value: value.into() }
    }

    /// Matches one row. This is the only condition that every server answers without scanning the table.
    pub fn uuid(uuid: Uuid) -> Self {
        Self::equal("_uuid", uuid)
    }
}

impl Serialize for Condition {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.column, self.function, &self.value).serialize(serializer)
    }
}

/// How a [`Mutation`] changes a set or map.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Mutator {
    /// Adds elements or entries. A key that is already in a map keeps its old value.
    Insert,
    /// Removes elements. From a map, a set removes by key, and a map removes only entries that match in full.
    Delete,
}

/// A change to part of one column.
#[derive(Clone, Debug, PartialEq)]
pub struct Mutation {
    /// The column to change.
    pub column: String,
    /// The kind of change.
    pub mutator: Mutator,
    /// What to add or remove.
    pub value: Datum,
}

impl Serialize for Mutation {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.column, self.mutator, &self.value).serialize(serializer)
    }
}

/// One step of a transaction. Each step sees the effects of those before it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Operation {
    /// Adds a row.
    Insert {
        /// The table to add to.
        table: String,
        /// The columns that differ from their defaults.
        row: Row,
        /// A name for [`Atom::NamedUuid`](crate::Atom::NamedUuid), matching `[A-Za-z_][A-Za-z0-9_]*`.
        uuid_name: Option<String>,
    },
    /// Reads rows.
    Select {
        /// The table to read.
        table: String,
        /// Which rows; none means all.
        conditions: Vec<Condition>,
        /// Which columns; none means all.
        columns: Vec<String>,
    },
    /// Overwrites columns. Matching no row is not an error.
    Update {
        /// The table to change.
        table: String,
        /// Which rows; none means all.
        conditions: Vec<Condition>,
        /// The new values.
        row: Row,
    },
    /// Edits sets and maps in place. Matching no row is not an error.
    Mutate {
        /// The table to change.
        table: String,
        /// Which rows; none means all.
        conditions: Vec<Condition>,
        /// The edits, in order.
        mutations: Vec<Mutation>,
    },
    /// Removes rows.
    Delete {
        /// The table to remove from.
        table: String,
        /// Which rows; none means all.
        conditions: Vec<Condition>,
    },
    /// A guard: fails the transaction at once unless the matching rows, cut down to `columns`, are exactly `rows`.
    Wait {
        /// The table to test.
        table: String,
        /// Which rows; none means all.
        conditions: Vec<Condition>,
        /// The columns to compare. Rows are compared as a set, so add `_uuid` if their number matters.
        columns: Vec<String>,
        /// The expected values.
        rows: Vec<Row>,
    },
    /// Leaves a note in the database's log.
    Comment {
        /// The note.
        comment: String,
    },
}

impl Serialize for Operation {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        match self {
            Self::Insert { table, row, uuid_name } => {
                map.serialize_entry("op", "insert")?;
                map.serialize_entry("table", table)?;
                map.serialize_entry("row", row)?;
                if let Some(name) = uuid_name {
                    map.serialize_entry("uuid-name", name)?;
                }
            }
            Self::Select { table, conditions, columns } => {
                target(&mut map, "select", table, conditions)?;
                if !columns.is_empty() {
                    map.serialize_entry("columns", columns)?;
                }
            }
            Self::Update { table, conditions, row } => {
                target(&mut map, "update", table, conditions)?;
                map.serialize_entry("row", row)?;
            }
            Self::Mutate { table, conditions, mutations } => {
                target(&mut map, "mutate", table, conditions)?;
                map.serialize_entry("mutations", mutations)?;
            }
            Self::Delete { table, conditions } => target(&mut map, "delete", table, conditions)?,
            Self::Wait { table, conditions, columns, rows } => {
                target(&mut map, "wait", table, conditions)?;
                map.serialize_entry("columns", columns)?;
                map.serialize_entry("until", "==")?;
                map.serialize_entry("rows", rows)?;
                // Without a timeout the server would wait forever.
                map.serialize_entry("timeout", &0)?;
            }
            Self::Comment { comment } => {
                map.serialize_entry("op", "comment")?;
                map.serialize_entry("comment", comment)?;
            }
        }
        map.end()
    }
}

fn target<M: SerializeMap>(map: &mut M, op: &str, table: &str, conditions: &[Condition]) -> Result<(), M::Error> {
    map.serialize_entry("op", op)?;
    map.serialize_entry("table", table)?;
    map.serialize_entry("where", conditions)
}

/// What one operation of a committed transaction returned.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct OperationResult {
    /// The uuid of the row that an insert added.
    pub uuid: Option<Uuid>,
    /// How many rows an update, mutate or delete matched.
    pub count: Option<u64>,
    /// The rows that a select found.
    pub rows: Vec<Row>,
}
