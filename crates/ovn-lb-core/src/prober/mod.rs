//! How agents and probers talk through Northbound, and the rules that both follow. `docs/prober.md` has the format.
//!
//! This module serves the provider's own programs, and may change in any release.

#![allow(missing_docs)]

mod roster;
mod tally;

pub use self::roster::{BEAT, LOST_AFTER, delete_orphaned_orders, free_vlan, review_probers, still_on_duty};
pub use self::tally::{Hearing, Response, Tally};
pub use crate::ovn::prober_rows::records::{Link, LinkPort, Mac, Order, Prober, Probing, RowName, Trunk, Verdict};
pub use crate::ovn::prober_rows::{Changed, ProberRows};
