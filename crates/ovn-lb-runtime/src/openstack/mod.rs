//! Transport to OpenStack: Neutron's and Octavia's REST APIs behind Keystone, and Octavia's Unix sockets.

mod api;
mod catalog;
mod connection;
mod facts;
mod http;
mod keystone;
mod listing;
mod neutron;
mod octavia;
pub(crate) mod resident;
mod retry_after;
mod service;
pub mod socket;
mod statistics;
mod tls;
mod trunks;

#[cfg(test)]
mod tests;

pub use neutron::NeutronClient;
pub use octavia::OctaviaClient;
pub use service::Service;
pub use statistics::Totals;
