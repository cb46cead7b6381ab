//! How agents and probers talk through Northbound, and the rules that both follow. `docs/prober.md` has the format.
//!
//! This module serves the provider's own programs, and may change in any release.

#![allow(missing_docs)]

mod roster;
mod shares;
mod tally;

pub use self::roster::{BEAT, LOST_AFTER, delete_orphaned_orders, review_probers, still_on_duty};
pub use self::shares::{Berth, TRUNKS, begin_link, berth_for, free_vlan, is_misplaced, links_without_physical_network};
pub use self::tally::{Hearing, Response, Tally};
pub use crate::ovn::prober_rows::records::{
    Link, LinkPort, Mac, Method, Order, Prober, Probing, Readiness, RowName, Trunk, TrunkNumber, Verdict,
};
pub use crate::ovn::prober_rows::{Changed, ProberRows};
