//! How agents and probers talk through Northbound, and the rules that both follow. `docs/prober.md` has the format.

#![allow(missing_docs)]

mod duty;
mod model;
mod orders;
mod records;
mod tally;

pub use self::duty::{BEAT, LOST_AFTER, review_probers, still_on_duty};
pub(crate) use self::model::TABLE;
pub use self::model::{Changed, ProberRows};
pub use self::orders::delete_orphaned_orders;
pub(crate) use self::orders::{Orders, group_name};
pub use self::records::{Link, LinkPort, Mac, Order, Outcome, Prober, Probing, RowName, Trunk};
pub use self::tally::{Answer, Hearing, Tally};
