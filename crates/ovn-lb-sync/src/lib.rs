//! The run of `octavia-ovn-db-sync-util`: which load balancers it visits, and how each one fares.
//!
//! This library serves the program and its simulation, and may change in any release.

pub mod entry;
pub mod options;
mod prune;
mod rollback;
pub mod run;
mod visit;
