//! The rules of the leader's periodic tasks and of the sync utility.
//!
//! This module serves the provider's own programs, and may change in any release.

mod ports;
mod prune;
mod restore;
mod rollback;
mod stuck;
mod unused;

pub use self::ports::{
    PortEdit, ProbePortHome, Silence, goes_with, is_trusted_probe_port, port_edits, probe_port_homes,
};
pub use self::prune::{has_leftover_rows, has_remains};
pub use self::restore::{LatestUpdate, has_gone_back};
pub use self::rollback::{Loss, losses_in_rollback};
pub use self::stuck::{STUCK_AFTER, Sightings};
pub use self::unused::{PROBE_PORT_GRACE, Unused, VIP_PORT_GRACE};
