//! `octavia-ovn-prober`: probes members from TAPs and a TCP stack of its own.
//!
//! `engine` and all below it do no I/O and read no clock. `tap` moves their frames, and `daemon` their orders and verdicts.
//!
//! This library serves the program and its fuzzing, and may change in any release.

mod budget;
pub mod cli;
mod connection;
mod conversation;
mod daemon;
pub mod engine;
pub mod frames;
mod orders;
mod probe;
pub mod reply;
mod switch;
mod tap;
mod tls;
mod watchdog;

#[cfg(test)]
mod tests;
