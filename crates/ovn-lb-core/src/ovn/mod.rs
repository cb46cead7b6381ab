//! The replicas of OVN's two databases, and the format of the rows.
//!
//! This module serves the provider's own programs, and may change in any release.

pub(crate) mod format;
pub(crate) mod labels;
pub(crate) mod northbound;
pub(crate) mod prober_rows;
pub(crate) mod replica;
pub(crate) mod southbound;

pub use self::format::decode::{Authority, Damage, Stored, decode};
pub use self::labels::PortLabels;
pub use self::northbound::{Fingerprint, Northbound};
pub use self::replica::ReplicaError;
pub use self::southbound::Southbound;
