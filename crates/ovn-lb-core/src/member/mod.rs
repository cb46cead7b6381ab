//! Where each member is, how it is doing, and what it gets for that. `standing.rs` has the central table.
//!
//! This module serves the provider's own programs, and may change in any release.

pub(crate) mod assess;
mod duty;
mod health;
mod judge;
mod neighbour;
pub(crate) mod orders;
pub(crate) mod place;
pub(crate) mod pool;
mod reach;
pub(crate) mod roll_up;
pub(crate) mod standing;
pub(crate) mod whereabouts;

pub use self::duty::Duty;
