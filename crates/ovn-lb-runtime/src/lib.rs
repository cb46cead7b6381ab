//! What the provider's programs share: configuration, logging, the replicas of OVN's databases, OpenStack's clients,
//! and carrying out what `ovn-lb-core` has decided.
//!
//! Other programs should use that crate: this one has no stable interface, and so hides all its items.

#![doc(hidden)]

mod batch;
pub mod chassis;
pub mod cleanup;
pub mod cloud;
mod committer;
pub mod config;
pub mod directory;
pub mod executor;
pub mod health_reports;
pub mod lease;
pub mod logging;
pub mod openstack;
mod outage;
pub mod ovn;
pub mod probe_ports;
pub mod prober_ports;
pub mod program;
mod refusals;
pub mod repair;
pub mod replicas;
pub mod reporter;
pub mod retry;
pub mod services;
