//! The agent of the OVN provider for OpenStack Octavia, as a library for its two programs.
//!
//! It holds the I/O around `ovn-lb-core`: configuration, replicas, clients, the queue and the reconciler.
//! Other programs should use that crate: this one has no stable interface, and so hides all its items.

#![warn(missing_docs)]

mod batch;
#[doc(hidden)]
pub mod cli;
mod cloud;
#[doc(hidden)]
pub mod config;
mod daemon;
mod leader;
#[doc(hidden)]
pub mod logging;
mod metrics;
mod openstack;
mod operate;
mod ovn;
mod queue;
mod reconcile;
mod server;
mod services;
#[cfg(test)]
mod simulation;
#[doc(hidden)]
pub mod sync;
mod world;
