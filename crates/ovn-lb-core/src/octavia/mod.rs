//! Octavia's side: its driver calls, its replies, and the statuses that it is told.
//!
//! This module serves the provider's own programs, and may change in any release.

mod call;
pub(crate) mod change;
pub(crate) mod fields;
mod graph;
mod listed;
mod locks;
mod models;
pub(crate) mod monitor_fields;
mod movable;
mod premise;
mod provider;
pub(crate) mod status;

pub use self::call::{Call, Target};
pub use self::change::{Applied, Change, ListenerUpdate, MemberUpdate, PoolUpdate, UnknownObject};
pub use self::graph::Graph;
pub use self::listed::{
    Ineffective, Listed, ListedListener, ListedLoadBalancer, ListedMember, ListedMonitor, ListedPool, Summary, Tree,
};
pub use self::locks::Locks;
pub use self::models::LoadBalancerModel;
pub use self::movable::{Hindrance, hindrances};
pub use self::provider::Provider;
pub use self::status::{OperatingStatus, ProvisioningStatus, Record, Statuses, changed_statuses, status_message};

/// Why a call or a load balancer cannot be served. The text is meant for the tenant.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// It asks for something that OVN cannot do.
    #[error("the OVN provider does not support {0}")]
    Unsupported(String),
    /// It is not what Octavia sends.
    #[error("the OVN provider cannot read the request: {0}")]
    Malformed(String),
}
