//! Feeds the caller's replica and remembers where it stands.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::Serialize;
use serde_json::Value;
use uuid::Uuid;

use super::{Fault, Schema};
use crate::{Condition, Monitor, Updates};

/// The caller's copy of the monitored rows.
///
/// The methods are called one at a time, in the server's order. Snapshots and large updates arrive on a blocking
/// thread; small updates arrive on the runtime, so `update` should not wait for long. A panic counts as an error.
pub trait Replica: Send + 'static {
    /// Says what to replicate. Called at each connection, so keep the rows: if the answer and the schema are the same
    /// as before and the server still has the history, only an [`update`](Self::update) follows.
    fn monitors(&mut self, schema: &Schema) -> Vec<Monitor>;

    /// Takes a full snapshot. Rows that it lacks are gone.
    ///
    /// # Errors
    /// Any error makes the client reconnect and fetch another snapshot.
    fn replace(&mut self, snapshot: Updates<'_>) -> Result<(), Box<dyn Error + Send + Sync>>;

    /// Takes the changes of one or more transactions. Apply all of them before anything reads the replica.
    ///
    /// # Errors
    /// Any error, such as a change to an unknown row, makes the client reconnect and fetch a full snapshot.
    fn update(&mut self, changes: Updates<'_>) -> Result<(), Box<dyn Error + Send + Sync>>;
}

pub(super) struct Feed {
    replica: Box<dyn Replica>,
    /// The schema and monitor request that `position` is good for. Not text, since servers differ in key order.
    basis: (Value, Value),
    /// The last transaction that the replica holds. Nil asks for a snapshot.
    position: Uuid,
}

impl Feed {
    pub(super) fn new(replica: impl Replica) -> Self {
        Self { replica: Box::new(replica), basis: Default::default(), position: Uuid::nil() }
    }

    /// The monitor request for a new connection, and the transaction to resume after.
    pub(super) fn subscribe(&mut self, schema_text: &str) -> Result<(Value, Uuid), Fault> {
        let schema = Schema::parse(schema_text).map_err(Fault::new)?;
        let monitors = self.call(|replica| Ok(replica.monitors(&schema)))?;
        let basis = (serde_json::from_str(schema_text).map_err(Fault::new)?, request(monitors, &schema)?);
        if basis != self.basis {
            (self.basis, self.position) = (basis, Uuid::nil());
        }
        Ok((self.basis.1.clone(), self.position))
    }

    pub(super) fn apply(&mut self, updates: Updates<'_>, is_snapshot: bool, position: Uuid) -> Result<(), Fault> {
        // A failure leaves the replica half changed, with nothing to resume from.
        self.position = Uuid::nil();
        self.call(|replica| if is_snapshot { replica.replace(updates) } else { replica.update(updates) })?;
        self.position = position;
        Ok(())
    }

    fn call<T>(
        &mut self,
        f: impl FnOnce(&mut dyn Replica) -> Result<T, Box<dyn Error + Send + Sync>>,
    ) -> Result<T, Fault> {
        catch_unwind(AssertUnwindSafe(|| f(self.replica.as_mut())))
            .unwrap_or_else(|_| Err("it panicked".into()))
            .map_err(|error| Fault(format!("the replica must be reloaded: {error}")))
    }
}

#[derive(Serialize)]
struct TableRequest {
    columns: BTreeSet<String>,
    #[serde(rename = "where", skip_serializing_if = "Vec::is_empty")]
    conditions: Vec<Condition>,
}

/// Leaves out what the schema lacks, since one unknown name fails the whole request.
fn request(monitors: Vec<Monitor>, schema: &Schema) -> Result<Value, Fault> {
    let mut tables = BTreeMap::new();
    for Monitor { table, columns, mut conditions } in monitors {
        if !schema.has_table(&table) {
            continue;
        }
        let columns = columns.into_iter().filter(|it| it == "_version" || schema.has_column(&table, it)).collect();
        if !conditions.iter().all(|test| test.column == "_uuid" || schema.has_column(&table, &test.column)) {
            conditions.clear();
        }
        if tables.insert(table.clone(), [TableRequest { columns, conditions }]).is_some() {
            return Err(Fault(format!("the replica asks for table {table} twice")));
        }
    }
    serde_json::to_value(tables).map_err(Fault::new)
}
