//! The agent of the OVN provider for OpenStack Octavia.

pub mod config;
pub mod logging;
#[allow(dead_code, unused_imports)]
pub(crate) mod openstack;
