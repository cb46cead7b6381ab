//! An OVSDB (RFC 7047) client.

#![warn(missing_docs)]

mod error;
mod operation;
mod update;
mod value;

pub use error::{ParseError, TransactError};
pub use operation::{Condition, Function, Mutation, Mutator, Operation, OperationResult};
pub use update::{Monitor, RowUpdate, Updates};
pub use uuid::Uuid;
pub use value::{Atom, Datum, Row};
