//! A database's schema. This is the only module that knows the `ovsdb` crate.

use std::sync::Arc;

use ovsdb::schema::{Column, Table};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Datum, ParseError};

/// The tables, columns and allowed values of a database. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Schema(Arc<ovsdb::schema::Schema>);

impl Schema {
    /// Reads a schema from its JSON text.
    ///
    /// ```
    /// let schema = ovsdb_proto::Schema::parse(
    ///     r#"{"name": "Shop", "version": "1.0.0", "tables": {"Item": {"columns": {
    ///         "size": {"type": {"key": {"type": "string", "enum": ["set", ["small", "large"]]}}}
    ///     }}}}"#,
    /// )?;
    /// assert!(schema.allows("Item", "size", "small"));
    /// assert!(!schema.allows("Item", "size", "huge"));
    /// # Ok::<(), ovsdb_proto::ParseError>(())
    /// ```
    ///
    /// # Errors
    /// If the text is not a schema.
    pub fn parse(json: &str) -> Result<Self, ParseError> {
        let schema = serde_json::from_str(json).map_err(invalid)?;
        serde_json::from_value(essentials(&schema)?).map(|schema| Self(Arc::new(schema))).map_err(invalid)
    }

    /// The name of the database.
    pub fn name(&self) -> &str {
        self.0.name()
    }

    /// The schema's version, such as `1.2.0`; empty if it has none.
    pub fn version(&self) -> &str {
        self.0.version()
    }

    /// Whether this table exists.
    pub fn has_table(&self, table: &str) -> bool {
        self.table(table).is_some()
    }

    /// Whether the schema lists this column. It never lists `_uuid` and `_version`.
    pub fn has_column(&self, table: &str, column: &str) -> bool {
        self.column(table, column).is_some()
    }

    /// Whether the column exists and either has no choice of strings or has `value` among them.
    pub fn allows(&self, table: &str, column: &str, value: &str) -> bool {
        self.column(table, column).is_some_and(|column| {
            column.kind().key().choices().is_none_or(|choices| choices.iter().any(|choice| choice == value))
        })
    }

    fn table(&self, name: &str) -> Option<&Table> {
        self.0.tables().iter().find(|table| table.name() == name)
    }

    fn column(&self, table: &str, name: &str) -> Option<&Column> {
        self.table(table)?.columns().iter().find(|column| column.name() == name)
    }
}

fn invalid(cause: impl std::fmt::Display) -> ParseError {
    ParseError::new("schema", cause)
}

/// Rebuilds the parts that we read, in shapes that the `ovsdb` crate is known to take. It panics on some malformed
/// schemas and rejects some valid ones: no checksum, a single choice, choices that are numbers.
fn essentials(schema: &Value) -> Result<Value, ParseError> {
    let tables = map_members(schema, "tables", |table| {
        let columns = map_members(table, "columns", |column| Ok(json!({ "type": { "key": key(&column["type"])? } })))?;
        Ok(json!({ "columns": columns }))
    })?;
    let version = schema["version"].as_str().unwrap_or_default();
    Ok(json!({ "name": schema["name"], "version": version, "cksum": "", "tables": tables }))
}

fn map_members(
    parent: &Value,
    field: &str,
    f: impl Fn(&Value) -> Result<Value, ParseError>,
) -> Result<Value, ParseError> {
    let members = parent[field].as_object().ok_or_else(|| invalid(format!("`{field}` is not an object")))?;
    members.iter().map(|(name, member)| Ok((name.clone(), f(member)?))).collect()
}

fn key(kind: &Value) -> Result<Value, ParseError> {
    let key = kind.get("key").unwrap_or(kind);
    let atomic = key.get("type").unwrap_or(key).as_str().ok_or_else(|| invalid("a column has no type"))?;
    let Some(choices) = key.get("enum").filter(|_| atomic == "string") else { return Ok(json!({ "type": atomic })) };
    let choices = Datum::deserialize(choices).map_err(invalid)?;
    let choices: Vec<_> = choices.atoms().iter().filter_map(|choice| choice.as_str()).collect();
    Ok(json!({ "type": atomic, "enum": ["set", choices] }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_type(kind: &str) -> Result<Schema, ParseError> {
        Schema::parse(&format!(r#"{{"name":"D","tables":{{"T":{{"columns":{{"c":{{"type":{kind}}}}}}}}}}}"#))
    }

    #[test]
    fn unusual_columns_are_read() {
        let single = with_type(r#"{"key":{"type":"string","enum":"a"}}"#).unwrap();
        assert!(single.allows("T", "c", "a") && !single.allows("T", "c", "b") && !single.allows("T", "d", "a"));
        assert!(with_type(r#"{"key":{"type":"integer","enum":["set",[1,2]]}}"#).unwrap().has_column("T", "c"));
        assert!(with_type(r#"{"key":"string","max":"many","novel":1}"#).unwrap().allows("T", "c", "any"));
    }

    #[test]
    fn malformed_schemas_are_errors() {
        for text in ["", "[]", r#"{"name":"D","tables":[]}"#, r#"{"name":"D","tables":{"T":{"columns":1}}}"#] {
            assert!(Schema::parse(text).is_err(), "{text}");
        }
        for kind in ["7", r#""text""#, r#"{"key":{"type":"string","enum":[]}}"#] {
            assert!(with_type(kind).is_err(), "{kind}");
        }
    }
}
