//! The agent of the OVN provider for OpenStack Octavia: the driver's socket, the queue, the leader's tasks and the
//! operator's commands.
//!
//! This library serves the program and its simulation, and may change in any release. Others should use `ovn-lb-core`.

mod access;
pub mod agent;
pub mod cli;
mod commands;
mod daemon;
mod inspector;
pub mod job;
mod jobs;
pub mod leader;
mod metrics;
mod metrics_endpoint;
mod outbox;
mod prober_status;
pub mod queue;
pub mod server;
mod state;
pub mod statistics;
pub mod worker;
