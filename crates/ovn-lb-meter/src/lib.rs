//! `octavia-ovn-meter`: reads the kernel's connection table on one chassis, and tells the agents what was balanced.
//!
//! `entry`, `zones` and `tally` do no I/O and read no clock.
//!
//! This library serves the program and its fuzzing, and may change in any release.

pub mod cli;
mod courier;
mod daemon;
pub mod entry;
mod kernel;
mod store;
mod switch;
mod tally;
mod zones;

#[cfg(test)]
mod tests;
