//! From the meters' counts to what is added to each listener's totals. `docs/statistics.md` has the rules.
//!
//! This module serves the provider's own programs, and may change in any release.

#![allow(missing_docs)]

mod checkpoint;
mod ledger;
mod listeners;
mod message;
mod moves;

pub use self::checkpoint::{Checkpoint, Listed, Shortfall};
pub use self::ledger::{Addition, Clock, Ledger};
pub use self::message::{Datapath, Destination, Losses, MOST_DESTINATIONS, Message, Meter, Receipt, Report, Traffic};
