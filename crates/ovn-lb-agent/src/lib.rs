//! The agent of the OVN provider for OpenStack Octavia: the driver's socket, the queue, the leader's tasks and the
//! operator's commands.
//!
//! Other programs should use `ovn-lb-core`. This library serves the program and its simulation, has no stable
//! interface, and so hides all its items.

#![doc(hidden)]

pub mod agent;
pub mod cli;
mod commands;
mod daemon;
mod events;
mod fleet;
mod inspector;
pub mod job;
mod jobs;
pub mod leader;
mod metrics;
mod metrics_endpoint;
mod prober_status;
pub mod queue;
pub mod server;
mod state;
mod topic_index;
pub mod worker;
