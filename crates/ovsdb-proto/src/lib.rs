//! An OVSDB (RFC 7047) client that keeps a replica current and writes through the same connection.
//!
//! Values, operations and updates are plain data and need no runtime:
//!
//! ```
//! use ovsdb_proto::{Condition, Datum, Operation, RowUpdate, Updates};
//!
//! // Fail the transaction unless no row has this name.
//! let guard = Operation::Wait {
//!     table: "Item".into(),
//!     conditions: vec![Condition::equal("name", "kettle")],
//!     columns: vec!["_uuid".into()],
//!     rows: vec![],
//! };
//! assert_eq!(serde_json::to_value(&guard)?["timeout"], 0);
//!
//! let json = r#"{"Item": {"6f1c3c1e-52b5-4d0a-9c41-0d5a8e0b7a11": {"insert": {"name": "kettle"}}}}"#;
//! let mut names = Vec::new();
//! Updates::from_json(json).for_each(|_table, _uuid, update| {
//!     if let RowUpdate::Insert(mut row) = update {
//!         names.extend(row.remove("name"));
//!     }
//! })?;
//! assert_eq!(names, [Datum::from("kettle")]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The default feature `client` adds `Client`, which runs on tokio. It connects over Unix sockets, TCP or TLS, chooses
//! among the members of a cluster, feeds a `Replica` and holds locks. It needs a server from Open vSwitch 2.12 or later.

#![warn(missing_docs)]

#[cfg(feature = "client")]
mod client;
mod error;
mod operation;
mod update;
mod value;

#[cfg(feature = "fuzzing")]
pub use client::fuzzing;
#[cfg(feature = "client")]
pub use client::{Client, ClientConfig, ConnectionState, Lock, Remotes, Replica, Schema, TlsFile, TlsFiles};
pub use error::{ParseError, TransactError};
pub use operation::{Condition, Function, Mutation, Mutator, Operation, OperationResult};
pub use update::{Monitor, RowUpdate, Updates};
pub use uuid::Uuid;
pub use value::{Atom, Datum, Row};
