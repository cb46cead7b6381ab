//! The client. From the outside in:
//!
//! - `handle` is what callers hold. It owns the `driver` task, which tries one server after another.
//! - A `session` is the life of one connection: it vets the server, feeds the `replica` and carries transactions.
//! - A `link` is a task that moves a session's bytes, so that probes are answered whatever the session is doing.
//! - `codec`, `message`, `transaction`, `locks`, `probe`, `rotation` and `server` decide things, with no I/O or clock.

mod codec;
mod config;
mod driver;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod handle;
mod link;
mod locks;
mod message;
mod probe;
mod remotes;
mod replica;
mod rotation;
mod schema;
mod server;
mod session;
mod state;
mod tls;
mod transaction;
mod transport;

pub use config::{ClientConfig, TlsFile, TlsFiles};
pub use handle::{Client, ConnectionState, Lock};
pub use remotes::Remotes;
pub use replica::Replica;
pub use schema::Schema;

/// Frames from this size up are parsed and applied on a blocking thread. Smaller ones are not worth the hand-over.
const BIG_FRAME: usize = 128 << 10;

/// Why a connection failed or was given up. The cure is always the same, so only people read it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
struct Fault(String);

impl Fault {
    fn new(cause: impl std::fmt::Display) -> Self {
        Self(cause.to_string())
    }
}
