//! What a monitor asks for, and the updates that it receives.

use std::fmt;

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use uuid::Uuid;

use crate::{Condition, ParseError, Row};

/// The part of one table to replicate. The client drops tables and columns that the live schema lacks.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Monitor {
    /// The table. Name each table in one monitor only.
    pub table: String,
    /// The columns. They may include `_version`, which changes with every edit of a row.
    pub columns: Vec<String>,
    /// Rows that match *any* of these are replicated; none means all rows. A condition on a column that the schema
    /// lacks cannot be tested, so all rows are replicated then too.
    pub conditions: Vec<Condition>,
}

impl Monitor {
    /// These columns of all rows.
    pub fn new(table: &str, columns: &[&str]) -> Self {
        Self { table: table.into(), columns: columns.iter().map(|&name| name.into()).collect(), conditions: Vec::new() }
    }
}

/// What happened to one row.
#[derive(Clone, Debug, PartialEq)]
pub enum RowUpdate {
    /// The row is new or part of a snapshot. Columns at their default are left out.
    Insert(Row),
    /// The changed columns, each as a difference that depends on its type:
    ///
    /// | Column | The value is |
    /// |---|---|
    /// | scalar, optional | the new value |
    /// | set | the elements to toggle |
    /// | map | entries to add (new key), remove (same value) or replace (other value) |
    Modify(Row),
    /// The row is gone, or no longer matches the monitor's conditions.
    Delete,
}

/// A `<table-updates2>` object as JSON text, parsed only as it is read.
#[derive(Clone, Copy)]
pub struct Updates<'a> {
    json: &'a str,
}

impl<'a> Updates<'a> {
    /// Wraps the text without looking at it.
    pub fn from_json(json: &'a str) -> Self {
        Self { json }
    }

    /// Calls `f` with the table, uuid and update of each row, holding one row in memory at a time.
    ///
    /// Tables and rows come in no particular order.
    ///
    /// # Errors
    /// If the text is malformed. `f` has by then seen the rows before the fault.
    pub fn for_each(&self, mut f: impl FnMut(&str, Uuid, RowUpdate)) -> Result<(), ParseError> {
        read(self.json, &mut f).map_err(|error| ParseError::new("table updates", error))
    }
}

impl fmt::Debug for Updates<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Updates({} bytes)", self.json.len())
    }
}

// A trait object, so that the parser is compiled once and not for each caller.
type Sink<'a> = &'a mut dyn FnMut(&str, Uuid, RowUpdate);

fn read(json: &str, sink: Sink<'_>) -> serde_json::Result<()> {
    let mut deserializer = serde_json::Deserializer::from_str(json);
    deserializer.deserialize_map(Tables(sink))?;
    deserializer.end()
}

struct Tables<'a>(Sink<'a>);

impl<'de> Visitor<'de> for Tables<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object of tables")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(table) = map.next_key::<String>()? {
            map.next_value_seed(Rows { table: &table, sink: self.0 })?;
        }
        Ok(())
    }
}

struct Rows<'a> {
    table: &'a str,
    sink: Sink<'a>,
}

impl<'de> DeserializeSeed<'de> for Rows<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Rows<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object of rows")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(uuid) = map.next_key()? {
            let update = map.next_value_seed(OneRow)?;
            (self.sink)(self.table, uuid, update);
        }
        Ok(())
    }
}

#[derive(Deserialize)]
#[serde(variant_identifier, rename_all = "lowercase")]
enum Kind {
    Initial,
    Insert,
    Modify,
    Delete,
}

struct OneRow;

impl<'de> DeserializeSeed<'de> for OneRow {
    type Value = RowUpdate;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<RowUpdate, D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for OneRow {
    type Value = RowUpdate;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a row update")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<RowUpdate, A::Error> {
        let update = match map.next_key()?.ok_or_else(|| de::Error::custom("an empty row update"))? {
            Kind::Initial | Kind::Insert => RowUpdate::Insert(map.next_value()?),
            Kind::Modify => RowUpdate::Modify(map.next_value()?),
            Kind::Delete => map.next_value().map(|IgnoredAny| RowUpdate::Delete)?,
        };
        match map.next_key()? {
            Some(IgnoredAny) => Err(de::Error::custom("a row update with several members")),
            None => Ok(update),
        }
    }
}
