//! The errors that callers see.

use std::fmt::Display;

/// Text that is not what it should be: updates, a schema or a list of remotes.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid {what}: {cause}")]
pub struct ParseError {
    what: &'static str,
    cause: String,
}

impl ParseError {
    pub(crate) fn new(what: &'static str, cause: impl Display) -> Self {
        Self { what, cause: cause.to_string() }
    }
}

/// Why a transaction gave no results, sorted by what the caller should do next. The list is closed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TransactError {
    /// No server took the transaction, so nothing changed. Try again once connected.
    #[error("not connected to the database")]
    NotConnected,
    /// The transaction was sent and may have committed. Plan again from the replica; never resend it blindly.
    #[error("the outcome of the transaction is unknown: {0}")]
    Unknown(String),
    /// Not committed, because the database differs from what the plan assumed: a failed guard, a taken uuid, a
    /// broken reference or a clash in an index. Plan again.
    #[error("the transaction met a conflict{}: {error}", at(*.operation))]
    Conflict {
        /// The index of the operation that failed, or `None` if the commit did.
        operation: Option<usize>,
        /// The server's error, followed by its details.
        error: String,
    },
    /// Not committed, and sending it again will not help: bad syntax, a constraint, a permission or a NUL in a string.
    #[error("the transaction was refused{}: {error}", at(*.operation))]
    Refused {
        /// The index of the operation that failed, or `None` if the transaction failed as a whole.
        operation: Option<usize>,
        /// The server's error, followed by its details.
        error: String,
    },
}

fn at(operation: Option<usize>) -> String {
    operation.map(|index| format!(" at operation {index}")).unwrap_or_default()
}
