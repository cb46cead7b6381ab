//! The agent of the OVN provider for OpenStack Octavia, as a library for its two programs.
//!
//! It holds the I/O around `ovn-lb-core`: configuration, replicas, clients, the queue and the reconciler.
//! Programs that plan load balancers themselves should use that crate.

#![warn(missing_docs)]

mod batch;
pub mod cli;
mod cloud;
pub mod config;
mod daemon;
mod leader;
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
pub mod sync;
mod world;
