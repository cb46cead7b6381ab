//! What the provider's programs share: configuration, logging, the connections to OVN, OpenStack's clients, and the
//! one loop that carries out the core's jobs.
//!
//! This crate serves the provider's own programs, and may change in any release. Others should use `ovn-lb-core`.

mod answers;
mod batch;
pub mod chassis;
mod chores;
pub mod cloud;
mod committer;
pub mod config;
mod deferred;
pub mod directory;
pub mod errors;
pub mod lease;
pub mod local_switch;
pub mod logging;
pub mod openstack;
mod outage;
pub mod ovn;
pub mod privileges;
pub mod probe_ports;
pub mod prober_ports;
pub mod program;
pub mod reconcile;
mod refusals;
pub mod reporter;
pub mod sealed;
pub mod services;
pub mod world;
